//! Writes a recording in each output format. It needs no privileges, and its memory does not grow
//! with the number of events.
//!
//! A recording is read twice. [`Survey`] gathers its definitions and totals. Then [`export`] shows
//! each event, as a `Record`, to one exporter per format and [`FileSet`].
//!
//! - `formats`: an exporter each.
//! - [`inspect`]: thread traces and PC samples, decoded before the second reading.
//! - `dialect`: what rocprofv3 spells differently between releases.
//! - `statistics`, `lanes`, `spool`, [`Files`] and `folders`: what several formats share.

mod context;
mod dialect;
mod files;
mod folders;
mod formats;
pub mod inspect;
mod lanes;
mod options;
mod record;
mod run;
mod spool;
mod statistics;
mod survey;

pub use dialect::Dialect;
pub use files::Files;
pub use options::*;
pub use run::{ExportError, FileSet, export};
pub use survey::{Survey, Tally};
