//! All that this crate knows of x86-64: its instructions, relocations and registers.
//!
//! - `prologue`: the cheapest safe place for a probe in a function.
//! - `exits`, from `bodies` and `epilogue`: the same for its returns.
//! - `hip_table`, `hsa_tables` and `stores`: the functions behind ROCm's dispatch tables.
//! - [`unwind`]: how to find a frame's caller.
//! - [`sigreturn`]: what injecting the shim needs of libc.

#[cfg(not(target_arch = "x86_64"))]
compile_error!(
    "rocprof-bpf builds only for x86-64. ARCHITECTURE.md lists what another processor would need."
);

pub(crate) mod bodies;
mod epilogue;
pub(crate) mod exits;
pub(crate) mod hip_table;
pub(crate) mod hsa_tables;
pub(crate) mod prologue;
pub mod sigreturn;
mod stores;
pub mod unwind;

pub(crate) const ELF_MACHINE: object::elf::Machine = object::elf::EM_X86_64;
