//! Which thread took each slot of a queue, and when.
//!
//! HIP puts many streams on a few queues, and whoever rings the doorbell forwards every packet
//! that is ready. So the thread that runs the intercept handler need not be the one that launched.

use std::{
    ops::Range,
    sync::atomic::{AtomicU32, AtomicU64, Ordering},
};

use rocprof_bpf_records::shim::Origin;

#[derive(Default)]
struct Slot {
    /// One more than the packet's index, so that zero is no packet.
    mark: AtomicU64,
    time: AtomicU64,
    tid: AtomicU32,
}

pub struct Reservations(Box<[Slot]>);

impl Reservations {
    /// Twice the queue's size: a thread may take a slot before the ring has room for it.
    pub fn for_queue_of(packets: u32) -> Self {
        let count = (2 * packets as usize).next_power_of_two();
        // SAFETY: atomic integers are valid when zero. Zeroed pages cost nothing until touched.
        Self(unsafe { Box::new_zeroed_slice(count).assume_init() })
    }

    fn slot(&self, index: u64) -> Option<&Slot> {
        self.0.get(index as usize & (self.0.len() - 1))
    }

    pub fn record(&self, indices: Range<u64>, origin: Origin) {
        for index in indices.take(self.0.len()) {
            if let Some(slot) = self.slot(index) {
                slot.time.store(origin.time, Ordering::Relaxed);
                slot.tid.store(origin.tid, Ordering::Relaxed);
                slot.mark.store(index.wrapping_add(1), Ordering::Release);
            }
        }
    }

    pub fn origin(&self, index: u64) -> Option<Origin> {
        let slot = self.slot(index)?;
        (slot.mark.load(Ordering::Acquire) == index.wrapping_add(1)).then(|| Origin {
            time: slot.time.load(Ordering::Relaxed),
            tid: slot.tid.load(Ordering::Relaxed),
            is_certain: 1,
        })
    }
}
