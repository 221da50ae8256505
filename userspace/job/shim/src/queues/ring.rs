//! A queue's slots, indices and doorbell.

use std::sync::atomic::{AtomicU16, Ordering};

use hsa_sys::types::{AmdQueue, Packet, Queue, packet};

use crate::{
    publisher::Ring,
    runtime::{self, call},
};

/// The write index and the doorbell are reached through the table's next entries, since a tool
/// beneath the shim may keep its own. No tool keeps a read index.
#[derive(Clone, Copy)]
pub struct HsaRing<'a> {
    descriptor: &'a AmdQueue,
    is_in_gpu_memory: bool,
}

impl HsaRing<'_> {
    /// # Safety
    /// `address` is that of a compute queue which outlives the result.
    pub unsafe fn at(address: *const Queue, is_in_gpu_memory: bool) -> Self {
        // SAFETY: the caller promises that `address` is that of a compute queue which outlives the
        // result, and each compute queue begins an `AmdQueue`.
        Self { descriptor: unsafe { &*address.cast() }, is_in_gpu_memory }
    }

    pub fn descriptor(&self) -> &AmdQueue {
        self.descriptor
    }

    /// What a slot holds, valid or not.
    pub fn contents(&self, index: u64) -> Packet {
        // SAFETY: the slot is in the ring, and any bytes are a packet.
        unsafe { self.slot(index).read_volatile() }
    }

    /// The slot is about to be written. That would otherwise hold up the next lock.
    pub fn prefetch(&self, index: u64) {
        crate::process::prefetch(self.slot(index) as u64);
    }

    /// The write index is about to be moved, and the read index to be read. Both then arrive meanwhile.
    pub fn prefetch_indices(&self) {
        crate::process::prefetch(self.descriptor.write_index.as_ptr() as u64);
        crate::process::prefetch_to_read(self.descriptor.read_index.as_ptr() as u64);
    }

    /// How many of the last kernels cannot have begun, since a barrier before them still waits.
    pub fn kernels_behind_a_wait(&self) -> usize {
        let end = self.descriptor.write_index.load(Ordering::Acquire);
        let start = self.read_index().max(end.saturating_sub(self.size()));
        // SAFETY: a signal that a packet in the ring waits for is live.
        let value_of = |signal| unsafe { runtime::body_of(signal) }.value.load(Ordering::Acquire);
        let packets = (start..end).filter_map(|index| self.packet(index));
        let behind = packets.skip_while(|packet| !packet.is_blocked(value_of));
        behind.filter(|packet| packet.is_kernel()).count()
    }

    fn slot(&self, index: u64) -> *mut Packet {
        // A queue's size is a power of two.
        let position = index & self.size().wrapping_sub(1);
        self.descriptor.queue.base_address.cast::<Packet>().wrapping_add(position as usize)
    }
}

/// The CPU gathers its writes to a GPU's memory, and sends them when it likes or at this fence.
fn drain_combined_writes() {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_mm_mfence() };
}

impl Ring for HsaRing<'_> {
    fn is_in_gpu_memory(&self) -> bool {
        self.is_in_gpu_memory
    }

    fn deliver_writes(&self, last_index: u64) {
        drain_combined_writes();
        // On PCIe a read cannot pass a write, so all have arrived when it returns.
        // SAFETY: the slot is in the ring.
        unsafe { self.slot(last_index).cast::<u16>().read_volatile() };
        drain_combined_writes();
    }

    fn size(&self) -> u64 {
        self.descriptor.queue.size.into()
    }

    fn read_index(&self) -> u64 {
        self.descriptor.read_index.load(Ordering::Acquire)
    }

    fn write_index(&self) -> u64 {
        // SAFETY: the queue is live.
        unsafe {
            call!(runtime::queue_functions() => hsa_queue_load_write_index_relaxed(&self.descriptor.queue))
        }
    }

    fn add_to_write_index(&self, count: u64) {
        // SAFETY: the queue is live.
        let _: u64 = unsafe {
            call!(runtime::queue_functions() => hsa_queue_add_write_index_screlease(&self.descriptor.queue, count))
        };
    }

    fn ring_doorbell(&self, index: u64) {
        if let Some(store) = runtime::queue_functions().hsa_signal_store_screlease {
            // SAFETY: the doorbell is live as long as its queue.
            unsafe { store(self.descriptor.queue.doorbell, index as i64) };
        }
    }

    fn packet(&self, index: u64) -> Option<Packet> {
        if self.is_in_gpu_memory {
            drain_combined_writes();
        }
        let slot = self.slot(index);
        // SAFETY: the slot is in the ring. Once its header is valid, its producer writes no more.
        unsafe {
            let header = AtomicU16::from_ptr(slot.cast()).load(Ordering::Acquire);
            (header as u8 != packet::INVALID).then(|| slot.read())
        }
    }

    fn set_packet(&self, index: u64, packet: &Packet) {
        // SAFETY: the slot is in the ring, and the publisher names only those that the GPU cannot
        // see and that no producer is writing.
        unsafe { self.slot(index).write(*packet) };
    }
}
