//! Kernels, copies and memory events that wait for their call, their times or their names.

use std::collections::{VecDeque, hash_map::Entry};

use rocprof_bpf_model::{
    AgentId, Command, Direction, Dispatch, Domain, Event, FlowId, MemoryCopy, Time, Timing,
};
use rocprof_bpf_records::shim::REPEAT_NS;
use rocprof_bpf_symbols::actions::Action;
use rustc_hash::FxHashMap;

use super::{
    credit::Credit,
    hip_events::{Barrier, HipEvents},
    names::{References, ShimNames},
    thread::{HeldCall, ThreadTrace},
};
use crate::{output::Output, process::matches::Matches};

const MAX_OPEN: usize = 1 << 17;
/// By then the shim has repeated its definitions several times.
const LONGEST_WAIT_FOR_NAMES_NS: u64 = 4 * REPEAT_NS;

#[derive(Clone)]
struct Activity {
    event: Event,
    references: References,
    credit: Credit,
    awaits_call: bool,
    awaits_times: bool,
    /// It is a kernel or a copy, and no call has enclosed it yet.
    is_loose: bool,
    /// Until it turns out to record an event or wait for one.
    barrier: Option<Box<Barrier>>,
}

impl Activity {
    fn timing(&mut self) -> Option<(&mut Timing, Time)> {
        match &mut self.event {
            Event::Dispatch(Dispatch { timing, origin, .. })
            | Event::Command(Command { timing, origin, .. })
            | Event::Copy(MemoryCopy { timing, origin, .. }) => Some((timing, origin.submitted)),
            _ => None,
        }
    }

    fn explain(
        &mut self,
        key: u64,
        call: &mut HeldCall,
        hip_events: &mut HipEvents,
        matches: &mut Matches,
    ) {
        match &mut self.event {
            Event::Command(command) => {
                let waiting =
                    (call.action == Some(Action::WaitForEvent)).then_some(call.call.span.start);
                self.barrier.take_if(|barrier| {
                    hip_events.as_record(barrier, command, call)
                        || (waiting.is_some() && hip_events.as_wait(barrier, command, waiting))
                });
                return;
            }
            Event::Dispatch(dispatch) => call.link(dispatch),
            _ => {}
        }
        if let Some(creditor) = &mut call.creditor {
            creditor.credit(&mut self.event, &mut self.credit);
        }
        if self.timing().is_some()
            && let Some(expected) = call.expected.take()
        {
            matches.answer(expected);
        }
        if std::mem::take(&mut self.is_loose) {
            matches.tie_work();
        }
        let flow = self.timing().map(|_| FlowId(key));
        if let Some(origin) = self.event.origin_mut() {
            call.explain(origin, flow);
        }
    }

    /// A kernel may be followed only so that its graph's launch can count it.
    fn is_wanted(&self, output: &Output) -> bool {
        match self.event {
            Event::Dispatch(_) => output.domains.contains(Domain::Kernel),
            _ => self.barrier.is_none(),
        }
    }

    fn emit(mut self, names: &ShimNames, output: &mut Output) {
        if self.is_wanted(output) {
            self.complete(names, output);
            self.credit.count(&self.event, output);
            output.push(self.event);
        }
    }

    fn last_seen_at(mut self, time: Time) -> Self {
        if let Some((Timing::Unfinished(last_seen), _)) = self.timing() {
            *last_seen = time;
        }
        self
    }

    /// Gives the event its agents, its kernel and its operator.
    fn complete(&mut self, names: &ShimNames, output: &Output) {
        self.credit.give_to(&mut self.event, output);
        let agent_of = |node| names.agent(node);
        let [source, destination] = self.references.ends.map(agent_of);
        let is_gpu = |id: Option<AgentId>| Some(output.known_agent(id?)?.is_gpu());
        let direction = || Some(Direction::between(is_gpu(source)?, is_gpu(destination)?));
        match &mut self.event {
            Event::Dispatch(dispatch) => {
                dispatch.agent = agent_of(self.references.agent);
                dispatch.kernel = names.kernel(self.references.kernel).or(dispatch.kernel);
                if let Some(copy) = &mut dispatch.copy {
                    copy.source = source;
                    copy.destination = destination;
                    copy.direction = direction().unwrap_or(Direction::Unknown);
                }
            }
            Event::Copy(copy) => {
                copy.source = source;
                copy.destination = destination;
                copy.direction = direction().unwrap_or(copy.direction);
            }
            Event::Allocation(allocation) => allocation.agent = agent_of(self.references.agent),
            Event::Command(command) => command.agent = agent_of(self.references.agent),
            Event::Scratch(scratch) => scratch.agent = agent_of(self.references.agent),
            _ => {}
        }
    }
}

#[derive(Default)]
pub struct Activities {
    open: FxHashMap<u64, Activity>,
    key_of_shim_id: FxHashMap<u64, u64>,
    /// Complete but for a definition that the shim sent before this collector listened.
    unnamed: VecDeque<(Time, Activity)>,
    pub hip_events: HipEvents,
}

impl Activities {
    pub fn explain(&mut self, key: u64, call: &mut HeldCall, matches: &mut Matches) {
        if let Some(activity) = self.open.get_mut(&key) {
            activity.explain(key, call, &mut self.hip_events, matches);
        }
    }

    pub fn has_room(&self, thread: &ThreadTrace) -> bool {
        thread.waiting_count().max(self.open.len()) + self.unnamed.len() < MAX_OPEN
    }

    /// It awaits its times. It is tied to the calls around it only if its thread `is_certain`.
    pub fn open(
        &mut self,
        key: u64,
        (event, credit): (Event, Credit),
        references: References,
        thread: &mut ThreadTrace,
        is_certain: bool,
        matches: &mut Matches,
    ) {
        let is_loose = matches!(event, Event::Dispatch(_) | Event::Copy(_));
        matches.add_loose_work(is_loose.into());
        let activity = Activity {
            event,
            references,
            credit,
            awaits_call: false,
            awaits_times: true,
            is_loose,
            barrier: None,
        };
        self.tie(key, activity, thread, is_certain, matches);
    }

    /// The same, for one that is in the trace only if it records an event or waits for one.
    pub fn open_barrier(
        &mut self,
        (command, barrier): (Command, Barrier),
        references: References,
        thread: &mut ThreadTrace,
        is_certain: bool,
        matches: &mut Matches,
    ) {
        let [FlowId(key), _] = barrier.flows;
        let event = Event::Command(command);
        let barrier = Some(Box::new(barrier));
        let activity = Activity {
            event,
            references,
            credit: Credit::default(),
            awaits_call: false,
            awaits_times: true,
            is_loose: false,
            barrier,
        };
        self.tie(key, activity, thread, is_certain, matches);
        // HIP may have put off the barrier of an earlier wait until now.
        if let Some(Activity { event: Event::Command(command), barrier, .. }) =
            self.open.get_mut(&key)
        {
            barrier.take_if(|barrier| self.hip_events.as_wait(barrier, command, None));
        }
    }

    #[inline]
    fn tie(
        &mut self,
        key: u64,
        mut activity: Activity,
        thread: &mut ThreadTrace,
        is_certain: bool,
        matches: &mut Matches,
    ) {
        let submitted = activity.event.origin().map(|origin| origin.submitted);
        if let Some(time) = submitted.filter(|_| is_certain) {
            for held in thread.calls_around(time) {
                activity.explain(key, held, &mut self.hip_events, matches);
            }
            activity.awaits_call = thread.await_call(time, key);
        }
        self.open.insert(key, activity);
    }

    /// The shim will name it by `shim_id` when it has its times.
    pub fn expect_times(&mut self, key: u64, shim_id: u64) {
        self.key_of_shim_id.insert(shim_id, key);
    }

    fn update(
        &mut self,
        key: u64,
        names: &ShimNames,
        output: &mut Output,
        change: impl FnOnce(&mut Activity),
    ) {
        let Entry::Occupied(mut entry) = self.open.entry(key) else { return };
        change(entry.get_mut());
        if entry.get().awaits_call || entry.get().awaits_times {
            return;
        }
        let done = entry.remove();
        if names.knows(done.references) {
            done.emit(names, output);
        } else {
            self.unnamed.push_back((output.last_tick, done));
        }
    }

    /// No further call encloses this submission.
    pub fn explained(&mut self, key: u64, names: &ShimNames, output: &mut Output) {
        self.update(key, names, output, |activity| activity.awaits_call = false);
    }

    /// With no timing, the runtime refused the work.
    pub fn completed(
        &mut self,
        shim_id: u64,
        timing: Option<Timing>,
        matches: &mut Matches,
        names: &ShimNames,
        output: &mut Output,
    ) {
        let Some(key) = self.key_of_shim_id.remove(&shim_id) else { return };
        let Some(reported) = timing else { return drop(self.open.remove(&key)) };
        self.update(key, names, output, |activity| {
            activity.awaits_times = false;
            if let Some((timing, submitted)) = activity.timing() {
                *timing = reported.after(submitted);
                if reported.caveat().is_none() && timing.caveat().is_some() {
                    matches.note_false_times();
                }
            }
        });
    }

    pub fn key_of(&self, shim_id: u64) -> Option<u64> {
        self.key_of_shim_id.get(&shim_id).copied()
    }

    pub fn dispatch_mut(&mut self, key: u64) -> Option<&mut Dispatch> {
        match &mut self.open.get_mut(&key)?.event {
            Event::Dispatch(dispatch) => Some(dispatch),
            _ => None,
        }
    }

    /// No times will come for it.
    pub fn conclude(&mut self, key: u64, names: &ShimNames, output: &mut Output) {
        self.update(key, names, output, |activity| activity.awaits_times = false);
    }

    pub fn awaits_names(&self) -> bool {
        !self.unnamed.is_empty()
    }

    pub fn retry_names(&mut self, names: &ShimNames, output: &mut Output) {
        for (since, activity) in std::mem::take(&mut self.unnamed) {
            match names.knows(activity.references) {
                true => activity.emit(names, output),
                false => self.unnamed.push_back((since, activity)),
            }
        }
    }

    pub fn give_up_on_names(&mut self, time: Time, names: &ShimNames, output: &mut Output) {
        while let Some((_, activity)) =
            self.unnamed.pop_front_if(|(since, _)| time.since(*since) > LONGEST_WAIT_FOR_NAMES_NS)
        {
            activity.emit(names, output);
        }
    }

    pub fn finish_all(&mut self, time: Time, names: &ShimNames, output: &mut Output) {
        let Self { open, unnamed, .. } = std::mem::take(self);
        let mut open: Vec<_> = open.into_iter().collect();
        open.sort_by_key(|(key, _)| *key);
        let unnamed = unnamed.into_iter().map(|(_, activity)| activity);
        for activity in unnamed.chain(open.into_iter().map(|(_, activity)| activity)) {
            activity.last_seen_at(time).emit(names, output);
        }
    }

    /// Those submitted before `until`, as they stand at `time`.
    pub fn so_far(
        &self,
        until: Time,
        time: Time,
        names: &ShimNames,
        output: &Output,
    ) -> impl Iterator<Item = Event> {
        let all = self.unnamed.iter().map(|it| &it.1).chain(self.open.values());
        all.filter(move |pending| {
            pending.is_wanted(output)
                && pending.event.origin().is_some_and(|origin| origin.submitted < until)
        })
        .map(move |pending| {
            let mut so_far = pending.clone().last_seen_at(time);
            so_far.complete(names, output);
            so_far.event
        })
    }
}
