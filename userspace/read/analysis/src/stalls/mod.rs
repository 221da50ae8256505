//! What has not finished: threads, queues, and collectives that some rank has not reached.
//!
//! `finder` reads them from the ends of recordings. `stuck` says which ranks wait in which collective.

mod finder;
mod stuck;

use std::collections::BTreeSet;

pub use finder::Finder;
use rocprof_bpf_model as model;
use rocprof_bpf_view::collectives::Operation;
use serde::Serialize;

use crate::InModel;

/// Anything younger was merely under way when the trace ended.
const MIN_AGE_NS: u64 = 500_000_000;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Thread {
    pub tid: u32,
    pub name: String,
    /// The outermost ROCm call that it is in.
    pub call: Option<String>,
    #[serde(flatten)]
    pub model: InModel,
    /// Known only from a trace.
    pub for_ns: Option<u64>,
    /// Whether two looks found it in the same place.
    pub is_still: Option<bool>,
    /// The innermost frame first.
    pub stack: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Queue {
    pub gpu: String,
    /// Zero for copies.
    pub queue: u32,
    /// The oldest kernel or copy that has not finished.
    pub unfinished: String,
    #[serde(flatten)]
    pub model: InModel,
    /// The kernels or copies after it.
    pub behind: u64,
    pub for_ns: Option<u64>,
    pub is_still: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    pub threads: Vec<Thread>,
    pub queues: Vec<Queue>,
    /// By a signal or a debugger.
    pub is_stopped: bool,
    /// Whether the GPU finished any of its work between two looks. `None` if that was not seen.
    pub is_progressing: Option<bool>,
    pub notes: BTreeSet<String>,
    #[serde(skip)]
    pub definition: model::Process,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Moving,
    /// A thread was twice in the same call, as one that waits for a busy GPU also is.
    Unknown,
    Stuck,
}

impl Process {
    /// Any looks were `limit_ns` apart.
    pub fn verdict(&self, limit_ns: u64) -> Verdict {
        let is_old = |for_ns: Option<u64>| for_ns >= Some(limit_ns);
        let has_stuck_queue =
            self.queues.iter().any(|queue| queue.is_still.unwrap_or(is_old(queue.for_ns)));
        let calls = || self.threads.iter().filter(|thread| thread.call.is_some());
        let is_still = calls().any(|thread| thread.is_still == Some(true));
        match self.is_progressing {
            _ if self.is_stopped || has_stuck_queue => Verdict::Stuck,
            Some(true) => Verdict::Moving,
            _ if calls().any(|thread| is_old(thread.for_ns)) => Verdict::Stuck,
            Some(false) if is_still => Verdict::Stuck,
            None if is_still => Verdict::Unknown,
            Some(false) | None => Verdict::Moving,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Rank {
    pub pid: u32,
    pub name: String,
    /// The collective that it is in, or else what it is doing.
    pub state: String,
    pub for_ns: Option<u64>,
    #[serde(skip)]
    pub definition: model::Process,
}

#[derive(Debug, Default, Serialize)]
pub struct Collective {
    pub job: String,
    /// These are known only where the trace holds the ranks' earlier collectives, or their communicator's birth.
    pub name: Option<Operation>,
    pub bytes: Option<u64>,
    /// Counts the communicator's collectives in the trace, from 1.
    pub sequence: Option<u64>,
    pub ranks: Option<u32>,
    /// The ranks that have reached it asked for different kinds or sizes.
    pub disagree: bool,
    pub reached: Vec<Rank>,
    pub missing: Vec<Rank>,
}

#[derive(Debug, Default, Serialize)]
pub struct Stalls {
    pub processes: Vec<Process>,
    pub collectives: Vec<Collective>,
}

impl Stalls {
    /// How long the rank that has waited longest in a collective has been there.
    pub fn longest_collective_ns(&self) -> Option<u64> {
        self.collectives
            .iter()
            .flat_map(|collective| &collective.reached)
            .filter_map(|rank| rank.for_ns)
            .max()
    }

    /// A collective stays whole if any of its ranks is chosen.
    pub fn keep(&mut self, is_chosen: impl Fn(&model::Process) -> bool) {
        self.processes.retain(|process| is_chosen(&process.definition));
        self.collectives.retain(|collective| {
            collective
                .reached
                .iter()
                .chain(&collective.missing)
                .any(|rank| is_chosen(&rank.definition))
        });
    }

    /// Adds what was seen of a live process to what a trace knows of it.
    pub fn add_look(&mut self, mut look: Process) {
        let traced = self.processes.extract_if(.., |process| process.pid == look.pid).next();
        let traced = traced.unwrap_or_default();
        for thread in traced.threads {
            match look.threads.iter_mut().find(|seen| seen.tid == thread.tid) {
                Some(seen) if seen.is_still == Some(false) => {}
                Some(seen) => {
                    seen.call = thread.call;
                    seen.for_ns = thread.for_ns;
                    if thread.model.is_known() {
                        seen.model = thread.model;
                    }
                }
                None => look.threads.push(thread),
            }
        }
        for queue in traced.queues {
            match look
                .queues
                .iter_mut()
                .find(|seen| (&seen.gpu, seen.queue) == (&queue.gpu, queue.queue))
            {
                Some(seen) if seen.unfinished == queue.unfinished => {
                    seen.for_ns = queue.for_ns;
                    seen.model = queue.model;
                }
                Some(_) => {}
                None => look.queues.push(queue),
            }
        }
        self.processes.push(look);
    }
}
