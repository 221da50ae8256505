//! The background thread that turns notes into batches.
//!
//! - [`reporter`]: one round of that work.
//! - [`flight`]: the dispatches of one queue that have not finished.
//! - [`batch`]: packing messages for the emit point.

mod batch;
mod flight;
mod reporter;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU8, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rocprof_bpf_records::shim::{BatchHeader, state};

use crate::notes::{self, FINISHED, kernels::KERNELS, lock, outlet, queue, watched};
use reporter::Reporter;

const BUSY_PAUSE: Duration = Duration::from_millis(2);
const IDLE_PAUSE: Duration = Duration::from_millis(20);
const DORMANT_PAUSE: Duration = Duration::from_millis(100);
/// How long a traced process that exits with kernels still running waits for their times.
const LAST_WAIT: Duration = Duration::from_millis(200);

static REPORTER: Mutex<Option<Reporter>> = Mutex::new(None);
static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
static SHORTFALL: AtomicU8 = AtomicU8::new(state::INTERCEPTING);

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Option<JoinHandle<()>> {
    // The application's signals must reach its own threads, and a new thread inherits this mask.
    // SAFETY: both sets are written before they are read.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = thread::Builder::new().name("rocprof-bpf".into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned.ok()
    }
}

/// Whether the thread started. While a collector listens, `ask_state` is called before each round.
pub fn start(header: BatchHeader, ask_state: Option<fn() -> u8>) -> bool {
    *lock(&REPORTER) = Some(Reporter::new(header, ask_state));
    FINISHED.store(false, Ordering::Release);
    // Before the first launch, the collector must know that it will not come through a queue.
    if [state::UNKNOWN_TABLE, state::UNSAFE_QUEUES].contains(&header.state) {
        catch_up();
    }
    let spawned = spawn(run);
    let started = spawned.is_some();
    *lock(&THREAD) = spawned;
    started
}

fn run() {
    while !FINISHED.load(Ordering::Acquire) {
        thread::park_timeout(match (catch_up(), outlet::has_listener()) {
            (true, _) => BUSY_PAUSE,
            (false, true) => IDLE_PAUSE,
            (false, false) => DORMANT_PAUSE,
        });
    }
}

/// Reports all that is noted. Says whether there was, or still is, work under way.
pub fn catch_up() -> bool {
    let shortfall = SHORTFALL.load(Ordering::Relaxed);
    lock(&REPORTER).as_mut().is_some_and(|reporter| reporter.round(shortfall))
}

/// The process has queues whose packets the shim does not see, for the reason in this [`state`].
pub fn note_shortfall(state: u8) {
    SHORTFALL.store(state, Ordering::Relaxed);
}

/// Stops all reading of the runtime's queue, which is about to go.
pub fn release_queue(address: usize) -> Option<Arc<queue::Queue>> {
    let mut reporter = lock(&REPORTER);
    let released = queue::remove(address)?;
    if let Some(reporter) = reporter.as_mut() {
        reporter.release(&released);
    }
    Some(released)
}

pub fn queue_destroyed(queue: &queue::Queue) {
    if let Some(reporter) = lock(&REPORTER).as_mut() {
        reporter.destroyed(queue);
    }
}

pub fn finish() {
    let deadline = Instant::now() + LAST_WAIT;
    while catch_up() && notes::is_active() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(500));
    }
    FINISHED.store(true, Ordering::Release);
    if let Some(thread) = lock(&THREAD).take() {
        thread.thread().unpark();
        let _ = thread.join();
    }
    if let Some(reporter) = lock(&REPORTER).take() {
        reporter.say_goodbye();
    }
    watched::clear();
    lock(&KERNELS).clear();
    // Queues that the application never destroyed still point at their data, so it is leaked.
    let remaining: Vec<usize> = lock(&queue::LIVE).iter().map(|queue| queue.address).collect();
    remaining.into_iter().map(queue::remove).for_each(std::mem::forget);
}
