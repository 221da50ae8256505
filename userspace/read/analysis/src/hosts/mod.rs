//! What spans recordings.
//!
//! - [`Joiner`]: many recordings, or parts of them, become one.
//! - [`straggler`]: which rank holds a job back.

mod inspections;
#[expect(clippy::wildcard_enum_match_arm, reason = "it passes on the events that it does not know")]
mod join;
#[expect(clippy::wildcard_enum_match_arm, reason = "the model's visitor knows each event")]
mod renumber;
pub mod straggler;

pub use join::{Joiner, Window};

pub use crate::collectives::clocks::Alignment;
