//! The process and thread that the shim finds itself in.

use std::{
    cell::Cell,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
};

use rocprof_bpf_records::shim::{Origin, THREAD_NAME};

static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// A forked child has no background thread, and its copies of the locks may be held for ever.
pub extern "C" fn note_fork() {
    IS_FORKED.store(true, Ordering::Relaxed);
}

pub fn is_forked() -> bool {
    IS_FORKED.load(Ordering::Relaxed)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn nanoseconds_of(clock: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    let has_failed = unsafe { libc::clock_gettime(clock, &mut time) } != 0;
    (!has_failed).then_some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

pub fn now() -> u64 {
    nanoseconds_of(libc::CLOCK_BOOTTIME).unwrap_or(0)
}

pub fn thread_id() -> u32 {
    thread_local!(static TID: Cell<u32> = const { Cell::new(0) });
    TID.with(|tid| {
        if tid.get() == 0 {
            // SAFETY: `gettid` takes no arguments. Its libc wrapper is newer than glibc 2.28.
            tid.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
        }
        tid.get()
    })
}

pub fn here_and_now() -> Origin {
    Origin { time: now(), tid: thread_id(), is_certain: 1 }
}

/// Each thread counts against the job's limit on tasks, and libc reserves 64 MiB of addresses for it.
pub fn may_take_threads() -> bool {
    !rocprof_bpf_limits::is_memory_limited() && rocprof_bpf_limits::scarce_tasks().is_none()
}

/// Starts a thread that takes none of the job's signals.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> Option<JoinHandle<()>> {
    // SAFETY: both sets are written before they are read. A new thread inherits the mask.
    unsafe {
        let mut all = std::mem::zeroed();
        let mut before = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = thread::Builder::new().name(THREAD_NAME.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned.ok()
    }
}

/// Asks for the cache line at this address, to write to. Any address will do.
#[inline(always)]
pub fn prefetch(address: u64) {
    // SAFETY: it is only a hint, and never faults.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags))
    };
}

/// The same, to read from.
#[inline(always)]
pub fn prefetch_to_read(address: u64) {
    // SAFETY: it is only a hint, and never faults.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags))
    };
}
