//! Each intercepted queue's new dispatches and spare signals.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering},
};

use hsa_sys::types::{self as hsa, Agent, SIGNAL_GPU_ONLY, SUCCESS, Signal, Status};
use rocprof_bpf_records::shim::{self, MAX_QUEUES};

use super::{lock, reservations::Reservations};
use crate::runtime::{self, call};

pub struct Queue {
    /// Counts from 1 in order of creation.
    pub id: u32,
    pub address: usize,
    pub gpu: Agent,
    pub node: u32,
    pub reservations: Reservations,
    pub shared: Mutex<Shared>,
}

#[derive(Default)]
pub struct Shared {
    pub fresh: Vec<Submitted>,
    /// Each has the value 1.
    pub spare: Vec<Signal>,
}

pub struct Submitted {
    /// Complete but for the kernel's id.
    pub dispatch: shim::Dispatch,
    pub kernel_object: u64,
    /// The shim's signal, if the packet was given one.
    pub signal: Option<Signal>,
}

/// The queues that exist. Changing or walking it takes the lock; [`find`] uses the arrays.
pub static LIVE: Mutex<Vec<Arc<Queue>>> = Mutex::new(Vec::new());
/// See [`shim::QUEUES_SYMBOL`].
#[unsafe(export_name = "rocprof_bpf_queues")]
pub static TABLE: [[AtomicUsize; MAX_QUEUES]; 3] =
    [const { [const { AtomicUsize::new(0) }; MAX_QUEUES] }; 3];
static ADDRESSES: &[AtomicUsize; MAX_QUEUES] = &TABLE[0];
static QUEUES: [AtomicPtr<Queue>; MAX_QUEUES] =
    [const { AtomicPtr::new(std::ptr::null_mut()) }; MAX_QUEUES];
static PLACES_USED: AtomicUsize = AtomicUsize::new(0);

fn place_of(address: usize, among: usize) -> Option<usize> {
    ADDRESSES.iter().take(among).position(|place| place.load(Ordering::Acquire) == address)
}

/// # Safety
/// The application does not destroy the queue while the result is in use.
pub unsafe fn find<'a>(queue: *const hsa::Queue) -> Option<&'a Queue> {
    let place = place_of(queue as usize, PLACES_USED.load(Ordering::Acquire))?;
    // SAFETY: `LIVE` keeps the queue until it is destroyed.
    unsafe { QUEUES.get(place)?.load(Ordering::Acquire).as_ref() }
}

pub fn add(address: usize, packets: u32, gpu: Agent) -> Option<Arc<Queue>> {
    static LAST_ID: AtomicU32 = AtomicU32::new(0);
    let mut live = lock(&LIVE);
    let place = place_of(0, MAX_QUEUES)?;
    let queue = Arc::new(Queue {
        id: LAST_ID.fetch_add(1, Ordering::Relaxed) + 1,
        address,
        gpu,
        node: runtime::get().node_of(gpu),
        reservations: Reservations::for_queue_of(packets),
        shared: Mutex::default(),
    });
    QUEUES.get(place)?.store(Arc::as_ptr(&queue).cast_mut(), Ordering::Release);
    let described =
        runtime::get().agents.iter().map(|it| it.description).find(|it| it.node == queue.node);
    let pci = described.map_or(0, |it| (it.pci_domain as usize) << 32 | it.pci_location as usize);
    for (column, value) in TABLE.iter().zip([address, queue.id as usize, pci]).rev() {
        column.get(place)?.store(value, Ordering::Release);
    }
    PLACES_USED.fetch_max(place + 1, Ordering::AcqRel);
    live.push(queue.clone());
    Some(queue)
}

pub fn remove(address: usize) -> Option<Arc<Queue>> {
    let mut live = lock(&LIVE);
    let position = live.iter().position(|queue| queue.address == address)?;
    ADDRESSES.get(place_of(address, MAX_QUEUES)?)?.store(0, Ordering::Release);
    Some(live.remove(position))
}

/// A signal that raises no interrupt, since the reporting thread polls.
pub fn new_signal() -> Option<Signal> {
    let mut signal = Signal::default();
    // SAFETY: no consumers are named, and `signal` is a valid place for the result.
    let status: Status = unsafe {
        call!(hsa_amd_signal_create(1, 0, std::ptr::null(), SIGNAL_GPU_ONLY, &mut signal))
    };
    (status == SUCCESS).then_some(signal)
}
