//! What `/proc` and `/sys` say about processes and GPUs.

pub mod libraries;
pub mod process;
pub mod topology;
pub mod workload;
