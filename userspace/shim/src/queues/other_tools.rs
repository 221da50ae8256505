//! When to keep out of another tool's way.
//!
//! A tool beneath the shim sees it as one more producer, and most tools above it pass every call
//! on. But rocprofiler-sdk can keep a write index of its own, which it copies straight from the
//! queue as it starts tracing. Above the shim, it would then hand out slots that the shim is holding.

use std::{
    ffi::{CStr, c_void},
    sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering},
};

use rocprof_bpf_records::shim::state;

use crate::outlet;

const KEEPS_A_WRITE_INDEX: &str = "librocprofiler-sdk";

/// The table's entry for reserving slots, and the last function there that was found harmless.
static ENTRY: AtomicPtr<AtomicUsize> = AtomicPtr::new(std::ptr::null_mut());
static HARMLESS: AtomicUsize = AtomicUsize::new(0);
static HAS_STOOD_DOWN: AtomicBool = AtomicBool::new(false);

/// # Safety
/// `entry` is in ROCr's API table, and holds the shim's hook.
pub unsafe fn watch(entry: *mut usize) {
    // SAFETY: by this function's contract.
    HARMLESS.store(unsafe { entry.read() }, Ordering::Relaxed);
    HAS_STOOD_DOWN.store(false, Ordering::Relaxed);
    ENTRY.store(entry.cast(), Ordering::Release);
}

/// From now on no packet is held back, and the collector describes kernels by their launch calls.
pub fn stand_down() {
    HAS_STOOD_DOWN.store(true, Ordering::Relaxed);
    outlet::note_shortfall(state::STOOD_DOWN);
}

fn keeps_a_write_index(function: usize) -> bool {
    // SAFETY: `Dl_info` is plain pointers, and on success its name is a C string.
    unsafe {
        let mut library: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(function as *const c_void, &mut library) != 0
            && CStr::from_ptr(library.dli_fname).to_string_lossy().contains(KEEPS_A_WRITE_INDEX)
    }
}

/// It may take the loader's lock, so it is only for the job's threads, holding none of the shim's.
pub fn allow_holding() -> bool {
    if HAS_STOOD_DOWN.load(Ordering::Relaxed) {
        outlet::note_shortfall(state::STOOD_DOWN);
        return false;
    }
    // SAFETY: a hook is running, so the table that `watch` was given is still there.
    let Some(entry) = (unsafe { ENTRY.load(Ordering::Acquire).as_ref() }) else { return false };
    let outermost = entry.load(Ordering::Relaxed);
    if outermost != HARMLESS.load(Ordering::Relaxed) {
        if keeps_a_write_index(outermost) {
            stand_down();
            return false;
        }
        HARMLESS.store(outermost, Ordering::Relaxed);
    }
    true
}
