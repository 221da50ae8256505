//! Tells each collector what the numbers in the records mean.
//!
//! A definition is recorded before its first use. The shim cannot tell when a second collector
//! joins the first, so it also repeats, now and then, those that are in use.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering},
};

use hsa_sys::types::Packet;
use rocprof_bpf_records::shim::{Dispatch, Holding, KernelCode};

use super::{kernels::Kernel, memory::TALLY};
use crate::{outlet, process::lock, runtime};

/// Rises whenever the next record may go to a collector that has heard nothing.
static AUDIENCE: AtomicU64 = AtomicU64::new(1);
static AGENTS_TOLD_TO: AtomicU64 = AtomicU64::new(0);
/// Rises with each repetition.
static ROUND: AtomicU64 = AtomicU64::new(1);
static USED_THIS_ROUND: Mutex<Vec<Arc<Kernel>>> = Mutex::new(Vec::new());

fn record_agents() {
    for agent in &runtime::get().agents {
        outlet::record(&agent.description);
    }
}

fn record_kernel(kernel: &Kernel) {
    if let Some(code) = &kernel.code {
        let message = KernelCode {
            id: kernel.description.id,
            argument_alignment: kernel.argument_alignment,
            entry_offset: kernel.entry_offset,
            load_base: code.loaded.start,
            load_bytes: code.loaded.end - code.loaded.start,
            load_delta: code.delta,
            stored_base: code.stored.start,
            stored_bytes: code.stored.end - code.stored.start,
        };
        outlet::record_with(&message, &code.uri);
    }
    outlet::record_with(&kernel.description, &kernel.name);
}

/// For a record that names an agent.
pub fn use_agents() {
    let audience = AUDIENCE.load(Ordering::Relaxed);
    if AGENTS_TOLD_TO.load(Ordering::Acquire) != audience {
        record_agents();
        AGENTS_TOLD_TO.store(audience, Ordering::Release);
    }
}

/// For a record that names this kernel.
fn use_kernel(kernel: &Arc<Kernel>) {
    let audience = AUDIENCE.load(Ordering::Relaxed);
    if kernel.told_to.load(Ordering::Acquire) != audience {
        record_kernel(kernel);
        kernel.told_to.store(audience, Ordering::Release);
    }
    let round = ROUND.load(Ordering::Relaxed);
    if kernel.used_in_round.load(Ordering::Relaxed) != round {
        kernel.used_in_round.store(round, Ordering::Relaxed);
        lock(&USED_THIS_ROUND).push(kernel.clone());
    }
}

/// Fills in what the packet and its kernel say, and records the definitions that this needs.
#[inline]
pub fn describe(dispatch: Dispatch, packet: &Packet, kernel: Option<&Arc<Kernel>>) -> Dispatch {
    use_agents();
    kernel.map(use_kernel);
    Dispatch {
        kernel: kernel.map_or(0, |kernel| kernel.description.id),
        grid: packet.work_items(),
        workgroup: packet.workgroup,
        scratch_bytes: packet.scratch_bytes,
        lds_bytes: packet.lds_bytes,
        ..dispatch
    }
}

pub fn repeat() {
    record_agents();
    let in_use = lock(&TALLY).in_use.clone();
    for (agent, bytes) in in_use {
        outlet::record(&Holding { agent: agent.into(), bytes });
    }
    let used = std::mem::take(&mut *lock(&USED_THIS_ROUND));
    ROUND.fetch_add(1, Ordering::Relaxed);
    used.iter().for_each(|kernel| record_kernel(kernel));
}

pub fn expect_new_listener() {
    AUDIENCE.fetch_add(1, Ordering::Relaxed);
}
