//! The dispatches of one queue that carry a signal of the shim's and have not finished.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
};

use hsa_sys::types::{AmdQueue, Signal};
use rocprof_bpf_records::shim::{Completed, outcome};

use crate::{
    notes::{
        lock,
        queue::{Queue, new_signal},
        watched,
    },
    runtime::{self, Work, call},
};

/// Kernels of one queue finish almost in order, so polling stops after this many that have not.
const LOOK_AHEAD: usize = 64;
/// Spare signals kept ready for a queue in use, so that a launch does not have to make one.
const MIN_SPARE: usize = 256;

pub struct Flight {
    pub queue: Arc<Queue>,
    pub running: VecDeque<(u64, Signal)>,
    /// The runtime's queue is being destroyed.
    pub is_released: bool,
    watermark: u64,
    recycled: Vec<Signal>,
}

impl Flight {
    pub fn new(queue: Arc<Queue>) -> Self {
        let (running, recycled) = Default::default();
        Self { queue, running, is_released: false, watermark: 0, recycled }
    }

    /// A time before which every packet has been through the handler. One can wait in the ring
    /// after its launch has returned, behind a slot that another thread has yet to fill.
    pub fn watermark(&mut self, now: u64) -> u64 {
        if self.is_released {
            return now;
        }
        // Not through the runtime, where a probe would take it for the application's call.
        // SAFETY: the queue is live until it is released.
        let queue = unsafe { &*(self.queue.address as *const AmdQueue) };
        let [read, written] =
            [&queue.read_index, &queue.write_index].map(|it| it.load(Ordering::Acquire));
        if read >= written {
            self.watermark = now;
        } else if let Some(oldest) = self.queue.reservations.origin(read) {
            self.watermark = oldest.time.min(now);
        }
        self.watermark
    }

    pub fn collect(&mut self, results: &mut Vec<Completed>) {
        let mut unfinished = 0;
        while let Some(&(id, signal)) =
            self.running.get(unfinished).filter(|_| unfinished < LOOK_AHEAD)
        {
            // SAFETY: the shim made the signal, and destroys it only in `destroyed`.
            unsafe {
                let value = runtime::value_of(signal);
                if value.load(Ordering::Acquire) > 0 {
                    unfinished += 1;
                    continue;
                }
                results.push(watched::completed(id, Work::Kernel(self.queue.gpu), signal));
                value.store(1, Ordering::Release);
            }
            self.running.remove(unfinished);
            self.recycled.push(signal);
        }
        let mut shared = lock(&self.queue.shared);
        shared.spare.append(&mut self.recycled);
        let is_in_use = !self.running.is_empty() && !self.is_released;
        let wanted = if is_in_use { MIN_SPARE.saturating_sub(shared.spare.len()) } else { 0 };
        drop(shared);
        self.recycled.extend(std::iter::from_fn(new_signal).take(wanted));
    }

    /// The GPU will not touch this queue's signals again.
    pub fn destroyed(mut self, results: &mut Vec<Completed>) {
        self.collect(results);
        let spare = std::mem::take(&mut lock(&self.queue.shared).spare);
        results
            .extend(self.running.iter().map(|(id, _)| watched::untimed(*id, outcome::DESTROYED)));
        for signal in self.running.into_iter().map(|(_, signal)| signal).chain(spare) {
            // SAFETY: the shim made the signal, and nothing else holds it now.
            unsafe { call!(hsa_signal_destroy(signal)) };
        }
    }
}
