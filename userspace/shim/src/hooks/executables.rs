//! Follows the loading and unloading of code objects.

use std::ffi::c_void;

use hsa_sys::{
    slot,
    table::Table,
    types::{Executable, SUCCESS, Status},
};

use super::replace;
use crate::{
    notes::{self, kernels::KERNELS, lock},
    report,
    runtime::call,
};

pub fn install(table: &Table) {
    replace(table, slot::hsa_executable_freeze, freeze);
    replace(table, slot::hsa_executable_destroy, destroy);
}

unsafe extern "C" fn freeze(executable: Executable, options: *const c_void) -> Status {
    // SAFETY: the hook's contract.
    let status = unsafe { call!(hsa_executable_freeze(executable, options)) };
    if status == SUCCESS && !notes::is_forked() {
        lock(&KERNELS).loaded(executable);
    }
    status
}

unsafe extern "C" fn destroy(executable: Executable) -> Status {
    if !notes::is_forked() {
        // Dispatches that are still only noted need this executable for their names.
        report::catch_up();
        lock(&KERNELS).unloading(executable);
    }
    // SAFETY: the hook's contract.
    unsafe { call!(hsa_executable_destroy(executable)) }
}
