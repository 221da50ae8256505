//! What can be traced in a library, and what a process's addresses mean.
//!
//! - [`library`], [`catalogue`] and [`actions`]: which files are ROCm libraries, and what each
//!   function takes and does. [`blas`]: the sizes of a matrix product.
//! - [`files`] and [`elf`]: opening and reading what other users control.
//! - [`exports`]: a file's functions, and the place for each probe. [`returns`]: where calls end.
//! - [`python`], [`debug_files`] and [`source_lines`]: walking and naming call stacks.
//! - [`kernel_handles`]: kernel names without the shim.
//! - [`x86_64`]: what is particular to the processor.

pub mod actions;
pub mod blas;
pub mod catalogue;
pub mod debug_files;
pub mod elf;
pub mod exports;
pub mod files;
pub mod kernel_handles;
pub mod library;
pub mod python;
pub mod returns;
mod site;
pub mod source_lines;
pub mod x86_64;
