//! How records leave the process.
//!
//! The thread that causes a record writes it into the `batch`, which lies in `shared_memory`. Full
//! batches go out at once, and the background thread sends the others. They go through the
//! `emit_points` to collectors with probes, and by `mail` to those without, such as a `launcher`.
//! If the process dies, the collector reads the last batch from where it lies.

mod batch;
mod emit_points;
mod launcher;
mod mail;
mod shared_memory;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        LazyLock, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use batch::Batch;
pub use batch::Counts;
use bytemuck::bytes_of;
use rocprof_bpf_records::{
    operators::Leases,
    shim::{BatchHeader, Message, Unsent, VERSION, state},
};
use shared_memory::SharedMemory;

use crate::{
    keeper,
    process::{self, lock},
};

static BATCH: LazyLock<Mutex<Batch>> = LazyLock::new(|| {
    let unsent = keeper::run(|| share_memory(true)).unwrap_or_else(|| share_memory(false));
    Mutex::new(Batch::new(unsent, process::now(), emit))
});
static IS_SHORTFALL_HEARD: AtomicBool = AtomicBool::new(false);
static LEASES: OnceLock<&'static Leases> = OnceLock::new();
static IS_OPEN: AtomicBool = AtomicBool::new(false);

/// The job's own table of descriptors is left as it was, so only the keeper keeps the file open.
fn share_memory(keeps_file: bool) -> &'static mut Unsent {
    let SharedMemory { unsent, mail, leases, file } = shared_memory::allocate();
    mail.inspect(|mail| mail::open(mail));
    leases.map(|leases| LEASES.set(leases));
    let _ = launcher::await_listening();
    if keeps_file {
        std::mem::forget(file);
    }
    unsent
}

fn emit(batch: &[u8], activities: usize) {
    emit_points::emit(batch, activities);
    mail::post(batch, activities);
}

/// Whether a collector listens that is not content with windows.
pub fn has_listener_for_all() -> bool {
    emit_points::has_listener_for_all() || mail::has_listener()
}

pub fn has_listener() -> bool {
    has_listener_for_all() || emit_points::has_listener_for_windows()
}

/// Says whether a collector with no probe has begun to listen.
pub fn look_for_listeners() -> bool {
    let has_new_one = mail::look(emit_points::has_order());
    if !has_listener() {
        IS_SHORTFALL_HEARD.store(false, Ordering::Relaxed);
    }
    has_new_one
}

/// `None` if the process could make no outbox.
pub fn leases() -> Option<&'static Leases> {
    LEASES.get().copied()
}

pub fn has_order() -> bool {
    emit_points::has_order() || mail::has_order()
}

/// The mailbox of whoever has given one.
pub fn order() -> &'static [AtomicU64] {
    if emit_points::has_order() { emit_points::order() } else { mail::order() }
}

/// For whoever has given the order.
pub fn emit_findings(message: &[&[u8]]) {
    let header = BatchHeader { version: VERSION, state: state::FINDINGS, ..BatchHeader::default() };
    let batch = [&[bytes_of(&header)], message].concat().concat();
    if emit_points::has_order() {
        emit_points::emit_findings(&batch)
    } else {
        mail::post(&batch, 1)
    }
}

/// Whether to trace: the hooks are ready, and a collector listens.
pub fn is_active() -> bool {
    has_listener() && IS_OPEN.load(Ordering::Acquire) && !process::is_forked()
}

/// Tells any collector what the shim has found. It comes before the first record, so that the
/// collector stops describing kernels by their launch calls, and takes hold of the shared memory.
pub fn announce(header: BatchHeader) {
    let mut batch = lock(&BATCH);
    look_for_listeners();
    batch.change_header(|own| *own = header);
    batch.send();
}

pub fn set_open(is_open: bool) {
    IS_OPEN.store(is_open, Ordering::Release);
}

/// After the goodbye there is no background thread, so whatever the job still does is sent at once.
fn change_batch(change: impl FnOnce(&mut Batch)) {
    let mut batch = lock(&BATCH);
    change(&mut batch);
    if batch.header().goodbye != 0 {
        batch.send();
    }
}

pub fn record<M: Message>(message: &M) {
    record_with(message, &[]);
}

/// `rest` is what follows the message.
pub fn record_with<M: Message>(message: &M, rest: &[u8]) {
    change_batch(|batch| batch.push(message, rest));
}

/// Each with what follows it.
pub fn record_all<'a, M: Message>(messages: impl Iterator<Item = (&'a M, &'a [u8])>) {
    change_batch(|batch| messages.for_each(|(message, rest)| batch.push(message, rest)));
}

/// How many of each have been recorded so far.
pub fn counts() -> Counts {
    lock(&BATCH).counts
}

/// Counts activities that passed unrecorded.
pub fn lose(count: u64) {
    change_batch(|batch| batch.change_header(|header| header.lost += count));
}

/// The shim misses some work, for the reason in this [`state`]. The collector hears of it at once,
/// even if it has come since the shim first found that out.
pub fn note_shortfall(reason: u8) {
    let mut batch = lock(&BATCH);
    // That one is the widest, and changes what the collector does.
    let is_new = ![reason, state::STOOD_DOWN].contains(&batch.header().state);
    if is_new {
        batch.change_header(|header| header.state = reason);
    }
    let was_heard = IS_SHORTFALL_HEARD.swap(has_listener(), Ordering::Relaxed);
    if is_new || !was_heard {
        batch.send();
    }
}

/// Sends what has been recorded.
pub fn flush() {
    let mut batch = lock(&BATCH);
    if !batch.is_empty() {
        batch.send();
    }
}

/// The same, with the word that everything submitted before `time` has been recorded.
pub fn flush_until(time: u64) {
    let mut batch = lock(&BATCH);
    if has_listener() || !batch.is_empty() {
        batch.change_header(|header| header.watermark = time);
        batch.send();
    }
}

pub fn say_goodbye() {
    change_batch(|batch| batch.change_header(|header| header.goodbye = 1));
}

/// For dispatches and copies.
pub fn next_ids(count: u64) -> std::ops::Range<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let first = NEXT.fetch_add(count, Ordering::Relaxed);
    first..first + count
}

/// Runs the shim's own bookkeeping. If that panics, the job goes on, and a loss is counted.
pub fn contain<T>(bookkeeping: impl FnOnce() -> T) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(bookkeeping));
    if outcome.is_err() {
        let _ = catch_unwind(|| lose(1));
    }
    outcome.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_counted_loss() {
        assert_eq!(contain(|| 5), Some(5));
        assert_eq!(contain(|| -> u8 { panic!("a fault in the shim") }), None);
        assert_eq!(lock(&BATCH).header().lost, 1);
    }
}
