//! Naming the files, writing them, and saying what was traced.

mod interruption;
pub mod made;
pub mod place;
mod progress;
pub mod sink;
pub mod stdout;
mod table;
pub mod write;

pub use interruption::Interrupted;
