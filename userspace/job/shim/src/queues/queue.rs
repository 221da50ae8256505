//! One queue of the job's, and when its packets are held back.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use hsa_sys::types::{self as hsa, Agent, PROFILING_BIT, SIGNAL_KIND_USER, Status};
use rocprof_bpf_records::shim::state;

use super::{
    flight::Flight, intercepted::Intercepted, other_tools, passed::Passed, registry, rewrite,
    ring::HsaRing,
};
use crate::{
    inspect, outlet,
    process::{self, lock},
    publisher::{self, Move, Publisher, Ring},
    runtime::{self, call},
    windows,
};

/// A finished packet is released without its doorbell once it has been seen this many times, this
/// far apart. Looks are counted, and not time, so that a process that was stopped is not suspected.
const LOOKS_BEFORE_RELEASE: u32 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// For counters, a launch waits for room in its own queue, until that has not moved for this long.
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_secs(5);

/// What one producer at a time may change.
#[derive(Default)]
struct Producers {
    publisher: Publisher,
    workshop: rewrite::Workshop,
    /// The end of the slots that were reserved by calls which the shim passed on.
    reserved_until: u64,
    has_asked_for_hardware: bool,
    /// The slot of a packet that awaits its doorbell, the latest look at it, and their number.
    unannounced: Option<(u64, Instant, u32)>,
}

#[derive(Default)]
pub struct Queue {
    /// In the registry.
    pub place: usize,
    pub flight: Flight,
    pub intercepted: Intercepted,
    pub passed: Passed,
    address: AtomicU64,
    runtime_id: AtomicU64,
    /// Counts from 1, in the order in which the shim met them.
    number: AtomicU32,
    /// Zero until it is known.
    gpu: AtomicU64,
    is_in_gpu_memory: AtomicBool,
    /// Its packets cannot be held back safely.
    is_left_alone: AtomicBool,
    /// Another tool made it, and may rewrite its packets after the shim has.
    is_intercepted: AtomicBool,
    /// When the oldest outstanding reservation was made, or zero if there is none.
    holding_since: AtomicU64,
    /// One more than the read index at which a wait for room last gave up.
    stalled_at: AtomicU64,
    oldest_at_last_look: AtomicU64,
    producers: Mutex<Producers>,
}

impl Queue {
    pub fn new(place: usize) -> Self {
        Self { place, ..Self::default() }
    }

    /// # Safety
    /// `address` is that of a live compute queue.
    pub unsafe fn begin(&self, address: *const hsa::Queue, number: u32) {
        // SAFETY: the caller promises that `address` is that of a live compute queue.
        let ring = unsafe { HsaRing::at(address, false) };
        let descriptor = ring.descriptor();
        // The GPU may read this bit only once, at the queue's first dispatch.
        if descriptor.properties.load(Ordering::Relaxed) & PROFILING_BIT == 0 {
            // SAFETY: the caller promises that `address` is that of a live compute queue.
            let _: Status =
                unsafe { call!(hsa_amd_profiling_set_profiler_enabled(address.cast_mut(), 1)) };
        }
        // SAFETY: the doorbell is live as long as its queue.
        let doorbell_kind = unsafe { runtime::body_of(descriptor.queue.doorbell) }.kind;
        let ring_owner = runtime::owner_of(descriptor.queue.base_address as u64);
        let is_in_gpu_memory = ring_owner.is_some_and(|node| runtime::get().is_gpu(node));

        self.address.store(address as u64, Ordering::Relaxed);
        self.runtime_id.store(descriptor.queue.id, Ordering::Relaxed);
        self.number.store(number, Ordering::Relaxed);
        self.gpu.store(0, Ordering::Relaxed);
        self.is_in_gpu_memory.store(is_in_gpu_memory, Ordering::Relaxed);
        self.is_left_alone.store(runtime::get().rings_doorbells_directly, Ordering::Relaxed);
        self.is_intercepted.store(doorbell_kind == SIGNAL_KIND_USER, Ordering::Relaxed);
        self.holding_since.store(0, Ordering::Relaxed);
        self.stalled_at.store(0, Ordering::Relaxed);
        self.intercepted.reset();
        let reserved_until = descriptor.write_index.load(Ordering::Acquire);
        *lock(&self.producers) = Producers { reserved_until, ..Producers::default() };
    }

    pub fn number(&self) -> u32 {
        self.number.load(Ordering::Relaxed)
    }

    pub fn runtime_id(&self) -> u64 {
        self.runtime_id.load(Ordering::Relaxed)
    }

    pub fn gpu(&self) -> Option<Agent> {
        Some(Agent(self.gpu.load(Ordering::Relaxed))).filter(|gpu| *gpu != Agent::default())
    }

    pub fn set_gpu(&self, gpu: Agent) {
        self.gpu.store(gpu.0, Ordering::Relaxed);
        registry::list_gpu(self, gpu);
    }

    pub fn is_intercepted(&self) -> bool {
        self.is_intercepted.load(Ordering::Relaxed)
    }

    pub fn leave_alone(&self) {
        self.is_left_alone.store(true, Ordering::Relaxed);
    }

    pub fn holding_since(&self) -> Option<u64> {
        Some(self.holding_since.load(Ordering::Acquire)).filter(|time| *time != 0)
    }

    /// # Safety
    /// The job is using the queue, or has a reservation on it.
    unsafe fn ring(&self) -> HsaRing<'_> {
        let address = self.address.load(Ordering::Relaxed) as *const hsa::Queue;
        // SAFETY: the caller promises that the job is using the queue, or has a reservation on it, so
        // it is live, and `begin` was given a compute queue.
        unsafe { HsaRing::at(address, self.is_in_gpu_memory.load(Ordering::Relaxed)) }
    }

    fn note_reservations(&self, producers: &Producers) {
        let oldest = producers.publisher.oldest_time();
        self.holding_since.store(oldest.map_or(0, |time| time.max(1)), Ordering::Release);
    }

    fn is_to_be_traced(&self) -> bool {
        if !outlet::is_active() || !other_tools::allow_holding() {
            return false;
        }
        if self.is_left_alone.load(Ordering::Relaxed) {
            outlet::note_shortfall(state::SOME_QUEUES_LEFT_ALONE);
            return false;
        }
        true
    }

    /// Says whether the ring has room for the packets around chosen dispatches.
    fn await_room(&self, ring: &HsaRing<'_>) -> bool {
        let mut read_index = ring.read_index();
        let mut last_moved = Instant::now();
        while publisher::headroom(ring, ring.write_index()) == 0 {
            if ring.read_index() != read_index {
                read_index = ring.read_index();
                last_moved = Instant::now();
            }
            let has_given_up = self.stalled_at.load(Ordering::Relaxed) == read_index + 1;
            if has_given_up || last_moved.elapsed() > LONGEST_WAIT_FOR_ROOM {
                self.stalled_at.store(read_index + 1, Ordering::Relaxed);
                return false;
            }
            std::thread::sleep(Duration::from_micros(50));
        }
        true
    }

    /// The job moves the write index. `pass_on` makes the job's own call. Returns the index that
    /// the job is to see as the old one.
    ///
    /// # Safety
    /// The job is using the queue.
    pub unsafe fn move_write_index(&self, how: Move, pass_on: impl FnOnce() -> u64) -> u64 {
        // SAFETY: the caller promises that the job is using the queue.
        let ring = unsafe { self.ring() };
        let is_between_windows = windows::KERNELS.is_closed();
        let is_traced = !is_between_windows && self.is_to_be_traced();
        let may_add = is_traced && !runtime::get().has_metadata_rings;
        let wants_spare = may_add && !self.is_intercepted() && inspect::may_choose();
        // Only a producer that adds accepts any first index.
        let spare = match how {
            Move::Add(count) if wants_spare && self.await_room(&ring) => {
                count.saturating_mul(rewrite::MAX_ADDED_PACKETS as u64)
            }
            _ => 0,
        };

        // Also when dormant: a call that is passed on must not meet a shadow that has just begun.
        let mut producers = lock(&self.producers);
        // A producer that adds has written nothing yet, so the next slot is still anyone's.
        let may_ask = is_traced && matches!(how, Move::Add(_)) && !producers.publisher.is_holding();
        if may_ask && self.is_intercepted() && !producers.has_asked_for_hardware {
            producers.has_asked_for_hardware = true;
            Intercepted::ask_for_hardware(&ring);
        }
        if is_traced || producers.publisher.is_holding() {
            let origin = process::here_and_now();
            // A swap then fails once, as it would have if a third thread had come between.
            if may_add && runtime::get().is_after_rocm_7_2() && !matches!(how, Move::Store(_)) {
                producers.publisher.leave_gap_before(&ring, origin.tid);
            }
            let old_index = producers.publisher.write_index(&ring);
            if let Some(count) = how.new_index(old_index).checked_sub(old_index) {
                let first = producers.publisher.reserve(&ring, count, spare, origin);
                self.note_reservations(&producers);
                ring.prefetch(first.wrapping_add(count));
                return first;
            }
            producers.publisher.release_unannounced(&ring);
            producers.publisher.forget_reservations();
            self.note_reservations(&producers);
        }
        let old_index = pass_on();
        producers.reserved_until = how.new_index(old_index);
        if is_between_windows {
            self.passed.count(old_index, producers.reserved_until);
        }
        old_index
    }

    /// The write index as the job sees it.
    ///
    /// # Safety
    /// The job is using the queue.
    pub unsafe fn write_index(&self) -> u64 {
        // SAFETY: the caller promises that the job is using the queue.
        lock(&self.producers).publisher.write_index(&unsafe { self.ring() })
    }

    /// The job rings the doorbell. Says whether that has been dealt with.
    ///
    /// # Safety
    /// The job is using the queue.
    pub unsafe fn ring_doorbell(&self, value: u64) -> bool {
        if self.holding_since().is_none() && (windows::KERNELS.is_closed() || !outlet::is_active())
        {
            return false;
        }
        // SAFETY: the caller promises that the job is using the queue.
        let ring = unsafe { self.ring() };
        ring.prefetch_indices();
        let mut producers = lock(&self.producers);
        if !producers.publisher.is_holding() {
            // Someone has taken slots without passing through the shim.
            let accounted_for = producers.reserved_until.max(producers.publisher.published());
            if ring.descriptor().write_index.load(Ordering::Acquire) > accounted_for {
                other_tools::stand_down();
            }
            return false;
        }
        let Producers { publisher, workshop, .. } = &mut *producers;
        let mut publish = || {
            let unread =
                publisher.ring(&ring, process::thread_id(), value, |submission, output| {
                    // SAFETY: the packets are the job's own, and it has just submitted them.
                    unsafe { rewrite::submission(self, &ring, &submission, workshop, output) };
                });
            if unread > 0 {
                outlet::lose(unread);
            }
            publisher.published()
        };
        if self.is_intercepted() {
            // SAFETY: the caller promises that the job is using the queue.
            self.flight.without_collecting(|| unsafe { self.intercepted.check(publish) });
        } else {
            publish();
        }
        self.note_reservations(&producers);
        true
    }

    /// A tool above the shim has handed out slots, and from now on the shim is above that tool.
    pub fn excuse_unseen_slots(&self) {
        lock(&self.producers).reserved_until = u64::MAX;
    }

    /// A producer that reserves through the table, and rings past it or not at all, would leave
    /// its packet held for ever. That is published, and the queue is left alone from then on.
    pub fn release_if_stuck(&self) {
        if self.holding_since().is_none() {
            return;
        }
        let Ok(mut producers) = self.producers.try_lock() else { return };
        if !producers.publisher.is_holding() {
            return;
        }
        // SAFETY: there is a reservation, and destroying the queue forgets those under this lock.
        let ring = unsafe { self.ring() };
        let Some(slot) = producers.publisher.unannounced_slot(&ring) else { return };
        let looks = match producers.unannounced {
            Some((_, latest, _)) if latest.elapsed() < BETWEEN_LOOKS => return,
            Some((earlier_slot, _, looks)) if earlier_slot == slot => looks + 1,
            _ => 1,
        };
        producers.unannounced = Some((slot, Instant::now(), looks));
        if looks >= LOOKS_BEFORE_RELEASE || self.is_left_alone.load(Ordering::Relaxed) {
            self.leave_alone();
            producers.publisher.release_unannounced(&ring);
            self.note_reservations(&producers);
            outlet::note_shortfall(state::SOME_QUEUES_LEFT_ALONE);
        }
    }

    /// The ids of its kernels on this GPU that have not finished, and wait for nothing.
    ///
    /// # Safety
    /// The queue is live.
    pub unsafe fn may_be_running(&self, gpu: Agent, now: u64) -> Vec<u64> {
        // SAFETY: the caller promises that the queue is live.
        let ring = unsafe { self.ring() };
        let passed = (self.gpu() == Some(gpu)).then(|| self.passed.suspect(self, &ring, now));
        match passed.flatten() {
            Some(oldest) => vec![oldest],
            None => self.flight.may_be_running(gpu, ring.kernels_behind_a_wait()),
        }
    }

    /// See [`Passed::look`].
    ///
    /// # Safety
    /// The queue is live.
    pub unsafe fn look_at_passed(&self, now: u64) -> Option<u32> {
        // SAFETY: the caller promises that the queue is live.
        self.passed.look(self, &unsafe { self.ring() }, now)
    }

    /// Whether it has unfinished kernels, and all of them lie behind a barrier that waits. The ring
    /// is searched only if the oldest is the same as at the last call.
    ///
    /// # Safety
    /// The queue is live.
    pub unsafe fn only_waits(&self) -> bool {
        let Some((oldest, count)) = self.flight.unfinished() else { return false };
        self.oldest_at_last_look.swap(oldest, Ordering::Relaxed) == oldest
            // SAFETY: the caller promises that the queue is live.
            && unsafe { self.ring() }.kernels_behind_a_wait() >= count
    }

    /// The runtime has shut down, and its signals have gone with it.
    pub fn forget_supplies(&self) {
        lock(&self.producers).workshop = rewrite::Workshop::default();
    }

    pub fn forget_reservations(&self) {
        let mut producers = lock(&self.producers);
        producers.workshop.supplies.give_back();
        producers.publisher.forget_reservations();
        self.note_reservations(&producers);
    }
}
