//! Where a running trace stands. It is told to live readers, and is no part of a recording.

use rustc_hash::FxHashMap;

use crate::{AgentId, Event, OperatorId, ProcessId, Span, StackId, ThreadId, Time};

/// Calls are counted by duration: up to 1024 ns, then four times as much each, then the rest.
pub const LATENCY_BUCKETS: usize = 14;

pub fn latency_bound(bucket: usize) -> u64 {
    1024 << (2 * bucket)
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub time: Time,
    /// What a trace that ended now would end with: unfinished calls, ranges and GPU work, and each
    /// process's coverage. What began in the last half second is left out.
    pub open: Vec<Event>,
    /// Later events refer only to these, and to those that are yet to be defined.
    pub processes: Vec<ProcessId>,
    pub threads: Vec<ThreadId>,
    /// No later event refers to these.
    pub retired_stacks: Vec<StackId>,
    pub retired_operators: Vec<OperatorId>,
    pub operator_work: Vec<OperatorWork>,
    /// The bytes that each process with the shim holds on each agent.
    pub memory: Vec<(ProcessId, AgentId, u64)>,
    /// Until when each of these queues of a process ran none of its unfinished kernels, because it
    /// was waiting for an event, a copy or the host.
    pub queue_waits: Vec<(ProcessId, u32, Time)>,
    pub untimed: Vec<UntimedWork>,
}

/// What a process has submitted between windows, since the last status.
#[derive(Clone, Debug, Default)]
pub struct UntimedWork {
    pub process: ProcessId,
    pub kernels: FxHashMap<AgentId, u64>,
    /// Those of the copy engines.
    pub copies: u64,
    /// When it was submitted, or may have run. They are in order, and do not overlap.
    pub spans: Vec<Span>,
    /// The times at which windows closed.
    pub closings: Vec<Time>,
}

/// The kernels that have ended since the last status, and were launched while operators were recorded.
#[derive(Clone, Debug, Default)]
pub struct OperatorWork {
    pub process: ProcessId,
    pub gpu: AgentId,
    /// The sum of their durations, and that of those with no operator.
    pub kernel_ns: u64,
    pub unexplained_ns: u64,
    /// How many calls of each operator launched any of them, itself or through others.
    pub calls: FxHashMap<OperatorId, u64>,
    /// The most of them that came in a row from a backward pass, or from the optimizer.
    pub longest_pass: usize,
}

impl Status {
    /// Whatever began before this has either ended, or is among what is open. Most of what is
    /// younger ends before anyone could ask.
    pub fn settled(&self) -> Time {
        const MIN_OPEN_AGE_NS: u64 = 500_000_000;
        self.time.minus(MIN_OPEN_AGE_NS)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallCounts {
    pub by_latency: [u64; LATENCY_BUCKETS],
    pub nanoseconds: u64,
    pub errors: u64,
}

impl CallCounts {
    pub fn count(&mut self, nanoseconds: u64, is_error: bool) {
        let bucket =
            (0..LATENCY_BUCKETS - 1).filter(|lower| nanoseconds > latency_bound(*lower)).count();
        self.by_latency[bucket] += 1;
        self.nanoseconds = self.nanoseconds.saturating_add(nanoseconds);
        self.errors += u64::from(is_error);
    }

    pub fn add(&mut self, other: &Self) {
        self.by_latency.iter_mut().zip(other.by_latency).for_each(|(sum, more)| *sum += more);
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        self.errors += other.errors;
    }

    pub fn calls(&self) -> u64 {
        self.by_latency.iter().sum()
    }
}
