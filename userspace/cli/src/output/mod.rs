//! Naming the files, writing them, and saying what was traced.

pub mod made;
pub mod place;
pub mod sink;
pub mod stdout;
mod table;
pub mod template;
pub mod write;
