//! Copies bytes out of a process: ROCTx text, and the shim's batches.
//!
//! Room in the ring is reserved in sizes fixed at compile time, so each comes in a few.

use aya_ebpf::{helpers::generated, macros::uprobe, programs::ProbeContext};

use crate::{
    maps::{ThreadState, counter},
    numbers,
    output::{self, RING, Share},
    ring::{Bytes, MAX_TEXT_BYTES, bytes_flag, kind},
    state::{self, Current},
    task::now,
};

/// Room for the longest text, a byte to show that it was longer, and a terminator.
const LONG_TEXT: usize = MAX_TEXT_BYTES + 8;

#[repr(C)]
struct Record<const N: usize> {
    header: Bytes,
    body: [u8; N],
}

enum Copied {
    Sent,
    NoRoom,
    /// `fill` declined.
    Not,
}

/// Sends a record whose body `fill` writes, returning its length.
#[inline(always)]
fn send<const N: usize>(
    share: Share,
    header: Bytes,
    fill: impl FnOnce(*mut core::ffi::c_void) -> Option<u16>,
) -> Copied {
    let Some(flags) = output::admit(share, size_of::<Record<N>>() as u64) else {
        return Copied::NoRoom;
    };
    let Some(mut entry) = RING.reserve::<Record<N>>(0) else { return Copied::NoRoom };
    let record = entry.as_mut_ptr();
    // SAFETY: `record` is the reserved entry; no reference to its unwritten bytes is made.
    let (body, slot) = unsafe { (&raw mut (*record).body, &raw mut (*record).header) };
    let Some(length) = fill(body.cast()) else {
        entry.discard(flags);
        return Copied::Not;
    };
    // SAFETY: as above.
    unsafe { slot.write(Bytes { length, time: now(), ..header }) };
    entry.submit(flags);
    Copied::Sent
}

/// For a text that is long, or is in a page that is not in memory. It sleeps until that is, and no
/// entry may be reserved meanwhile: it would hold up the whole ring.
#[cfg(not(feature = "linux-5-10"))]
#[inline(always)]
fn send_with_effort(header: Bytes, address: u64) -> Copied {
    const PAGE_BYTES: u64 = 4096;
    let mut copied = Copied::Not;
    // A page is touched only when the text is known to run into it.
    for page in 0..3 {
        if let Copied::Not = copied {
            let mut byte = 0u8;
            let place = (address + page * PAGE_BYTES) as *const _;
            // SAFETY: one byte into one byte, and the helper checks the address.
            unsafe { generated::bpf_copy_from_user((&raw mut byte).cast(), 1, place) };
            copied = send_string::<LONG_TEXT>(header, address);
        }
    }
    copied
}

/// Where a probe may not sleep, the collector fetches a text that is not in memory.
#[cfg(feature = "linux-5-10")]
#[inline(always)]
fn send_with_effort(header: Bytes, address: u64) -> Copied {
    let copied = send_string::<LONG_TEXT>(header, address);
    let (Copied::Not, Some(process)) = (&copied, state::process(state::keys().1)) else {
        return copied;
    };
    let header = Bytes { kind: kind::TEXT_PLACE, ..header };
    let place = crate::ring::TextPlace { header, pid: process.pid.into(), address };
    if output::send_now(&place) { Copied::Sent } else { Copied::NoRoom }
}

#[inline(always)]
fn send_string<const N: usize>(header: Bytes, address: u64) -> Copied {
    send::<N>(Share::Calls, header, |body| {
        // SAFETY: the body holds `N` bytes, and the helper checks the address.
        let read = unsafe { generated::bpf_probe_read_user_str(body, N as u32, address as _) };
        (read > 0 && (read < N as i64 || N == LONG_TEXT)).then_some((read - 1) as u16)
    })
}

/// Whether the text, or word that it cannot be read, reached the ring.
#[inline(always)]
pub fn send_text(thread: &ThreadState, address: u64) -> bool {
    if thread.announced == 0 {
        return false;
    }
    let header = Bytes { kind: kind::TEXT, thread: thread.serial, ..Bytes::default() };
    let mut copied = send_string::<112>(header, address);
    if let Copied::Not = copied {
        copied = send_with_effort(header, address);
    }
    if let Copied::Not = copied {
        copied =
            send::<0>(Share::Calls, Bytes { flags: bytes_flag::UNREADABLE, ..header }, |_| Some(0));
    }
    matches!(copied, Copied::Sent)
}

#[inline(always)]
fn send_batch<const N: usize>(header: Bytes, address: u64, length: u64) -> Copied {
    send::<N>(Share::Batches, header, |body| {
        // SAFETY: the caller chose `N` to hold `length`, and the helper checks the address.
        let failed = unsafe { generated::bpf_probe_read_user(body, length as u32, address as _) };
        (failed == 0).then_some(length as u16)
    })
}

#[uprobe]
pub fn shim_emit(context: ProbeContext) -> u32 {
    // SAFETY: a uprobe's context is the thread's registers.
    let registers = unsafe { &*context.regs };
    let (address, length) = (registers.rdi, registers.rsi);
    // The process chooses this number, so it is held to what a batch has room for.
    let activities = registers.rdx.min(512);
    let Some(Current { thread, process }) = Current::get(activities) else { return 0 };
    let header = Bytes { kind: kind::BATCH, thread: thread.serial, ..Bytes::default() };
    let copied = match length {
        _ if thread.announced == 0 => Copied::NoRoom,
        ..=496 => send_batch::<496>(header, address, length),
        497..=4080 => send_batch::<4080>(header, address, length),
        4081..=16384 => send_batch::<16384>(header, address, length),
        _ => Copied::Not,
    };
    if !matches!(copied, Copied::Sent) {
        numbers::add(&raw mut process.lost.activities, activities);
        state::count(counter::LOSSES, 1);
    }
    0
}
