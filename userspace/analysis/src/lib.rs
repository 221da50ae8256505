//! Draws conclusions from events. It reads only the model, does no I/O, and needs no privileges.
//!
//! - [`hosts`]: what spans recordings: one timeline, its clocks, and a job's straggler.
//! - [`Busy`] and [`Purpose`]: how long a GPU worked, and what a call is for.

mod busy;
pub mod hosts;
mod purpose;

pub use busy::Busy;
pub use purpose::Purpose;
