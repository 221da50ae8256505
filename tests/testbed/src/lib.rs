//! What tests and `cargo xtask` share.
//!
//! - [`paths`]: where things are in the checkout.
//! - [`Rocm`]: the ROCm installations that tests run on.
//! - [`python`]: the CPythons that they run on. [`pytorch`]: PyTorch, on the simulated device.
//! - [`device`]: the simulated device and its KFD topology.
//! - [`programs`]: compiling workloads and stand-in libraries.
//! - [`applications`]: llama.cpp and tinygrad, and the [`playground`] of the walk-through.
//! - [`fuzz`] and [`promises`]: random inputs, and names that may never go.

pub mod applications;
pub mod device;
pub mod fuzz;
pub mod paths;
pub mod playground;
pub mod programs;
pub mod promises;
pub mod python;
pub mod pytorch;
mod rocm;
mod topology;

pub use rocm::Rocm;
pub use topology::{Gpus, write_gpu_state};
