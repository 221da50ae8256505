//! Tells the collector of a fault or a failed allocation, with what only the shim knows of it.
//!
//! The runtime may abort as soon as these return, so each sends its records at once.

use std::{ffi::c_void, sync::Mutex};

use hsa_sys::types::{
    Agent, ERROR, HARDWARE_EXCEPTION_EVENT, MEMORY_FAULT_EVENT, Status, SystemEvent,
};
use rocprof_bpf_records::shim::{Block, Origin, Suspect, Trouble, trouble};

use crate::{
    outlet,
    process::{self, lock},
    queues::{self, Queue, registry},
    runtime::{self, call},
    tracked::{definitions, memory::TALLY},
};

/// A framework fails, empties its cache and tries again. One that keeps trying is told of less often.
const EXHAUSTIONS_PER_SECOND: u32 = 8;

/// Held while one trouble's records are written, so that those of two do not mix.
static TELLING: Mutex<()> = Mutex::new(());

fn tell(trouble: &Trouble, suspects: &[u64], blocks: &[Block]) {
    let _telling = lock(&TELLING);
    definitions::use_agents();
    outlet::record(trouble);
    suspects.iter().for_each(|id| outlet::record(&Suspect { id: *id }));
    blocks.iter().for_each(outlet::record);
    outlet::flush();
}

/// `is_suspect` says whether a queue's kernels may be at fault.
fn fault(described: Trouble, gpu: Agent, is_suspect: impl Fn(&Queue) -> bool) {
    if !outlet::is_active() {
        return;
    }
    let origin = process::here_and_now();
    queues::collect_finished();
    let suspects = registry::while_none_goes(|live| {
        let queues = live.filter(|queue| is_suspect(queue));
        // SAFETY: each is live, and stays so until this is over.
        Vec::from_iter(queues.flat_map(|queue| unsafe { queue.may_be_running(gpu, origin.time) }))
    });
    let tally = lock(&TALLY);
    let has_address = described.kind == trouble::MEMORY_FAULT;
    let blocks = if has_address { tally.around(described.address) } else { Vec::new() };
    let knows_all_blocks = tally.is_complete.into();
    drop(tally);
    let agent = runtime::get().node_of(gpu);
    tell(&Trouble { origin, agent, knows_all_blocks, ..described }, &suspects, &blocks);
}

/// It never says that it has dealt with the event, so the runtime and the job's own handlers do
/// what they would have done.
unsafe extern "C" fn on_system_event(event: *const SystemEvent, _: *mut c_void) -> Status {
    // SAFETY: the runtime passes a whole event, and these kinds have written these fields.
    let (described, gpu) = unsafe {
        let described = match (*event).kind {
            MEMORY_FAULT_EVENT => Trouble {
                kind: trouble::MEMORY_FAULT,
                address: (*event).address,
                code: (*event).reasons,
                ..Trouble::default()
            },
            HARDWARE_EXCEPTION_EVENT => Trouble {
                kind: trouble::HARDWARE_EXCEPTION,
                code: ((*event).address >> 32) as u32,
                ..Trouble::default()
            },
            _ => return ERROR,
        };
        (described, (*event).agent)
    };
    outlet::contain(|| fault(described, gpu, |_| true));
    ERROR
}

pub fn listen_for_faults() {
    // SAFETY: the handler takes no data, and the shim is never unloaded.
    let _: Status = unsafe {
        call!(hsa_amd_register_system_event_handler(on_system_event, std::ptr::null_mut()))
    };
}

pub fn queue_error(queue: &Queue, status: Status) {
    let described = Trouble { kind: trouble::QUEUE_ERROR, code: status, ..Trouble::default() };
    fault(described, queue.gpu().unwrap_or_default(), |other| other.place == queue.place);
}

fn is_within_rate(time: u64) -> bool {
    /// The second that is being counted, and its count.
    static TOLD: Mutex<(u64, u32)> = Mutex::new((0, 0));
    let second = time / 1_000_000_000;
    let mut told = lock(&TOLD);
    let count = if told.0 == second { told.1.saturating_add(1) } else { 1 };
    *told = (second, count);
    count <= EXHAUSTIONS_PER_SECOND
}

pub fn out_of_memory(origin: Origin, agent: u32, bytes: u64) {
    if !outlet::is_active() || !is_within_rate(origin.time) {
        return;
    }
    let tally = lock(&TALLY);
    let in_use = tally.in_use.get(&agent).copied().unwrap_or(0);
    let blocks = tally.largest_on(agent);
    drop(tally);
    let kind = trouble::OUT_OF_MEMORY;
    tell(&Trouble { origin, kind, agent, bytes, in_use, ..Trouble::default() }, &[], &blocks);
}
