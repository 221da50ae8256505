//! Draws conclusions from events, which it reads through the view. It needs no privileges.
//!
//! - [`Profile`]: what one pass over a recording gathers, for [`report`] and [`diff`].
//! - [`filter`]: the part of a recording that a command is asked about.
//! - [`live`]: the last second of a running trace, for `top`, and [`Recent`], what it can save.
//! - [`stalls`]: what has not finished, for `hang`.
//! - [`crash`]: how a process died.
//! - [`collectives`]: which ranks met in each, and what that says of their clocks.
//! - [`hosts`]: what spans recordings: one timeline, and a fleet's straggler.

// A new kind of entry or gap must not pass through here unnoticed.
#![deny(clippy::wildcard_enum_match_arm)]

pub mod collectives;
pub mod crash;
pub mod diff;
pub mod filter;
pub mod hosts;
mod in_model;
pub mod live;
mod names;
mod no_match;
mod profile;
mod recent;
pub mod report;
pub mod stalls;

pub use in_model::InModel;
pub use names::Name;
pub use no_match::NoMatch;
pub use profile::{Caveats, Profile};
pub use recent::Recent;
pub use rocprof_bpf_view::Summary;
