//! Reads the events of a recording, a chunk at a time.

use std::io::{self, Read};

use serde::Deserialize;

use super::{KERNEL_COPY_TAG, MAGIC, MAX_CHUNK_BYTES, VERSION, deltas::Deltas};
use crate::{Event, KernelCopy};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("not a recording: give an .rpb file, as `--output-format rpb` writes")]
    NotARecording,
    #[error(
        "the recording has format {0}, and this release reads up to {VERSION}: upgrade rocprof-bpf"
    )]
    TooNew(u16),
    #[error("the recording has events that this release does not know: upgrade rocprof-bpf")]
    UnknownEvent(#[source] postcard::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Iterates over the events, and stops at a chunk that is cut off or damaged.
pub struct Reader<R: Read> {
    input: R,
    chunk: Vec<u8>,
    position: usize,
    deltas: Deltas,
    is_damaged: bool,
}

fn read_up_to(input: &mut impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Not generic, so that it is compiled in this crate, in one piece with all that it calls.
fn decode(
    chunk: &[u8],
    position: &mut usize,
    deltas: &mut Deltas,
) -> Result<Option<Event>, ReadError> {
    let mut input = postcard::Deserializer::from_bytes(&chunk[*position..]);
    let copy = (chunk[*position] == KERNEL_COPY_TAG)
        .then(|| <(u8, Box<KernelCopy>)>::deserialize(&mut input))
        .transpose()
        .map_err(ReadError::UnknownEvent)?;
    let mut event = Event::deserialize(&mut input).map_err(ReadError::UnknownEvent)?;
    if let (Event::Dispatch(dispatch), Some((_, copy))) = (&mut event, copy) {
        dispatch.copy = Some(copy);
    }
    *position = chunk.len() - input.finalize().map_err(ReadError::UnknownEvent)?.len();
    deltas.decode(&mut event);
    Ok(Some(event))
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> Result<Self, ReadError> {
        let header = read_up_to(&mut input, MAGIC.len() + 2)?;
        let Some(&[low, high]) = header.strip_prefix(MAGIC) else {
            return Err(ReadError::NotARecording);
        };
        let version = u16::from_le_bytes([low, high]);
        if version > VERSION {
            return Err(ReadError::TooNew(version));
        }
        let (chunk, deltas) = Default::default();
        Ok(Self { input, chunk, position: 0, deltas, is_damaged: false })
    }

    fn next_chunk(&mut self) -> io::Result<bool> {
        let header = read_up_to(&mut self.input, 8)?;
        if header.is_empty() || self.is_damaged {
            return Ok(false);
        }
        self.is_damaged = true;
        let (&[length, checksum], _) = header.as_chunks::<4>() else { return Ok(false) };
        let length = u32::from_le_bytes(length) as usize;
        let packed = read_up_to(&mut self.input, length.min(MAX_CHUNK_BYTES))?;
        if packed.len() != length || crc32fast::hash(&packed) != u32::from_le_bytes(checksum) {
            return Ok(false);
        }
        let Ok(chunk) = zstd::bulk::decompress(&packed, MAX_CHUNK_BYTES) else { return Ok(false) };
        (self.chunk, self.position, self.deltas, self.is_damaged) =
            (chunk, 0, Deltas::default(), false);
        Ok(true)
    }

    fn next_event(&mut self) -> Result<Option<Event>, ReadError> {
        while self.position == self.chunk.len() {
            if !self.next_chunk()? {
                return Ok(None);
            }
        }
        decode(&self.chunk, &mut self.position, &mut self.deltas)
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Event, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_event().transpose()
    }
}
