//! Gets records from processes, with probes or without, and feeds them to correlation.
//!
//! - [`Collector`]: the loop. It drives one `feed` of records, and the `pipeline` that takes them.
//! - `probed`: the feed that can see a whole host, through [`kernel`], [`attach`] and `inject`.
//! - `in_process`: the feed that needs no root, and reads what processes write into shared memory.
//! - `cpu`: the source of threads' states and samples, beside either feed. `gpu_state`: that of
//!   clocks, power and the like.
//! - [`kernel`]: the BPF programs, their maps and links, and news of mapped files.
//! - [`attach`]: which files are probed, for whom, and since when.
//! - `inject`: loading the shim into running processes.
//! - `functions`: which functions are wanted, and their numbers. `order`: what shims are asked.
//! - `leases`: how they are asked for PyTorch's operators.
//! - [`host`]: what `/proc` and `/sys` say about processes and GPUs.
//! - [`code`]: what addresses mean, for call stacks and kernel names.
//! - [`look`]: where a process that is not traced is stuck.
//! - `x86_64`: what is particular to the processor.

pub mod attach;
pub mod code;
mod collector;
mod config;
mod cpu;
mod error;
mod feed;
mod functions;
mod gpu_state;
pub mod host;
mod in_process;
mod inject;
pub mod kernel;
mod leases;
pub mod look;
mod order;
mod periods;
mod pipeline;
mod probed;
mod selection;
mod x86_64;

pub use collector::Collector;
pub use config::{Config, Mode, Scope, Tracer};
pub use error::Error;
pub use feed::Launcher;
pub use periods::Period;
pub use pipeline::Sink;
pub use selection::Selection;
