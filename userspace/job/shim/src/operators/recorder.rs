//! The way from PyTorch's callbacks into the batch.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rocprof_bpf_pytorch::Recorder;
use rocprof_bpf_records::{operators::State, shim::Operator};

use crate::{outlet, process};

static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static AUDIENCE: AtomicU64 = AtomicU64::new(0);

pub struct InBatch;

#[inline(always)]
fn record(record: &[u8]) {
    let message = Operator { time: process::now(), tid: process::thread_id(), padding: 0 };
    outlet::record_with(&message, record);
}

pub fn tell(state: State) {
    record(bytemuck::bytes_of(&state));
}

/// For a collector that `is_new`, each definition is sent again.
pub fn begin(state: State, is_new: bool) {
    tell(state);
    AUDIENCE.fetch_add(is_new.into(), Ordering::AcqRel);
    IS_RECORDING.store(true, Ordering::Release);
}

pub fn end(state: State) {
    IS_RECORDING.store(false, Ordering::Release);
    tell(state);
}

impl Recorder for InBatch {
    #[inline(always)]
    fn at_begin() -> Option<Self> {
        let is_wanted =
            IS_RECORDING.load(Ordering::Acquire) && !process::is_forked() && outlet::has_listener();
        is_wanted.then_some(Self)
    }

    #[inline(always)]
    fn at_end() -> Option<Self> {
        Self::at_begin()
    }

    #[inline(always)]
    fn audience(&self) -> u64 {
        AUDIENCE.load(Ordering::Acquire)
    }

    /// A collector finds out for itself that it has missed a batch.
    #[inline(always)]
    fn send(&mut self, words: &[u64]) -> bool {
        outlet::contain(|| record(bytemuck::cast_slice(words))).is_some()
    }

    /// `futex` serves because no filter keeps it from a program with threads.
    fn is_readable(page: u64) -> bool {
        let address = page.wrapping_mul(rocprof_bpf_records::stacks::PAGE_BYTES as u64);
        let operation = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: it compares one word, and then wakes and moves no thread. The job's `errno` is put back.
        unsafe {
            let errno = *libc::__errno_location();
            let is_equal =
                libc::syscall(libc::SYS_futex, address, operation, 0, 0, address, 0) >= 0;
            let error = std::mem::replace(&mut *libc::__errno_location(), errno);
            is_equal || error == libc::EAGAIN
        }
    }
}
