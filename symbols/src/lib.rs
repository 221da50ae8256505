//! What can be traced in a library, and where.
//!
//! - [`library`]: which files are ROCm libraries, and which of their exports are API.
//! - [`catalogue`]: each function's arguments, result and traits.
//! - [`elf`]: the exported functions of a file.
//! - [`prologue`]: the cheapest safe place for a function's probe.

pub mod catalogue;
pub mod elf;
pub mod library;
mod prologue;
