//! The intercept handler: every packet passes through it on its way to the GPU.

use std::{ffi::c_void, sync::atomic::Ordering};

use hsa_sys::types::{Packet, PacketWriter, Signal, packet};
use rocprof_bpf_records::shim::{self, Origin, outcome};

use crate::{
    inspect::{self, Wrapping},
    notes::{
        self, lock,
        queue::{Queue, Submitted, new_signal},
        watched,
    },
    runtime::{self, Work},
};

/// A packet as it goes on, and the barrier that may have to follow it.
type Rewritten = (Packet, Option<Packet>);

/// Calls `write` exactly once, since ROCr has room to hold back only one such call.
pub unsafe extern "C" fn handle(
    packets: *const Packet,
    count: u64,
    first_index: u64,
    queue: *mut c_void,
    write: PacketWriter,
) {
    // SAFETY: ROCr passes `count` packets whose signals are live, and the data that was
    // registered with this handler.
    unsafe {
        let given = std::slice::from_raw_parts(packets, count as usize);
        if !notes::is_active() {
            return write(packets, count);
        }
        let queue = &*queue.cast::<Queue>();
        let mut batch = Vec::new();
        for (index, packet) in (first_index..).zip(given) {
            let mut wrapping = None;
            let (first, second) = rewrite(queue, packet, index, &mut wrapping);
            // The usual case, which allocates nothing.
            if count == 1 && wrapping.is_none() {
                let pair = [first, second.unwrap_or_default()];
                return write(pair.as_ptr(), 1 + u64::from(second.is_some()));
            }
            match wrapping {
                None => batch.extend([first].into_iter().chain(second)),
                Some(Wrapping { before, after, .. }) => {
                    let first = Packet { header: first.header | packet::BARRIER_BIT, ..first };
                    batch.extend(before.into_iter().chain([first]).chain(second).chain(after));
                }
            }
        }
        write(batch.as_ptr(), batch.len() as u64);
    }
}

unsafe fn rewrite(
    queue: &Queue,
    packet: &Packet,
    index: u64,
    wrapping: &mut Option<Wrapping>,
) -> Rewritten {
    watched::settle(packet.completion, Some(outcome::SHARED_SIGNAL));
    match (packet.header as u8, packet.setup as u8) {
        (packet::KERNEL_DISPATCH, _) => {
            // SAFETY: as in `handle`.
            return unsafe { time_kernel(queue, packet, index, wrapping) };
        }
        (packet::VENDOR_SPECIFIC, packet::CLUSTER_DISPATCH) => notes::lose(1),
        _ => {}
    }
    (*packet, None)
}

unsafe fn time_kernel(
    queue: &Queue,
    packet: &Packet,
    index: u64,
    wrapping: &mut Option<Wrapping>,
) -> Rewritten {
    let id = notes::next_id();
    *wrapping = inspect::wrap(queue, packet, id);
    let forwarder = || Origin { is_certain: 0, ..notes::here_and_now() };
    let dispatch = shim::Dispatch {
        id,
        is_chosen: wrapping.as_ref().is_some_and(|it| it.is_chosen).into(),
        origin: queue.reservations.origin(index).unwrap_or_else(forwarder),
        agent: queue.node,
        queue: queue.id,
        grid: packet.grid,
        workgroup: packet.workgroup,
        scratch_bytes: packet.scratch_bytes,
        lds_bytes: packet.lds_bytes,
        ..shim::Dispatch::default()
    };
    let own = (packet.completion != Signal::default()).then_some(packet.completion);
    // A signal that counts several packets down cannot say when this one ended.
    // SAFETY: the packet's signal is live.
    let keeps_own =
        own.is_some_and(|own| unsafe { runtime::value_of(own) }.load(Ordering::Acquire) == 1);

    let mut shared = lock(&queue.shared);
    if !notes::has_room(shared.fresh.len()) {
        return (*packet, None);
    }
    let signal = (!keeps_own).then(|| shared.spare.pop().or_else(new_signal)).flatten();
    if !keeps_own && signal.is_none() {
        notes::lose(1);
        return (*packet, None);
    }
    shared.fresh.push(Submitted { dispatch, kernel_object: packet.kernel_object, signal });
    drop(shared);

    let Some(completion) = signal else {
        // SAFETY: the signal is live, and the hook on its destruction settles it.
        unsafe { watched::watch(packet.completion, dispatch.id, Work::Kernel(queue.gpu)) };
        return (*packet, None);
    };
    let header = u16::from(packet::BARRIER_AND) | packet::BARRIER_BIT | packet::RELEASE_TO_SYSTEM;
    let barrier = own.map(|completion| Packet { header, completion, ..Packet::default() });
    (Packet { completion, ..*packet }, barrier)
}
