//! What one process's threads were in, and what they submitted.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{OperatorId, Purpose, ThreadId};
use rocprof_bpf_tape::{Item, Tape};
use rocprof_bpf_view::{
    Interval, Work,
    idle::{WAITS, Wait},
    steps::{StepMarkers, Waited},
};

use super::{
    Busy,
    memory::{CostlyCopy, Memory},
};

#[derive(Clone, Copy, Default)]
pub struct CallCount {
    pub calls: u64,
    /// Only of copies that are tiny or pageable.
    pub bytes: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Failure {
    pub function: String,
    pub result: String,
}

/// The executable graph that a launch named.
#[derive(Clone, Copy)]
pub struct Executable {
    /// The [number](rocprof_bpf_view::GraphLaunch::number) of the launch.
    pub launch: u64,
    pub address: u64,
}

impl Item for Executable {
    type Words = [u64; 2];

    fn key(&self) -> u64 {
        self.launch
    }

    fn to_words(&self) -> Self::Words {
        [self.launch, self.address]
    }

    fn from_words([launch, address]: Self::Words) -> Self {
        Self { launch, address }
    }
}

/// An operator fetched something from a GPU.
#[derive(Clone, Copy)]
pub struct Read {
    pub arrived: u64,
    pub waited_ns: u64,
    pub operator: OperatorId,
}

impl Item for Read {
    type Words = [u64; 3];

    fn key(&self) -> u64 {
        self.arrived
    }

    fn to_words(&self) -> Self::Words {
        [self.arrived, self.waited_ns, self.operator.0.into()]
    }

    fn from_words([arrived, waited_ns, operator]: Self::Words) -> Self {
        Self { arrived, waited_ns, operator: OperatorId(operator as u32) }
    }
}

#[derive(Default)]
pub struct Host {
    pub waits: [Tape<Interval>; WAITS],
    pub counts: [CallCount; WAITS],
    pub memory: Memory,
    /// Calls that compile or load kernels.
    pub loads: Tape<Interval>,
    pub errors: BTreeMap<Failure, Tape<Interval>>,
    /// Each result but success of a call that does not just read the last error, even a harmless one.
    pub bad_results: BTreeSet<String>,
    /// How often the driver evicted its queues, by why.
    pub evictions: BTreeMap<String, u64>,
    pub last_eviction: Option<Interval>,
    pub was_throttled: bool,
    pub began_in_trace: bool,
    pub ended_in_trace: bool,
    pub work: Tape<Work>,
    pub executables: Tape<Executable>,
    pub synchronizations: Tape<Waited>,
    /// When it queued a function of its own behind its kernels.
    pub host_functions: Tape<Waited>,
    pub reads: Tape<Read>,
    pub step_markers: StepMarkers,
    pub busy: Busy,
    first_launcher: Option<ThreadId>,
    pub has_several_launchers: bool,
}

impl Host {
    #[inline]
    pub fn add_work(&mut self, work: Work) {
        if work.is_own_kernel() {
            self.has_several_launchers |=
                *self.first_launcher.get_or_insert(work.thread) != work.thread;
        }
        self.work.push(work);
    }

    pub fn add_call(
        &mut self,
        purpose: Purpose,
        costly: Option<CostlyCopy>,
        thread: ThreadId,
        interval: Interval,
    ) {
        if purpose == Purpose::Synchronize {
            self.synchronizations.push(Waited { time: interval.start, thread });
        }
        let (wait, bytes) = match (purpose, costly) {
            (Purpose::Copy, Some(CostlyCopy::Tiny(bytes))) => (Wait::TinyCopy, bytes),
            (Purpose::Copy, Some(CostlyCopy::Pageable(bytes))) => (Wait::PageableCopy, bytes),
            (Purpose::Copy, None) => (Wait::Copy, 0),
            (Purpose::Launch | Purpose::Collective, _) => (Wait::Launch, 0),
            (Purpose::Allocate, _) => (Wait::Allocation, 0),
            (Purpose::Synchronize, _) => (Wait::Synchronization, 0),
            (Purpose::Decode, _) => (Wait::Decode, 0),
            (Purpose::Other, _) => return,
        };
        let count = &mut self.counts[wait as usize];
        count.calls += 1;
        count.bytes = count.bytes.saturating_add(bytes);
        self.waits[wait as usize].push(interval);
    }
}
