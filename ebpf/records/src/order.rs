//! What a collector asks a shim to find out about some dispatches, and the shim's answers.
//!
//! The collector writes the order into the shim's memory, as its length and then in postcard's
//! encoding. It holds while the probe on a second emit point does, so it ends with its collector,
//! and no other collector gets the answers. A different layout needs a new [`ORDER_SYMBOL`].
//! A collector with no probes puts its order in the [`outbox`](crate::outbox) instead.

use alloc::{string::String, vec::Vec};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

pub const ORDER_SYMBOL: &str = "rocprof_bpf_order_1";
pub const EMIT_SYMBOL: &str = "rocprof_bpf_emit_findings";
pub const SEMAPHORE_SYMBOL: &str = "rocprof_bpf_findings_semaphore";
/// With the serial and the length before it, each of eight bytes.
pub const MAX_ORDER_BYTES: usize = 128 << 10;
/// Of the bytes that follow any one message.
pub const MAX_PIECE_BYTES: usize = 16000;

pub type ByTarget<T> = Vec<(String, Vec<T>)>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// Regular expressions, searched for in a kernel's demangled name.
    pub include: Option<String>,
    pub exclude: Option<String>,
    /// The first and last of each range of a kernel's runs, from 1. Empty for all.
    pub iterations: Vec<(u64, u64)>,
    /// How many dispatches to choose at most.
    pub limit: Option<u64>,
    /// For each GPU target that has them all. `None` if no counters are wanted.
    pub counters: Option<ByTarget<Counter>>,
    pub thread_trace: Option<ThreadTrace>,
    pub sampling: Option<Sampling>,
    /// Groups of counters that take turns with [`Order::counters`].
    pub further_groups: Vec<ByTarget<Counter>>,
    /// How many chosen dispatches on a GPU each group gets before the next one's turn.
    pub group_interval: u64,
    /// Whether [`what::COORDINATES`] are wanted.
    pub wants_coordinates: bool,
    /// So many dispatches are traced, of any kernels, starting with each that the order chooses.
    pub consecutive_kernels: u64,
    /// A thread trace has only the starts and ends of waves.
    pub omits_instructions: bool,
    /// A thread trace reads its counters on the traced compute unit alone.
    pub counts_target_only: bool,
}

/// The ways in which a counter's instances differ, as aqlprofile and as formulas name them.
pub const DIMENSIONS: [(&str, &str); 6] = [
    ("XCD", "DIMENSION_XCC"),
    ("AID", "DIMENSION_AID"),
    ("SE", "DIMENSION_SHADER_ENGINE"),
    ("SA", "DIMENSION_SHADER_ARRAY"),
    ("WGP", "DIMENSION_WGP"),
    ("INSTANCE", "DIMENSION_INSTANCE"),
];
/// Where one instance lies in each of the [`DIMENSIONS`].
pub type Coordinates = [u16; DIMENSIONS.len()];
/// The coordinate in a dimension that a counter does not have.
pub const NOWHERE: u16 = u16::MAX;

/// One that the hardware has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    pub block: String,
    pub event: u32,
    /// aqlprofile's number: none, low or high resolution.
    pub accumulation: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadTrace {
    pub target_cu: u32,
    pub engine_mask: u32,
    pub simd_mask: u32,
    pub buffer_bytes: u32,
    /// Among the process's own. Empty for all.
    pub gpus: Vec<u32>,
    /// Only the first run of each kernel is traced.
    pub is_once_a_kernel: bool,
    pub serializes_all: bool,
    /// How often its counters are read, and for each GPU target, their events and SIMD masks.
    pub counters: Option<(u32, ByTarget<(u32, u32)>)>,
}

/// In ROCr's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub method: u32,
    pub unit: u32,
    pub interval: u64,
}

pub const STOCHASTIC: u32 = 1;
/// A failure that begins so ends with a GPU target. The collector knows which counters it lacks.
pub const NO_COUNTERS_FOR: &str = "the counters are not all defined for ";

/// What [`Piece::what`] says follows it.
pub mod what {
    /// A `u64` for each instance of the counter with this index.
    pub const COUNTER: u32 = 0;
    /// Part of the trace of the shader engine with this index.
    pub const THREAD_TRACE: u32 = 1;
    /// Part of the code object with this index.
    pub const CODE_OBJECT: u32 = 2;
    /// [`Sample`](super::Sample)s, in the code object with this index.
    pub const SAMPLES: u32 = 3;
    /// The GPU's [`Shape`](super::Shape). The dispatch's counters, which are of the group with this
    /// index, have all been sent.
    pub const COUNTERS_END: u32 = 4;
    /// Why something that was ordered cannot be done at all.
    pub const FAILURE: u32 = 5;
    /// What is missing from the dispatch's findings, or if there is none, from any.
    pub const SHORTFALL: u32 = 6;
    /// The order's limit is reached, and everything has been sent.
    pub const FULFILLED: u32 = 7;
    /// [`Coordinates`](super::Coordinates) for each instance of the counter that was just sent.
    pub const COORDINATES: u32 = 8;
}

/// Followed by bytes.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    /// Zero for none.
    pub dispatch: u64,
    pub what: u32,
    pub index: u32,
    /// Where the bytes lie in the whole, and its length.
    pub offset: u64,
    pub total: u64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    pub node: u32,
    pub compute_units: u32,
    pub simds_per_unit: u32,
    pub engines: u32,
    pub arrays_per_engine: u32,
    pub wavefront_size: u32,
    pub dies: u32,
}

/// As ROCr gives it. The shim makes `pc` an address of the code object's own.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub pc: u64,
    pub exec_mask: u64,
    pub workgroup_and_place: [u32; 5],
    pub snapshot: [u32; 3],
    pub time: u64,
    /// The doorbell of its queue, and the slot of its packet.
    pub packet: u64,
}
