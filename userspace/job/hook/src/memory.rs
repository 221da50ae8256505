//! The memory that this process shares with the collector. A fork gets its own at its first call.

use core::sync::atomic::{
    AtomicPtr, AtomicU64,
    Ordering::{AcqRel, Acquire, Relaxed, Release},
};

use rocprof_bpf_records::in_process::{
    Chunk, Counters, MAX_THREADS, MEMORY_FILE_NAME, Memory, Rules, SEGMENT_BYTES, Switches,
    ThreadSlot, purpose,
};

use crate::{
    collector,
    segments::{self, Segments},
    system::{
        self, Descriptor, Errno, PAGE_BYTES, address_of, number, protection, resource, syscall,
    },
};

const HEAD_BYTES: u64 = size_of::<Memory>() as u64;
/// What is mapped at first.
const BYTES: u64 = HEAD_BYTES + SEGMENT_BYTES as u64;

/// The kernel clears this in the child of every kind of fork, with or without libc's handlers.
#[repr(C, align(4096))]
struct OfThisProcess {
    /// One of those below, or else a number that no ancestor's memory had.
    generation: AtomicU64,
    memory: AtomicPtr<Memory>,
    segments: Segments,
}

const UNSHARED: u64 = 0;
const SHARING: u64 = u64::MAX;
const FAILED: u64 = u64::MAX - 1;

static OWN: OfThisProcess = OfThisProcess {
    generation: AtomicU64::new(UNSHARED),
    memory: AtomicPtr::new(core::ptr::null_mut()),
    segments: Segments::none(),
};
static LAST_GENERATION: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub struct Shared {
    pub generation: u64,
    memory: *mut Memory,
}

/// Each field is reached by itself, since other threads write their own slots and chunks.
macro_rules! fields {
    ($($name:ident: $kind:ty;)*) => {$(
        #[inline(always)]
        pub fn $name(self) -> &'static $kind {
            // SAFETY: the mapping is never removed, and the field holds only atomics.
            unsafe { &(*self.memory).$name }
        }
    )*};
}

impl Shared {
    fields! {
        switches: Switches;
        counters: Counters;
        rules: Rules;
        space: [AtomicU64];
        sent: [AtomicU64];
    }

    /// Whether the collector has been found to have gone.
    pub fn is_abandoned(self) -> bool {
        OWN.segments.is_abandoned.load(Relaxed)
    }

    fn place_among_sent(self, hash: u64) -> Option<&'static AtomicU64> {
        self.sent().get((hash as usize).checked_rem(self.sent().len())?)
    }

    /// Of a stack or a code object.
    pub fn id_of_sent(self, hash: u64) -> Option<u32> {
        let entry = self.place_among_sent(hash)?.load(Acquire);
        (entry != 0 && entry >> 32 == hash >> 32).then_some(entry as u32)
    }

    /// It takes the place of any other, which is then sent again.
    pub fn note_sent(self, hash: u64, id: u32) {
        if let Some(place) = self.place_among_sent(hash) {
            place.store(hash >> 32 << 32 | u64::from(id), Release);
        }
    }

    fn slot(self, index: usize) -> *mut ThreadSlot {
        // SAFETY: the mapping is never removed, and the pool has a number for each slot.
        unsafe { (&raw mut (*self.memory).threads).cast::<ThreadSlot>().add(index) }
    }

    /// It is the caller's alone, until the collector finds that the thread has ended.
    pub fn take_slot(self) -> Option<*mut ThreadSlot> {
        // SAFETY: the mapping is never removed, and the field holds only atomics.
        let index = unsafe { &(*self.memory).free_threads }.take(MAX_THREADS)?;
        Some(self.slot(index))
    }

    pub fn slots_taken(self) -> impl Iterator<Item = *mut ThreadSlot> {
        // SAFETY: the mapping is never removed, and the field holds only atomics.
        unsafe { &(*self.memory).free_threads }.taken().map(move |index| self.slot(index))
    }

    /// Returns it with the link that names it. `sixteenths` is the share that may be in use.
    pub fn take_chunk(self, sixteenths: usize) -> Option<(*mut Chunk, u32)> {
        // SAFETY: the mapping is never removed, and the field holds only atomics.
        let pool = unsafe { &(*self.memory).free_chunks };
        let index = pool.take(OWN.segments.chunk_count() * sixteenths / 16)?;
        let chunk = OWN.segments.chunk(index);
        if chunk.is_none() {
            pool.give_back(index);
        }
        Some((chunk?, index as u32 + 1))
    }
}

/// As many as the process's limits allow. Going past that on the size of files would raise `SIGXFSZ`.
fn segment_count() -> Result<usize, Errno> {
    let room = system::soft_limit(resource::FILE_SIZE)?.saturating_sub(HEAD_BYTES);
    let count = segments::allowed()?.min((room / SEGMENT_BYTES as u64) as usize);
    if count == 0 { Err(Errno::FILE_TOO_LARGE) } else { Ok(count) }
}

fn make_file(segment_count: usize) -> Result<Descriptor, Errno> {
    const CLOSE_ON_EXEC_AND_ALLOW_SEALS: u64 = 1 | 2;
    const F_ADD_SEALS: u64 = 1033;
    const FIXED_SIZE_AND_SEALS: u64 = 1 | 2 | 4;
    let name = MEMORY_FILE_NAME.as_ptr() as u64;
    // SAFETY: the name is a C string, and the other calls touch only the file that the first makes.
    unsafe {
        let file =
            Descriptor(syscall(number::MEMFD_CREATE, [name, CLOSE_ON_EXEC_AND_ALLOW_SEALS])?);
        syscall(number::FTRUNCATE, [file.0, HEAD_BYTES + (segment_count * SEGMENT_BYTES) as u64])?;
        syscall(number::FCNTL, [file.0, F_ADD_SEALS, FIXED_SIZE_AND_SEALS])?;
        Ok(file)
    }
}

fn map_and_announce() -> Result<*mut Memory, Errno> {
    const MAP_SHARED: u64 = 1;
    const MADV_DONTFORK: u64 = 10;
    const MADV_DONTDUMP: u64 = 16;
    const MADV_WIPEONFORK: u64 = 18;
    let segment_count = segment_count()?;
    let file = make_file(segment_count)?;
    let access = protection::READ | protection::WRITE;
    // SAFETY: `OWN` fills its page, and the rest concerns a new mapping that nothing uses yet.
    unsafe {
        syscall(number::MADVISE, [address_of(&OWN), PAGE_BYTES, MADV_WIPEONFORK])?;
        let address = syscall(number::MMAP, [0, BYTES, access, MAP_SHARED, file.0, 0])?;
        let _ = syscall(number::MADVISE, [address, BYTES, MADV_DONTFORK]);
        let _ = syscall(number::MADVISE, [address, BYTES, MADV_DONTDUMP]);
        let answer = collector::ask(purpose::MEMORY, file.0, &[]);
        if let Err(failure) = answer.and_then(|answer| answer.receive::<u8>()) {
            let _ = syscall(number::MUNMAP, [address, BYTES]);
            return Err(failure);
        }
        OWN.segments.begin(address + HEAD_BYTES, segment_count);
        Ok(address as *mut Memory)
    }
}

#[inline(always)]
pub fn if_shared() -> Option<Shared> {
    let generation = OWN.generation.load(Acquire);
    (UNSHARED < generation && generation < FAILED)
        .then(|| Shared { generation, memory: OWN.memory.load(Relaxed) })
}

/// `None` if that has failed, or the collector has gone.
#[cold]
pub fn share() -> Option<Shared> {
    if OWN.generation.load(Acquire) == UNSHARED
        && OWN.generation.compare_exchange(UNSHARED, SHARING, AcqRel, Acquire).is_ok()
    {
        match map_and_announce() {
            Ok(memory) => {
                OWN.memory.store(memory, Relaxed);
                OWN.generation.store(LAST_GENERATION.fetch_add(1, Relaxed) + 1, Release);
            }
            Err(failure) => {
                OWN.generation.store(FAILED, Release);
                collector::report(failure);
            }
        }
    }
    while OWN.generation.load(Acquire) == SHARING {
        system::sleep_briefly();
    }
    if_shared()
}
