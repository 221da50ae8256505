//! The events of a trace, and the recording that holds them. Nothing here knows of BPF.
//!
//! - [`Event`] and the types in it: [`definitions`](Definitions) name things once, activity refers
//!   to them by [id](ProcessId), and coverage says what is missing and why.
//! - [`recording`]: the `.rpb` file.
//! - [`Status`]: what a running trace has open. [`Visitor`]: the ids and times inside an event.
//! - [`arguments`] and [`names`]: turning recorded values into text.
//!
//! These types are the file format. A variant is only ever added at the end of its enum. A field
//! is added only as an extension, which `recording` describes.

mod activity;
pub mod arguments;
mod coverage;
mod cpu;
mod definitions;
mod domain;
mod event;
mod ids;
mod index;
mod measurements;
pub mod names;
pub mod recording;
mod references;
mod status;

pub use activity::*;
pub use coverage::*;
pub use cpu::*;
pub use definitions::*;
pub use domain::*;
pub use event::*;
pub use ids::*;
pub use index::*;
pub use measurements::*;
pub use references::*;
pub use status::*;
