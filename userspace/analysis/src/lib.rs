//! Draws conclusions from events. It reads only the model, does no I/O, and needs no privileges.
//!
//! - [`Profile`]: what one pass over a recording gathers, for [`report`] and [`diff`].
//! - [`live`]: the last second of a running trace, for `top`, and [`Recent`], what it can save.
//! - [`stalls`]: what has not finished, for `hang`.
//! - [`hosts`]: what spans recordings: one timeline, its clocks, and a job's straggler.
//! - [`Catalogue`] and [`Purpose`]: the names behind ids, and what a call is for.
//! - [`Busy`], `spans` and [`Distribution`]: the arithmetic of times.

mod busy;
mod catalogue;
pub mod diff;
mod distribution;
pub mod hosts;
pub mod live;
mod profile;
mod purpose;
mod recent;
pub mod report;
mod spans;
pub mod stalls;

pub use busy::Busy;
pub use catalogue::Catalogue;
pub use distribution::{Distribution, Summary};
pub use profile::{Caveats, Profile};
pub use purpose::Purpose;
pub use recent::Recent;
