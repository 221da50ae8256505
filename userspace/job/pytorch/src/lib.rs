//! Records PyTorch's operators from inside a process. The hook and the shim each have a copy, and
//! give it a [`Recorder`] through which its records leave.
//!
//! It adds one of PyTorch's global `RecordFunction` callbacks, and otherwise only reads. It never
//! runs Python code and never takes the GIL, so `torch.compile` cannot tell that it is there.
//!
//! - `abi`: which PyTorch this is, its functions, and where it keeps things. `call`: one operator's call.
//! - `observer`: the callbacks. `inputs`: an operator's shapes and types, as words.
//! - `python`: the module and the line that a thread is in. `paths`: a module's name in its model.
//! - `sent`: the definitions that the collector has. `memory`: two ways to read the process.
//!
//! It has no standard library, allocates nothing, and cannot panic.

#![no_std]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod abi;
mod call;
mod inputs;
mod memory;
mod observer;
mod paths;
mod python;
mod sent;

pub use abi::{Export, LIBRARY, PyTorch};
pub use observer::{Observer, Recorder};
pub use paths::module_path;
