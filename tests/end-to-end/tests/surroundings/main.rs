//! The product among the real systems that its users run, where those are too large for CI.

mod blas;
mod cluster;
mod cri;
mod engines;
mod gate;
mod kubernetes;
mod launchers;
mod openmp;
mod pytorch;
mod released;
#[path = "../stories/scenarios/checks.rs"]
mod scenarios;
