//! One file for each thing that the program does.

pub mod attach;
pub mod convert;
pub mod doctor;
pub mod install;
pub mod list_counters;
pub mod shim_env;
pub mod trace;
