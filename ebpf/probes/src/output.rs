//! The ring buffer: who may fill how much of it, and when the collector is woken.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::RingBuf,
};

use crate::task::setting;

/// The collector sets the size.
#[map]
pub static RING: RingBuf = RingBuf::with_byte_size(4096, 0);

/// A wake-up costs the traced thread more than the record does, so there is one per this many
/// bytes. The collector's timer picks up the rest.
const WAKE_SHIFT: u64 = 18;

/// How many sixteenths of the ring a kind of record may fill. What calls leave free is for the
/// shim's batches, and what those leave is for the records that say who is who.
#[derive(Clone, Copy)]
pub enum Share {
    #[cfg(not(feature = "linux-5-10"))]
    Stacks = 10,
    Calls = 14,
    Batches = 15,
}

/// The flags to submit `bytes` with, or `None` if there is no room.
#[inline(always)]
pub fn admit(share: Share, bytes: u64) -> Option<u64> {
    let before = RING.query(BPF_RB_AVAIL_DATA.into());
    let after = before + bytes + 8;
    let wakes = before >> WAKE_SHIFT != after >> WAKE_SHIFT;
    let flags = if wakes { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    (after <= setting!(ring_bytes) / 16 * share as u64).then_some(flags.into())
}

/// For rare records that the collector acts on at once.
#[inline(always)]
pub fn send_now<T>(record: &T) -> bool {
    RING.output::<T>(record, BPF_RB_FORCE_WAKEUP.into()).is_ok()
}
