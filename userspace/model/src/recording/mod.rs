//! The `.rpb` file: eight bytes of magic and version, then chunks.
//!
//! A chunk is its length and CRC-32, as little-endian 32-bit numbers, and a Zstandard frame of
//! events. It is readable without any later one, so a recording that was cut short still opens.
//! A skippable frame may follow, with a copy of the definitions in the chunk before. So damage costs
//! only the activity in one chunk.
//!
//! Each event is its length, then the [`Event`](crate::Event) in postcard's encoding, and then its
//! `extensions`. A reader skips an event that it cannot decode, and whatever follows the extensions
//! that it knows. So a newer release may add kinds of events and fields without a new format. A
//! new kind must take no part in `deltas`, since a reader that skips it could not follow them.
//!
//! Format 1 had neither lengths nor extensions. `format_1` supplies what it lacked.

mod calls;
mod chunks;
mod deltas;
mod extensions;
pub mod format_1;
mod reader;
mod writer;

pub use reader::{ReadError, Reader};
pub use writer::Writer;

const MAGIC: &[u8; 6] = b"RPBREC";
const VERSION: u16 = 2;
const CHUNK_HEADER_BYTES: usize = 8;
/// A chunk is written once its events take this much.
const CHUNK_BYTES: usize = 1 << 20;
/// No chunk may be larger, packed or not.
const MAX_CHUNK_BYTES: usize = 64 << 20;

#[cfg(test)]
mod tests;
