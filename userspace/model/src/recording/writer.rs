//! Appends events to a recording.

use std::io::{self, Write};

use super::{CHUNK_BYTES, MAGIC, VERSION, calls, chunks, deltas::Deltas, extensions};
use crate::Event;

/// A length below this takes one byte, as it does for nearly every event.
const SHORT_LENGTH: usize = 0x80;

pub struct Writer<W: Write> {
    output: W,
    chunk: Vec<u8>,
    deltas: Deltas,
    /// The definitions in this chunk, encoded once more, and those in the chunk before.
    definitions: Vec<u8>,
    earlier_definitions: Vec<u8>,
    compressor: zstd::bulk::Compressor<'static>,
}

/// Not generic, so that it is compiled in this crate, in one piece with all that it calls.
fn encode(event: &mut Event, deltas: &mut Deltas, chunk: &mut Vec<u8>) -> postcard::Result<()> {
    deltas.encode(event);
    let length_place = chunk.len();
    chunk.push(0);
    if !matches!(event, Event::Call(call) if calls::append(call, chunk)) {
        *chunk = extensions::append(event, postcard::to_extend(event, std::mem::take(chunk))?)?;
    }
    let length = chunk.len() - length_place - 1;
    if length < SHORT_LENGTH {
        chunk[length_place] = length as u8;
    } else {
        chunk.splice(length_place..=length_place, postcard::to_stdvec(&length)?);
    }
    Ok(())
}

/// None of these takes part in `deltas`, so each can be decoded by itself.
#[inline]
fn is_needed_later(event: &Event) -> bool {
    use Event::{Inspection, Naming, PartOf, Start, StreamHandle, WallClock};
    event.defines().is_some()
        || matches!(
            event,
            Start(_) | PartOf(_) | WallClock(_) | Inspection(_) | Naming(_) | StreamHandle(_)
        )
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        let compressor = zstd::bulk::Compressor::new(1)?;
        Ok(Self {
            output,
            chunk: Vec::new(),
            deltas: Deltas::default(),
            definitions: Vec::new(),
            earlier_definitions: Vec::new(),
            compressor,
        })
    }

    #[inline]
    pub fn write(&mut self, mut event: Event) -> io::Result<()> {
        let start = self.chunk.len();
        encode(&mut event, &mut self.deltas, &mut self.chunk).map_err(io::Error::other)?;
        if is_needed_later(&event) {
            self.definitions.extend_from_slice(&self.chunk[start..]);
        }
        if self.chunk.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn get_mut(&mut self) -> &mut W {
        &mut self.output
    }

    /// Ends the chunk, so that all events so far survive whatever happens next.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.chunk.is_empty() {
            return Ok(());
        }
        let mut packed = self.compressor.compress(&self.chunk)?;
        if !self.earlier_definitions.is_empty() {
            packed
                .extend(chunks::spare_frame(&self.compressor.compress(&self.earlier_definitions)?));
        }
        self.earlier_definitions = std::mem::take(&mut self.definitions);
        self.chunk.clear();
        self.deltas = Deltas::default();
        let length = packed.len() as u32;
        let checksum = crc32fast::hash(&packed);
        self.output
            .write_all(&[&length.to_le_bytes()[..], &checksum.to_le_bytes(), &packed].concat())?;
        self.output.flush()
    }
}
