//! Appends events to a recording.

use std::io::{self, Write};

use super::{CHUNK_BYTES, KERNEL_COPY_TAG, MAGIC, VERSION, calls, deltas::Deltas};
use crate::{Dispatch, Event};

pub struct Writer<W: Write> {
    output: W,
    chunk: Vec<u8>,
    deltas: Deltas,
    compressor: zstd::bulk::Compressor<'static>,
}

/// Not generic, so that it is compiled in this crate, in one piece with all that it calls.
fn encode(event: &mut Event, deltas: &mut Deltas, chunk: &mut Vec<u8>) -> postcard::Result<()> {
    deltas.encode(event);
    if let Event::Dispatch(Dispatch { copy: Some(copy), .. }) = event {
        *chunk = postcard::to_extend(&(KERNEL_COPY_TAG, copy), std::mem::take(chunk))?;
    }
    if !matches!(event, Event::Call(call) if calls::append(call, chunk)) {
        *chunk = postcard::to_extend(event, std::mem::take(chunk))?;
    }
    Ok(())
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        let compressor = zstd::bulk::Compressor::new(1)?;
        Ok(Self { output, chunk: Vec::new(), deltas: Deltas::default(), compressor })
    }

    #[inline]
    pub fn write(&mut self, mut event: Event) -> io::Result<()> {
        encode(&mut event, &mut self.deltas, &mut self.chunk).map_err(io::Error::other)?;
        if self.chunk.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    /// Ends the chunk, so that all events so far survive whatever happens next.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.chunk.is_empty() {
            return Ok(());
        }
        let packed = self.compressor.compress(&self.chunk)?;
        self.chunk.clear();
        self.deltas = Deltas::default();
        let (length, checksum) = (packed.len() as u32, crc32fast::hash(&packed));
        self.output
            .write_all(&[&length.to_le_bytes()[..], &checksum.to_le_bytes(), &packed].concat())?;
        self.output.flush()
    }
}
