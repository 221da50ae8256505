//! The product among the real systems that its users run, where those are too large for CI.

mod cluster;
mod engines;
