//! The application's own completion signals.
//!
//! They stay in their packets, so that the application sees each complete as promptly as before
//! and finds its profiling times there. The shim reads those times first: when it sees the signal
//! done, or just before the application resets, reuses or destroys it.

use std::sync::{
    LazyLock, Mutex,
    atomic::{AtomicU32, Ordering},
};

use hsa_sys::types::Signal;
use rocprof_bpf_records::shim::{Completed, outcome};
use rustc_hash::FxHashMap;

use super::{is_forked, lock};
use crate::runtime::{self, Work};

struct Watch {
    id: u64,
    work: Work,
}

#[derive(Default)]
struct Watched {
    signals: FxHashMap<Signal, Watch>,
    done: Vec<Completed>,
}

static WATCHED: LazyLock<Mutex<Watched>> = LazyLock::new(Mutex::default);

/// Counts watches by a hash of the signal, so that most signals pass without the lock.
fn bucket(signal: Signal) -> &'static AtomicU32 {
    static BUCKETS: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];
    &BUCKETS[(signal.0 >> 6) as usize % 4096]
}

/// # Safety
/// `signal` is live. It stays so until [`settle`] or [`clear`] is called for it.
pub unsafe fn watch(signal: Signal, id: u64, work: Work) {
    let mut watched = lock(&WATCHED);
    match watched.signals.insert(signal, Watch { id, work }) {
        Some(other) => watched.done.push(untimed(other.id, outcome::SHARED_SIGNAL)),
        None => drop(bucket(signal).fetch_add(1, Ordering::AcqRel)),
    }
}

pub fn untimed(id: u64, outcome: u64) -> Completed {
    Completed { id, outcome, start: 0, end: 0 }
}

/// # Safety
/// `signal` is live and done.
pub unsafe fn completed(id: u64, work: Work, signal: Signal) -> Completed {
    // SAFETY: by this function's contract.
    match unsafe { runtime::times(work, signal) } {
        Some(times) => {
            Completed { id, outcome: outcome::TIMED, start: times.start, end: times.end }
        }
        None => untimed(id, outcome::NO_TIMES),
    }
}

fn result_if_done(signal: Signal, watch: &Watch) -> Option<Completed> {
    // SAFETY: a watched signal is live, by the contract of `watch`.
    unsafe {
        let is_done = runtime::value_of(signal).load(Ordering::Acquire) < 1;
        is_done.then(|| completed(watch.id, watch.work, signal))
    }
}

/// Ends the watch on `signal` if its work is done, or else with the outcome `otherwise`.
pub fn settle(signal: Signal, otherwise: Option<u64>) {
    if bucket(signal).load(Ordering::Acquire) == 0 || is_forked() {
        return;
    }
    let mut watched = lock(&WATCHED);
    let Some(watch) = watched.signals.get(&signal) else { return };
    let fallback = otherwise.map(|outcome| untimed(watch.id, outcome));
    if let Some(result) = result_if_done(signal, watch).or(fallback) {
        watched.signals.remove(&signal);
        bucket(signal).fetch_sub(1, Ordering::AcqRel);
        watched.done.push(result);
    }
}

pub fn add_result(result: Completed) {
    lock(&WATCHED).done.push(result);
}

/// Moves what has finished into `results`, and says how many signals are still watched.
pub fn collect(results: &mut Vec<Completed>) -> usize {
    let Watched { signals, done } = &mut *lock(&WATCHED);
    results.append(done);
    signals.retain(|signal, watch| {
        let Some(result) = result_if_done(*signal, watch) else { return true };
        results.push(result);
        bucket(*signal).fetch_sub(1, Ordering::AcqRel);
        false
    });
    signals.len()
}

pub fn clear() {
    for (signal, _) in lock(&WATCHED).signals.drain() {
        bucket(signal).fetch_sub(1, Ordering::AcqRel);
    }
}
