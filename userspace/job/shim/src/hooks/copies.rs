//! Asynchronous copies.

use std::{
    ffi::c_void,
    sync::atomic::{AtomicBool, Ordering},
};

use hsa_sys::{
    slot,
    table::Table,
    types::{Agent, PitchedPointer, SUCCESS, Signal, Status},
};
use rocprof_bpf_records::shim::{self, outcome};

use super::replace;
use crate::{
    outlet, process,
    runtime::{self, Work, call},
    tracked::{definitions, watched},
    windows,
};

/// Whether the shim has switched the timing of copies on. It does so at the first traced copy.
static TIMING: AtomicBool = AtomicBool::new(false);

pub fn install(table: &Table) {
    TIMING.store(false, Ordering::Release);
    replace(table, slot::hsa_amd_profiling_async_copy_enable, enable_timing);
    replace(table, slot::hsa_amd_memory_async_copy, copy);
    replace(table, slot::hsa_amd_memory_async_copy_on_engine, copy_on_engine);
    replace(table, slot::hsa_amd_memory_async_copy_rect, copy_rect);
    replace(table, slot::hsa_amd_memory_async_batch_copy, copy_batch);
}

unsafe extern "C-unwind" fn enable_timing(enable: bool) -> Status {
    // SAFETY: the hook's contract.
    unsafe { call!(hsa_amd_profiling_async_copy_enable(enable || TIMING.load(Ordering::Acquire))) }
}

/// One end of a copy: an address, and the agent that the job named for it.
type End = (u64, Agent);

/// The agents in a request choose the engine, and HIP may name the GPU for host memory.
fn owner((address, named): End) -> u32 {
    runtime::owner_of(address).unwrap_or_else(|| runtime::get().node_of(named))
}

/// Records a copy that is about to be submitted. Returns its id, and whether its signal is watched.
///
/// # Safety
/// `signal` is live.
unsafe fn record((to, from): (End, End), bytes: u64, signal: Signal) -> (u64, bool) {
    if !TIMING.load(Ordering::Acquire) {
        // SAFETY: takes no pointer.
        unsafe { call!(hsa_amd_profiling_async_copy_enable(true)) };
        TIMING.store(true, Ordering::Release);
    }
    watched::settle(signal, Some(outcome::SHARED_SIGNAL));
    let id = outlet::next_ids(1).start;
    definitions::use_agents();
    outlet::record(&shim::Copy {
        id,
        origin: process::here_and_now(),
        source_agent: owner(from),
        destination_agent: owner(to),
        source_address: from.0,
        destination_address: to.0,
        bytes,
    });
    // Watched first: once the copy is submitted, another thread may see it end and free the signal.
    // SAFETY: the caller promises that `signal` is live, and the hook on the signal's destruction
    // settles it.
    unsafe {
        let is_its_own = runtime::body_of(signal).value.load(Ordering::Acquire) == 1;
        if is_its_own {
            watched::watch(signal, id, Work::Copy);
        }
        (id, is_its_own)
    }
}

/// # Safety
/// `signal` is live, or null.
unsafe fn trace(
    ends: (End, End),
    bytes: u64,
    signal: Signal,
    submit: impl FnOnce() -> Status,
) -> Status {
    if !outlet::is_active() || bytes == 0 || signal == Signal::default() {
        return submit();
    }
    if windows::COPIES.is_closed() {
        windows::count_untimed_copy();
        return submit();
    }
    // SAFETY: the caller promises that `signal` is live, or null.
    let recorded = outlet::contain(|| unsafe { record(ends, bytes, signal) });
    let status = submit();
    let Some((id, is_watched)) = recorded else { return status };
    outlet::contain(|| match (is_watched, status) {
        (true, SUCCESS) => {}
        (true, _) => watched::settle(signal, Some(outcome::REJECTED)),
        (false, SUCCESS) => watched::record_untimed(id, outcome::SHARED_SIGNAL),
        (false, _) => watched::record_untimed(id, outcome::REJECTED),
    });
    status
}

#[allow(clippy::too_many_arguments)]
#[unsafe(export_name = "rocprof_bpf_hook_hsa_amd_memory_async_copy")]
unsafe extern "C-unwind" fn copy(
    to: u64,
    to_agent: Agent,
    from: u64,
    from_agent: Agent,
    bytes: usize,
    count: u32,
    after: *const Signal,
    signal: Signal,
) -> Status {
    // SAFETY: the hook's contract.
    unsafe {
        trace(((to, to_agent), (from, from_agent)), bytes as u64, signal, || {
            call!(hsa_amd_memory_async_copy(
                to, to_agent, from, from_agent, bytes, count, after, signal
            ))
        })
    }
}

#[allow(clippy::too_many_arguments)]
#[unsafe(export_name = "rocprof_bpf_hook_hsa_amd_memory_async_copy_on_engine")]
unsafe extern "C-unwind" fn copy_on_engine(
    to: u64,
    to_agent: Agent,
    from: u64,
    from_agent: Agent,
    bytes: usize,
    count: u32,
    after: *const Signal,
    signal: Signal,
    engine: u32,
    force: bool,
) -> Status {
    // SAFETY: the hook's contract.
    unsafe {
        trace(((to, to_agent), (from, from_agent)), bytes as u64, signal, || {
            call!(hsa_amd_memory_async_copy_on_engine(
                to, to_agent, from, from_agent, bytes, count, after, signal, engine, force
            ))
        })
    }
}

#[allow(clippy::too_many_arguments)]
#[unsafe(export_name = "rocprof_bpf_hook_hsa_amd_memory_async_copy_rect")]
unsafe extern "C-unwind" fn copy_rect(
    to: *const PitchedPointer,
    to_offset: *const [u32; 3],
    from: *const PitchedPointer,
    from_offset: *const [u32; 3],
    range: *const [u32; 3],
    agent: Agent,
    direction: u32,
    count: u32,
    after: *const Signal,
    signal: Signal,
) -> Status {
    // SAFETY: the hook's contract. A null pointer is left for the runtime to refuse.
    unsafe {
        let end = |surface: *const PitchedPointer| (surface.as_ref().map_or(0, |s| s.base), agent);
        let volume =
            |range: &[u32; 3]| range.iter().fold(1u64, |v, n| v.saturating_mul((*n).into()));
        trace((end(to), end(from)), range.as_ref().map_or(0, volume), signal, || {
            call!(hsa_amd_memory_async_copy_rect(
                to,
                to_offset,
                from,
                from_offset,
                range,
                agent,
                direction,
                count,
                after,
                signal
            ))
        })
    }
}

/// The copies of a batch share one signal and have many forms. They are counted, as lost.
unsafe extern "C-unwind" fn copy_batch(
    operations: *const c_void,
    operation_count: u32,
    count: u32,
    after: *const Signal,
) -> Status {
    // SAFETY: the hook's contract.
    let status = unsafe {
        call!(hsa_amd_memory_async_batch_copy(operations, operation_count, count, after))
    };
    if status == SUCCESS && outlet::is_active() {
        outlet::lose(operation_count.into());
    }
    status
}
