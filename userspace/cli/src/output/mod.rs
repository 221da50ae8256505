//! Naming the files, writing them, and saying what was traced.

pub mod columns;
pub mod made;
pub mod place;
pub mod sink;
mod table;
pub mod template;
pub mod write;
