//! Notes which thread takes each slot of a queue.

use std::sync::atomic::Ordering;

use hsa_sys::{
    slot,
    table::Table,
    types::{AmdQueue, Queue},
};

use super::replace;
use crate::{
    notes::{self, queue},
    runtime::{self, call},
};

/// The time is taken first, so that it is no later than that of any slot taken after.
unsafe fn reserve<T>(address: *const Queue, take: impl FnOnce() -> (T, std::ops::Range<u64>)) -> T {
    // SAFETY: the application is using the queue, so it is not destroying it.
    let known = notes::is_active().then(|| unsafe { queue::find(address) }).flatten();
    let origin = known.map(|_| notes::here_and_now());
    let (result, taken) = take();
    if let Some((known, origin)) = known.zip(origin) {
        known.reservations.record(taken, origin);
    }
    result
}

macro_rules! hooks {
    (add: $($add:ident)*, cas: $($cas:ident)*, store: $($store:ident)*) => {
        $(unsafe extern "C" fn $add(queue: *const Queue, count: u64) -> u64 {
            // SAFETY: the hook's contract.
            unsafe {
                reserve(queue, || {
                    let first: u64 = call!($add(queue, count));
                    (first, first..first.wrapping_add(count))
                })
            }
        })*

        $(unsafe extern "C" fn $cas(queue: *const Queue, expected: u64, value: u64) -> u64 {
            // SAFETY: the hook's contract.
            unsafe {
                reserve(queue, || {
                    let found: u64 = call!($cas(queue, expected, value));
                    (found, if found == expected { expected..value } else { 0..0 })
                })
            }
        })*

        $(unsafe extern "C" fn $store(queue: *const Queue, value: u64) {
            // SAFETY: the hook's contract.
            unsafe {
                reserve(queue, || {
                    let first = (*queue.cast::<AmdQueue>()).write_index.load(Ordering::Acquire);
                    (runtime::get().functions.$store.map(|store| store(queue, value)), first..value)
                });
            }
        })*

        pub fn install(table: &Table) {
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
    store: hsa_queue_store_write_index_relaxed hsa_queue_store_write_index_screlease
}
