//! What glibc 2.28 has only in the static part of its library, which the shim is not linked with.

use std::ffi::{c_int, c_void};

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

pub fn at_exit_and_in_child(at_exit: extern "C" fn(), in_child: extern "C" fn()) {
    let none = std::ptr::null_mut();
    // SAFETY: both handlers stay mapped, since the library is never unloaded.
    unsafe {
        __register_atfork(None, None, Some(in_child), none);
        __cxa_atexit(Some(at_exit), none, none);
    }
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
