//! Attaches the probes and turns what they see into events.
//!
//! - [`kernel`]: the BPF programs, their maps and links, and news of mapped files.
//! - [`host`]: what `/proc` and `/sys` say about processes and GPUs.
//! - [`attach`]: which files are probed, for whom, and since when.
//! - [`correlate`]: records in, events out, with no I/O.
//! - [`code`]: what addresses mean, for call stacks and kernel names.
//! - `inject`: loading the shim into running processes.
//! - [`inspection`]: what to find out inside dispatches.
//! - [`Collector`]: the loop that drives them all.
//! - [`look`]: where a process that is not traced is stuck.

pub mod attach;
pub mod code;
mod collector;
mod config;
pub mod correlate;
mod error;
pub mod host;
mod inject;
pub mod inspection;
pub mod kernel;
pub mod look;
mod periods;
mod selection;

pub use collector::{Collector, Sink};
pub use config::{Config, Scope};
pub use error::Error;
pub use periods::Period;
pub use selection::Selection;
