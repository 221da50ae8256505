//! Stores to signals. One to a doorbell publishes packets. Before any other, and before a signal
//! is destroyed, the shim reads the times that it may be watching that signal for.

use hsa_sys::{
    slot,
    table::Table,
    types::{Signal, Status},
};
use rocprof_bpf_records::shim::outcome;

use super::replace;
use crate::{
    process::is_forked,
    queues::registry,
    runtime::{self, call},
    tracked::watched,
};

/// Says whether the store has been dealt with.
///
/// # Safety
/// The job is storing to this signal.
unsafe fn before_store(signal: Signal, value: i64) -> bool {
    match registry::with_doorbell(signal) {
        // SAFETY: the job is ringing this queue's doorbell, so it is using the queue.
        Some(queue) => !is_forked() && unsafe { queue.ring_doorbell(value as u64) },
        None => {
            // After this, the signal no longer says when the work that it was given to ends.
            watched::settle(signal, (value != 1).then_some(outcome::SHARED_SIGNAL));
            false
        }
    }
}

macro_rules! stores {
    ($($store:ident)*) => {
        $(#[unsafe(export_name = concat!("rocprof_bpf_hook_", stringify!($store)))]
        unsafe extern "C-unwind" fn $store(signal: Signal, value: i64) {
            // SAFETY: the hook's contract.
            unsafe {
                if !before_store(signal, value) && let Some(store) = runtime::get().functions.$store {
                    store(signal, value);
                }
            }
        })*

        pub fn install(table: &Table) {
            $(replace(table, slot::$store, $store);)*
            replace(table, slot::hsa_signal_destroy, destroy);
        }
    };
}

stores! {
    hsa_signal_store_relaxed hsa_signal_store_screlease
    hsa_signal_silent_store_relaxed hsa_signal_silent_store_screlease
}

unsafe extern "C-unwind" fn destroy(signal: Signal) -> Status {
    watched::settle(signal, Some(outcome::DESTROYED));
    // SAFETY: the hook's contract.
    unsafe { call!(hsa_signal_destroy(signal)) }
}
