//! Hardware counters. `definitions` go through the `compiler`, and become a [`Formula`] each.

mod compiler;
mod definitions;
mod formula;

pub(crate) use compiler::{Compiler, Problem};
pub use definitions::{Counter, Definition, Definitions, add_definitions};
pub use formula::{Formula, Instance};
