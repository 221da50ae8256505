//! The emit points, and whether anyone listens at them.
//!
//! The collector puts a uprobe on `rocprof_bpf_emit`, and while it is there the kernel keeps
//! `rocprof_bpf_semaphore` above zero.

use std::sync::atomic::{AtomicU16, AtomicU64, Ordering};

use rocprof_bpf_records::order::MAX_ORDER_BYTES;

/// The kernel finds the semaphore by its offset in the file, in the first mapping that holds that
/// page. A page of its own keeps it out of the read-only mapping that ends just before the data.
#[repr(C, align(4096))]
pub struct Semaphore(AtomicU16);

#[unsafe(no_mangle)]
#[unsafe(link_section = ".probes")]
#[allow(non_upper_case_globals)]
pub static rocprof_bpf_semaphore: Semaphore = Semaphore(AtomicU16::new(0));

/// The same for the emit point of collectors that need GPU work only in windows.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".probes")]
#[allow(non_upper_case_globals)]
pub static rocprof_bpf_windows_semaphore: Semaphore = Semaphore(AtomicU16::new(0));

pub fn has_listener_for_all() -> bool {
    rocprof_bpf_semaphore.0.load(Ordering::Relaxed) != 0
}

pub fn has_listener_for_windows() -> bool {
    rocprof_bpf_windows_semaphore.0.load(Ordering::Relaxed) != 0
}

/// The same for the emit point of findings, which only a collector with an order listens at.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".probes")]
#[allow(non_upper_case_globals)]
pub static rocprof_bpf_findings_semaphore: Semaphore = Semaphore(AtomicU16::new(0));

pub fn has_order() -> bool {
    rocprof_bpf_findings_semaphore.0.load(Ordering::Acquire) != 0
}

/// In whole pages, so that the loader, which may still be at work, clears none of it afterwards.
#[repr(C, align(4096))]
pub struct Mailbox([AtomicU64; MAX_ORDER_BYTES / 8]);

#[unsafe(no_mangle)]
#[unsafe(link_section = ".probes")]
#[allow(non_upper_case_globals)]
pub static rocprof_bpf_order_1: Mailbox =
    Mailbox([const { AtomicU64::new(0) }; MAX_ORDER_BYTES / 8]);

pub fn order() -> &'static [AtomicU64] {
    &rocprof_bpf_order_1.0
}

/// Begins with a `push`, which the kernel emulates instead of single-stepping.
///
/// Each emit point fills a page, because the first and last pages of code are mapped twice. There
/// the kernel would plant two breakpoints, raise the semaphore once, and fail to remove the probe.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub extern "C" fn rocprof_bpf_emit(batch: *const u8, bytes: usize, activities: usize) {
    core::arch::naked_asm!("push rbp", "pop rbp", "ret", ".p2align 12")
}

/// Unlike the others, so that no linker makes two of them one.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub extern "C" fn rocprof_bpf_emit_in_windows(batch: *const u8, bytes: usize, activities: usize) {
    core::arch::naked_asm!("push rsi", "pop rsi", "ret", ".p2align 12")
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
pub extern "C" fn rocprof_bpf_emit_findings(batch: *const u8, bytes: usize, activities: usize) {
    core::arch::naked_asm!("push rbx", "pop rbx", "ret", ".p2align 12")
}

pub fn emit(batch: &[u8], activities: usize) {
    rocprof_bpf_emit(batch.as_ptr(), batch.len(), activities);
    rocprof_bpf_emit_in_windows(batch.as_ptr(), batch.len(), activities);
}

pub fn emit_findings(batch: &[u8]) {
    rocprof_bpf_emit_findings(batch.as_ptr(), batch.len(), 1);
}
