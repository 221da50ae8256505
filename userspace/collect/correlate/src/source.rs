//! What correlating asks of the source of its records, which may do I/O.

use rocprof_bpf_model::{Agent, FunctionId, Kernel, Neighbour};
use rocprof_bpf_records::ring::ThreadSeen;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShimKind {
    Current,
    /// It is not safe to wake, so it is left dormant.
    Outdated,
}

/// What the probes cannot see of a process.
#[derive(Clone, Default)]
pub struct Description {
    pub command: Vec<String>,
    pub keeps_whole_command: bool,
    pub labels: Vec<(String, String)>,
    /// How far its `CLOCK_BOOTTIME` is ahead of the host's, in nanoseconds.
    pub clock_offset: i64,
    pub shim: Option<ShimKind>,
    /// The major and the minor number of its ROCm.
    pub rocm: Option<(u32, u32)>,
    /// It has PyTorch, and no hook that would record its operators.
    pub needs_shim_for_operators: bool,
}

pub enum Verdict {
    Wanted(Description),
    Unwanted,
    /// It ended before it could be described.
    Gone {
        is_wanted: bool,
    },
}

/// Who else holds memory on a GPU.
#[derive(Default)]
pub struct Occupants {
    /// The largest first.
    pub neighbours: Vec<Neighbour>,
    pub total_bytes: Option<u64>,
    /// Why they are not known, or not named.
    pub caveat: Option<String>,
}

pub trait Source {
    /// All but the process with this pid.
    fn occupants(&mut self, _gpu: &Agent, _pid: u32) -> Occupants {
        Occupants::default()
    }

    fn describe(&mut self, seen: &ThreadSeen) -> Verdict;
    /// Of a process that the probes have not met.
    fn may_want(&self, pid: u32) -> bool;
    /// What the shim had not sent when its program ended. The process may have gone on to another
    /// program, so `has_ended` says whether a batch is that of one which has ended.
    fn unsent_batch(&mut self, pid: u32, has_ended: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>>;
}

/// What the source should do when it next can.
pub enum Request {
    /// The probes should begin, or cease, to ignore the process with this serial.
    Ignore(u32, bool),
    /// The process's addresses may need names.
    Mappings { pid: u32, has_shim: bool },
    /// This definition has no name yet.
    KernelName { pid: u32, handle: u64, is_compiled_in: bool, kernel: Kernel },
    /// The process calls this too fast for the budget.
    Drop { pid: u32, function: FunctionId },
    /// The process uses HIP, and has no shim.
    Shim { pid: u32 },
    /// The process's shim has spoken for the first time, so its unsent batch can be found.
    HoldUnsentBatch { pid: u32 },
    /// Some definitions of its operators have been missed.
    RepeatOperators { pid: u32 },
}
