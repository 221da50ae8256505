//! The source that sees a whole host: it attaches the probes, and feeds their records to correlation.
//!
//! - [`kernel`]: the BPF programs, their maps and links, and news of mapped files.
//! - [`host`]: what `/proc` and `/sys` say about processes and GPUs.
//! - [`attach`]: which files are probed, for whom, and since when.
//! - [`code`]: what addresses mean, for call stacks and kernel names.
//! - `inject`: loading the shim into running processes.
//! - [`Collector`]: the loop that drives them all.
//! - [`look`]: where a process that is not traced is stuck.
//! - `x86_64`: what is particular to the processor.

pub mod attach;
pub mod code;
mod collector;
mod config;
mod error;
pub mod host;
mod inject;
pub mod kernel;
pub mod look;
mod periods;
mod selection;
mod x86_64;

pub use collector::{Collector, Sink};
pub use config::{Config, Scope};
pub use error::Error;
pub use periods::Period;
pub use selection::Selection;
