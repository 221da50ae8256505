//! The job's own queues. The shim makes none, and changes nothing of one but its profiling bit.
//!
//! - [`registry`]: which queues there are.
//! - `queue`: one of them, and when its packets are held back.
//! - `ring`: its slots, indices and doorbell.
//! - `rewrite`: what happens to the packets that were held back, each of them `submitted`, with the queue's `supplies`.
//! - `flight`: its kernels that have not finished. `passed`: those that were not held back, between windows.
//! - [`other_tools`]: when to keep out of another tool's way.
//! - `intercepted`: whether another tool has changed a kernel's packet after the shim.

mod flight;
mod intercepted;
pub mod other_tools;
mod passed;
mod queue;
pub mod registry;
mod rewrite;
mod ring;
mod submitted;
mod supplies;

use std::sync::atomic::{AtomicU64, Ordering};

use rocprof_bpf_records::shim::QueueWait;

pub use crate::publisher::Move;
use crate::{outlet, tracked::watched};
pub use queue::Queue;

/// Records the times of all that has finished. Says whether anything is still under way.
pub fn collect_finished() -> bool {
    let mut is_busy = watched::poll_copies();
    for queue in registry::all() {
        is_busy |= queue.flight.collect();
    }
    is_busy
}

/// A kernel has no start until it has ended, so a live reader must be told that it has not begun.
pub fn record_waits(now: u64) {
    const BETWEEN_LOOKS_NS: u64 = 20_000_000;
    static NEXT_LOOK: AtomicU64 = AtomicU64::new(0);
    if now < NEXT_LOOK.load(Ordering::Relaxed) {
        return;
    }
    let until = now + BETWEEN_LOOKS_NS;
    NEXT_LOOK.store(until, Ordering::Relaxed);
    let waiting = registry::while_none_goes(|live| {
        // SAFETY: each is live, and stays so until this is over.
        Vec::from_iter(live.filter(|queue| unsafe { queue.only_waits() }))
    });
    for queue in waiting {
        outlet::record(&QueueWait { queue: queue.number().into(), until });
    }
}
