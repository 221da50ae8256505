//! The flags that rocprofv3 has, and our own for tracing. Unlike a subcommand's own arguments, they
//! can also come from a job file or a variable, so they are rows of one table.
//!
//! - [`table`] and [`Key`]: what there is. `given` and [`jobs`]: what the user wrote.
//! - [`Settings`]: all of that together, from which a request is made.

mod given;
pub mod jobs;
mod key;
mod settings;
pub mod table;

pub use given::{Given, OutputFlags, Subset, TraceFlags};
pub use key::Key;
pub use settings::{Setting, Settings, among};
