//! The job's own queues. The shim makes none, and changes nothing of one but its profiling bit.
//!
//! - [`registry`]: which queues there are.
//! - `queue`: one of them, and when its packets are held back.
//! - `ring`: its slots, indices and doorbell.
//! - `rewrite`: what happens to the packets that were held back, with the queue's `supplies`.
//! - `flight`: its kernels that have not finished.
//! - [`other_tools`]: when to keep out of another tool's way.
//! - `intercepted`: whether another tool has changed a kernel's packet after the shim.

mod flight;
mod intercepted;
pub mod other_tools;
mod queue;
pub mod registry;
mod rewrite;
mod ring;
mod supplies;

use crate::tracked::watched;
pub use queue::Queue;

/// Records the times of all that has finished. Says whether anything is still under way.
pub fn collect_finished() -> bool {
    let mut is_busy = watched::poll_copies();
    for queue in registry::all() {
        is_busy |= queue.flight.collect();
    }
    is_busy
}
