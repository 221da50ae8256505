//! Settings become what to collect and what to write.

pub mod agent;
mod collect;
mod domains;
mod folders;
pub mod inspection;
mod job;
mod output;
mod selection;
pub mod template;
pub mod tracer;
mod values;
pub mod window;

pub use collect::CollectRequest;
pub use folders::{folders_to_probe, library_folders};
pub use job::{Job, all_jobs};
pub use output::OutputRequest;
