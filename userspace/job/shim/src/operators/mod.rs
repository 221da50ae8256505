//! Has PyTorch's operators recorded in the batch, for as long as a collector holds a lease.
//!
//! - `finding`: where PyTorch is. `recorder`: the way from its callbacks into the batch.

mod finding;
mod recorder;

use std::{
    cell::Cell,
    sync::{Mutex, MutexGuard, Once, atomic::Ordering},
};

use rocprof_bpf_pytorch::Observer;
use rocprof_bpf_records::operators::{Leases, MAX_LEASES, State, state};

use crate::{
    old_glibc, outlet,
    process::{self, lock},
    windows,
};
use finding::Finder;
use recorder::InBatch;

/// It is held while PyTorch's callbacks are changed, and across a fork.
static CALLBACKS: Mutex<Callbacks> = Mutex::new(Callbacks { handle: None, is_exiting: false });
static LISTENING: Mutex<Listening> =
    Mutex::new(Listening { owners: [0; MAX_LEASES], finder: Finder::NEW });

struct Callbacks {
    handle: Option<u64>,
    is_exiting: bool,
}

struct Listening {
    /// Of the leases, as last seen.
    owners: [u64; MAX_LEASES],
    finder: Finder,
}

thread_local!(static HELD_ACROSS_FORK: Cell<Option<MutexGuard<'static, Callbacks>>> = const { Cell::new(None) });

/// The callbacks stay in the child, and do nothing there. Taking them out would need a lock of PyTorch's.
extern "C" fn before_fork() {
    if process::is_forked() {
        return;
    }
    let callbacks = lock(&CALLBACKS);
    if let Some(observer) = Observer::get().filter(|observer| callbacks.may_touch(*observer)) {
        // SAFETY: the process is not exiting.
        unsafe { observer.prepare_for_fork() };
    }
    let _ = HELD_ACROSS_FORK.try_with(|held| held.set(Some(callbacks)));
}

extern "C" fn after_fork() {
    let _ = HELD_ACROSS_FORK.try_with(Cell::take);
}

extern "C" fn at_exit() {
    if !process::is_forked() {
        lock(&CALLBACKS).is_exiting = true;
    }
}

impl Callbacks {
    fn may_touch(&self, observer: Observer) -> bool {
        !self.is_exiting && !observer.has_python_ended()
    }

    /// A collector `is_new` if it has not heard the state and the definitions.
    fn set(&mut self, observer: Observer, is_wanted: bool, is_new: bool) {
        static AT_EXIT: Once = Once::new();
        if !self.may_touch(observer) {
            return;
        }
        if is_wanted && (is_new || self.handle.is_none()) {
            recorder::begin(observer.state(), is_new);
        }
        match self.handle {
            None if is_wanted => {
                // SAFETY: the process is not exiting, and `at_exit` would wait for this.
                self.handle = Some(unsafe { observer.start::<InBatch>() });
                // PyTorch's list of callbacks exists by now, so this runs before that is destroyed.
                AT_EXIT.call_once(|| old_glibc::at_exit(at_exit));
            }
            Some(handle) if !is_wanted => {
                recorder::end(State { state: state::OFF, ..observer.state() });
                self.handle = None;
                // SAFETY: as above, and the handle is forgotten.
                unsafe { observer.stop(handle) };
            }
            _ => {}
        }
    }
}

impl Listening {
    /// Says whether any lease holds, and whether one of those is new.
    fn read(&mut self, leases: &Leases, now: u64) -> (bool, bool) {
        let mut is_wanted = false;
        let mut is_new = false;
        for ([owner, until], known) in leases.each.iter().zip(&mut self.owners) {
            if now < until.load(Ordering::Acquire) {
                let owner = owner.load(Ordering::Acquire);
                is_wanted = true;
                is_new |= std::mem::replace(known, owner) != owner;
            }
        }
        (is_wanted, is_new)
    }
}

/// Does what the leases say. Only the shim's own thread calls it, since it may wait for the loader.
pub fn heed_leases() {
    static AROUND_FORKS: Once = Once::new();
    let Some(leases) = outlet::leases() else { return };
    let now = process::now();
    let mut listening = lock(&LISTENING);
    let (is_wanted, is_new) = if outlet::has_listener() && !windows::OPERATORS.is_closed() {
        listening.read(leases, now)
    } else {
        (false, false)
    };
    if is_wanted {
        AROUND_FORKS.call_once(|| old_glibc::around_fork(before_fork, after_fork));
        listening.finder.look(now, is_new, || lock(&CALLBACKS));
    }
    if let Some(observer) = Observer::get() {
        lock(&CALLBACKS).set(observer, is_wanted, is_new);
    }
    if outlet::has_listener() {
        leases.heeded.store(now, Ordering::Release);
    }
}
