//! Reads a watched signal's times before the application resets or destroys it.

use hsa_sys::{
    slot,
    table::Table,
    types::{Signal, Status},
};
use rocprof_bpf_records::shim::outcome;

use super::replace;
use crate::{
    notes::watched,
    runtime::{self, call},
};

macro_rules! stores {
    ($($store:ident)*) => {
        $(unsafe extern "C" fn $store(signal: Signal, value: i64) {
            // After this, the signal no longer says when the work that it was given to ends.
            watched::settle(signal, (value != 1).then_some(outcome::SHARED_SIGNAL));
            if let Some(store) = runtime::get().functions.$store {
                // SAFETY: the hook's contract.
                unsafe { store(signal, value) };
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

unsafe extern "C" fn destroy(signal: Signal) -> Status {
    watched::settle(signal, Some(outcome::DESTROYED));
    // SAFETY: the hook's contract.
    unsafe { call!(hsa_signal_destroy(signal)) }
}
