//! The packets of one queue that went to the GPU between windows, with no record and no signal.
//!
//! They are counted. One that a queue stays at for long, or at which it faults, is recorded after all.

use std::sync::{
    Mutex,
    atomic::{AtomicU64, Ordering},
};

use hsa_sys::types::Packet;
use rocprof_bpf_records::shim::{self, Origin, UNKNOWN_AGENT, outcome};

use super::{Queue, ring::HsaRing};
use crate::{
    outlet,
    process::lock,
    publisher::Ring,
    runtime,
    tracked::{definitions, kernels::KERNELS, watched},
};

/// A kernel that is at the head of its queue for this long may be a hang, or a slow step.
const LONG_NS: u64 = 100_000_000;
/// So many timed packets are enough to say which share of a queue's packets are kernels.
const PACKETS_REMEMBERED: f64 = 20_000.0;

/// Only the holder of the queue's lock writes one, so that takes no locked instruction.
#[derive(Default)]
struct Counter(AtomicU64);

impl Counter {
    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    fn add(&self, count: u64) {
        self.set(self.get().wrapping_add(count));
    }
}

/// The oldest unfinished packet.
struct Head {
    index: u64,
    since: u64,
    /// Once it has been recorded.
    id: Option<u64>,
}

#[derive(Default)]
struct Looked {
    /// The counts of passed packets, timed packets and timed kernels, at the last look.
    counts: [u64; 3],
    /// The last two, summed over the recent looks.
    recent: [f64; 2],
    /// The fraction of a kernel that has not been reported.
    remainder: f64,
    was_running: bool,
    head: Option<Head>,
}

#[derive(Default)]
pub struct Passed {
    packets: Counter,
    timed_packets: Counter,
    timed_kernels: Counter,
    /// The slots of the latest run of them.
    from: Counter,
    until: Counter,
    looked: Mutex<Looked>,
}

impl Looked {
    /// How many kernels have passed since the last look.
    fn kernels(&mut self, counts: [u64; 3]) -> u32 {
        let before = std::mem::replace(&mut self.counts, counts);
        let gained = |place: usize| {
            counts
                .get(place)
                .zip(before.get(place))
                .map_or(0.0, |(now, then)| now.wrapping_sub(*then) as f64)
        };
        let kept = PACKETS_REMEMBERED / (PACKETS_REMEMBERED + gained(1));
        let [packets, kernels] = self.recent;
        let [packets, kernels] = [packets * kept + gained(1), kernels * kept + gained(2)];
        self.recent = [packets, kernels];
        let estimate =
            self.remainder + gained(0) * if packets > 0.0 { kernels / packets } else { 1.0 };
        self.remainder = estimate.fract();
        estimate as u32
    }

    fn move_head(&mut self, index: Option<u64>, now: u64) {
        if self.head.as_ref().map(|head| head.index) != index {
            let next = index.map(|index| Head { index, since: now, id: None });
            let finished = std::mem::replace(&mut self.head, next).and_then(|head| head.id);
            finished.inspect(|id| watched::record_untimed(*id, outcome::NO_TIMES));
        }
    }
}

impl Head {
    /// `None` if it is no kernel. Who launched it is not known, so it goes under the process's first thread.
    fn record(&mut self, queue: &Queue, ring: &HsaRing<'_>) -> Option<u64> {
        if self.id.is_some() {
            return self.id;
        }
        let packet = ring.packet(self.index).filter(Packet::is_kernel)?;
        // Otherwise the slot may hold a later packet by now.
        (ring.read_index() == self.index).then_some(())?;
        let kernel = lock(&KERNELS).find(packet.kernel_object).cloned();
        let origin = Origin { time: self.since, tid: std::process::id(), is_certain: 0 };
        let id = outlet::next_ids(1).start;
        let agent = queue.gpu().map_or(UNKNOWN_AGENT, |gpu| runtime::get().node_of(gpu));
        let dispatch = shim::Dispatch {
            id,
            origin,
            agent,
            queue: queue.number(),
            ..shim::Dispatch::default()
        };
        outlet::record(&definitions::describe(dispatch, &packet, kernel.as_ref()));
        self.id = Some(id);
        self.id
    }
}

impl Passed {
    /// These two are called with the queue's lock.
    pub fn count(&self, first: u64, end: u64) {
        if self.until.get() != first {
            self.from.set(first);
        }
        self.until.set(end);
        self.packets.add(end.saturating_sub(first));
    }

    pub fn count_timed(&self, packets: &[Packet]) {
        self.timed_packets.add(packets.len() as u64);
        self.timed_kernels.add(packets.iter().filter(|packet| packet.is_kernel()).count() as u64);
    }

    fn head_in(&self, ring: &HsaRing<'_>) -> Option<u64> {
        Some(ring.read_index()).filter(|index| (self.from.get()..self.until.get()).contains(index))
    }

    /// How many kernels have passed since the last look. `None` if none did, and none can have been running.
    pub fn look(&self, queue: &Queue, ring: &HsaRing<'_>, now: u64) -> Option<u32> {
        let mut looked = lock(&self.looked);
        let counts = [&self.packets, &self.timed_packets, &self.timed_kernels].map(Counter::get);
        let has_new = counts.first() != looked.counts.first();
        let kernels = looked.kernels(counts);
        looked.move_head(self.head_in(ring), now);
        if let Some(head) =
            looked.head.as_mut().filter(|head| now.saturating_sub(head.since) >= LONG_NS)
        {
            head.record(queue, ring);
        }
        let was_running =
            std::mem::replace(&mut looked.was_running, ring.read_index() < self.until.get());
        (has_new || was_running).then_some(kernels)
    }

    /// The id of the kernel that the queue is at, if that is one of them.
    pub fn suspect(&self, queue: &Queue, ring: &HsaRing<'_>, now: u64) -> Option<u64> {
        let mut looked = lock(&self.looked);
        looked.move_head(self.head_in(ring), now);
        looked.head.as_mut()?.record(queue, ring)
    }

    /// The queue has gone.
    pub fn end(&self) {
        lock(&self.looked).move_head(None, 0);
        self.until.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passed_packets_hold_the_same_share_of_kernels_as_timed_ones() {
        let mut looked = Looked::default();
        assert_eq!(looked.kernels([0, 400, 300]), 0);
        let each = (1..=10).map(|looks| looked.kernels([10 * looks, 400, 300]));
        assert_eq!(each.sum::<u32>(), 75);
    }
}
