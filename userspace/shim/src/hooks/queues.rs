//! Makes every compute queue an intercept queue.

use std::ffi::c_void;

use hsa_sys::{
    slot,
    table::Table,
    types::{
        Agent, ENGINE_COMPUTE, PRIORITY_NORMAL, Packet, QUEUE_COOPERATIVE, QUEUE_REQUEST_VERSION,
        Queue, QueueErrorHandler, QueueRequest, SUCCESS, Status,
    },
};

use rocprof_bpf_records::shim::state;

use super::{packets, replace};
use crate::{
    notes::{self, queue},
    report,
    runtime::call,
};

pub fn install(table: &Table) {
    replace(table, slot::hsa_queue_create, create);
    replace(table, slot::hsa_amd_queue_create, create_each);
    // A tool loaded after the shim makes its own intercept queues, and the shim joins those.
    replace(table, slot::hsa_amd_queue_intercept_create, intercept_create);
    replace(table, slot::hsa_queue_destroy, destroy);
    replace(table, slot::hsa_amd_profiling_set_profiler_enabled, set_profiler_enabled);
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn intercept_create(
    gpu: Agent,
    size: u32,
    kind: u32,
    on_error: QueueErrorHandler,
    data: *mut c_void,
    scratch: u32,
    lds: u32,
    out: *mut *mut Queue,
) -> Status {
    // SAFETY: the hook's contract; on success `out` holds a new queue. `LIVE` keeps the handler's
    // data until that queue is destroyed.
    unsafe {
        let status = call!(hsa_amd_queue_intercept_create(
            gpu, size, kind, on_error, data, scratch, lds, out
        ));
        if status == SUCCESS
            && !notes::is_forked()
            && let Some(known) = queue::add(*out as usize, (**out).size, gpu)
        {
            call!(hsa_amd_profiling_set_profiler_enabled(*out, 1));
            let known = std::sync::Arc::as_ptr(&known).cast_mut().cast();
            call!(hsa_amd_queue_intercept_register(*out, packets::handle, known));
        }
        status
    }
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn create(
    gpu: Agent,
    size: u32,
    kind: u32,
    on_error: QueueErrorHandler,
    data: *mut c_void,
    scratch: u32,
    lds: u32,
    out: *mut *mut Queue,
) -> Status {
    // SAFETY: the hook's contract.
    unsafe {
        // A GPU has one cooperative queue, which ROCr shares out and also writes to itself.
        if kind != QUEUE_COOPERATIVE
            && intercept_create(gpu, size, kind, on_error, data, scratch, lds, out) == SUCCESS
        {
            return SUCCESS;
        }
        let status = call!(hsa_queue_create(gpu, size, kind, on_error, data, scratch, lds, out));
        if status == SUCCESS {
            report::note_shortfall(state::SOME_PLAIN_QUEUES);
        }
        status
    }
}

/// Whether the older calls can make the same queue.
fn is_ordinary(request: &QueueRequest) -> bool {
    request.engine == ENGINE_COMPUTE && request.flags == 0 && request.traffic_class == 0
}

unsafe fn create_ordinary(gpu: Agent, request: &mut QueueRequest) -> Status {
    let QueueRequest { kind, on_error, error_data, scratch_bytes, cu_mask, .. } = *request;
    let size = request.ring_bytes / size_of::<Packet>() as u32;
    let mut made = std::ptr::null_mut();
    // SAFETY: the request is the application's, and `made` is used only after success.
    unsafe {
        let mut status =
            create(gpu, size, kind, on_error, error_data, scratch_bytes, u32::MAX, &mut made);
        if status != SUCCESS {
            return status;
        }
        if request.priority != PRIORITY_NORMAL {
            status = call!(hsa_amd_queue_set_priority(made, request.priority));
        }
        if status == SUCCESS && !cu_mask.is_null() {
            status = call!(hsa_amd_queue_cu_set_mask(made, request.cu_mask_bits, cu_mask));
        }
        match status {
            SUCCESS => request.queue = made,
            _ => drop(destroy(made)),
        }
        status
    }
}

/// ROCm 10's way to make queues. It has no intercepting twin, so what the older calls cannot
/// express is left to the runtime, and reported as not covered.
unsafe extern "C" fn create_each(gpu: Agent, requests: *mut QueueRequest, count: u32) -> Status {
    // SAFETY: the hook's contract. A request of another version is not read past that field.
    unsafe {
        if requests.is_null() || count == 0 || (*requests).version != QUEUE_REQUEST_VERSION {
            report::note_shortfall(state::SOME_PLAIN_QUEUES);
            return call!(hsa_amd_queue_create(gpu, requests, count));
        }
        let mut first_error = SUCCESS;
        for request in std::slice::from_raw_parts_mut(requests, count as usize) {
            if is_ordinary(request) && create_ordinary(gpu, request) == SUCCESS {
                continue;
            }
            let status = call!(hsa_amd_queue_create(gpu, request, 1));
            if status == SUCCESS && request.engine == ENGINE_COMPUTE {
                report::note_shortfall(state::SOME_PLAIN_QUEUES);
            }
            if first_error == SUCCESS {
                first_error = status;
            }
        }
        first_error
    }
}

unsafe extern "C" fn destroy(address: *mut Queue) -> Status {
    let known = (!notes::is_forked()).then(|| report::release_queue(address as usize)).flatten();
    // SAFETY: the hook's contract.
    let destroy = || unsafe { call!(hsa_queue_destroy(address)) };
    let status = crate::inspect::finish_queue(known.as_ref().map(|it| it.id), destroy);
    if let Some(known) = known {
        report::queue_destroyed(&known);
    }
    status
}

/// Profiling stays on: without it the GPU writes no times.
unsafe extern "C" fn set_profiler_enabled(address: *mut Queue, enable: i32) -> Status {
    // SAFETY: the hook's contract.
    unsafe {
        let enable = if queue::find(address).is_some() { 1 } else { enable };
        call!(hsa_amd_profiling_set_profiler_enabled(address, enable))
    }
}
