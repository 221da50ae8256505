//! What has not finished: threads, queues, and collectives that some rank has not reached.
//!
//! `finder` reads them from the ends of recordings.

mod finder;

use std::collections::BTreeSet;

pub use finder::Finder;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Thread {
    pub tid: u32,
    pub name: String,
    /// The outermost ROCm call that it is in.
    pub call: Option<String>,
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
    pub notes: BTreeSet<String>,
}

#[derive(Debug, Serialize)]
pub struct Rank {
    pub pid: u32,
    pub name: String,
    /// The collective that it is in, or else what it is doing.
    pub state: String,
    pub for_ns: Option<u64>,
}

#[derive(Debug, Default, Serialize)]
pub struct Collective {
    pub job: String,
    pub reached: Vec<Rank>,
    pub missing: Vec<Rank>,
}

#[derive(Debug, Default, Serialize)]
pub struct Stalls {
    pub processes: Vec<Process>,
    pub collectives: Vec<Collective>,
}

impl Stalls {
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
                }
                None => look.threads.push(thread),
            }
        }
        for queue in traced.queues {
            match look.queues.iter_mut().find(|seen| seen.queue == queue.queue) {
                Some(seen) if seen.unfinished == queue.unfinished => seen.for_ns = queue.for_ns,
                Some(_) => {}
                None => look.queues.push(queue),
            }
        }
        self.processes.push(look);
    }
}
