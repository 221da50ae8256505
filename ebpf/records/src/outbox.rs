//! The memory through which a shim's batches reach collectors that have no probe on it.
//!
//! A thread of the shim's keeps a descriptor for it, which the process's own user can open under `/proc`. Batches
//! go round a ring, and each listener reads at its own pace. The shim waits for none of them, so one
//! that falls a lap behind loses batches, and counts what was in them.
//!
//! A shim and a collector of different releases meet here. The file's size says how long the ring
//! is, and another layout needs another size.

use core::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
    fence,
};

use alloc::vec::Vec;

use crate::{
    operators::Leases,
    order::MAX_ORDER_BYTES,
    shim::{MAX_BATCH_BYTES, Unsent},
};

pub const MAX_LISTENERS: usize = 8;
/// A listener whose heartbeat has stood still for this long is taken to be dead.
pub const LEASE_NS: u64 = 60_000_000_000;

pub const LARGE_RING_BYTES: usize = 32 << 20;
/// For a process whose limits are tight.
pub const SMALL_RING_BYTES: usize = 2 << 20;
const PAGE_BYTES: usize = 4096;
/// An entry is a length in bytes, a time, and the number of activities so far; and then a batch.
const HEAD_WORDS: usize = 3;
/// The shim may be writing so far ahead of what it has published.
const MAX_ENTRY_WORDS: usize = HEAD_WORDS + MAX_BATCH_BYTES / 8;

pub const fn listens(listener: usize) -> u64 {
    1 << listener
}

pub const fn has_order(listener: usize) -> u64 {
    1 << (MAX_LISTENERS + listener)
}

/// The shim sets it while a collector with probes has given an order.
pub const ORDER_BY_PROBE: u64 = 1 << 63;
pub const ANY_ORDER: u64 = !(has_order(0) - 1);

/// An outbox begins with an [`Unsent`] and the [`Leases`] of operators, which every collector uses.
pub const LEASES_OFFSET: usize = size_of::<Unsent>();
const _: () = assert!(LEASES_OFFSET + size_of::<Leases>() <= MAIL_OFFSET);
/// Its [`Mail`] follows, and begins with the word of listeners.
pub const MAIL_OFFSET: usize = size_of::<Unsent>().next_multiple_of(PAGE_BYTES);

pub const fn outbox_bytes(ring_bytes: usize) -> usize {
    let words_before_order = 1 + MAX_LISTENERS + 2;
    let mail_bytes = 8 * words_before_order + MAX_ORDER_BYTES + ring_bytes;
    MAIL_OFFSET + mail_bytes.next_multiple_of(PAGE_BYTES)
}

#[repr(C)]
pub struct Mail {
    /// The bits of [`listens`] and [`has_order`], which each listener sets and clears.
    pub listeners: AtomicU64,
    /// Each listener changes its own now and then.
    pub heartbeats: [AtomicU64; MAX_LISTENERS],
    /// In words, since the shim began.
    written: AtomicU64,
    activities: AtomicU64,
    /// Laid out as the mailbox that [`order`](crate::order) describes.
    pub order: [AtomicU64; MAX_ORDER_BYTES / 8],
    ring: [AtomicU64],
}

/// How far one listener has read.
pub struct Bookmark {
    position: u64,
    activities: u64,
    /// Those of the batches that were overwritten before they were read.
    pub lost_activities: u64,
}

impl Mail {
    /// `None` unless an outbox can be that long.
    ///
    /// # Safety
    /// So many bytes are mapped at `outbox` for as long as the result is used.
    pub unsafe fn in_outbox<'a>(outbox: *const u8, bytes: usize) -> Option<&'a Self> {
        let mut rings = [LARGE_RING_BYTES, SMALL_RING_BYTES].into_iter();
        let words = rings.find(|ring| outbox_bytes(*ring) == bytes)? / 8;
        let mail = core::ptr::slice_from_raw_parts(outbox.wrapping_add(MAIL_OFFSET), words);
        // SAFETY: the caller promises that so many bytes are mapped at `outbox` for as long as the
        // result is used, so it is mapped, and any bytes are atomics.
        Some(unsafe { &*(mail as *const Self) })
    }

    pub fn ring(&self) -> &[AtomicU64] {
        &self.ring
    }

    fn words_from(&self, position: u64) -> impl Iterator<Item = &AtomicU64> {
        let (before, after) = self.ring.split_at(position as usize % self.ring.len());
        after.iter().chain(before)
    }

    /// One thread at a time may do this.
    pub fn post(&self, batch: &[u8], time: u64, activities: u64) {
        let position = self.written.load(Relaxed);
        let activities = self.activities.load(Relaxed).wrapping_add(activities);
        let (whole, rest) = batch.as_chunks();
        let last = rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
        let mut places = self.words_from(position);
        let head = [batch.len() as u64, time, activities];
        head.iter().zip(&mut places).for_each(|(word, place)| place.store(*word, Relaxed));
        for (bytes, place) in whole.iter().zip(&mut places) {
            place.store(u64::from_le_bytes(*bytes), Relaxed);
        }
        if let Some(place) = places.next().filter(|_| !rest.is_empty()) {
            place.store(last, Relaxed);
        }
        let words = HEAD_WORDS + batch.len().div_ceil(8);
        self.written.store(position.wrapping_add(words as u64), Release);
        self.activities.store(activities, Release);
    }

    /// At the end of what has been posted.
    pub fn bookmark(&self) -> Bookmark {
        let position = self.written.load(Acquire);
        Bookmark { position, activities: self.activities.load(Acquire), lost_activities: 0 }
    }

    fn is_intact(&self, position: u64) -> bool {
        let behind = self.written.load(Acquire).wrapping_sub(position);
        behind <= (self.ring.len() - MAX_ENTRY_WORDS) as u64
    }

    /// Copies the next batch into `batch`, and returns when it was posted. The memory may hold
    /// anything, and what makes no sense is skipped as if it had been overwritten.
    pub fn read(&self, bookmark: &mut Bookmark, batch: &mut Vec<u8>) -> Option<u64> {
        if self.written.load(Acquire) == bookmark.position {
            return None;
        }
        let mut words = self.words_from(bookmark.position).map(|word| word.load(Relaxed));
        let length = words.next()? as usize;
        let time = words.next()?;
        let activities = words.next()?;
        let count = length.min(MAX_BATCH_BYTES).div_ceil(8);
        batch.resize(count * 8, 0);
        for (bytes, word) in batch.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.to_le_bytes();
        }
        batch.truncate(length);
        fence(Acquire);
        if length > MAX_BATCH_BYTES || !self.is_intact(bookmark.position) {
            let end = self.bookmark();
            let skipped = end.activities.saturating_sub(bookmark.activities);
            let lost_activities = bookmark.lost_activities.saturating_add(skipped);
            *bookmark = Bookmark { lost_activities, ..end };
            return None;
        }
        bookmark.position = bookmark.position.wrapping_add((HEAD_WORDS + count) as u64);
        bookmark.activities = activities;
        Some(time)
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;

    #[test]
    fn each_listener_gets_whole_batches_and_one_that_is_lapped_counts_its_loss() {
        let bytes = outbox_bytes(LARGE_RING_BYTES);
        // Running jobs have the shims of earlier releases, whose outboxes are this long.
        assert_eq!(bytes, 33_710_080);
        let mut outbox = vec![0u64; bytes / 8];
        // SAFETY: the vector has that many bytes, and outlives the mail.
        let mail = unsafe { Mail::in_outbox(outbox.as_mut_ptr().cast(), bytes) }.unwrap();
        let mut prompt = mail.bookmark();
        let mut slow = mail.bookmark();
        let mut batch = Vec::new();
        for number in 0..3000 {
            let posted = vec![number as u8; MAX_BATCH_BYTES - number as usize];
            mail.post(&posted, number, 2);
            assert_eq!(mail.read(&mut prompt, &mut batch), Some(number));
            assert!(batch == posted && mail.read(&mut prompt, &mut batch).is_none());
        }
        assert_eq!(mail.read(&mut slow, &mut batch), None);
        assert_eq!([prompt.lost_activities, slow.lost_activities], [0, 6000]);
        mail.post(b"later", 9, 1);
        assert_eq!((mail.read(&mut slow, &mut batch), &batch[..]), (Some(9), &b"later"[..]));
    }
}
