//! Naming the files, writing them, and saying what was traced.

mod interruption;
pub mod made;
pub mod page;
pub mod place;
mod progress;
pub mod scratch;
pub mod serve;
pub mod sink;
pub mod stdout;
pub mod table;
pub mod write;

pub use interruption::{Interrupted, Watch};
