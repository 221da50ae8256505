//! Every way to move or read a queue's write index.

use hsa_sys::{slot, table::Table, types::Queue};

use super::replace;
use crate::{
    background, outlet,
    process::is_forked,
    queues::{self, registry},
    runtime::{self, call},
};

/// A queue that was made before the shim came is adopted here.
///
/// # Safety
/// The job is using the queue.
unsafe fn known(address: *const Queue) -> Option<&'static queues::Queue> {
    if is_forked() || address.is_null() {
        return None;
    }
    background::stand_in();
    // SAFETY: by this function's contract.
    registry::find(address).or_else(|| outlet::contain(|| unsafe { registry::adopt(address) })?)
}

macro_rules! hooks {
    (add: $($add:ident)*, cas: $($cas:ident)*, store: $($store:ident)*, load: $($load:ident)*) => {
        $(#[unsafe(export_name = concat!("rocprof_bpf_hook_", stringify!($add)))]
        unsafe extern "C-unwind" fn $add(address: *const Queue, count: u64) -> u64 {
            // SAFETY: the hook's contract.
            unsafe {
                let pass_on = || call!($add(address, count));
                let Some(queue) = known(address) else { return pass_on() };
                queue.move_write_index(Some(count), |old| old.wrapping_add(count), pass_on)
            }
        })*

        $(#[unsafe(export_name = concat!("rocprof_bpf_hook_", stringify!($cas)))]
        unsafe extern "C-unwind" fn $cas(address: *const Queue, expected: u64, new: u64) -> u64 {
            // SAFETY: the hook's contract.
            unsafe {
                let pass_on = || call!($cas(address, expected, new));
                let Some(queue) = known(address) else { return pass_on() };
                queue.move_write_index(None, |old| if old == expected { new } else { old }, pass_on)
            }
        })*

        $(#[unsafe(export_name = concat!("rocprof_bpf_hook_", stringify!($store)))]
        unsafe extern "C-unwind" fn $store(address: *const Queue, new: u64) {
            // SAFETY: the hook's contract.
            unsafe {
                let pass_on = || {
                    runtime::get().functions.$store.inspect(|store| store(address, new));
                    new
                };
                match known(address) {
                    Some(queue) => queue.move_write_index(None, |_| new, pass_on),
                    None => pass_on(),
                };
            }
        })*

        $(#[unsafe(export_name = concat!("rocprof_bpf_hook_", stringify!($load)))]
        unsafe extern "C-unwind" fn $load(address: *const Queue) -> u64 {
            let holding = registry::find(address).filter(|queue| queue.holding_since().is_some());
            // SAFETY: the hook's contract.
            unsafe {
                match holding {
                    Some(queue) if !is_forked() => queue.write_index(),
                    _ => call!($load(address)),
                }
            }
        })*

        pub fn install(table: &Table) {
            $(replace(table, slot::$load, $load);)*
            $(replace(table, slot::$add, $add);)*
            $(replace(table, slot::$cas, $cas);)*
            $(replace(table, slot::$store, $store);)*
        }
    };
}

hooks! {
    add: hsa_queue_add_write_index_scacq_screl hsa_queue_add_write_index_scacquire
        hsa_queue_add_write_index_relaxed hsa_queue_add_write_index_screlease,
    cas: hsa_queue_cas_write_index_scacq_screl hsa_queue_cas_write_index_scacquire
        hsa_queue_cas_write_index_relaxed hsa_queue_cas_write_index_screlease,
    store: hsa_queue_store_write_index_relaxed hsa_queue_store_write_index_screlease,
    load: hsa_queue_load_write_index_scacquire hsa_queue_load_write_index_relaxed
}
