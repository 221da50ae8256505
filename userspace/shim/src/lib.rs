//! The HSA tool library that times kernels and copies from inside a ROCm process.
//!
//! Data flows from [`hooks`], which run on the application's threads and only take notes, through
//! [`notes`], to [`report`], whose one background thread turns them into batches. [`runtime`] is
//! ROCr as it was before the hooks.
//!
//! Nothing here panics or waits for the collector, and no queue ever waits for another.

mod hooks;
mod notes;
mod report;
mod runtime;

use std::sync::{
    Once,
    atomic::{AtomicBool, Ordering},
};

use hsa_sys::table::{Root, Table};
use rocprof_bpf_records::shim::{BatchHeader, VERSION, state};

static LOADED: AtomicBool = AtomicBool::new(false);

/// # Safety
/// `root` is ROCr's API table, and no other thread is using the runtime yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn OnLoad(root: *const Root) -> bool {
    // Named twice in HSA_TOOLS_LIB, the shim would take its own hooks for the runtime.
    if LOADED.swap(true, Ordering::AcqRel) {
        return true;
    }
    static HANDLERS: Once = Once::new();
    // SAFETY: both handlers stay mapped, since the library is never unloaded.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(notes::disable_in_child));
        libc::atexit(OnUnload);
    });
    let mut header = BatchHeader { version: VERSION, ..BatchHeader::default() };
    // SAFETY: by this function's contract.
    match unsafe { Table::recognize(root) } {
        Err(unknown) => {
            (header.state, header.table_major) = (state::UNKNOWN_TABLE, unknown.major as u8);
            report::start(header);
        }
        Ok(table) => {
            runtime::adopt(&table);
            (header.table_major, header.table_step) = (table.major as u8, table.step as u16);
            header.has_scratch_events = hooks::scratch::is_offered(&table).into();
            if !table.has_safe_intercept_queues() {
                header.state = state::UNSAFE_QUEUES;
            }
            if report::start(header) {
                hooks::install(&table);
            }
        }
    }
    true
}

#[unsafe(no_mangle)]
pub extern "C" fn OnUnload() {
    if !notes::is_forked() && LOADED.swap(false, Ordering::AcqRel) {
        report::finish();
    }
}
