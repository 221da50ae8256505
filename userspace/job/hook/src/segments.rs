//! The chunks of the shared memory. They are mapped a segment at a time, when the collector falls
//! behind or there are many threads, so most processes take the addresses of only the first.

use core::sync::atomic::{
    AtomicBool, AtomicU64, AtomicUsize,
    Ordering::{AcqRel, Acquire, Relaxed, Release},
};

use rocprof_bpf_records::in_process::{CHUNKS_PER_SEGMENT, Chunk, SEGMENT_BYTES, SEGMENTS};

use crate::{
    collector::RECORDER,
    system::{self, Errno, PAGE_BYTES, number, resource, syscall},
};

/// Under a limit on its addresses, a process gives at most one part in so many to its records.
const PARTS_OF_LIMIT: u64 = 64;
const BYTES: u64 = SEGMENT_BYTES as u64;

pub struct Segments {
    /// Zero for one that is not mapped.
    addresses: [AtomicU64; SEGMENTS],
    /// How many the file has.
    count: AtomicUsize,
    /// The collector has gone, so nothing that is written would ever be read.
    pub is_abandoned: AtomicBool,
}

/// How many segments the process's limit on addresses allows.
pub fn allowed() -> Result<usize, Errno> {
    let share = system::soft_limit(resource::ADDRESS_SPACE)? / PARTS_OF_LIMIT;
    Ok((share / BYTES).clamp(1, SEGMENTS as u64) as usize)
}

impl Segments {
    pub const fn none() -> Self {
        Self {
            addresses: [const { AtomicU64::new(0) }; SEGMENTS],
            count: AtomicUsize::new(0),
            is_abandoned: AtomicBool::new(false),
        }
    }

    pub fn begin(&self, first: u64, count: usize) {
        let [address, ..] = &self.addresses;
        address.store(first, Release);
        self.count.store(count, Relaxed);
    }

    pub fn chunk_count(&self) -> usize {
        self.count.load(Relaxed) * CHUNKS_PER_SEGMENT
    }

    fn may_map(&self, segment: usize) -> bool {
        if self.is_abandoned.load(Relaxed) {
            return false;
        }
        if segment >= allowed().unwrap_or(0) {
            self.count.fetch_min(segment, Relaxed);
            return false;
        }
        let has_gone = RECORDER.has_gone();
        self.is_abandoned.store(has_gone, Relaxed);
        !has_gone
    }

    /// The process has no descriptor for the file. A remapping of no bytes makes a second mapping of
    /// it, which begins at the last page of the segment before.
    fn map_after(before: u64, place: &AtomicU64) -> Option<u64> {
        const MAY_MOVE: u64 = 1;
        let bytes = PAGE_BYTES + BYTES;
        // SAFETY: the first call leaves every mapping as it is. The second removes only the new one.
        unsafe {
            let last_page = before + BYTES - PAGE_BYTES;
            let mapping = syscall(number::MREMAP, [last_page, 0, bytes, MAY_MOVE]).ok()?;
            match place.compare_exchange(0, mapping + PAGE_BYTES, AcqRel, Acquire) {
                Ok(_) => Some(mapping + PAGE_BYTES),
                Err(another_threads) => {
                    let _ = syscall(number::MUNMAP, [mapping, bytes]);
                    Some(another_threads)
                }
            }
        }
    }

    /// `None` if it is not mapped, and cannot be.
    pub fn chunk(&self, index: usize) -> Option<*mut Chunk> {
        let segment = index / CHUNKS_PER_SEGMENT;
        let mut address = self.addresses.get(segment)?.load(Acquire);
        if address == 0 {
            self.may_map(segment).then_some(())?;
            for place in self.addresses.iter().take(segment + 1) {
                address = match place.load(Acquire) {
                    0 => Self::map_after(address, place)?,
                    mapped => mapped,
                };
            }
        }
        Some((address as *mut Chunk).wrapping_add(index % CHUNKS_PER_SEGMENT))
    }
}
