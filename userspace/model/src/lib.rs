//! The events of a trace, and the recording that holds them. Nothing here knows of BPF.
//!
//! - [`Event`] and the types in it: [`definitions`](Definitions) name things once, activity refers
//!   to them by [id](ProcessId), and coverage says what is missing and why.
//! - [`recording`]: the `.rpb` file.
//! - [`Status`]: what a running trace has open. [`Visitor`]: the ids and times inside an event.
//! - [`arguments`] and [`names`]: turning recorded values into text.
//!
//! These types are the file format. Variants are only ever added at the end of an enum, and a
//! struct's fields never change; a richer event is a new variant.

mod activity;
pub mod arguments;
mod coverage;
mod definitions;
mod domain;
mod event;
mod findings;
mod ids;
mod index;
pub mod names;
pub mod recording;
mod references;
mod status;

pub use activity::*;
pub use coverage::*;
pub use definitions::*;
pub use domain::*;
pub use event::*;
pub use findings::*;
pub use ids::*;
pub use index::*;
pub use references::*;
pub use status::*;
