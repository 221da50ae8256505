//! The batch that is being filled. Whenever the process dies, it holds whole messages only.

use std::sync::atomic::{Ordering, compiler_fence};

use bytemuck::bytes_of;
use rocprof_bpf_records::shim::{
    self, BatchHeader, MAX_BATCH_BYTES, Message, Prefix, Serial, Unsent,
};

const HEADER_BYTES: usize = size_of::<BatchHeader>();
/// Each batch begins with its header and its serial.
const EMPTY_BYTES: usize = HEADER_BYTES + size_of::<Prefix>() + size_of::<Serial>();

/// Takes a batch, and the number of activities in it.
pub type Emit = fn(&[u8], usize);

/// Of the messages that cost a job most.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub kernels: u64,
    pub copies: u64,
    pub operator_records: u64,
}

pub struct Batch {
    pub counts: Counts,
    memory: &'static mut Unsent,
    emit: Emit,
    header: BatchHeader,
    serial: Serial,
    activities: usize,
}

impl Batch {
    /// `stream` tells this shim's batches from those of another program with the same process id.
    pub fn new(memory: &'static mut Unsent, stream: u64, emit: Emit) -> Self {
        let header = BatchHeader::default();
        let serial = Serial { stream, number: 0 };
        let mut batch =
            Self { counts: Counts::default(), memory, emit, header, serial, activities: 0 };
        batch.begin_next();
        batch
    }

    fn length(&self) -> usize {
        self.memory.length as usize
    }

    /// The length is what makes bytes count, so the stores before it must not be moved after it.
    fn set_length(&mut self, length: usize) {
        compiler_fence(Ordering::SeqCst);
        // SAFETY: the place is a valid reference.
        unsafe { std::ptr::write_volatile(&mut self.memory.length, length as u64) };
        compiler_fence(Ordering::SeqCst);
    }

    /// Returns where the bytes end.
    fn write_at(&mut self, offset: usize, bytes: &[u8]) -> usize {
        let end = offset + bytes.len();
        if let Some(place) = self.memory.batch.get_mut(offset..end) {
            place.copy_from_slice(bytes);
        }
        end
    }

    fn append<M: Message>(&mut self, offset: usize, message: &M, rest: &[u8]) {
        let prefix = Prefix { kind: M::KIND, length: (size_of::<M>() + rest.len()) as u16 };
        let offset = self.write_at(offset, bytes_of(&prefix));
        let offset = self.write_at(offset, bytes_of(message));
        let end = self.write_at(offset, rest);
        self.set_length(end);
    }

    fn begin_next(&mut self) {
        self.set_length(0);
        self.activities = 0;
        self.change_header(|header| header.lost = 0);
        self.serial.number += 1;
        let serial = self.serial;
        self.append(HEADER_BYTES, &serial, &[]);
    }

    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    pub fn change_header(&mut self, change: impl FnOnce(&mut BatchHeader)) {
        change(&mut self.header);
        let header = self.header;
        self.write_at(0, bytes_of(&header));
    }

    pub fn is_empty(&self) -> bool {
        self.length() == EMPTY_BYTES && self.header.lost == 0
    }

    /// `rest` is what follows the message. If the batch has no room for them, it is sent first.
    pub fn push<M: Message>(&mut self, message: &M, rest: &[u8]) {
        if self.length() + size_of::<Prefix>() + size_of::<M>() + rest.len() > MAX_BATCH_BYTES {
            self.send();
        }
        self.append(self.length(), message, rest);
        // The thread that sent the last batch may have taken these lines to another core.
        crate::process::prefetch(self.memory.batch.as_ptr() as u64 + self.length() as u64 + 128);
        self.activities += usize::from(M::IS_ACTIVITY);
        self.counts.kernels += u64::from(M::KIND == shim::Dispatch::KIND);
        self.counts.copies += u64::from(M::KIND == shim::Copy::KIND);
        self.counts.operator_records += u64::from(M::KIND == shim::Operator::KIND);
    }

    pub fn send(&mut self) {
        let bytes = self.memory.batch.get(..self.length()).unwrap_or_default();
        (self.emit)(bytes, self.activities + self.header.lost as usize);
        self.begin_next();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use rocprof_bpf_records::shim::{Dispatch, Kernel, MAX_NAME_BYTES};

    use super::*;

    thread_local!(static SENT: RefCell<Vec<(Vec<u8>, usize)>> = const { RefCell::new(Vec::new()) });

    fn new_batch() -> Batch {
        let memory = Box::leak(Box::new(bytemuck::Zeroable::zeroed()));
        Batch::new(memory, 99, |bytes, activities| {
            SENT.with_borrow_mut(|sent| sent.push((bytes.to_vec(), activities)));
        })
    }

    fn messages<M: Message>(batch: &[u8]) -> Vec<M> {
        let mut rest = &batch[HEADER_BYTES..];
        let mut found = Vec::new();
        while let Some((prefix, after)) = rest.split_at_checked(size_of::<Prefix>()) {
            let prefix: Prefix = bytemuck::pod_read_unaligned(prefix);
            if prefix.kind == M::KIND {
                found.push(bytemuck::pod_read_unaligned(&after[..size_of::<M>()]));
            }
            rest = &after[prefix.length.into()..];
        }
        found
    }

    #[test]
    fn what_was_sent_and_what_is_left_hold_each_message_once() {
        let mut batch = new_batch();
        for id in 0..1000 {
            batch.push(&Dispatch { id, ..Dispatch::default() }, &[]);
        }
        let mut all = SENT.take();
        assert!(all.iter().all(|(bytes, count)| messages::<Dispatch>(bytes).len() == *count));
        all.push((batch.memory.batch[..batch.length()].to_vec(), 0));

        let dispatches = all.iter().flat_map(|(bytes, _)| messages::<Dispatch>(bytes));
        assert!(dispatches.map(|dispatch| dispatch.id).eq(0..1000));
        let serials = all.iter().flat_map(|(bytes, _)| messages::<Serial>(bytes));
        assert!(serials.map(|serial| serial.number).eq(1..=all.len() as u64));
    }

    #[test]
    fn the_longest_name_fits_and_a_loss_is_sent_once() {
        let mut batch = new_batch();
        batch.change_header(|header| header.lost = 3);
        for _ in 0..2 {
            batch.push(&Kernel::default(), &[b'x'; MAX_NAME_BYTES]);
        }
        batch.send();
        let sent = SENT.take();
        let found = sent.iter().map(|(bytes, lost)| (messages::<Kernel>(bytes).len(), *lost));
        assert!(found.eq([(1, 3), (1, 0)]));
        assert!(batch.is_empty());
    }
}
