//! Settings become what to collect and what to write.

pub mod agent;
pub mod children;
mod collect;
mod cooperation;
mod dialect;
mod domains;
pub mod filter;
mod folders;
pub mod inspection;
mod job;
mod output;
mod ranks;
pub mod selection;
pub mod template;
pub mod tracer;
pub mod values;
pub mod window;

pub use collect::{CollectRequest, count_operators};
pub use folders::{folders_to_probe, library_folders};
pub use job::{Job, all_jobs};
pub use output::OutputRequest;
