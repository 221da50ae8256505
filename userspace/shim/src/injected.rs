//! The way in for a shim that the collector has loaded into a running process.

use std::{
    ffi::{CStr, c_void},
    mem::transmute,
    sync::atomic::AtomicUsize,
};

use hsa_sys::slot::Functions;
use rocprof_bpf_records::shim::{BatchHeader, VERSION, state};

use crate::{hooks::hip_activity, report, runtime};

/// Through HIP, whose ROCr may not be among the global symbols. HIP then stays loaded for good.
unsafe fn runtime_of(inside_hip: *const c_void) -> Option<Functions> {
    // SAFETY: each name is of a function with the signature of its field.
    unsafe {
        let mut hip: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(inside_hip, &mut hip) != 0).then_some(())?;
        let hip = libc::dlopen(hip.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let symbol = |name: &CStr| (!hip.is_null()).then(|| libc::dlsym(hip, name.as_ptr()));
        #[allow(clippy::missing_transmute_annotations)]
        Some(Functions {
            hsa_iterate_agents: transmute(symbol(c"hsa_iterate_agents")?),
            hsa_agent_get_info: transmute(symbol(c"hsa_agent_get_info")?),
            ..Functions::default()
        })
    }
}

/// # Safety
/// `callback` is HIP's variable for a tracer's callback, and `correlation` holds the offset of
/// its thread-local correlation id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprof_bpf_join(callback: &AtomicUsize, correlation: &usize) {
    if !crate::begin() {
        return;
    }
    // SAFETY: by this function's contract.
    runtime::adopt(unsafe { runtime_of(callback.as_ptr().cast()) }.unwrap_or_default(), 0);
    let header = BatchHeader { version: VERSION, state: state::INJECTED, ..BatchHeader::default() };
    if report::start(header, None) {
        // SAFETY: by this function's contract.
        unsafe { hip_activity::take(callback, *correlation) };
    }
}
