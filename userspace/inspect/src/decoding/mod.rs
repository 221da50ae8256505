//! Turns thread traces and sampled addresses into instructions.
//!
//! - [`helper`]: the process that runs AMD's libraries, `comgr` and [`decoder`], without root.
//! - [`listing`]: the instructions that it names.
//! - [`Snapshot`]: what a stochastic sample says of its wave.

mod comgr;
pub mod decoder;
pub mod helper;
pub mod listing;
mod snapshot;

use std::path::PathBuf;

pub use listing::Listing;
pub use snapshot::Snapshot;

/// Where AMD's libraries are, and who runs them.
#[derive(Clone, Debug, Default)]
pub struct Tools {
    pub decoder: Option<PathBuf>,
    pub comgr: Option<PathBuf>,
    /// The user and group that root gives way to. Otherwise it is nobody.
    pub user: Option<(u32, u32)>,
}
