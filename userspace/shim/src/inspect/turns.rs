//! The packets around a chosen dispatch.
//!
//! A GPU has one set of counters and one trace unit. So the queue says when it has reached the
//! dispatch, and waits at a gate that the worker opens when the GPU is free.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering},
};

use hsa_sys::{
    extensions::{MARKER_FORMAT, Marker},
    types::{self as hsa, Packet, Signal, packet},
};

use super::{code_objects::CodeObject, gpu::Gpu, order::Parts};
use crate::{
    notes::{kernels::Kernel, lock, queue::new_signal},
    runtime::{self, call},
};

const MAX_WAITING: usize = 1 << 16;
pub const NO_PACKET: u64 = u64::MAX;

/// New ones, for the worker.
pub static TAKEN: Mutex<Vec<Arc<Turn>>> = Mutex::new(Vec::new());
pub static OUTSTANDING: AtomicU64 = AtomicU64::new(0);

/// Counts down from 1.
pub struct Flag(pub Signal);

impl Flag {
    fn value(&self) -> &std::sync::atomic::AtomicI64 {
        // SAFETY: the signal lasts as long as this.
        unsafe { runtime::value_of(self.0) }
    }

    pub fn is_set(&self) -> bool {
        self.value().load(Ordering::Acquire) <= 0
    }

    pub fn set(&self) {
        self.value().store(0, Ordering::Release);
    }
}

impl Drop for Flag {
    fn drop(&mut self) {
        // SAFETY: a turn is dropped only once no queue will run its packets.
        let _: hsa::Status = unsafe { call!(hsa_signal_destroy(self.0)) };
    }
}

pub struct Turn {
    pub gpu: Arc<Gpu>,
    pub queue: u32,
    pub dispatch: u64,
    pub parts: Parts,
    pub code: Option<Arc<CodeObject>>,
    pub reached: Flag,
    pub gate: Flag,
    pub done: Flag,
    /// As a sample names it.
    pub packet: AtomicU64,
}

pub struct Wrapping {
    pub before: Vec<Packet>,
    pub after: Vec<Packet>,
    /// Otherwise it only takes its turn.
    pub is_chosen: bool,
}

fn barrier(completion: Signal, awaited: Signal) -> Packet {
    let header = u16::from(packet::BARRIER_AND) | packet::BARRIER_BIT | packet::RELEASE_TO_SYSTEM;
    // SAFETY: a barrier is eight words: its header, five signals to wait for, nothing, its own.
    unsafe {
        std::mem::transmute::<[u64; 8], Packet>([
            header.into(),
            awaited.0,
            0,
            0,
            0,
            0,
            0,
            completion.0,
        ])
    }
}

unsafe extern "C" fn note_slot(marker: *const Marker, queue: *const hsa::Queue, index: u64) {
    // SAFETY: the marker names a turn that lasts until the packets after it have run. The value of
    // a doorbell's signal is its address.
    unsafe {
        let doorbell =
            runtime::value_of((*queue).doorbell).load(Ordering::Relaxed) as u64 >> 3 & 0x3ff;
        (*((*marker).data[0] as *const Turn))
            .packet
            .store(doorbell << 32 | (index % u64::from((*queue).size)), Ordering::Release);
    }
}

pub fn take(
    gpu: Arc<Gpu>,
    queue: u32,
    dispatch: u64,
    kernel: &Kernel,
    parts: Parts,
) -> Result<Wrapping, String> {
    const NO_ROOM: &str = "some chosen dispatches were passed over: too many were waiting";
    let parts = Parts { samples: parts.samples && gpu.sampling.is_some(), ..parts };
    let code = (parts.traces || parts.samples).then(|| gpu.code_of(kernel)).transpose()?;
    let flag = || {
        new_signal()
            .filter(|_| OUTSTANDING.load(Ordering::Relaxed) < MAX_WAITING as u64)
            .map(Flag)
            .ok_or(NO_ROOM)
    };
    let (reached, gate, done, packet) = (flag()?, flag()?, flag()?, AtomicU64::new(NO_PACKET));
    let turn = Arc::new(Turn { gpu, queue, dispatch, parts, code, reached, gate, done, packet });

    let none = Signal::default();
    let (mut before, mut after) = (vec![barrier(turn.reached.0, none)], Vec::new());
    if turn.gpu.counters.is_some() || turn.gpu.thread_trace.is_some() {
        before.push(barrier(none, turn.gate.0));
    } else {
        turn.gate.set();
    }
    let trace = turn.gpu.thread_trace.as_ref().zip(turn.code.as_ref()).filter(|_| parts.traces);
    if let Some((trace, code)) = trace {
        before.extend([trace.start, trace.marker(code)?]);
    }
    if let Some(counters) = turn.gpu.counters.as_ref().filter(|_| parts.counts) {
        before.push(counters.start);
        after.extend(counters.end);
    }
    if parts.samples {
        let data = [&raw const *turn as u64, 0, 0, 0, 0, 0];
        let marker = Marker {
            header: packet::VENDOR_SPECIFIC.into(),
            format: [MARKER_FORMAT, 0, 0, 0, 0, 0],
            callback: note_slot,
            data,
        };
        // SAFETY: both are 64 bytes with no padding, and any bytes are a `Packet`.
        before.push(unsafe { std::mem::transmute::<Marker, Packet>(marker) });
    }
    after.extend(trace.map(|(trace, _)| trace.stop));
    after.push(barrier(turn.done.0, none));
    OUTSTANDING.fetch_add(1, Ordering::AcqRel);
    lock(&TAKEN).push(turn);
    Ok(Wrapping { before, after, is_chosen: parts != Parts::default() })
}
