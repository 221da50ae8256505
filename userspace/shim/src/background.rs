//! The shim's thread. It records the times of what has finished, and sends the batch.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rocprof_bpf_records::shim::REPEAT_NS;

use crate::{
    driver_events, outlet,
    process::{self, lock},
    queues::{self, Queue, registry},
    tracked::{definitions, signal_pool},
};

const BUSY_PAUSE: Duration = Duration::from_millis(2);
const IDLE_PAUSE: Duration = Duration::from_millis(20);
const DORMANT_PAUSE: Duration = Duration::from_millis(100);
/// How long a traced process that exits with kernels still running waits for their times.
const LAST_WAIT: Duration = Duration::from_millis(200);

static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
static IS_STOPPING: AtomicBool = AtomicBool::new(false);
/// When the definitions are next repeated. It is held for each round.
static NEXT_REPEAT: Mutex<u64> = Mutex::new(0);

/// Says whether any work is under way.
fn round() -> bool {
    let mut next_repeat = lock(&NEXT_REPEAT);
    let now = process::now();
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
    }
    let oldest_held = registry::all().filter_map(Queue::holding_since).min();
    outlet::flush_until(oldest_held.map_or(now, |oldest| oldest.min(now)));
    is_busy
}

fn run() {
    while !IS_STOPPING.load(Ordering::Acquire) {
        let is_busy = outlet::contain(round).unwrap_or(false);
        thread::park_timeout(match (is_busy, outlet::has_listener()) {
            (true, true) => BUSY_PAUSE,
            (false, true) => IDLE_PAUSE,
            (_, false) => DORMANT_PAUSE,
        });
    }
}

/// Says whether the thread started.
pub fn start() -> bool {
    IS_STOPPING.store(false, Ordering::Release);
    let mut thread = lock(&THREAD);
    *thread = process::spawn(run);
    thread.is_some()
}

/// Runs `action` while the thread keeps out of the runtime.
pub fn paused<T>(action: impl FnOnce() -> T) -> T {
    let _round = lock(&NEXT_REPEAT);
    action()
}

pub fn stop() {
    let Some(thread) = lock(&THREAD).take() else { return };
    let deadline = Instant::now() + LAST_WAIT;
    while round() && outlet::is_active() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(500));
    }
    IS_STOPPING.store(true, Ordering::Release);
    thread.thread().unpark();
    let _ = thread.join();
    definitions::repeat();
    driver_events::record_status();
    outlet::say_goodbye();
}
