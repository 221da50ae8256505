//! The HSA tool library that times kernels and copies from inside a ROCm process.
//!
//! - `entry`: the ways in, for ROCr at its start and for the collector later, and the ways out.
//! - `hooks`: the functions that take the place of ROCr's, on the job's threads.
//! - `queues`: the job's own queues, whose packets the `publisher` holds back for a moment.
//! - `inspect`: counters, thread trace and PC sampling.
//! - `operators`: PyTorch's, while a collector wants them.
//! - `windows`: when kernels, copies and operators are recorded, for a collector with a budget.
//!   `between_windows`: what it is told of the rest of the time.
//! - `background`: the shim's own thread. `keeper`: the one that holds its descriptors.
//! - `trouble`: faults and failed allocations. `driver_events`: evictions, page faults and resets.
//! - `tracked`: code objects, signals and memory.
//! - `outlet`: how records leave the process.
//! - `grace_period`: waits for the calls that began before a hook was in place.
//! - `runtime` and `process`: ROCr as it was before the hooks, and the process around it.
//!
//! The job comes first: the shim's worst failure is a counted loss. It never waits for the
//! collector. No queue waits for another, except for a bounded time between the dispatches that
//! `inspect` is ordered to look into.

#![cfg_attr(
    not(test),
    deny(
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::string_slice,
        clippy::todo,
        clippy::unimplemented,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

mod background;
mod between_windows;
mod driver_events;
mod entry;
mod grace_period;
mod hooks;
mod inspect;
mod keeper;
mod old_glibc;
mod operators;
mod outlet;
mod process;
mod publisher;
mod queues;
mod runtime;
mod tracked;
mod trouble;
mod windows;
