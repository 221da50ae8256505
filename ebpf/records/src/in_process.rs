//! How a launched process records its own calls, with no probe.
//!
//! The hook in the process connects to the collector's socket and sends one [`Request`]. It is told
//! which functions to wrap, and shares a [`Memory`] with the collector. Each thread then writes the
//! records of [`ring`](crate::ring) and [`stacks`](crate::stacks) into its own list of chunks.
//!
//! Both ends come from one release, so these layouts are free to change.

use core::ffi::CStr;
use core::sync::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{AcqRel, Acquire, Relaxed, Release},
};

use bytemuck::{Pod, Zeroable};

use crate::{
    maps::{FunctionSpec, ThreadState},
    stacks::{MAX_REMEMBERED, Rule, RuleKey, Space, mix},
};

/// Names the abstract socket of a collector that wants calls recorded in the process.
pub const COLLECTOR_VARIABLE: &str = "ROCPROF_BPF_COLLECTOR";
/// Names that of a collector which attaches uprobes. The hook only waits for that one.
pub const PROBER_VARIABLE: &str = "ROCPROF_BPF_HOOK";
pub const MEMORY_FILE_NAME: &CStr = c"rocprof-bpf-calls";
pub const HOOK_FILE_NAME: &str = "librocprof-bpf-hook.so";
/// A collector that has stopped answering holds a process for no more seconds than this.
pub const PATIENCE_SECONDS: u64 = 10;

pub mod purpose {
    /// A library that may be one of ROCm's is about to start. The answer is a `u64`, and that many
    /// of [`Wrapper`](super::Wrapper).
    pub const LIBRARY: u32 = 1;
    /// The process has made its [`Memory`](super::Memory). The answer is a byte, once it is in use.
    pub const MEMORY: u32 = 2;
    /// The shim has made its outbox. The collector hangs up once it listens.
    pub const SHIM: u32 = 3;
    /// The process has loaded some library, whose frames may appear in stacks.
    pub const MAPPINGS: u32 = 4;
    /// Some calls cannot be recorded.
    pub const FAILURE: u32 = 5;
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Request {
    pub purpose: u32,
    /// See [`program_tag`].
    pub program: u32,
    /// The address of a library's code, the descriptor of a memory, or the `errno` of a failure.
    pub subject: u64,
    /// The name that a library gives itself, cut or padded with zeros.
    pub soname: [u8; 64],
}

/// Tells a process's program from the one that `exec` replaces it with. `random` is what the kernel
/// gives each program as `AT_RANDOM`. It guards the stack, so only a short hash of it is sent.
pub fn program_tag(random: [u64; 2]) -> u32 {
    let [first, second] = random;
    mix(mix(0, first), second) as u32
}

pub mod wrapper_flag {
    /// Its return is not waited for.
    pub const ENTRY_ONLY: u8 = 1 << 0;
    pub const TAKES_TEXT: u8 = 1 << 1;
    pub const HAS_STACK: u8 = 1 << 2;
    /// Some argument is read through its pointer at the return.
    pub const HAS_POINTEES: u8 = 1 << 3;
    /// It is a report of PyTorch's allocator, which a fork that never uses the GPU makes too.
    pub const IS_PYTORCHS: u8 = 1 << 4;
}

/// A function to wrap.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Wrapper {
    /// Its place among its library's dynamic symbols.
    pub symbol: u64,
    pub address: u64,
    pub function: u16,
    pub flags: u8,
    pub spec: FunctionSpec,
}

pub const MAX_THREADS: usize = 2048;
pub const CHUNKS: usize = 4096;
pub const CHUNK_BYTES: usize = (64 << 10) - 64;
/// A process maps its chunks so many at a time, as it needs them.
pub const CHUNKS_PER_SEGMENT: usize = 32;
pub const SEGMENT_BYTES: usize = CHUNKS_PER_SEGMENT * size_of::<Chunk>();
pub const SEGMENTS: usize = CHUNKS / CHUNKS_PER_SEGMENT;

/// Hands out numbers, the lowest first, so that the same few pages are used again and again.
#[repr(C, align(64))]
pub struct Pool<const WORDS: usize>([AtomicU64; WORDS]);

impl<const WORDS: usize> Pool<WORDS> {
    /// The number is below `limit`.
    pub fn take(&self, limit: usize) -> Option<usize> {
        for (index, word) in self.0.iter().enumerate() {
            let mut taken = word.load(Relaxed);
            while taken != u64::MAX {
                let bit = taken.trailing_ones();
                if index * 64 + bit as usize >= limit {
                    return None;
                }
                taken = word.fetch_or(1 << bit, AcqRel);
                if taken & 1 << bit == 0 {
                    return Some(index * 64 + bit as usize);
                }
            }
        }
        None
    }

    /// Says whether this very number was free.
    pub fn claim(&self, number: usize) -> bool {
        let bit = 1 << (number % 64);
        self.0.get(number / 64).is_some_and(|word| word.fetch_or(bit, AcqRel) & bit == 0)
    }

    pub fn give_back(&self, number: usize) {
        if let Some(word) = self.0.get(number / 64) {
            word.fetch_and(!(1 << (number % 64)), Release);
        }
    }

    pub fn taken(&self) -> impl Iterator<Item = usize> {
        let words = self.0.iter().map(|word| word.load(Acquire)).enumerate();
        words.filter(|(_, word)| *word != 0).flat_map(|(index, word)| {
            (0..64).filter(move |bit| word & 1 << bit != 0).map(move |bit| index * 64 + bit)
        })
    }
}

/// One more than a chunk's number, or zero for none.
pub type ChunkLink = AtomicU32;

#[repr(C, align(64))]
pub struct Chunk {
    /// So many bytes hold whole records. It grows no more once `next` is set.
    pub length: AtomicU32,
    pub next: ChunkLink,
    pub padding: [u8; 56],
    pub bytes: [u8; CHUNK_BYTES],
}

/// What a thread says of itself at its first call.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Introduction {
    /// It is [`kind::SUCCESSOR`](crate::ring::kind), for when this is a record.
    pub kind: u32,
    /// As the process itself sees it.
    pub tid: u32,
    pub since: u64,
    pub name: [u8; 16],
    /// How many calls the slot's earlier threads have sent.
    pub sent_before: u64,
}

/// The owner of a slot that the collector is about to free.
pub const CLOSED: u32 = u32::MAX;

/// A new thread takes over the slot of one that it knows to have ended, and introduces itself among
/// its records. So threads that come and go need no more slots than there are threads at once.
#[repr(C, align(64))]
pub struct ThreadSlot {
    /// The id of the thread that has it now. It is set last, and the collector clears it.
    pub owner: AtomicU32,
    pub first_chunk: ChunkLink,
    /// The address of the owner's control block, which no two living threads share.
    pub control_block: AtomicU64,
    /// Where the owner writes its records, or zero before the first.
    pub last_chunk: u64,
    pub first_owner: Introduction,
    pub state: ThreadState,
}

/// The rules for walking a process's stacks. The collector writes them, and a new one may take the
/// place of an old one, which is then asked for again.
#[repr(C)]
pub struct Rules([[AtomicU64; 2]; MAX_REMEMBERED as usize]);

impl Rules {
    const PLACES_TRIED: u64 = 4;

    /// Each place is a tag, which is zero while it is empty, and a rule.
    fn places(&self, tag: u64) -> impl Iterator<Item = &[AtomicU64; 2]> {
        let place = move |step: u64| (tag >> 1).wrapping_add(step) as usize % self.0.len();
        (0..Self::PLACES_TRIED).filter_map(move |step| self.0.get(place(step)))
    }

    fn tag(key: RuleKey) -> u64 {
        mix(mix(0, key.space), key.pc) | 1
    }

    pub fn get(&self, key: RuleKey) -> Option<Rule> {
        let wanted = Self::tag(key);
        let [tag, rule] = self.places(wanted).find(|[tag, _]| tag.load(Acquire) == wanted)?;
        let rule = rule.load(Acquire);
        (tag.load(Acquire) == wanted).then(|| bytemuck::cast(rule))
    }

    pub fn insert(&self, key: RuleKey, new: Rule) {
        let wanted = Self::tag(key);
        if self.get(key).is_some() {
            return;
        }
        let empty = self.places(wanted).find(|[tag, _]| tag.load(Relaxed) == 0);
        let any = || self.places(wanted).nth((wanted >> 62) as usize);
        if let Some([tag, rule]) = empty.or_else(any) {
            tag.store(0, Release);
            rule.store(bytemuck::cast(new), Release);
            tag.store(wanted, Release);
        }
    }
}

pub mod stage {
    pub const RECORDING: u32 = 0;
    /// Between collection periods.
    pub const SUSPENDED: u32 = 1;
    pub const OVER: u32 = 2;
}

/// What every call reads, in a cache line that is seldom written.
#[repr(C, align(64))]
pub struct Switches {
    /// One of [`stage`], which the collector sets.
    pub stage: AtomicU32,
    /// A [`Regions`](crate::regions::Regions).
    pub regions: AtomicU32,
    pub records_stacks: AtomicU32,
    pub records_operators: AtomicU32,
}

#[repr(C, align(64))]
pub struct Counters {
    pub last_correlation: AtomicU64,
    pub lost_calls: AtomicU64,
    pub last_stack: AtomicU32,
}

/// In its file, up to [`SEGMENTS`] segments of chunks follow it.
#[repr(C, align(4096))]
pub struct Memory {
    pub switches: Switches,
    pub counters: Counters,
    pub free_threads: Pool<{ MAX_THREADS / 64 }>,
    pub free_chunks: Pool<{ CHUNKS / 64 }>,
    /// A [`Space`]. The collector writes the words from the last to the first.
    pub space: [AtomicU64; size_of::<Space>() / 8],
    pub rules: Rules,
    /// The stacks and code objects that have been sent: the top of a hash, and an id.
    pub sent: [AtomicU64; MAX_REMEMBERED as usize],
    pub threads: [ThreadSlot; MAX_THREADS],
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::{boxed::Box, vec::Vec};

    use super::*;

    #[test]
    fn threads_never_take_the_same_number_and_keep_to_their_share() {
        let pool = Pool([const { AtomicU64::new(0) }; 16]);
        let take_all = || Vec::from_iter(core::iter::from_fn(|| pool.take(640)));
        let mut taken = std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(take_all));
            threads.map(|thread| thread.join().unwrap()).concat()
        });
        taken.sort_unstable();
        assert!(taken.into_iter().eq(0..640) && pool.taken().eq(0..640));
        pool.give_back(77);
        assert_eq!([pool.take(1024), pool.take(640), pool.take(1024)], [Some(77), None, Some(640)]);
    }

    #[test]
    fn a_full_table_of_rules_forgets_some_and_confuses_none() {
        // SAFETY: all zeros is an empty table.
        let rules: Box<Rules> = unsafe { Box::new_zeroed().assume_init() };
        let key = |pc| RuleKey { space: 1, pc };
        let rule = |pc| Rule { offset: pc as i32, ..Rule::default() };
        for pc in 0..200_000 {
            rules.insert(key(pc), rule(pc));
            assert_eq!(rules.get(key(pc)), Some(rule(pc)));
        }
        assert!((0..200_000).all(|pc| rules.get(key(pc)).is_none_or(|found| found == rule(pc))));
    }
}
