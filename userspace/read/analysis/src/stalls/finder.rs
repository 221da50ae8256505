//! Finds what was unfinished at the end of each recording.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{
    self as model, Domain, Event, FunctionId, ProcessId, Purpose, Time, label,
};
use rocprof_bpf_view::{Activity, Detail, Entry, Remark, Role, Subject, View, Work};

use super::{
    MIN_AGE_NS, Process, Queue, Rank, Stalls, Thread,
    stuck::{self, Member},
};
use crate::{
    InModel,
    collectives::{Participant, Participants},
    in_model::OpenOperators,
};

const MAX_NOTES: usize = 8;
/// Copies have no queue, and are listed under this one.
const COPY_QUEUE: u32 = 0;

/// What a recording says of one process.
#[derive(Default)]
struct Seen {
    unfinished: Vec<Event>,
    operators: OpenOperators,
    uses_rccl: bool,
    has_ended: bool,
    /// The end of its last call, and that call's function.
    last_call: Option<(Time, FunctionId)>,
    notes: BTreeSet<String>,
}

impl Seen {
    fn add_remark(&mut self, remark: &Remark<'_>) {
        match remark.subject {
            Subject::Gap(reason) if self.notes.len() < MAX_NOTES => {
                self.notes.insert(reason.to_string());
            }
            Subject::Loss(_) => {
                self.notes.insert("some of its events were lost".into());
            }
            Subject::Gap(_) | Subject::Coverage(_) => {}
        }
    }
}

/// Reads one recording after another.
#[derive(Default)]
pub struct Finder {
    view: View,
    seen: BTreeMap<ProcessId, Seen>,
    processes: Vec<Process>,
    in_this_recording: Participants,
    /// These two go together.
    participants: Vec<Participant>,
    ranks: Vec<Member>,
}

fn age(activity: &Activity<'_>) -> u64 {
    activity.unfinished().map_or(0, |span| span.nanoseconds)
}

fn collective_of(activity: &Activity<'_>) -> Option<String> {
    match activity.outermost_function() {
        Some(function) if function.purpose == Purpose::Collective => Some(function.name.clone()),
        _ => Work::of(activity)
            .filter(|work| work.role == Role::Collective)
            .map(|_| "an RCCL kernel".into()),
    }
}

fn stuck_thread(call: &Activity<'_>, seen: &Seen, view: &View) -> Thread {
    let frames = call.stack().into_iter().flat_map(|stack| &stack.frames);
    Thread {
        tid: call.thread.tid.host,
        name: view.definitions().thread_name(call.thread).into(),
        call: Some(call.name().into()),
        model: seen.operators.innermost(call.thread.id),
        for_ns: Some(age(call)),
        is_still: None,
        stack: frames.map(ToString::to_string).collect(),
    }
}

/// `unfinished` has the oldest first.
fn describe(
    process: &model::Process,
    seen: &Seen,
    unfinished: &[Activity<'_>],
    view: &View,
) -> Process {
    let mut threads = BTreeMap::new();
    let mut queues = BTreeMap::<_, Queue>::new();
    for activity in unfinished {
        let (queue, what) = match activity.detail {
            Detail::Kernel(dispatch) => (dispatch.queue, activity.name().into()),
            Detail::Copy(copy) => {
                (COPY_QUEUE, format!("a copy of {} bytes, {}", copy.bytes, activity.name()))
            }
            Detail::Call(..) => {
                threads
                    .entry(activity.thread.tid.host)
                    .or_insert_with(|| stuck_thread(activity, seen, view));
                continue;
            }
            Detail::Marker(_)
            | Detail::Operator(..)
            | Detail::Allocation(_)
            | Detail::Scratch(_)
            | Detail::Command(_) => {
                continue;
            }
        };
        let gpu = view.gpu_address(activity.agent());
        let oldest = Queue {
            gpu: gpu.to_string(),
            queue,
            unfinished: what,
            model: InModel::of(activity.operator()),
            behind: 0,
            for_ns: Some(age(activity)),
            is_still: None,
        };
        queues.entry((gpu, queue)).and_modify(|known| known.behind += 1).or_insert(oldest);
    }
    Process {
        pid: process.pid.host,
        name: process.title(),
        threads: threads.into_values().filter(|thread| thread.for_ns >= Some(MIN_AGE_NS)).collect(),
        queues: queues.into_values().filter(|queue| queue.for_ns >= Some(MIN_AGE_NS)).collect(),
        definition: process.clone(),
        ..Process::default()
    }
}

fn rank_of(
    process: &model::Process,
    seen: &Seen,
    unfinished: &[Activity<'_>],
    definitions: &model::Definitions,
) -> Member {
    let old = || unfinished.iter().filter(|activity| age(activity) >= MIN_AGE_NS);
    let is_kernel = |activity: &&Activity<'_>| matches!(activity.detail, Detail::Kernel(_));
    // A collective that is queued behind another kernel has not begun.
    let blocker = old().find(is_kernel).filter(|oldest| collective_of(oldest).is_none());
    let in_collective = old()
        .find_map(|activity| Some((collective_of(activity)?, activity)))
        .filter(|_| blocker.is_none());
    let last_call = seen.last_call.and_then(|(_, function)| definitions.functions.get(&function));
    let has_reached = in_collective.is_some();
    let waiting = in_collective
        .or_else(|| blocker.or(old().next()).map(|oldest| (oldest.name().into(), oldest)));
    let (state, for_ns) = match waiting {
        Some((what, activity)) => (format!("in {what}"), Some(age(activity))),
        None if seen.has_ended => ("has ended".into(), None),
        None => {
            let last = last_call.map(|function| format!(", and last called {}", function.name));
            (format!("is not waiting in ROCm{}", last.unwrap_or_default()), None)
        }
    };
    let name = match process.label(label::HOST) {
        Some(_) => process.title(),
        None => format!("{}/{}", definitions.start.hostname, process.title()),
    };
    let rank = Rank { pid: process.pid.host, name, state, for_ns, definition: process.clone() };
    Member { rank, has_reached, is_blocked: blocker.is_some() }
}

impl Finder {
    pub fn observe(&mut self, event: &Event) {
        if let Event::Start(_) = event {
            self.end_recording();
        }
        self.view.observe(event);
        let entry = self.view.entry(event);
        self.in_this_recording.observe(event, &entry, &self.view);
        match entry {
            Entry::Activity(activity) => {
                let seen = self.seen.entry(activity.process.id).or_default();
                seen.operators.observe(&activity);
                seen.uses_rccl |= activity.domain() == Domain::Rccl;
                if let Detail::Call(call, _) = activity.detail {
                    seen.last_call = seen.last_call.max(Some((call.span.end(), call.function)));
                }
                if activity.unfinished().is_some() {
                    seen.unfinished.push(event.clone());
                }
            }
            Entry::Remark(remark) => {
                if let Some(process) = remark.process {
                    self.seen.entry(process).or_default().add_remark(&remark);
                }
            }
            Entry::Exit(exit) => self.seen.entry(exit.process).or_default().has_ended = true,
            Entry::Start(_)
            | Entry::End(_)
            | Entry::Process(_)
            | Entry::Inspection(_)
            | Entry::Measurement(_)
            | Entry::Cpu(_)
            | Entry::Incident(_)
            | Entry::GpuState(_)
            | Entry::Nothing => {}
        }
    }

    fn end_recording(&mut self) {
        let definitions = self.view.definitions();
        let participants = self.in_this_recording.take(definitions).into_iter();
        let mut participants = BTreeMap::from_iter(participants.map(|it| (it.process.id, it)));
        for (id, seen) in std::mem::take(&mut self.seen) {
            let Some(process) = definitions.processes.get(&id) else { continue };
            let entries = seen.unfinished.iter().map(|event| self.view.entry(event));
            let mut unfinished: Vec<_> = entries.filter_map(Entry::into_activity).collect();
            unfinished.sort_by_key(|activity| activity.span.start);

            let mut described = describe(process, &seen, &unfinished, &self.view);
            described.notes.clone_from(&seen.notes);
            if seen.has_ended {
                described.notes.insert("it has ended".into());
            }
            self.processes.push(described);

            let member = rank_of(process, &seen, &unfinished, definitions);
            if member.has_reached || seen.uses_rccl || process.label(label::RANK).is_some() {
                let bystander = || self.in_this_recording.bystander(process, definitions);
                self.participants.push(participants.remove(&id).unwrap_or_else(bystander));
                self.ranks.push(member);
            }
        }
        self.in_this_recording = Participants::default();
    }

    pub fn finish(mut self) -> Stalls {
        self.end_recording();
        self.processes.retain(|process| !process.threads.is_empty() || !process.queues.is_empty());
        Stalls {
            processes: self.processes,
            collectives: stuck::collectives(self.participants, &self.ranks),
        }
    }
}
