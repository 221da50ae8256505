//! What the application's threads leave for the reporting thread.
//!
//! - [`queue`]: each intercepted queue's new dispatches and spare signals.
//! - [`reservations`]: which thread took each slot of a queue.
//! - [`watched`]: the application's own completion signals.
//! - [`kernels`]: the code objects that are loaded.
//! - [`memory`]: what is allocated.
//! - [`outlet`]: the emit point, and whether anyone listens there.

pub mod kernels;
pub mod memory;
pub mod outlet;
pub mod queue;
pub mod reservations;
pub mod watched;

use std::{
    cell::Cell,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use rocprof_bpf_records::shim::{self, Origin};

/// The most notes of one kind that wait for the reporting thread. Past it they count as lost.
pub const MAX_WAITING: usize = 1 << 18;

static FORKED: AtomicBool = AtomicBool::new(false);
pub static FINISHED: AtomicBool = AtomicBool::new(false);
pub static LOST: AtomicU64 = AtomicU64::new(0);
pub static EVENTS: Mutex<Vec<Event>> = Mutex::new(Vec::new());

pub enum Event {
    Copy(shim::Copy),
    Memory(shim::Memory),
    Scratch(shim::Scratch),
    Reported(shim::Reported, Option<std::sync::Arc<kernels::Kernel>>),
}

/// A forked child has no reporting thread, and its copies of the locks may be held for ever.
pub extern "C" fn disable_in_child() {
    FORKED.store(true, Ordering::Relaxed);
}

pub fn is_forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}

/// Whether to take notes.
pub fn is_active() -> bool {
    outlet::has_listener() && !is_forked()
}

pub fn lose(count: u64) {
    if FINISHED.load(Ordering::Acquire) {
        outlet::emit_late(count, None::<&shim::Memory>);
    } else {
        LOST.fetch_add(count, Ordering::Relaxed);
    }
}

/// Whether a list of `waiting` notes takes another. If not, that one is counted as lost.
pub fn has_room(waiting: usize) -> bool {
    let has_room = waiting < MAX_WAITING && !FINISHED.load(Ordering::Acquire);
    if !has_room {
        lose(1);
    }
    has_room
}

pub fn add_event(event: Event) -> bool {
    let mut events = lock(&EVENTS);
    // HIP frees its memory, and reports its last work, after the shim's exit handler.
    match (&event, FINISHED.load(Ordering::Acquire)) {
        (Event::Memory(memory), true) => outlet::emit_late(0, Some(memory)),
        (Event::Reported(reported, _), true) => outlet::emit_late(0, Some(reported)),
        _ if has_room(events.len()) => events.push(event),
        _ => return false,
    }
    true
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn next_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn here_and_now() -> Origin {
    thread_local!(static TID: Cell<u32> = const { Cell::new(0) });
    if TID.get() == 0 {
        // SAFETY: `gettid` takes no arguments. Its libc wrapper is newer than glibc 2.28.
        TID.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
    }
    Origin { time: now(), tid: TID.get(), is_certain: 1 }
}
