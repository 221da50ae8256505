//! Asynchronous copies.

use std::{
    ffi::c_void,
    sync::atomic::{AtomicBool, Ordering},
};

use hsa_sys::{
    slot,
    table::Table,
    types::{
        Agent, POINTER_ALLOCATED, POINTER_LOCKED, PitchedPointer, PointerInfo, SUCCESS, Signal,
        Status,
    },
};
use rocprof_bpf_records::shim::{self, outcome};

use super::replace;
use crate::{
    notes::{self, Event, watched},
    runtime::{self, Work, call},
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

unsafe extern "C" fn enable_timing(enable: bool) -> Status {
    // SAFETY: the hook's contract.
    unsafe { call!(hsa_amd_profiling_async_copy_enable(enable || TIMING.load(Ordering::Acquire))) }
}

/// An address, and the agent that the application named for it.
type End = (u64, Agent);

/// The agents in a request choose the engine, and HIP may name the GPU for host memory.
fn owner((address, named): End) -> u32 {
    let mut info = PointerInfo { size: size_of::<PointerInfo>() as u32, ..PointerInfo::default() };
    // SAFETY: the address is only looked up, and `info` states its own size.
    unsafe { call!(hsa_amd_pointer_info(address, &mut info, 0, 0, 0)) };
    match info.kind {
        POINTER_ALLOCATED => runtime::get().node_of(info.owner),
        POINTER_LOCKED => runtime::get().cpu_node(named),
        _ => runtime::get().node_of(named),
    }
}

/// # Safety
/// `signal` is live, or null.
unsafe fn trace(
    (to, from): (End, End),
    bytes: u64,
    signal: Signal,
    submit: impl FnOnce() -> Status,
) -> Status {
    if !notes::is_active() || bytes == 0 || signal == Signal::default() {
        return submit();
    }
    if !TIMING.load(Ordering::Acquire) {
        // SAFETY: takes no pointer.
        unsafe { call!(hsa_amd_profiling_async_copy_enable(true)) };
        TIMING.store(true, Ordering::Release);
    }
    watched::settle(signal, Some(outcome::SHARED_SIGNAL));
    let copy = shim::Copy {
        id: notes::next_id(),
        origin: notes::here_and_now(),
        source_agent: owner(from),
        destination_agent: owner(to),
        source_address: from.0,
        destination_address: to.0,
        bytes,
    };
    if !notes::add_event(Event::Copy(copy)) {
        return submit();
    }
    // Watched first: once the copy is submitted, another thread may see it end and free the signal.
    // SAFETY: by this function's contract, and the hook on the signal's destruction settles it.
    let is_watched = unsafe {
        runtime::value_of(signal).load(Ordering::Acquire) == 1 && {
            watched::watch(signal, copy.id, Work::Copy);
            true
        }
    };
    let status = submit();
    match (is_watched, status) {
        (true, SUCCESS) => {}
        (true, _) => watched::settle(signal, Some(outcome::REJECTED)),
        (false, SUCCESS) => watched::add_result(watched::untimed(copy.id, outcome::SHARED_SIGNAL)),
        (false, _) => watched::add_result(watched::untimed(copy.id, outcome::REJECTED)),
    }
    status
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn copy(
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
unsafe extern "C" fn copy_on_engine(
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
unsafe extern "C" fn copy_rect(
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
unsafe extern "C" fn copy_batch(
    operations: *const c_void,
    operation_count: u32,
    count: u32,
    after: *const Signal,
) -> Status {
    // SAFETY: the hook's contract.
    let status = unsafe {
        call!(hsa_amd_memory_async_batch_copy(operations, operation_count, count, after))
    };
    if status == SUCCESS && notes::is_active() {
        notes::lose(operation_count.into());
    }
    status
}
