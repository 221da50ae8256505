//! The library that a launch preloads into every process of the application.
//!
//! It hears of each ROCm library before any of that library's code runs. Then it either wraps the
//! library's functions and records their calls, or waits until a collector has probed them.
//!
//! - `loading`: hearing of libraries. `objects`: what the loader has loaded.
//! - `binding`: making every reference to a function lead to its wrapper. `addresses`: hiding that.
//! - `wrappers`: the code between a caller and the function. `calls`: what it records.
//! - `stacks` and `python`: who made a call. `operators`: PyTorch's, around it.
//! - `programs`, `heritage` and `next`: following the job into the programs that it starts.
//! - `thread`, `memory` and `segments`: where the records go. `collector`: the conversation with that.
//! - `readable` and `system`: the process's memory, and the kernel.
//!
//! It is in shells and compilers too, and runs before their constructors. So it has no standard
//! library, allocates nothing, leaves `errno` alone, and cannot panic.

#![no_std]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod addresses;
mod binding;
mod calls;
mod collector;
mod heritage;
mod loading;
mod memory;
mod next;
mod objects;
mod operators;
mod programs;
mod python;
mod readable;
mod segments;
mod stacks;
mod system;
mod thread;
mod wrappers;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it only traps.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
