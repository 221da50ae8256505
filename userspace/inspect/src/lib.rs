//! What it takes to look inside a kernel, before the trace and after it.
//!
//! - [`counters`]: their definitions, and how each is worked out from the hardware's.
//! - [`Plan`]: what a shim is told to measure, and how to read what it sends.
//! - [`decoding`]: thread traces and sampled addresses become instructions.

pub mod counters;
pub mod decoding;
mod plan;

pub use plan::{Plan, PlanError};
