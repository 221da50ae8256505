//! The eBPF programs.
//!
//! - [`calls`]: entry and return of API functions.
//! - [`bytes`]: ROCTx text and the shim's batches.
//! - [`lifetime`]: the end of threads and processes.
//! - [`state`], [`task`] and [`output`]: the maps, the kernel's structures and the ring buffer.

#![no_std]
#![no_main]
// The BPF target has atomic instructions, but `core::sync::atomic` does not offer them there.
#![feature(core_intrinsics)]
#![allow(internal_features)]

// Included by path: as a dependency from outside this workspace, its place on disk would be
// hashed into symbol names, and no two checkouts would build the same object.
#[allow(dead_code)]
#[path = "../../records/src/maps.rs"]
mod maps;
#[allow(dead_code)]
#[path = "../../records/src/ring.rs"]
mod ring;

mod bytes;
mod calls;
mod lifetime;
mod output;
mod state;
mod task;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects any program that can get here.
    loop {}
}
