//! Which queues there are. Finding one takes no lock.

use std::sync::{
    Mutex, OnceLock,
    atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering},
};

use hsa_sys::types::{self as hsa, Agent, AmdQueue, Signal};
use rocprof_bpf_records::shim::{MAX_QUEUES, QUEUE_BEING_DESTROYED};

use super::Queue;
use crate::{process::lock, runtime};

type Column = [AtomicU64; MAX_QUEUES];

/// See [`rocprof_bpf_records::shim::QUEUES_SYMBOL`].
#[repr(C)]
pub struct Listing {
    addresses: Column,
    numbers: Column,
    gpus: Column,
}

const fn empty_column() -> Column {
    [const { AtomicU64::new(0) }; MAX_QUEUES]
}

#[unsafe(export_name = "rocprof_bpf_queues")]
pub static LISTING: Listing =
    Listing { addresses: empty_column(), numbers: empty_column(), gpus: empty_column() };
static DOORBELLS: Column = empty_column();
/// Never freed, but used again, so that no thread can be left with a dangling one.
static QUEUES: [OnceLock<Box<Queue>>; MAX_QUEUES] = [const { OnceLock::new() }; MAX_QUEUES];
static PLACES_USED: AtomicUsize = AtomicUsize::new(0);
/// Held while a place is given out or taken back.
static CHANGING: Mutex<()> = Mutex::new(());

fn place_in(column: &Column, value: u64) -> Option<usize> {
    let mut used = column.iter().take(PLACES_USED.load(Ordering::Acquire));
    used.position(|known| known.load(Ordering::Acquire) == value)
}

fn queue_at(place: usize) -> Option<&'static Queue> {
    QUEUES.get(place)?.get().map(Box::as_ref)
}

fn set(column: &Column, place: usize, value: u64) {
    if let Some(cell) = column.get(place) {
        cell.store(value, Ordering::Release);
    }
}

/// Also those whose places are free, which hold nothing.
pub fn all() -> impl Iterator<Item = &'static Queue> {
    (0..PLACES_USED.load(Ordering::Acquire)).filter_map(queue_at)
}

pub fn find(address: *const hsa::Queue) -> Option<&'static Queue> {
    if address.is_null() {
        return None;
    }
    queue_at(place_in(&LISTING.addresses, address as u64)?)
}

pub fn with_doorbell(signal: Signal) -> Option<&'static Queue> {
    if signal == Signal::default() {
        return None;
    }
    queue_at(place_in(&DOORBELLS, signal.0)?)
}

/// By the runtime's own number, which an intercept queue shares with the one that it wraps.
pub fn with_runtime_id(id: u64) -> Option<&'static Queue> {
    let is_live = |place: &usize| {
        LISTING.addresses.get(*place).is_some_and(|address| address.load(Ordering::Acquire) != 0)
    };
    let mut live = (0..PLACES_USED.load(Ordering::Acquire)).filter(is_live).filter_map(queue_at);
    live.find(|queue| queue.runtime_id() == id)
}

/// Copy queues and those that software runs come through the same calls, and have no AQL ring.
///
/// # Safety
/// `address` is that of a live queue.
unsafe fn is_compute_queue(address: *const hsa::Queue) -> bool {
    let descriptor = address.cast::<AmdQueue>();
    // SAFETY: the caller promises that `address` is that of a live queue, and ROCr gives every queue a
    // whole descriptor.
    unsafe {
        (*address).features & hsa::FEATURE_KERNEL_DISPATCH != 0
            && (*address).size.is_power_of_two()
            && (*descriptor).read_index_offset as usize
                == std::mem::offset_of!(AmdQueue, read_index)
    }
}

/// # Safety
/// `signal` is live, or null.
pub unsafe fn is_doorbell_of_copies(signal: Signal) -> bool {
    if signal == Signal::default() {
        return false;
    }
    // SAFETY: the caller promises that `signal` is live, or null, and a doorbell lives no longer than
    // its queue.
    unsafe {
        let body = runtime::body_of(signal);
        body.kind == hsa::SIGNAL_KIND_DOORBELL
            && (body.queue.is_null() || !is_compute_queue(body.queue))
    }
}

pub fn list_gpu(queue: &Queue, gpu: Agent) {
    let mut agents = runtime::get().agents.iter();
    let Some(agent) = agents.find(|agent| agent.handle == gpu) else { return };
    let pci = u64::from(agent.description.pci_domain) << 32;
    set(&LISTING.gpus, queue.place, pci | u64::from(agent.description.pci_location));
}

/// Begins to follow a queue that has just been made, or that the job is using. `None` if it is no
/// compute queue, or there are too many.
///
/// # Safety
/// `address` is that of a live queue.
pub unsafe fn adopt(address: *const hsa::Queue) -> Option<&'static Queue> {
    static LAST_NUMBER: AtomicU32 = AtomicU32::new(0);
    // SAFETY: the caller promises that `address` is that of a live queue.
    let described = unsafe { is_compute_queue(address).then(|| &*address) }?;
    let _changing = lock(&CHANGING);
    // A GPU has one cooperative queue, which everyone who asks for one is given.
    let same_address = find(address);
    if let Some(known) = same_address.filter(|known| known.runtime_id() == described.id) {
        return Some(known);
    }
    let free_place = place_in(&LISTING.addresses, 0);
    let place = same_address.map(|gone| gone.place).or(free_place);
    let place = place.unwrap_or(PLACES_USED.load(Ordering::Acquire));
    let queue = QUEUES.get(place)?.get_or_init(|| Box::new(Queue::new(place)));
    let number = LAST_NUMBER.fetch_add(1, Ordering::Relaxed) + 1;
    // SAFETY: the caller promises that `address` is that of a live queue, and it is a compute queue.
    unsafe { queue.begin(address, number) };
    // A queue that has gone unannounced may have had the same doorbell.
    if let Some(stale) = place_in(&DOORBELLS, described.doorbell.0) {
        set(&DOORBELLS, stale, 0);
    }
    set(&LISTING.numbers, place, number.into());
    set(&LISTING.gpus, place, 0);
    set(&DOORBELLS, place, described.doorbell.0);
    set(&LISTING.addresses, place, address as u64);
    PLACES_USED.fetch_max(place + 1, Ordering::AcqRel);
    Some(queue)
}

/// Gives `look` the queues that are live. None of them is destroyed until it returns.
pub fn while_none_goes<T>(look: impl FnOnce(&mut dyn Iterator<Item = &'static Queue>) -> T) -> T {
    let _changing = lock(&CHANGING);
    let is_live = |queue: &&Queue| {
        let address = LISTING.addresses.get(queue.place).map(|it| it.load(Ordering::Acquire));
        !matches!(address, None | Some(0 | QUEUE_BEING_DESTROYED))
    };
    look(&mut all().filter(is_live))
}

/// Runs `destroy`, and frees the queue's place. Meanwhile the place is taken, but cannot be found:
/// the runtime may give the address to another thread's new queue before this returns.
pub fn remove<T>(queue: &Queue, destroy: impl FnOnce() -> T) -> T {
    queue.forget_reservations();
    set(&DOORBELLS, queue.place, 0);
    let changing = lock(&CHANGING);
    set(&LISTING.addresses, queue.place, QUEUE_BEING_DESTROYED);
    drop(changing);
    let result = destroy();
    queue.flight.end();
    queue.passed.end();
    set(&LISTING.addresses, queue.place, 0);
    result
}

/// The runtime has shut down, and its queues have gone with it.
pub fn forget_all() {
    for queue in all() {
        queue.flight.forget_all();
        queue.forget_supplies();
        remove(queue, || ());
    }
}
