//! Counters, thread trace and PC sampling, around the dispatches that a collector orders.
//!
//! - `order`: the order, and which dispatches it chooses.
//! - `gpu`: what is set up on each GPU, through `counters`, `thread_trace` and `sampling`.
//! - `turns`: the packets around a chosen dispatch.
//! - `worker` and `schedule`: the thread that lets one at a time onto a GPU, and sends the `findings`.
//! - `library`, `code_objects`: aqlprofile and its memory, and the code that a kernel is in.

mod code_objects;
mod counters;
mod findings;
mod gpu;
mod library;
mod order;
mod sampling;
mod schedule;
mod thread_trace;
mod turns;
mod worker;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use hsa_sys::types::Packet;
use rocprof_bpf_records::order::what;

use crate::notes::{self, kernels::KERNELS, lock, outlet, queue::Queue};
use gpu::Gpu;
use order::Chooser;
pub use turns::Wrapping;
pub use worker::{finish, finish_queue, reset};

/// The work on one order.
struct Session {
    serial: u64,
    /// `None` if the order cannot be followed.
    chooser: Option<Chooser>,
    /// By node. `None` for one that cannot be set up.
    gpus: BTreeMap<u32, Option<Arc<Gpu>>>,
}

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

fn or_report<T>(outcome: Result<T, String>) -> Option<T> {
    outcome.inspect_err(|reason| findings::say(what::FAILURE, 0, reason)).ok()
}

/// The packets to put around this dispatch, if it needs any.
#[inline]
pub fn wrap(queue: &Queue, packet: &Packet, dispatch: u64) -> Option<Wrapping> {
    outlet::has_order().then(|| choose(queue, packet, dispatch))?
}

fn choose(queue: &Queue, packet: &Packet, dispatch: u64) -> Option<Wrapping> {
    let mut session = lock(&SESSION);
    if notes::FINISHED.load(std::sync::atomic::Ordering::Acquire) {
        return None;
    }
    // After `exec`, the collector listens before it has written its order again.
    let serial = Some(order::serial()).filter(|it| *it != 0)?;
    if session.as_ref().is_none_or(|it| it.serial != serial) {
        let chooser = or_report(Chooser::read().and_then(|it| worker::start().map(|()| it)));
        *session = Some(Session { serial, chooser, gpus: BTreeMap::new() });
    }
    let Session { chooser, gpus, .. } = session.as_mut()?;
    let (chooser, kernel) =
        (chooser.as_mut()?, lock(&KERNELS).find(packet.kernel_object, queue.node)?.clone());
    let parts = chooser.choose(&kernel, queue.node)?;
    // An earlier order's packets may still be in a queue, and have the GPU's counters.
    let set_up = || {
        or_report(
            worker::await_idle(queue.node)
                .and_then(|()| Gpu::set_up(queue.gpu, queue.node, &chooser.order)),
        )
    };
    let gpu = gpus.entry(queue.node).or_insert_with(set_up).clone()?;
    let wrapping = turns::take(gpu, queue.id, dispatch, &kernel, parts);
    wrapping.inspect_err(|reason| findings::say(what::SHORTFALL, 0, reason)).ok()
}
