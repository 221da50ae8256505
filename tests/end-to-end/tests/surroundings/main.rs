//! The product among the real systems that its users run, where those are too large for CI.

mod blas;
mod cluster;
mod engines;
mod gate;
mod launchers;
mod openmp;
mod pytorch;
mod released;
#[path = "../stories/scenarios/checks.rs"]
mod scenarios;
