//! The second reading: what one process was doing when it died.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{
    Call, Dispatch, Domain, Ending, Event, Frame, ThreadId, Time, Timing, WhyUntimed, arguments,
};
use rocprof_bpf_view::{Activity, Detail, Entry, GraphLaunch, Subject, View, Work};
use serde::Serialize;

use super::{deaths::Death, memory::frames};
use crate::{InModel, in_model::OpenOperators};

pub const MAX_QUEUED_NAMED: usize = 5;
const LAST_CALLS: usize = 5;
const MAX_THREADS: usize = 32;
const MAX_NOTES: usize = 8;
/// The graph launches that are remembered. No more than these can be unfinished at once.
const MAX_GRAPH_LAUNCHES: usize = 1 << 16;
/// A gap that ended longer before a death than this has hidden nothing of it.
const RELEVANT_NS: u64 = 1_000_000_000;

#[derive(Debug, Serialize)]
pub struct InGraph {
    pub executable: Option<u64>,
    /// Counts that graph's launches in the recording from 1.
    pub launch: u64,
    /// Counts the launch's kernels from 1, in the order in which HIP submitted them.
    pub node: u64,
    pub nodes: u64,
}

/// A kernel or copy that had not finished.
#[derive(Debug, Serialize)]
pub struct Suspect {
    pub name: String,
    /// `None` for a copy.
    pub dispatch: Option<u64>,
    pub queue: Option<u32>,
    pub stream: Option<u32>,
    pub grid: Option<[u32; 3]>,
    pub tid: u32,
    /// How long before the death it was launched.
    pub before_ns: u64,
    pub call: Option<String>,
    pub marker: Option<String>,
    #[serde(flatten)]
    pub model: InModel,
    pub stack: Vec<Frame>,
    pub graph: Option<InGraph>,
}

#[derive(Debug, Serialize)]
pub struct LastCall {
    pub name: String,
    pub arguments: String,
    pub before_ns: u64,
    /// The thread was still in it.
    pub is_unfinished: bool,
    pub stack: Vec<Frame>,
}

#[derive(Debug, Serialize)]
pub struct Thread {
    pub tid: u32,
    pub name: String,
    /// The operator that it had not finished.
    #[serde(flatten)]
    pub model: InModel,
    /// The oldest first.
    pub calls: Vec<LastCall>,
}

#[derive(Default)]
struct Launch {
    executable: Option<u64>,
    ordinal: u64,
    /// The numbers of its dispatches.
    kernels: Vec<u64>,
}

#[derive(Default)]
pub struct Scene {
    unfinished: Vec<Event>,
    /// Those that have no times, and so may or may not have finished.
    untimed: u64,
    launches: BTreeMap<GraphLaunch, Launch>,
    launch_counts: BTreeMap<Option<u64>, u64>,
    last_calls: BTreeMap<ThreadId, Vec<Call>>,
    operators: OpenOperators,
    notes: BTreeSet<String>,
}

impl Scene {
    fn launch(&mut self, launch: GraphLaunch) -> &mut Launch {
        if self.launches.len() >= MAX_GRAPH_LAUNCHES {
            self.launches.pop_first();
        }
        self.launches.entry(launch).or_default()
    }

    fn add_call(&mut self, call: &Call, launches_graph: bool) {
        if let Some(launch) = GraphLaunch::of(call.correlation).filter(|_| launches_graph) {
            let executable = call.word(0);
            let count = self.launch_counts.entry(executable).or_default();
            *count += 1;
            let ordinal = *count;
            let launch = self.launch(launch);
            launch.executable = executable;
            launch.ordinal = ordinal;
        }
        let calls = self.last_calls.entry(call.thread).or_default();
        let place = calls.partition_point(|known| known.span.start <= call.span.start);
        calls.insert(place, call.clone());
        if calls.len() > LAST_CALLS {
            calls.remove(0);
        }
    }

    fn add_work(&mut self, event: &Event, activity: &Activity<'_>, timing: Timing, death: &Death) {
        let number = if let Detail::Kernel(dispatch) = activity.detail {
            Some(dispatch.number)
        } else {
            None
        };
        if let Some((launch, number)) =
            Work::of(activity).and_then(|work| work.graph_launch).zip(number)
        {
            self.launch(launch).kernels.push(number);
        }
        let gpu = death.incident.as_ref().and_then(|incident| incident.gpu);
        let is_elsewhere = death.fault().and(gpu).is_some_and(|gpu| activity.agent() != Some(gpu));
        if is_elsewhere || activity.origin().is_none_or(|origin| origin.submitted > death.time) {
            return;
        }
        let is_named =
            death.fault().zip(number).is_some_and(|(it, number)| it.running.contains(&number));
        match timing {
            Timing::Ran(span) if span.end() <= death.time && !is_named => {}
            Timing::Ran(_) | Timing::Unfinished(_) => self.unfinished.push(event.clone()),
            Timing::Untimed(_) if is_named => self.unfinished.push(event.clone()),
            // A queue that was destroyed long before has nothing to do with it.
            Timing::Untimed(_) if death.time.since(activity.span.start) > RELEVANT_NS => {}
            Timing::Untimed(WhyUntimed::Destroyed) => self.unfinished.push(event.clone()),
            Timing::Untimed(_) => self.untimed += 1,
        }
    }

    fn note(&mut self, text: String) {
        if self.notes.len() < MAX_NOTES {
            self.notes.insert(text);
        }
    }

    pub fn observe(&mut self, event: &Event, death: &Death, view: &View) {
        let is_recent = |end: Time| death.time.since(end) < RELEVANT_NS;
        let entry = view.entry(event);
        if let Entry::Activity(activity) = entry {
            self.operators.observe(&activity);
            if let Some(timing) = activity.timing() {
                self.add_work(event, &activity, timing, death);
            } else if let Detail::Call(call, function) = activity.detail
                && call.span.start <= death.time
            {
                self.add_call(call, function.launches_graph());
            }
        } else if let Entry::Remark(remark) = entry
            && !matches!(remark.subject, Subject::Coverage(_))
            && remark.span.start <= death.time
            && is_recent(remark.span.end())
        {
            self.note(remark.text());
        } else if let Entry::Incident(incident) = entry
            && incident.what.domain().is_none()
            && Some(incident) != death.incident.as_ref()
        {
            let when = if incident.span.start <= death.time { "before" } else { "after" };
            self.note(format!("{when} that: {}", incident.what));
        }
    }

    fn in_graph(&self, activity: &Activity<'_>, dispatch: &Dispatch) -> Option<InGraph> {
        let launch = self.launches.get(&Work::of(activity)?.graph_launch?)?;
        let earlier = launch.kernels.iter().filter(|number| **number < dispatch.number);
        Some(InGraph {
            executable: launch.executable,
            launch: launch.ordinal,
            node: earlier.count() as u64 + 1,
            nodes: launch.kernels.len() as u64,
        })
    }

    fn suspect(&self, activity: &Activity<'_>, time: Time, view: &View) -> Option<Suspect> {
        let origin = activity.origin()?;
        let dispatch =
            if let Detail::Kernel(dispatch) = activity.detail { Some(dispatch) } else { None };
        let name = match activity.transfer() {
            Some(copy) => format!("a copy of {} bytes, {}", copy.bytes, copy.direction.name()),
            None => activity.name().into(),
        };
        Some(Suspect {
            name,
            dispatch: dispatch.map(|dispatch| dispatch.number),
            queue: dispatch.map(|dispatch| dispatch.queue),
            stream: origin.stream,
            grid: dispatch.map(|dispatch| dispatch.grid),
            tid: activity.thread.tid.host,
            before_ns: time.since(origin.submitted),
            call: activity.outermost_function().map(|function| function.name.clone()),
            marker: origin.range.as_deref().map(String::from),
            model: InModel::of(activity.operator()),
            stack: frames(origin.stack, view),
            graph: dispatch.and_then(|dispatch| self.in_graph(activity, dispatch)),
        })
    }

    /// Those that may have been running, and those that had not begun.
    pub fn suspects(&self, death: &Death, view: &View) -> (Vec<Suspect>, Vec<Suspect>) {
        let activities =
            self.unfinished.iter().filter_map(|event| view.entry(event).into_activity());
        let mut all: Vec<_> =
            activities.filter_map(|activity| self.suspect(&activity, death.time, view)).collect();
        all.sort_by_key(|suspect| (std::cmp::Reverse(suspect.before_ns), suspect.dispatch));
        let mut queues = BTreeSet::new();
        let mut streams = BTreeSet::new();
        all.into_iter().partition(|suspect| {
            let is_first_of_queue = queues.insert(suspect.queue);
            let is_first_of_stream = suspect.stream.is_none_or(|stream| streams.insert(stream));
            match (suspect.dispatch, death.fault()) {
                (Some(number), Some(fault)) => fault.running.contains(&number),
                (Some(_), None) => is_first_of_queue,
                // A copy engine is not one of the queues, but keeps to its stream's order.
                (None, _) => is_first_of_stream,
            }
        })
    }

    /// Those that called last come first.
    pub fn threads(&self, death: &Death, view: &View) -> Vec<Thread> {
        let definitions = view.definitions();
        let last_call = |call: &Call| {
            let function = definitions.functions.get(&call.function)?;
            let arguments = arguments::of(call, function, definitions);
            let arguments: Vec<_> =
                arguments.map(|(name, value)| format!("{name}={value}")).collect();
            Some(LastCall {
                name: function.name.clone(),
                arguments: arguments.join(", "),
                before_ns: death.time.since(call.span.start),
                is_unfinished: call.ending == Ending::Unfinished
                    || (call.span.end() > death.time && death.fault().is_some()),
                stack: frames(call.stack, view),
            })
        };
        let thread = |(id, calls): (&ThreadId, &Vec<Call>)| {
            let thread = definitions.threads.get(id)?;
            let calls = calls.iter().filter_map(last_call).collect();
            Some(Thread {
                tid: thread.tid.host,
                name: definitions.thread_name(thread).into(),
                model: self.operators.innermost(*id),
                calls,
            })
        };
        let mut threads: Vec<_> = self.last_calls.iter().filter_map(thread).collect();
        threads.sort_by_key(|thread| thread.calls.last().map(|call| call.before_ns));
        threads.truncate(MAX_THREADS);
        threads
    }

    pub fn notes(&self, death: &Death, view: &View) -> Vec<String> {
        let mut notes: Vec<_> = self.notes.iter().cloned().collect();
        if let Some(fault) = death.fault() {
            let named = self.unfinished.iter().filter(|event| {
                matches!(event, Event::Dispatch(dispatch) if fault.running.contains(&dispatch.number))
            });
            let missing =
                fault.running.len().saturating_sub(named.count()) + fault.unknown_running as usize;
            if missing > 0 {
                notes.push(format!(
                    "{missing} more kernels may have been running, and are not in the recording"
                ));
            }
            if self.untimed > 0 {
                notes.push(format!("{} kernels or copies of the last second have no GPU times, and may have been running too", self.untimed));
            }
        }
        let domains = view.definitions().start.domains;
        for (domain, text) in [
            (Domain::Kernel, "kernels were not traced"),
            (Domain::HipRuntime, "HIP calls were not traced"),
        ] {
            notes.extend((!domains.contains(domain)).then(|| text.into()));
        }
        if self.last_calls.len() > MAX_THREADS {
            notes.push(format!("only the {MAX_THREADS} threads that called last are listed"));
        }
        notes
    }
}
