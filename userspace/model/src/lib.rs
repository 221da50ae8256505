//! The events of a trace, and the recording that holds them. Nothing here knows of BPF.
//!
//! - [`Event`] and the types in it: [`definitions`](Definitions) name things once, activity refers
//!   to them by [id](ProcessId), and coverage says what is missing and why.
//! - [`Incident`] and [`GpuState`]: what befell a process on a GPU, and how that GPU was.
//! - [`Claim`]: what a call does to a range of addresses.
//! - [`recording`]: the `.rpb` file.
//! - [`Status`]: what a running trace has open. [`Visitor`]: the ids and times inside an event.
//! - [`arguments`] and [`names`]: turning recorded values into text. [`command_lines`]: hiding secrets.
//!
//! These types are the file format. A variant is only ever added at the end of its enum. A field
//! is added only as an extension, which `recording` describes.

mod activity;
pub mod arguments;
mod claims;
pub mod command_lines;
mod commands;
mod coverage;
mod cpu;
mod definitions;
mod domain;
mod event;
mod gpu_state;
mod ids;
mod incidents;
mod index;
mod measurements;
pub mod names;
mod pod_names;
pub mod recording;
mod references;
mod status;

pub use activity::*;
pub use claims::*;
pub use commands::*;
pub use coverage::*;
pub use cpu::*;
pub use definitions::*;
pub use domain::*;
pub use event::*;
pub use gpu_state::*;
pub use ids::*;
pub use incidents::*;
pub use index::*;
pub use measurements::*;
pub use references::*;
pub use status::*;
