//! The eBPF programs.
//!
//! - [`calls`]: the entry of API functions, and their open calls. [`leaving`]: their return.
//! - [`bytes`]: ROCTx text and the shim's batches.
//! - [`native_stack`] and [`python_stack`]: who made a call.
//! - [`repeat`]: their long loops.
//! - [`scheduler`]: the states and samples of the threads that are [`followed`].
//!   [`system_calls`]: what each waits for. [`allowance`]: whether following it has cost too much.
//! - [`cookies`] and [`numbers`]: what older kernels cannot do in one step.
//! - [`lifetime`]: the end of threads and processes.
//! - [`state`], [`task`], [`user`] and [`output`]: the maps, the kernel's structures, the process's
//!   memory and the ring buffer.

#![no_std]
#![no_main]
// The BPF target has atomic instructions, but `core::sync::atomic` does not offer them there.
#![feature(core_intrinsics)]
#![allow(internal_features)]

// Included by path: as a dependency from outside this workspace, its place on disk would be
// hashed into symbol names, and no two checkouts would build the same object.
#[allow(dead_code)]
#[path = "../../records/src/cpu.rs"]
mod cpu;
#[cfg(not(feature = "linux-5-10"))]
#[path = "../../records/src/cpython.rs"]
mod cpython;
#[allow(dead_code)]
#[path = "../../records/src/exits.rs"]
mod exits;
#[allow(dead_code)]
#[path = "../../records/src/maps.rs"]
mod maps;
#[allow(dead_code)]
#[path = "../../records/src/ring.rs"]
mod ring;

#[allow(dead_code)]
#[path = "../../records/src/stacks.rs"]
mod stacks;
#[allow(dead_code)]
#[path = "../../records/src/windows.rs"]
mod windows;

#[cfg(not(feature = "linux-5-10"))]
mod allowance;
mod bytes;
mod calls;
mod cookies;
#[cfg(not(feature = "linux-5-10"))]
mod followed;
mod leaving;
mod lifetime;
#[cfg(not(feature = "linux-5-10"))]
mod native_stack;
mod numbers;
mod output;
#[cfg(not(feature = "linux-5-10"))]
mod python_stack;
#[cfg(not(feature = "linux-5-10"))]
mod repeat;
#[cfg(not(feature = "linux-5-10"))]
mod scheduler;
mod state;
#[cfg(not(feature = "linux-5-10"))]
mod system_calls;
mod task;
mod user;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects any program that can get here.
    loop {}
}
