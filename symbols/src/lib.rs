//! What can be traced in a library, and what a process's addresses mean.
//!
//! - [`library`], [`catalogue`] and [`actions`]: which files are ROCm libraries, and what each
//!   function takes and does.
//! - [`files`] and [`elf`]: opening and reading what other users control.
//! - [`exports`], `prologue`, `hip_table`, `hsa_tables` and `stores`: a file's functions, and the
//!   cheapest safe place for each probe.
//! - [`unwind`], [`python`], [`debug_files`] and [`source_lines`]: walking and naming call stacks.
//! - [`kernel_handles`]: kernel names without the shim.
//! - [`sigreturn`]: what injecting the shim needs of libc.

pub mod actions;
pub mod catalogue;
pub mod debug_files;
pub mod elf;
pub mod exports;
pub mod files;
mod hip_table;
mod hsa_tables;
pub mod kernel_handles;
pub mod library;
mod prologue;
pub mod python;
pub mod sigreturn;
pub mod source_lines;
mod stores;
pub mod unwind;
