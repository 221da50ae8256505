//! The HSA tool library that times kernels and copies from inside a ROCm process.
//!
//! Data flows from [`hooks`], which run on the application's threads and only take notes, through
//! [`notes`], to [`report`], whose one background thread turns them into batches. [`runtime`] is
//! ROCr as it was before the hooks. ROCr enters here, and the collector at [`injected`].
//!
//! Nothing here panics or waits for the collector. No queue waits for another, except for a bounded
//! time between the dispatches that [`inspect`] is ordered to look into.

mod hooks;
mod injected;
mod inspect;
mod notes;
mod old_glibc;
mod report;
mod runtime;

use std::sync::{
    Once,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};

use hsa_sys::table::{Root, Table};
use rocprof_bpf_records::shim::{BatchHeader, VERSION, state};

static LOADED: AtomicBool = AtomicBool::new(false);

/// False if the shim is at work already.
fn begin() -> bool {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| old_glibc::at_exit_and_in_child(OnUnload, notes::disable_in_child));
    !LOADED.swap(true, Ordering::AcqRel)
}

/// # Safety
/// `root` is ROCr's API table, and no other thread is using the runtime yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn OnLoad(root: *const Root) -> bool {
    static ROOT: AtomicUsize = AtomicUsize::new(0);
    // Named twice in HSA_TOOLS_LIB, the shim would take its own hooks for the runtime.
    if !begin() {
        if ROOT.load(Ordering::Relaxed) != root as usize {
            report::note_shortfall(state::SECOND_RUNTIME);
        }
        return true;
    }
    ROOT.store(root as usize, Ordering::Relaxed);
    let mut header = BatchHeader { version: VERSION, ..BatchHeader::default() };
    // SAFETY: by this function's contract.
    match unsafe { Table::recognize(root) } {
        Err(unknown) => {
            (header.state, header.table_major) = (state::UNKNOWN_TABLE, unknown.major as u8);
            report::start(header, None);
        }
        Ok(table) => {
            runtime::adopt(hsa_sys::slot::Functions::read(&table), table.step);
            inspect::reset();
            (header.table_major, header.table_step) = (table.major as u8, table.step as u16);
            header.has_scratch_events = hooks::scratch::is_offered(&table).into();
            if !table.has_safe_intercept_queues() {
                header.state = state::UNSAFE_QUEUES;
            }
            if report::start(header, None) {
                hooks::install(&table);
            }
        }
    }
    true
}

#[unsafe(no_mangle)]
pub extern "C" fn OnUnload() {
    if !notes::is_forked() && LOADED.swap(false, Ordering::AcqRel) {
        inspect::finish();
        report::finish();
    }
}
