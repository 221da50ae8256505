//! One file for each thing that the program does.

pub mod agent;
pub mod attach;
pub mod convert;
pub mod doctor;
pub mod dump;
pub mod fleet;
pub mod install;
pub mod list_counters;
pub mod merge;
pub mod shim_env;
pub mod trace;
