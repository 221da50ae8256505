//! What the probes, the shim and the collector say to each other.
//!
//! - [`ring`]: the records that the probes put in the ring buffer.
//! - [`maps`]: the probes' settings and state, which the collector fills or reads.
//! - [`exits`]: how a probe tells that a call is about to return.
//! - [`stacks`]: the rules for walking call stacks, and the records that hold them. [`cpython`]: the
//!   walk of Python's frames.
//! - [`cpu`]: threads' states and samples, for `--cpu`.
//! - [`in_process`]: how a launched process writes those same records itself.
//! - [`heritage`]: the variables that follow a launch into each of its programs.
//! - [`interpreter`]: the layouts of CPython's versions.
//! - [`openmp`]: which of OpenMP's events a launch wants.
//! - [`operators`]: what a process says of PyTorch's operators.
//! - [`order`]: counters, thread trace and PC sampling.
//! - [`shim`]: the messages in a shim's batch. A shim and a collector of different releases
//!   meet here, so these layouts only ever grow at the end.
//! - [`outbox`]: how those batches leave where there is no probe.
//! - [`windows`]: when what costs too much for a budget is traced.

#![no_std]

#[cfg(feature = "shim")]
extern crate alloc;

pub mod cpu;
pub mod cpython;
pub mod exits;
pub mod heritage;
pub mod in_process;
pub mod interpreter;
pub mod maps;
pub mod openmp;
pub mod operators;
#[cfg(feature = "shim")]
pub mod order;
#[cfg(feature = "shim")]
pub mod outbox;
pub mod regions;
pub mod ring;
#[cfg(feature = "shim")]
pub mod shim;
pub mod stacks;
pub mod windows;
