//! The `.rpb` file: eight bytes of magic and version, then chunks.
//!
//! A chunk is its length and CRC-32, as little-endian 32-bit numbers, and a Zstandard frame of
//! [`Event`](crate::Event)s in postcard's encoding. It is readable without any later one, so a
//! recording that was cut short still opens.

mod calls;
mod deltas;
mod reader;
mod writer;

pub use reader::{ReadError, Reader};
pub use writer::Writer;

const MAGIC: &[u8; 6] = b"RPBREC";
const VERSION: u16 = 1;
/// In place of an event's variant: what follows is what the next event, a dispatch, copied.
const KERNEL_COPY_TAG: u8 = 0x7f;
/// A chunk is written once its events take this much.
const CHUNK_BYTES: usize = 1 << 20;
/// No chunk may be larger, packed or not.
const MAX_CHUNK_BYTES: usize = 64 << 20;

#[cfg(test)]
mod tests;
