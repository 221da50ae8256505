//! The functions that take the place of ROCr's in its API table, and the one that HIP calls.
//!
//! The runtime calls each with the application's arguments. That is the safety contract of every
//! hook: its arguments are valid for the function that it replaces.

mod copies;
mod executables;
pub mod hip_activity;
mod memory;
mod packets;
mod queues;
pub mod scratch;
mod signals;
mod write_index;

use hsa_sys::{slot::Slot, table::Table};

/// Does nothing if this version of the table has no such function.
fn replace<F>(table: &Table, slot: Slot<F>, hook: F) {
    if let Some(entry) = table.entry(slot) {
        // SAFETY: the entry is in the live table, which no other thread uses during `OnLoad`.
        unsafe { entry.write(Some(hook)) };
    }
}

pub fn install(table: &Table) {
    if table.has_safe_intercept_queues() {
        queues::install(table);
        write_index::install(table);
        executables::install(table);
    }
    copies::install(table);
    memory::install(table);
    scratch::install(table);
    signals::install(table);
}
