//! Gives the events of one trace the ids and times of the joined one.

use rocprof_bpf_model::{
    Agent, Correlation, Definitions, Event, FlowId, Id, Span, ThreadId, Time, Visitor, label,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Alignment;

/// Above any that Linux gives out.
const FIRST_SPARE_PID: u32 = 5_000_000;
/// Each trace numbers its flows from 1, and gets a range of its own.
const FLOW_BITS_PER_TRACE: u32 = 44;

/// What is the same thing in two traces: by host, and then by what the host knows it by.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Agent(u32, u32),
    Process(u32, u32, Time),
    Thread(u32, u32),
}

/// What all the traces share.
#[derive(Default)]
pub struct Joined {
    pub names_hosts: bool,
    pub hosts: Vec<String>,
    /// Definitions that must precede the event that was last visited.
    pub introductions: Vec<Event>,
    last_number: u32,
    identities: FxHashMap<Identity, u32>,
    last_correlations: FxHashMap<u32, u64>,
    pids: FxHashMap<(u32, u32), u32>,
    pids_taken: FxHashSet<u32>,
}

impl Joined {
    pub fn new(names_hosts: bool) -> Self {
        Self { names_hosts, ..Self::default() }
    }

    /// Viewers take equal ids for one process or thread, whatever its host.
    fn distinct_pid(&mut self, host: u32, pid: u32) -> u32 {
        let spare = FIRST_SPARE_PID + self.pids.len() as u32;
        let choose = || if self.pids_taken.insert(pid) { pid } else { spare };
        *self.pids.entry((host, pid)).or_insert_with(choose)
    }
}

/// One trace.
#[derive(Default)]
pub struct Source {
    pub definitions: Definitions,
    pub host: u32,
    /// Counts traces from 0.
    pub ordinal: u64,
    /// From its own times to those of the result, if the two wall clocks agreed.
    pub shift: i64,
    pub alignment: Alignment,
    pub uncertainty: Option<u64>,
    numbers: FxHashMap<Id, u32>,
    /// By the new numbers of processes: the correlation ids that earlier traces used up.
    correlations_before: FxHashMap<u32, u64>,
}

impl Source {
    pub fn has_introduced(&self, id: Id) -> bool {
        self.numbers.contains_key(&id)
    }
}

pub struct Renumbering<'a> {
    source: &'a mut Source,
    joined: &'a mut Joined,
    thread: ThreadId,
}

impl<'a> Renumbering<'a> {
    pub fn new(source: &'a mut Source, joined: &'a mut Joined) -> Self {
        Self { source, joined, thread: ThreadId::default() }
    }

    pub fn apply(&mut self, mut event: Event) -> Event {
        event.visit(self);
        let host = self.source.host;
        let joined = &mut *self.joined;
        match &mut event {
            _ if !joined.names_hosts => {}
            Event::Agent(agent) if agent.property(Agent::HOST).is_none() => {
                agent.properties.push((Agent::HOST.into(), host.into()));
            }
            Event::Thread(thread) => thread.tid.host = joined.distinct_pid(host, thread.tid.host),
            Event::Process(process) => {
                let own = process.pid.host;
                process.pid.host = joined.distinct_pid(host, own);
                process.labels.push((label::HOST.into(), joined.hosts[host as usize].clone()));
                let uncertainty =
                    self.source.uncertainty.map_or("unknown".into(), |it| it.to_string());
                process.labels.push((label::CLOCK_UNCERTAINTY.into(), uncertainty));
                if process.pid.host != own {
                    process.labels.push((label::HOST_PID.into(), own.to_string()));
                }
            }
            _ => {}
        }
        event
    }

    pub fn introduce(&mut self, id: Id) -> u32 {
        let definition = self.source.definitions.event(id);
        let host = self.source.host;
        let identity = match &definition {
            // Its number does not say which host it is in, so it may be another trace's or not.
            Some(Event::Agent(it)) if it.is_gpu_without_address => None,
            Some(Event::Agent(it)) => {
                let first_host = it.property(Agent::HOST).unwrap_or(0) as u32;
                Some(Identity::Agent(host, first_host << 16 | it.node))
            }
            Some(Event::Process(it)) => Some(Identity::Process(host, it.pid.host, it.started)),
            Some(Event::Thread(it)) => {
                Some(Identity::Thread(self.id(Id::Process(it.process), 0), it.tid.inner))
            }
            _ => None,
        };
        self.joined.last_number += 1;
        let fresh = self.joined.last_number;
        let number = identity
            .map_or(fresh, |identity| *self.joined.identities.entry(identity).or_insert(fresh));
        self.source.numbers.insert(id, number);
        let namings = match id {
            Id::Thread(thread) => self.source.definitions.namings(thread).collect(),
            _ => Vec::new(),
        };
        for event in definition.into_iter().chain(namings) {
            let event = self.apply(event);
            self.joined.introductions.push(event);
        }
        number
    }
}

impl Visitor for Renumbering<'_> {
    fn id(&mut self, id: Id, _: u32) -> u32 {
        if let Id::Thread(thread) = id {
            self.thread = thread;
        }
        self.source.numbers.get(&id).copied().unwrap_or_else(|| self.introduce(id))
    }

    fn time(&mut self, time: &mut Time) {
        let correction =
            self.source.alignment.correction_at(self.source.definitions.start.unix(*time));
        time.0 = time.0.saturating_add_signed(self.source.shift.saturating_add(correction));
    }

    /// Both ends are moved, so that what lay within another span still does, though a clock drifts.
    fn span(&mut self, span: &mut Span) {
        let mut ends = [span.start, span.end()];
        ends.iter_mut().for_each(|end| self.time(end));
        *span = Span::between(ends[0], ends[1]);
    }

    fn correlation(&mut self, correlation: &mut Correlation) {
        let process = self.source.definitions.process_of(self.thread).unwrap_or_default();
        let process = self.source.numbers.get(&Id::Process(process)).copied().unwrap_or(0);
        let last = self.joined.last_correlations.entry(process).or_default();
        let before = *self.source.correlations_before.entry(process).or_insert(*last);
        if correlation.0 != 0 {
            correlation.0 = correlation.0.saturating_add(before);
            *last = correlation.0.max(*last);
        }
    }

    fn flow(&mut self, flow: &mut FlowId) {
        flow.0 = flow.0.wrapping_add(self.source.ordinal << FLOW_BITS_PER_TRACE);
    }
}
