//! One file for each thing that the program does.

pub mod agent;
pub mod attach;
pub mod convert;
pub mod diff;
pub mod doctor;
pub mod dump;
pub mod fleet;
pub mod hang;
pub mod install;
pub mod list_counters;
pub mod manual;
pub mod merge;
pub mod report;
pub mod self_test;
pub mod shim_env;
pub mod top;
pub mod trace;
