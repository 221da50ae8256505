//! A shim's batch: a [`BatchHeader`], then messages, each after a [`Prefix`].
//!
//! A reader skips kinds that it does not know. Times are nanoseconds of `CLOCK_BOOTTIME`: in the
//! process's time namespace, except those of [`Completed`], which come from the driver.

use bytemuck::{Pod, Zeroable};

use crate::order::Piece;

/// The function that the collector probes: `(batch, bytes, activities)`.
pub const EMIT_SYMBOL: &str = "rocprof_bpf_emit";
/// The counter that the kernel raises while that probe is attached.
pub const SEMAPHORE_SYMBOL: &str = "rocprof_bpf_semaphore";
/// The same two, for a collector that needs kernels and copies only in [`windows`](crate::windows).
pub const WINDOWS_EMIT_SYMBOL: &str = "rocprof_bpf_emit_in_windows";
pub const WINDOWS_SEMAPHORE_SYMBOL: &str = "rocprof_bpf_windows_semaphore";
/// With an HSA function's name after it: the shim's hook for that function, if the hook may return
/// without calling it. The collector probes its exits.
pub const HOOK_SYMBOL_PREFIX: &str = "rocprof_bpf_hook_";
/// An injected shim is loaded by this path and a descriptor's number. The loader remembers the name:
/// with the usual one, it would hand out the shim when the job loaded its own from that descriptor.
pub const INJECTED_PATH_PREFIX: &str = "/proc/self/fd/./././";
/// What the collector then has the process call: `(api_table, awaits_probe)`.
pub const JOIN_SYMBOL: &str = "rocprof_bpf_join";
/// The word in which the shim then says how that went: one of [`join`].
pub const JOIN_OUTCOME_SYMBOL: &str = "rocprof_bpf_join_outcome";
/// The name of the file in memory that holds an [`Unsent`].
pub const UNSENT_FILE_NAME: &str = "rocprof-bpf-unsent";
pub const THREAD_NAME: &str = "rocprof-bpf";
/// A table for `hang` to read from outside. Its columns, one after the other, are each queue's
/// address or zero, its number, and its GPU's PCI domain and location, in 64 bits each.
pub const QUEUES_SYMBOL: &str = "rocprof_bpf_queues";
/// In place of an address in that table.
pub const QUEUE_BEING_DESTROYED: u64 = u64::MAX;
/// Far more than the driver gives one process.
pub const MAX_QUEUES: usize = 2048;

/// If this is 1 as ROCr starts, the shim times barriers too. Few traces want them, and they cost as
/// much as kernels.
pub const BARRIERS_VARIABLE: &str = "ROCPROF_BPF_TIME_BARRIERS";

pub const VERSION: u16 = 1;
pub const MAX_BATCH_BYTES: usize = 16384;
pub const MAX_NAME_BYTES: usize = 16000;
/// This often the shim repeats the definitions that it used since the last time, for a collector
/// that arrived after another or lost a batch.
pub const REPEAT_NS: u64 = 500_000_000;

pub mod join {
    pub const UNDER_WAY: u64 = 0;
    pub const READY: u64 = 1;
    /// The job has not started its runtime. The shim joins when it does.
    pub const NOT_STARTED: u64 = 2;
    pub const UNKNOWN_TABLE: u64 = 3;
    pub const NO_THREAD: u64 = 4;
    /// A thread may still be inside a call that began before the shim's hooks were in place.
    pub const THREAD_STOOD_STILL: u64 = 5;
}

pub mod state {
    pub const TIMING: u8 = 0;
    /// The shim does not know this API table, and has left it untouched.
    pub const UNKNOWN_TABLE: u8 = 1;
    /// The packets of some compute queue cannot be held back.
    pub const SOME_QUEUES_LEFT_ALONE: u8 = 3;
    /// A second copy of ROCr has started in the process. The shim stays with the first.
    pub const SECOND_RUNTIME: u8 = 5;
    /// The batch holds findings, and its header says nothing else.
    pub const FINDINGS: u8 = 6;
    /// The shim no longer sees kernels: another tool has taken the queues over.
    pub const STOOD_DOWN: u8 = 8;
    /// The job writes to the ring of a copy engine itself.
    pub const COPY_RINGS: u8 = 9;
}

/// The batch that a shim is filling. A collector reads it once the process has died.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Unsent {
    pub length: u64,
    pub batch: [u8; MAX_BATCH_BYTES],
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct BatchHeader {
    pub version: u16,
    pub state: u8,
    /// The runtime or the process is shutting down, and everything has been sent.
    pub goodbye: u8,
    pub table_major: u8,
    /// Whether the runtime reports scratch memory, as it does from ROCm 6.1.
    pub has_scratch_events: u8,
    pub table_step: u16,
    /// Everything submitted before this has been sent.
    pub watermark: u64,
    /// Activities that the shim let pass unrecorded since its last batch.
    pub lost: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Prefix {
    pub kind: u16,
    /// Of the message and any text after it.
    pub length: u16,
}

pub trait Message: Pod {
    const KIND: u16;
    /// Whether losing it loses a row of the trace.
    const IS_ACTIVITY: bool;
}

macro_rules! messages {
    ($($name:ident = $kind:literal, $is_activity:literal;)*) => {$(
        impl Message for $name {
            const KIND: u16 = $kind;
            const IS_ACTIVITY: bool = $is_activity;
        }
    )*};
}

messages! {
    Agent = 1, false;
    Kernel = 2, false;
    Dispatch = 3, true;
    Copy = 4, true;
    Completed = 5, false;
    Memory = 6, true;
    Scratch = 7, true;
    Piece = 9, true;
    Holding = 10, false;
    Serial = 11, false;
    Joined = 12, false;
    Trouble = 13, true;
    Suspect = 14, false;
    Block = 15, false;
    DriverText = 16, false;
    DriverStatus = 17, false;
    Barrier = 18, true;
    KernelCode = 19, false;
    QueueWait = 20, false;
    Operator = 21, false;
    Untimed = 22, false;
}

/// Between windows: work that went to a GPU unrecorded, or may still have been running, in this time.
/// One with no length says only that the shim is between windows.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Untimed {
    pub since: u64,
    pub until: u64,
    /// Counts the windows that have closed.
    pub window: u32,
    /// Of the kernels.
    pub agent: u32,
    /// Packets are counted. The share of them that are kernels is that of the windows.
    pub kernels: u32,
    pub copies: u32,
}

/// Followed by one of the records of [`operators`](crate::operators).
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Operator {
    pub time: u64,
    /// In the process's own PID namespace.
    pub tid: u32,
    pub padding: u32,
}

/// An injected shim has seen everything that was submitted since this time.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Joined {
    pub time: u64,
}

/// The first message of each batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Serial {
    /// The same for all the batches of one program: when the first was begun.
    pub stream: u64,
    /// Counts them from 1.
    pub number: u64,
}

pub const UNKNOWN_AGENT: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Agent {
    /// The process's own number for the node. Other messages name agents by it.
    pub node: u32,
    pub is_gpu: u32,
    pub pci_domain: u32,
    pub pci_location: u32,
    pub compute_units: u32,
    pub wavefront_size: u32,
    pub handle: u64,
    pub name: [u8; 64],
    pub product: [u8; 64],
}

/// Followed by the symbol's name.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Kernel {
    pub id: u32,
    pub agent: u32,
    pub code_object: u32,
    pub argument_bytes: u32,
    /// Zero if only its name is known.
    pub address: u64,
    /// From the kernel descriptor.
    pub lds_bytes: u32,
    pub scratch_bytes: u32,
    pub resources_1: u32,
    pub resources_3: u32,
    pub properties: u32,
    pub name_is_cut: u32,
}

/// Comes just before the [`Kernel`] with this id, and is followed by its code object's URI.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct KernelCode {
    pub id: u32,
    pub argument_alignment: u32,
    pub entry_offset: i64,
    pub load_base: u64,
    pub load_bytes: u64,
    pub load_delta: u64,
    pub stored_base: u64,
    pub stored_bytes: u64,
}

pub const MAX_URI_BYTES: usize = 1024;

/// Who handed work to the runtime, and when.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Origin {
    pub time: u64,
    /// In the process's own PID namespace.
    pub tid: u32,
    /// Zero if the thread may only have forwarded another's packet.
    pub is_certain: u32,
}

/// Followed by a [`KernelCopy`], if it is one of HIP's kernels that copy.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Dispatch {
    pub id: u64,
    pub origin: Origin,
    pub agent: u32,
    pub queue: u32,
    /// Zero if no loaded code object holds the kernel.
    pub kernel: u32,
    pub grid: [u32; 3],
    pub workgroup: [u16; 3],
    /// Findings about it will follow.
    pub is_chosen: u16,
    pub scratch_bytes: u32,
    pub lds_bytes: u32,
}

/// A packet that holds its queue up until earlier work, and some signals, are done.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Barrier {
    pub id: u64,
    pub origin: Origin,
    pub agent: u32,
    pub queue: u32,
    /// The job's signal that it completes, and those that it waits for. Zero is none.
    pub signal: u64,
    pub awaited: [u64; 5],
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Copy {
    pub id: u64,
    pub origin: Origin,
    pub source_agent: u32,
    pub destination_agent: u32,
    pub source_address: u64,
    pub destination_address: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct KernelCopy {
    pub source_agent: u32,
    pub destination_agent: u32,
    pub source_address: u64,
    pub destination_address: u64,
    pub bytes: u64,
}

pub mod outcome {
    pub const TIMED: u64 = 0;
    /// Other work shares its completion signal, which holds one pair of times.
    pub const SHARED_SIGNAL: u64 = 1;
    /// The runtime gave no times, or impossible ones.
    pub const NO_TIMES: u64 = 2;
    /// Its queue or signal was destroyed first.
    pub const DESTROYED: u64 = 3;
    /// The runtime refused the request, so nothing ran.
    pub const REJECTED: u64 = 4;
    /// Another tool may have rewritten its packet.
    pub const OTHER_TOOL: u64 = 5;
    /// HIP may read its packet back, and would be misled by a signal of the shim's.
    pub const READ_BACK: u64 = 6;
}

/// Ends the [`Dispatch`], [`Barrier`] or [`Copy`] with this id.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Completed {
    pub id: u64,
    pub outcome: u64,
    pub start: u64,
    pub end: u64,
}

/// A queue runs none of its unfinished kernels, because a barrier before them waits for a signal.
/// It is repeated for as long as that lasts.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct QueueWait {
    pub queue: u64,
    /// When the shim will have looked again.
    pub until: u64,
}

pub mod memory_operation {
    pub const ALLOCATE: u32 = 0;
    pub const FREE: u32 = 1;
    pub const VIRTUAL_ALLOCATE: u32 = 2;
    pub const VIRTUAL_FREE: u32 = 3;
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Memory {
    pub origin: Origin,
    pub end: u64,
    pub operation: u32,
    pub agent: u32,
    pub address: u64,
    pub bytes: u64,
    /// What the process holds on this agent afterwards.
    pub in_use: u64,
}

/// What the process holds on an agent. It is repeated with the definitions.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Holding {
    pub agent: u64,
    pub bytes: u64,
}

pub mod scratch_operation {
    pub const ALLOCATE: u32 = 0;
    pub const FREE: u32 = 1;
    pub const RECLAIM: u32 = 2;
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Scratch {
    pub origin: Origin,
    pub end: u64,
    pub operation: u32,
    pub agent: u32,
    pub queue: u32,
    pub flags: u32,
    pub bytes: u64,
}

pub mod trouble {
    /// `code` has the bits of ROCr's reasons.
    pub const MEMORY_FAULT: u32 = 0;
    /// `code` is HSA's status.
    pub const QUEUE_ERROR: u32 = 1;
    /// `code` has the bits of ROCr's causes.
    pub const HARDWARE_EXCEPTION: u32 = 2;
    pub const OUT_OF_MEMORY: u32 = 3;
}

/// A fault, or an allocation that failed. Its [`Suspect`]s and [`Block`]s follow it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Trouble {
    pub origin: Origin,
    pub kind: u32,
    pub agent: u32,
    pub code: u32,
    /// The shim has seen every allocation, and has forgotten none that was freed.
    pub knows_all_blocks: u32,
    pub address: u64,
    /// Those that were asked for.
    pub bytes: u64,
    /// What the process holds on this agent.
    pub in_use: u64,
}

/// The [`Dispatch`] with this id may have been running.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Suspect {
    pub id: u64,
}

/// Memory near a fault's address, or among the largest on a GPU that is full.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    pub address: u64,
    pub bytes: u64,
    pub allocated: Origin,
    /// All zeroes if the process still holds it.
    pub freed: Origin,
}

/// Followed by bytes from a GPU's event descriptor, which may end within a line.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct DriverText {
    pub time: u64,
    pub agent: u32,
    /// The driver's own number for the GPU, which its lines use.
    pub gpu_id: u32,
}

/// Whether the driver's events can be read. It is repeated with the definitions.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct DriverStatus {
    /// An `errno`, or zero. `ENOTSUP` means that the driver has only throttling and resets to tell.
    pub error: i32,
}
