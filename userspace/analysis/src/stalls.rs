//! What has not finished: threads, queues, and collectives that some rank has not reached.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{Domain, Event, ProcessId, Time, label};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{Catalogue, Purpose};

/// Anything younger was merely under way when the trace ended.
const MIN_AGE_NS: u64 = 500_000_000;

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

#[derive(Default)]
struct Seen {
    unfinished: Vec<Event>,
    uses_rccl: bool,
    has_ended: bool,
    notes: BTreeSet<String>,
}

/// Reads one recording after another.
#[derive(Default)]
pub struct Finder {
    catalogue: Catalogue,
    seen: FxHashMap<ProcessId, Seen>,
    processes: Vec<Process>,
    jobs: BTreeMap<String, Collective>,
}

fn age(event: &Event) -> u64 {
    event.extent().map_or(0, |it| it.nanoseconds)
}

impl Finder {
    pub fn observe(&mut self, event: &Event) {
        if let Event::Start(_) = event {
            self.close();
        }
        self.catalogue.observe(event);
        let Some(owner) = self.catalogue.definitions.owner(event) else { return };
        let seen = self.seen.entry(owner).or_default();
        match event {
            Event::Call(call) => {
                let function = self.catalogue.definitions.functions.get(&call.function);
                seen.uses_rccl |= function.is_some_and(|it| it.domain == Domain::Rccl);
            }
            Event::ProcessEnd(_) => seen.has_ended = true,
            Event::Gap(gap) if seen.notes.len() < 8 => {
                seen.notes.insert(gap.reason.to_string());
            }
            Event::Loss(_) => drop(seen.notes.insert("some of its events were lost".into())),
            _ => {}
        }
        if event.is_unfinished() {
            seen.unfinished.push(event.clone());
        }
    }

    fn describe(&self, seen: &Seen, process: &mut Process) {
        let (catalogue, mut threads, mut queues) =
            (&self.catalogue, BTreeMap::new(), BTreeMap::<_, Queue>::new());
        for event in &seen.unfinished {
            let (name, for_ns) = (catalogue.name(event), Some(age(event)));
            let (gpu, queue, unfinished) = match event {
                Event::Dispatch(it) => (catalogue.gpu(it.agent), it.queue, name.into()),
                Event::Copy(it) => {
                    (catalogue.gpu_of_copy(it), 0, format!("a copy of {} bytes, {name}", it.bytes))
                }
                Event::Call(call) => {
                    let Some(thread) = catalogue.definitions.threads.get(&call.thread) else {
                        continue;
                    };
                    let stack = call.stack.and_then(|id| catalogue.definitions.stacks.get(&id));
                    let stack =
                        stack.iter().flat_map(|it| &it.frames).map(ToString::to_string).collect();
                    let (tid, call, name) = (
                        thread.tid.host,
                        Some(name.into()),
                        catalogue.definitions.thread_name(thread).into(),
                    );
                    threads.entry(tid).or_insert(Thread {
                        tid,
                        name,
                        call,
                        for_ns,
                        is_still: None,
                        stack,
                    });
                    continue;
                }
                _ => continue,
            };
            let first = Queue {
                gpu: gpu.to_string(),
                queue,
                unfinished,
                behind: 0,
                for_ns,
                is_still: None,
            };
            queues.entry((gpu, queue)).and_modify(|it| it.behind += 1).or_insert(first);
        }
        process.threads.extend(threads.into_values().filter(|it| it.for_ns >= Some(MIN_AGE_NS)));
        process.queues.extend(queues.into_values().filter(|it| it.for_ns >= Some(MIN_AGE_NS)));
    }

    fn collective_of(&self, event: &Event) -> Option<&str> {
        let function = match event {
            Event::Call(call) => Some(call.function),
            _ => event.origin().and_then(|it| it.root_cause.or(it.cause)).map(|it| it.function),
        };
        match function.and_then(|it| self.catalogue.functions.get(&it)) {
            Some((name, Purpose::Collective)) => Some(name),
            _ => Some(self.catalogue.name(event))
                .filter(|it| it.starts_with("nccl"))
                .map(|_| "an RCCL kernel"),
        }
    }

    fn close(&mut self) {
        for (id, mut seen) in BTreeMap::from_iter(self.seen.drain()) {
            let Some(known) = self.catalogue.definitions.processes.get(&id) else { continue };
            seen.unfinished.sort_by_key(|it| it.extent().map_or(Time(0), |it| it.start));
            let (pid, name) = (known.pid.host, known.title());
            let mut process = Process {
                pid,
                name: name.clone(),
                notes: seen.notes.clone(),
                ..Process::default()
            };
            process.notes.extend(seen.has_ended.then(|| "it has ended".into()));
            self.describe(&seen, &mut process);
            let host = &self.catalogue.definitions.start.hostname;
            let name =
                if known.label(label::HOST).is_some() { name } else { format!("{host}/{name}") };
            let old = || seen.unfinished.iter().filter(|it| age(it) >= MIN_AGE_NS);
            let waiting = old().find_map(|it| Some((self.collective_of(it)?.to_owned(), age(it))));
            let (state, for_ns) = match (&waiting, old().next()) {
                (Some((collective, age)), _) => (format!("in {collective}"), Some(*age)),
                (None, Some(event)) => {
                    (format!("in {}", self.catalogue.name(event)), Some(age(event)))
                }
                (None, None) if seen.has_ended => ("has ended".into(), None),
                (None, None) => ("is not waiting in ROCm".into(), None),
            };
            if waiting.is_some() || seen.uses_rccl || known.label(label::RANK).is_some() {
                let job = self.jobs.entry(known.job()).or_default();
                if waiting.is_some() { &mut job.reached } else { &mut job.missing }.push(Rank {
                    pid,
                    name,
                    state,
                    for_ns,
                });
            }
            self.processes.push(process);
        }
    }

    pub fn finish(mut self) -> Stalls {
        self.close();
        self.processes.retain(|it| it.threads.len() + it.queues.len() > 0);
        let waiting = self.jobs.into_iter().filter(|it| !it.1.reached.is_empty());
        Stalls {
            processes: self.processes,
            collectives: waiting.map(|(job, it)| Collective { job, ..it }).collect(),
        }
    }
}

impl Stalls {
    /// Adds what was seen of a live process to what a trace knows of it.
    pub fn add_look(&mut self, mut look: Process) {
        let known = self
            .processes
            .iter()
            .position(|it| it.pid == look.pid)
            .map(|it| self.processes.remove(it));
        let known = known.unwrap_or_default();
        for thread in known.threads {
            match look.threads.iter_mut().find(|it| it.tid == thread.tid) {
                Some(seen) if seen.is_still == Some(false) => {}
                Some(seen) => (seen.call, seen.for_ns) = (thread.call, thread.for_ns),
                None => look.threads.push(thread),
            }
        }
        for queue in known.queues {
            match look.queues.iter_mut().find(|it| it.queue == queue.queue) {
                Some(seen) => {
                    seen.for_ns = queue.for_ns.filter(|_| seen.unfinished == queue.unfinished)
                }
                None => look.queues.push(queue),
            }
        }
        self.processes.push(look);
    }
}
