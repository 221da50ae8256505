//! Packs messages for the emit point.

use bytemuck::bytes_of;
use rocprof_bpf_records::shim::{BatchHeader, MAX_BATCH_BYTES, Message, Prefix};

use crate::notes::outlet;

pub struct Batch {
    /// Goes out at the front of the next batch.
    pub header: BatchHeader,
    bytes: Vec<u8>,
    activities: usize,
}

const HEADER_BYTES: usize = size_of::<BatchHeader>();

impl Batch {
    pub fn new(header: BatchHeader) -> Self {
        Self { header, bytes: vec![0; HEADER_BYTES], activities: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.len() == HEADER_BYTES && self.header.lost == 0
    }

    pub fn push<M: Message>(&mut self, message: &M) {
        self.push_with_text(message, &[]);
    }

    pub fn push_with_text<M: Message>(&mut self, message: &M, text: &[u8]) {
        let length = size_of::<M>() + text.len();
        if self.bytes.len() + size_of::<Prefix>() + length > MAX_BATCH_BYTES {
            self.send();
        }
        let prefix = Prefix { kind: M::KIND, length: length as u16 };
        for part in [bytes_of(&prefix), bytes_of(message), text] {
            self.bytes.extend_from_slice(part);
        }
        self.activities += usize::from(M::IS_ACTIVITY);
    }

    pub fn send(&mut self) {
        self.bytes.splice(..HEADER_BYTES, bytes_of(&self.header).iter().copied());
        outlet::emit(&self.bytes, self.activities + self.header.lost as usize);
        self.bytes.truncate(HEADER_BYTES);
        (self.activities, self.header.lost) = (0, 0);
    }
}
