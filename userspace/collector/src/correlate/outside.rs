//! What correlating asks of the rest of the collector, which may do I/O.

use rocprof_bpf_model::{FunctionId, Kernel};
use rocprof_bpf_records::ring::ThreadSeen;
use rocprof_bpf_symbols::library::{INJECTED_SHIM_NAME, Library};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShimKind {
    FromStart,
    Injected,
}

impl ShimKind {
    /// `path` is as `/proc/PID/maps` gives it.
    pub fn of_file(path: &str) -> Option<Self> {
        Library::of_file(path.as_bytes()).filter(|library| library.is_shim())?;
        let in_memory =
            path.strip_prefix("/memfd:").is_some_and(|it| it.starts_with(INJECTED_SHIM_NAME));
        Some(if in_memory { Self::Injected } else { Self::FromStart })
    }
}

/// What the probes cannot see of a process.
#[derive(Clone, Default)]
pub struct Description {
    pub command: Vec<String>,
    pub labels: Vec<(String, String)>,
    /// How far its `CLOCK_BOOTTIME` is ahead of the host's, in nanoseconds.
    pub clock_offset: i64,
    pub shim: Option<ShimKind>,
}

pub enum Verdict {
    Wanted(Description),
    Unwanted,
    /// It ended before it could be described.
    Gone {
        is_wanted: bool,
    },
}

pub trait Describe {
    fn describe(&mut self, seen: &ThreadSeen) -> Verdict;
    /// Of a process that the probes have not met.
    fn may_want(&self, pid: u32) -> bool;
}

pub enum Wish {
    /// The probes should begin, or cease, to ignore the process with this serial.
    Ignore(u32, bool),
    /// The process's addresses may need names.
    Mappings { pid: u32, has_shim: bool },
    /// This definition has no name yet.
    KernelName { pid: u32, handle: u64, is_compiled_in: bool, kernel: Kernel },
    /// The process calls this too fast for the budget.
    Drop { pid: u32, function: FunctionId },
    /// The process has no shim, and this thread has just called HIP.
    Shim { pid: u32, tid: u32, key: u32 },
}
