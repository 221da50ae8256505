//! What a process's calls say about its memory: what is never freed, and which copies are pageable.

use std::collections::BTreeMap;

use rocprof_bpf_model::{Call, Function};

use super::Wait;

pub const TINY_COPY_BYTES: u64 = 4096;
const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_HOST: u32 = 2;
const BY_ADDRESS: u32 = 4;

/// Which of a call's words say what.
#[derive(Clone, Copy, Debug, Default)]
pub enum Effect {
    Takes {
        address: usize,
        bytes: usize,
        is_registration: bool,
    },
    Releases,
    Copies {
        bytes: usize,
        kind: Result<u32, usize>,
        is_async: bool,
    },
    #[default]
    Unknown,
}

impl Effect {
    pub fn of(function: &Function) -> Self {
        let word = |names: &[&str]| {
            function
                .parameters
                .iter()
                .find(|it| names.contains(&&it.name[..]))
                .map(|it| usize::from(it.word))
        };
        let (has, bytes) = (|part| function.name.contains(part), word(&["size", "sizeBytes"]));
        let output =
            function.parameters.iter().find(|it| it.is_output).map(|it| usize::from(it.word));
        let kind = match () {
            () if has("HtoD") => Ok(HOST_TO_DEVICE),
            () if has("DtoH") => Ok(DEVICE_TO_HOST),
            () => word(&["kind"]).filter(|_| !has("Symbol")).map_or(Ok(0), Err),
        };
        match (bytes, output) {
            _ if !function.name.starts_with("hip") || has("Graph") => Self::Unknown,
            _ if has("Free") || has("Unregister") => Self::Releases,
            (Some(bytes), _) if has("Memcpy") => {
                Self::Copies { bytes, kind, is_async: has("Async") }
            }
            (Some(bytes), _) if has("HostRegister") => {
                Self::Takes { address: 0, bytes, is_registration: true }
            }
            (Some(bytes), Some(address)) if has("lloc") => {
                Self::Takes { address, bytes, is_registration: false }
            }
            _ => Self::Unknown,
        }
    }
}

pub struct Block {
    pub bytes: u64,
    pub since: u64,
    pub is_registration: bool,
}

#[derive(Default)]
pub struct Memory {
    /// What HIP knows of, by address.
    pub blocks: BTreeMap<u64, Block>,
    pub releases: u64,
    /// Otherwise, an address that is not in `blocks` may be pinned all the same.
    pub is_known_from_start: bool,
}

impl Memory {
    fn knows(&self, address: u64) -> bool {
        self.blocks
            .range(..=address)
            .next_back()
            .is_some_and(|(start, it)| address - start < it.bytes)
    }

    /// Of a call that succeeded. For a copy of a costly kind, returns that and its bytes.
    pub fn observe(&mut self, call: &Call, effect: Effect) -> Option<(Wait, u64)> {
        let word = |index: usize| {
            call.arguments.get(index).copied().filter(|_| call.unread >> index & 1 == 0)
        };
        match effect {
            Effect::Takes { address, bytes, is_registration } => {
                self.blocks.insert(
                    word(address)?,
                    Block { bytes: word(bytes)?, since: call.span.start.0, is_registration },
                );
            }
            Effect::Releases => {
                self.releases += u64::from(word(0)? != 0);
                // Another thread may have been given the address before this call was over.
                if self.blocks.get(&word(0)?)?.since <= call.span.start.0 {
                    self.blocks.remove(&word(0)?);
                }
            }
            Effect::Copies { bytes, kind, is_async } => {
                let bytes = word(bytes)?;
                if bytes <= TINY_COPY_BYTES {
                    return Some((Wait::TinyCopy, bytes));
                }
                let is_unknown = match kind.ok().or_else(|| Some(word(kind.err()?)? as u32))? {
                    HOST_TO_DEVICE => !self.knows(word(1)?),
                    DEVICE_TO_HOST => !self.knows(word(0)?),
                    BY_ADDRESS => self.knows(word(0)?) != self.knows(word(1)?),
                    _ => false,
                };
                // From pinned memory, such a call returns long before any bus could have carried it.
                let has_blocked = is_async && call.span.nanoseconds > 50_000 + bytes / 64;
                return (is_unknown && (self.is_known_from_start || has_blocked))
                    .then_some((Wait::PageableCopy, bytes));
            }
            Effect::Unknown => {}
        }
        None
    }
}
