//! The shim's thread. It records the times of what has finished, and sends the batch.
//!
//! A job with tight limits cannot spare a thread. Its own threads then do this work as they pass.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rocprof_bpf_records::shim::REPEAT_NS;

use crate::{
    between_windows, driver_events, operators, outlet,
    process::{self, lock},
    queues::{self, Queue, registry},
    tracked::{definitions, signal_pool},
    windows::Schedule,
};

const BUSY_PAUSE: Duration = Duration::from_millis(2);
const IDLE_PAUSE: Duration = Duration::from_millis(20);
const DORMANT_PAUSE: Duration = Duration::from_millis(100);
/// How long a traced process that exits with kernels still running waits for their times.
const LAST_WAIT: Duration = Duration::from_millis(200);

static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
static IS_STOPPING: AtomicBool = AtomicBool::new(false);
/// It is held for each round.
static ROUNDS: Mutex<Rounds> =
    Mutex::new(Rounds { next_repeat: 0, last: 0, windows: Schedule::NEW });

struct Rounds {
    /// When the definitions are next repeated.
    next_repeat: u64,
    /// When the last one began.
    last: u64,
    windows: Schedule,
}

/// When a thread of the job's is next to do a round. It is never, while the shim has its own.
static STAND_IN_AT: AtomicU64 = AtomicU64::new(NEVER);
const NEVER: u64 = u64::MAX;

/// Says whether any work is under way.
fn round(Rounds { next_repeat, last, windows }: &mut Rounds) -> bool {
    let now = process::now();
    let since = std::mem::replace(last, now);
    if outlet::look_for_listeners() || !outlet::has_listener() {
        definitions::expect_new_listener();
        *next_repeat = 0;
    }
    if outlet::has_listener() && now >= *next_repeat {
        definitions::repeat();
        driver_events::record_status();
        *next_repeat = now + REPEAT_NS;
    }
    driver_events::keep_reading();
    registry::all().for_each(Queue::release_if_stuck);
    let is_busy = queues::collect_finished();
    if is_busy && outlet::is_active() {
        signal_pool::top_up();
        queues::record_waits(now);
    }
    if outlet::is_active() {
        between_windows::record(since, now, windows.closings);
    }
    windows.keep();
    let oldest_held = registry::all().filter_map(Queue::holding_since).min();
    outlet::flush_until(oldest_held.map_or(now, |oldest| oldest.min(now)));
    is_busy
}

fn pause_after(is_busy: bool) -> Duration {
    match (is_busy, outlet::has_listener()) {
        (true, true) => BUSY_PAUSE,
        (false, true) => IDLE_PAUSE,
        (_, false) => DORMANT_PAUSE,
    }
}

fn run() {
    while !IS_STOPPING.load(Ordering::Acquire) {
        let is_busy = outlet::contain(|| round(&mut lock(&ROUNDS))).unwrap_or(false);
        outlet::contain(operators::heed_leases);
        thread::park_timeout(pause_after(is_busy));
    }
}

/// A thread of the job's calls this where it holds no lock of the shim's.
#[inline]
pub fn stand_in() {
    let due = STAND_IN_AT.load(Ordering::Relaxed);
    if due != NEVER
        && process::now() >= due
        && !process::is_forked()
        && let Ok(mut rounds) = ROUNDS.try_lock()
    {
        let is_busy = outlet::contain(|| round(&mut rounds)).unwrap_or(false);
        let next = process::now() + pause_after(is_busy).as_nanos() as u64;
        let _ = STAND_IN_AT.compare_exchange(due, next, Ordering::Relaxed, Ordering::Relaxed);
    }
}

pub fn start(may_take_thread: bool) {
    IS_STOPPING.store(false, Ordering::Release);
    let mut thread = lock(&THREAD);
    *thread = may_take_thread.then(|| process::spawn(run)).flatten();
    STAND_IN_AT.store(if thread.is_some() { NEVER } else { 0 }, Ordering::Relaxed);
}

/// Runs `action` while the thread keeps out of the runtime.
pub fn paused<T>(action: impl FnOnce() -> T) -> T {
    let _round = lock(&ROUNDS);
    action()
}

pub fn stop() {
    let thread = lock(&THREAD).take();
    let had_stand_ins = STAND_IN_AT.swap(NEVER, Ordering::Relaxed) != NEVER;
    if thread.is_none() && !had_stand_ins {
        return;
    }
    let deadline = Instant::now() + LAST_WAIT;
    while round(&mut lock(&ROUNDS)) && outlet::is_active() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(500));
    }
    IS_STOPPING.store(true, Ordering::Release);
    if let Some(thread) = thread {
        thread.thread().unpark();
        let _ = thread.join();
    }
    definitions::repeat();
    driver_events::record_status();
    outlet::say_goodbye();
}
