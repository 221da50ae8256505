//! What spans recordings.
//!
//! - [`Joiner`]: many recordings, or parts of them, become one.
//! - [`alignment`]: how far the hosts' clocks are apart.
//! - [`straggler`]: which rank holds a job back.

pub mod alignment;
mod join;
mod renumber;
pub mod straggler;

pub use join::{Joiner, Window};
