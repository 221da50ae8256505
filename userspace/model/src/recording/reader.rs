//! Reads the events of a recording, a chunk at a time.

use std::io::{self, Read};

use super::{MAGIC, MAX_CHUNK_BYTES, VERSION, deltas::Deltas, extensions, format_1};
use crate::{Event, Gap, GapReason, Span, Time};

const CHUNK_HEADER_BYTES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("not a recording: give an .rpb file, as `--output-format rpb` writes")]
    NotARecording,
    #[error(
        "the recording has format {0}, and this release reads up to {VERSION}: upgrade rocprof-bpf"
    )]
    TooNew(u16),
    #[error("the recording's events cannot be told apart: it was not written by rocprof-bpf")]
    Malformed(#[from] postcard::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The events of one chunk. It is not generic, so that it is compiled in this crate, in one piece
/// with all that it calls.
#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    position: usize,
    deltas: Deltas,
}

impl Chunk {
    fn is_finished(&self) -> bool {
        self.position == self.bytes.len()
    }

    /// `None` is an event that this release does not know.
    fn next_event(&mut self) -> postcard::Result<Option<Event>> {
        let (frame, rest) = postcard::take_from_bytes::<&[u8]>(&self.bytes[self.position..])?;
        self.position = self.bytes.len() - rest.len();
        let Ok((mut event, after_event)) = postcard::take_from_bytes(frame) else {
            return Ok(None);
        };
        if !after_event.is_empty() {
            extensions::read(&mut event, after_event);
        }
        self.deltas.decode(&mut event);
        Ok(Some(event))
    }

    fn next_event_of_format_1(&mut self) -> postcard::Result<Option<Event>> {
        let (mut event, rest) = postcard::take_from_bytes(&self.bytes[self.position..])?;
        self.position = self.bytes.len() - rest.len();
        if let Event::Function(function) = &mut event {
            format_1::complete(function);
        }
        self.deltas.decode(&mut event);
        Ok(Some(event))
    }
}

/// Iterates over the events, and stops at a chunk that is cut off or damaged. Events of a newer
/// release are skipped, and a gap near the end counts them.
pub struct Reader<R: Read> {
    input: R,
    version: u16,
    chunk: Chunk,
    has_ended: bool,
    began: Time,
    skipped: u64,
    /// It has been read, and follows the gap that was just returned.
    postponed: Option<Event>,
}

fn read_up_to(input: &mut impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// `None` at the end, and for a chunk that is cut off or damaged.
fn read_chunk(input: &mut impl Read) -> io::Result<Option<Chunk>> {
    let header = read_up_to(input, CHUNK_HEADER_BYTES)?;
    let (&[length, checksum], _) = header.as_chunks::<4>() else { return Ok(None) };
    let length = u32::from_le_bytes(length) as usize;
    let packed = read_up_to(input, length.min(MAX_CHUNK_BYTES))?;
    if packed.len() != length || crc32fast::hash(&packed) != u32::from_le_bytes(checksum) {
        return Ok(None);
    }
    let bytes = zstd::bulk::decompress(&packed, MAX_CHUNK_BYTES).ok();
    Ok(bytes.map(|bytes| Chunk { bytes, ..Chunk::default() }))
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> Result<Self, ReadError> {
        let header = read_up_to(&mut input, MAGIC.len() + size_of_val(&VERSION))?;
        let Some(&[low, high]) = header.strip_prefix(MAGIC) else {
            return Err(ReadError::NotARecording);
        };
        let version = u16::from_le_bytes([low, high]);
        if version > VERSION {
            return Err(ReadError::TooNew(version));
        }
        Ok(Self {
            input,
            version,
            chunk: Chunk::default(),
            has_ended: false,
            began: Time(0),
            skipped: 0,
            postponed: None,
        })
    }

    #[inline]
    fn next_known_event(&mut self) -> Result<Option<Event>, ReadError> {
        while !self.has_ended {
            if self.chunk.is_finished() {
                match read_chunk(&mut self.input)? {
                    Some(chunk) => self.chunk = chunk,
                    None => self.has_ended = true,
                }
                continue;
            }
            let event = match self.version {
                1 => self.chunk.next_event_of_format_1(),
                _ => self.chunk.next_event(),
            };
            match event.inspect_err(|_| self.has_ended = true)? {
                Some(event) => return Ok(Some(event)),
                None => self.skipped += 1,
            }
        }
        Ok(None)
    }

    #[cold]
    fn gap_before(&mut self, next: Option<Event>) -> Event {
        let end = if let Some(Event::End(time)) = next { time } else { self.began };
        self.postponed = next;
        Event::Gap(Gap {
            process: None,
            span: Span::between(self.began, end),
            reason: GapReason::UnknownEvents { count: std::mem::take(&mut self.skipped) },
        })
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Event, ReadError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.postponed.is_some() {
            return self.postponed.take().map(Ok);
        }
        match self.next_known_event() {
            Ok(Some(Event::Start(start))) => {
                self.began = start.time;
                Some(Ok(Event::Start(start)))
            }
            Ok(last @ (None | Some(Event::StillOpen | Event::End(_)))) if self.skipped > 0 => {
                Some(Ok(self.gap_before(last)))
            }
            other => other.transpose(),
        }
    }
}
