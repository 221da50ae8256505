//! What glibc 2.28 has only in the static part of its library, which the shim is not linked with.

use std::{
    ffi::{c_int, c_void},
    ptr::null_mut,
};

type Handler = Option<extern "C" fn()>;

unsafe extern "C" {
    fn __cxa_atexit(handler: Handler, argument: *mut c_void, library: *mut c_void) -> c_int;
    fn __register_atfork(
        before: Handler,
        parent: Handler,
        child: Handler,
        library: *mut c_void,
    ) -> c_int;
}

/// Handlers run in the reverse of the order in which they, and static objects, came to be.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler stays mapped, since the library is never unloaded.
    unsafe { __cxa_atexit(Some(handler), null_mut(), null_mut()) };
}

pub fn in_child(handler: extern "C" fn()) {
    // SAFETY: as above.
    unsafe { __register_atfork(None, None, Some(handler), null_mut()) };
}

/// `after` runs in the parent and in the child.
pub fn around_fork(before: extern "C" fn(), after: extern "C" fn()) {
    // SAFETY: as above.
    unsafe { __register_atfork(Some(before), Some(after), Some(after), null_mut()) };
}

// Only the standard library's printing of a backtrace calls these, and it gets by without.
core::arch::global_asm!(
    ".hidden __wrap_stat64, __wrap_fstat64",
    ".globl __wrap_stat64, __wrap_fstat64",
    "__wrap_stat64:",
    "__wrap_fstat64:",
    "mov eax, -1",
    "ret",
);
