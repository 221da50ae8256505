//! Finds a recording's chunks, also beyond one that is damaged.

use std::io::{self, Read};

use zstd::zstd_safe;

use super::{CHUNK_HEADER_BYTES, MAX_CHUNK_BYTES};

/// Each Zstandard frame begins with these.
const FRAME_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// One with these, and then a length, is passed over by a decoder.
const SKIPPED_FRAME_MAGIC: [u8; 4] = [0x50, 0x2a, 0x4d, 0x18];
const SEARCH_STEP_BYTES: usize = 64 << 10;
/// Only a file that was made to look full of chunks has so many bytes checked in vain.
const MAX_BYTES_IN_VAIN: usize = 1 << 30;

/// The frame that holds another copy of some events, in a way that older readers pass over.
pub fn spare_frame(packed: &[u8]) -> Vec<u8> {
    [&SKIPPED_FRAME_MAGIC[..], &(packed.len() as u32).to_le_bytes(), packed].concat()
}

fn unpack(frame: &[u8]) -> Option<Vec<u8>> {
    let bytes = zstd_safe::get_frame_content_size(frame).ok()??;
    zstd::bulk::decompress(frame, (bytes as usize).min(MAX_CHUNK_BYTES)).ok()
}

#[derive(Default)]
pub struct Found {
    /// `None` at the end.
    pub events: Option<Vec<u8>>,
    /// Set if damage came before it: the definitions that the chunk before it had, if it repeats them.
    pub after_damage: Option<Vec<u8>>,
}

pub struct Chunks<R> {
    input: R,
    /// What has been read, and not yet taken.
    window: Vec<u8>,
    bytes_in_vain: usize,
}

impl<R: Read> Chunks<R> {
    pub fn new(input: R) -> Self {
        Self { input, window: Vec::new(), bytes_in_vain: 0 }
    }

    /// Says whether the window is that long now.
    fn fill(&mut self, bytes: usize) -> io::Result<bool> {
        let missing = bytes.saturating_sub(self.window.len());
        self.input.by_ref().take(missing as u64).read_to_end(&mut self.window)?;
        Ok(self.window.len() >= bytes)
    }

    /// The length and the checksum.
    fn header_at(&self, place: usize) -> Option<(usize, u32)> {
        let header = self.window.get(place..place + CHUNK_HEADER_BYTES)?;
        let (&[length, checksum], _) = header.as_chunks::<4>() else { return None };
        Some((u32::from_le_bytes(length) as usize, u32::from_le_bytes(checksum)))
    }

    /// If a whole chunk begins there, it is taken with all before it.
    fn take_at(&mut self, place: usize, follows_damage: bool) -> io::Result<Option<Found>> {
        let Some((length, checksum)) = self.header_at(place) else { return Ok(None) };
        let start = place + CHUNK_HEADER_BYTES;
        if length > MAX_CHUNK_BYTES || !self.fill(start + length)? {
            return Ok(None);
        }
        let packed = &self.window[start..start + length];
        let is_intact = crc32fast::hash(packed) == checksum;
        let own_bytes = zstd_safe::find_frame_compressed_size(packed).ok().filter(|_| is_intact);
        let frames = own_bytes.and_then(|bytes| packed.split_at_checked(bytes));
        let Some((events, spare)) = frames.and_then(|(own, spare)| Some((unpack(own)?, spare)))
        else {
            self.bytes_in_vain += length;
            return Ok(None);
        };
        let definitions =
            || spare.get(spare_frame(&[]).len()..).and_then(unpack).unwrap_or_default();
        let found = Found { events: Some(events), after_damage: follows_damage.then(definitions) };
        self.window.drain(..start + length);
        Ok(Some(found))
    }

    /// Whether the window begins with a chunk that has only lost its end.
    fn begins_with_cut_chunk(&self) -> bool {
        let Some((length, checksum)) = self.header_at(0) else { return true };
        let rest = &self.window[CHUNK_HEADER_BYTES..];
        (rest.len() + 1..=MAX_CHUNK_BYTES).contains(&length) && crc32fast::hash(rest) != checksum
    }

    /// The window does not begin with a whole chunk. Each chunk's frame begins with known bytes.
    #[cold]
    fn search(&mut self) -> io::Result<Found> {
        let is_cut_short = self.begins_with_cut_chunk();
        let mut place = 1;
        while self.bytes_in_vain < MAX_BYTES_IN_VAIN {
            let frame = place + CHUNK_HEADER_BYTES;
            if self.window.len() < frame + FRAME_MAGIC.len() {
                self.window.drain(..place.min(self.window.len()));
                place = 0;
                self.fill(SEARCH_STEP_BYTES)?;
                if self.window.len() < CHUNK_HEADER_BYTES + FRAME_MAGIC.len() {
                    break;
                }
                continue;
            }
            if self.window[frame..].starts_with(&FRAME_MAGIC)
                && let Some(found) = self.take_at(place, true)?
            {
                return Ok(found);
            }
            place += 1;
        }
        Ok(Found { events: None, after_damage: (!is_cut_short).then(Vec::new) })
    }

    pub fn next(&mut self) -> io::Result<Found> {
        self.fill(CHUNK_HEADER_BYTES)?;
        match self.take_at(0, false)? {
            Some(found) => Ok(found),
            None => self.search(),
        }
    }
}
