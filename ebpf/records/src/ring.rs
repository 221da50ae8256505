//! The records in the ring buffer. Each begins with a byte from [`kind`].
//!
//! Times are nanoseconds of `CLOCK_BOOTTIME`. The probes number each thread and process that
//! they meet, because the kernel's own ids are reused.

use bytemuck::{Pod, Zeroable};

pub mod kind {
    pub const CALL: u8 = 1;
    pub const TEXT: u8 = 2;
    pub const BATCH: u8 = 3;
    pub const THREAD_SEEN: u8 = 4;
    pub const THREAD_EXIT: u8 = 5;
    pub const PROCESS_EXIT: u8 = 6;
    pub const EXEC: u8 = 7;
    pub const STACK: u8 = 8;
    pub const STACK_PAGE: u8 = 9;
    pub const PYTHON_CODE: u8 = 10;
    pub const TEXT_PLACE: u8 = 11;
    pub const TURN: u8 = 12;
    pub const SAMPLE: u8 = 13;
    /// Only in a launched process's own memory.
    pub const SUCCESSOR: u8 = 14;
    /// Likewise.
    pub const OPERATOR: u8 = 15;
}

pub mod call_flag {
    /// Its end was not seen.
    pub const ENTRY_ONLY: u8 = 1 << 0;
    /// The thread ended inside the call.
    pub const UNFINISHED: u8 = 1 << 1;
    /// The thread left the call without returning, some time before `end`.
    pub const ABANDONED: u8 = 1 << 2;
    /// Seen only to explain other events. It has no correlation id.
    pub const QUIET: u8 = 1 << 3;
    pub const INSIDE_HIP: u8 = 1 << 4;
    /// The thread's previous record was lost.
    pub const AFTER_LOSS: u8 = 1 << 5;
    /// There was no room to send its stack.
    pub const STACK_LOST: u8 = 1 << 6;
}

pub const MAX_ARGUMENTS: usize = 8;
pub const MAX_TEXT_BYTES: usize = 4096;

/// Followed by one `u64` for each argument that the function's spec asks for.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Call {
    pub kind: u8,
    pub flags: u8,
    pub depth: u8,
    /// A bit for each argument that could not be read.
    pub unread: u8,
    pub thread: u32,
    pub function: u16,
    pub library: u8,
    pub argument_count: u8,
    /// Zero for none.
    pub stack: u32,
    pub correlation: u64,
    pub start: u64,
    pub end: u64,
    pub result: u64,
}

pub mod bytes_flag {
    pub const UNREADABLE: u8 = 1 << 0;
    /// The thread's previous record was lost.
    pub const AFTER_LOSS: u8 = 1 << 1;
}

/// Followed by `length` bytes and padding. As [`kind::TEXT`], they are the text argument of the
/// thread's next call; as [`kind::BATCH`], a shim's batch; and as [`kind::OPERATOR`], one of the
/// records of [`operators`](crate::operators).
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Bytes {
    pub kind: u8,
    pub flags: u8,
    pub length: u16,
    pub thread: u32,
    pub time: u64,
}

/// In place of a text that was not in memory, from a probe that may not wait for it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct TextPlace {
    pub header: Bytes,
    /// As the collector sees it.
    pub pid: u64,
    pub address: u64,
}

/// A process or thread id, as the collector sees it and as the process itself does.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ids {
    pub outer: u32,
    pub inner: u32,
}

/// Precedes every other record of a thread.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadSeen {
    pub kind: u8,
    pub padding: [u8; 3],
    pub thread: u32,
    pub process: u32,
    pub uid: u32,
    /// The keys of this thread and its process in the probes' maps.
    pub thread_key: u32,
    pub process_key: u32,
    pub tid: Ids,
    pub pid: Ids,
    pub parent: Ids,
    pub process_start: u64,
    pub time: u64,
    pub thread_name: [u8; 16],
    pub process_name: [u8; 16],
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadExit {
    pub kind: u8,
    pub padding: [u8; 3],
    pub thread: u32,
    pub time: u64,
    pub thread_name: [u8; 16],
}

/// [`kind::PROCESS_EXIT`] or [`kind::EXEC`].
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessChange {
    pub kind: u8,
    /// Only a process's parent is sure to learn it, where there is no probe.
    pub is_status_unknown: u8,
    /// As `wait` reports it.
    pub wait_status: u16,
    pub process: u32,
    pub time: u64,
    pub lost: Losses,
}

/// Running totals of records that did not reach the ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Losses {
    pub calls: u64,
    /// Kernels, copies and memory events.
    pub activities: u64,
}
