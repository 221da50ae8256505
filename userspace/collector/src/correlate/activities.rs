//! Kernels, copies and memory events that wait for their call, their times or their names.

use std::collections::VecDeque;

use rocprof_bpf_model::{AgentId, Direction, Dispatch, Event, FlowId, MemoryCopy, Time, Timing};
use rocprof_bpf_records::shim::{self, REPEAT_NS, UNKNOWN_AGENT};
use rustc_hash::FxHashMap;

use super::{batches::Shim, calls::HeldCall, output::Output, process::ProcessTrace};

const MAX_OPEN: usize = 1 << 17;

/// The shim's own numbers for what an activity refers to.
#[derive(Clone, Copy)]
pub struct Names {
    /// Zero for none.
    pub kernel: u32,
    /// Where it ran or lies.
    pub agent: u32,
    /// Of a copy: its source and its destination.
    pub ends: [u32; 2],
}

impl Names {
    pub const NONE: Self = Self { kernel: 0, agent: UNKNOWN_AGENT, ends: [UNKNOWN_AGENT; 2] };

    fn are_known(self, shim: &Shim) -> bool {
        let is_known = |node: u32| node == UNKNOWN_AGENT || shim.agents.contains_key(&node);
        (self.kernel == 0 || shim.kernels.contains_key(&self.kernel))
            && is_known(self.agent)
            && self.ends.into_iter().all(is_known)
    }
}

#[derive(Clone)]
struct Activity {
    event: Event,
    names: Names,
    awaits_call: bool,
    awaits_times: bool,
}

impl Activity {
    fn timing(&mut self) -> Option<(&mut Timing, Time)> {
        match &mut self.event {
            Event::Dispatch(Dispatch { timing, origin, .. })
            | Event::Copy(MemoryCopy { timing, origin, .. }) => Some((timing, origin.submitted)),
            _ => None,
        }
    }

    fn explain(&mut self, key: u64, call: &mut HeldCall) {
        let flow = self.timing().map(|_| FlowId(key));
        if let Some(origin) = self.event.origin_mut() {
            call.explain(origin, flow);
        }
    }

    fn emit(self, shim: &Shim, output: &mut Output) {
        output.push(self.named(shim, output));
    }

    fn last_seen_at(mut self, time: Time) -> Self {
        if let Some((Timing::Unfinished(last_seen), _)) = self.timing() {
            *last_seen = time;
        }
        self
    }

    fn named(mut self, shim: &Shim, output: &Output) -> Event {
        let agent_of = |node| shim.agents.get(&node).copied();
        let [source, destination] = self.names.ends.map(agent_of);
        let is_gpu = |id: Option<AgentId>| Some(output.known_agent(id?)?.is_gpu());
        let direction = || Some(Direction::between(is_gpu(source)?, is_gpu(destination)?));
        match &mut self.event {
            Event::Dispatch(dispatch) => {
                dispatch.agent = agent_of(self.names.agent);
                dispatch.kernel = shim.kernels.get(&self.names.kernel).copied().or(dispatch.kernel);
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
            Event::Allocation(allocation) => allocation.agent = agent_of(self.names.agent),
            Event::Scratch(scratch) => scratch.agent = agent_of(self.names.agent),
            _ => {}
        }
        self.event
    }
}

#[derive(Default)]
pub struct Activities {
    open: FxHashMap<u64, Activity>,
    key_of_shim_id: FxHashMap<u64, u64>,
    /// Complete but for a definition that the shim sent before this collector listened.
    unnamed: VecDeque<(Time, Activity)>,
}

impl Activities {
    pub fn explain(&mut self, key: u64, call: &mut HeldCall) {
        if let Some(activity) = self.open.get_mut(&key) {
            activity.explain(key, call);
        }
    }

    fn update(
        &mut self,
        key: u64,
        shim: &Shim,
        output: &mut Output,
        change: impl FnOnce(&mut Activity),
    ) -> Option<()> {
        let activity = self.open.get_mut(&key)?;
        change(activity);
        if !activity.awaits_call && !activity.awaits_times {
            match self.open.remove(&key)? {
                done if done.names.are_known(shim) => done.emit(shim, output),
                done => self.unnamed.push_back((output.last_tick, done)),
            }
        }
        Some(())
    }

    /// No further call encloses this submission.
    pub fn explained(&mut self, key: u64, shim: &Shim, output: &mut Output) {
        self.update(key, shim, output, |activity| activity.awaits_call = false);
    }

    /// With no timing, the runtime refused the work.
    pub fn completed(
        &mut self,
        shim_id: u64,
        timing: Option<Timing>,
        shim: &Shim,
        output: &mut Output,
    ) -> Option<()> {
        let key = self.key_of_shim_id.remove(&shim_id)?;
        let Some(reported) = timing else { return self.open.remove(&key).map(drop) };
        self.update(key, shim, output, |activity| {
            activity.awaits_times = false;
            let Some((timing, submitted)) = activity.timing() else { return };
            *timing = reported.after(submitted);
        })
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn dispatch_mut(&mut self, key: u64) -> Option<&mut Dispatch> {
        match &mut self.open.get_mut(&key)?.event {
            Event::Dispatch(dispatch) => Some(dispatch),
            _ => None,
        }
    }

    /// With nothing to replace it by, it is complete as it stands.
    pub fn replace(
        &mut self,
        key: u64,
        by: Option<(Event, Names)>,
        shim: &Shim,
        output: &mut Output,
    ) -> Option<()> {
        self.update(key, shim, output, |activity| {
            activity.awaits_times = false;
            if let Some(by) = by {
                (activity.event, activity.names) = by;
            }
        })
    }

    pub fn forget(&mut self, key: u64) {
        self.open.remove(&key);
    }

    pub fn awaits_names(&self) -> bool {
        !self.unnamed.is_empty()
    }

    pub fn retry_names(&mut self, shim: &Shim, output: &mut Output) {
        for (since, activity) in std::mem::take(&mut self.unnamed) {
            match activity.names.are_known(shim) {
                true => activity.emit(shim, output),
                false => self.unnamed.push_back((since, activity)),
            }
        }
    }

    pub fn give_up_on_names(&mut self, time: Time, shim: &Shim, output: &mut Output) {
        while let Some((_, activity)) =
            self.unnamed.pop_front_if(|(since, _)| time.since(*since) > 4 * REPEAT_NS)
        {
            activity.emit(shim, output);
        }
    }

    pub fn finish_all(&mut self, time: Time, shim: &Shim, output: &mut Output) {
        let Self { open, unnamed, .. } = std::mem::take(self);
        let mut open: Vec<_> = open.into_iter().collect();
        open.sort_by_key(|(key, _)| *key);
        for activity in unnamed.into_iter().map(|it| it.1).chain(open.into_iter().map(|it| it.1)) {
            activity.last_seen_at(time).emit(shim, output);
        }
    }

    /// Those submitted before `until`, as they stand at `time`.
    pub fn so_far(
        &self,
        until: Time,
        time: Time,
        shim: &Shim,
        output: &Output,
    ) -> impl Iterator<Item = Event> {
        let all = self.unnamed.iter().map(|it| &it.1).chain(self.open.values());
        all.filter(move |it| it.event.origin().is_some_and(|origin| origin.submitted < until))
            .map(move |it| it.clone().last_seen_at(time).named(shim, output))
    }
}

impl ProcessTrace {
    /// `shim_id` is what the shim will name it by when it has its times.
    pub fn submit(
        &mut self,
        event: Event,
        names: Names,
        shim_id: Option<u64>,
        from: shim::Origin,
        output: &mut Output,
    ) -> Option<u64> {
        let key = self.open_activity(event, names, from, output)?;
        self.activities.key_of_shim_id.extend(shim_id.map(|id| (id, key)));
        self.activities
            .update(key, &self.shim, output, |it| it.awaits_times = shim_id.is_some())?;
        Some(key)
    }

    /// It awaits its times. Returns its key.
    pub fn open_activity(
        &mut self,
        event: Event,
        names: Names,
        from: shim::Origin,
        output: &mut Output,
    ) -> Option<u64> {
        let time = event.origin()?.submitted;
        let thread = self.threads.get_mut(&from.tid)?;
        let waiting = thread.waiting.len().max(self.activities.open.len());
        if waiting + self.activities.unnamed.len() >= MAX_OPEN {
            self.lose_activities(1, time, output);
            return None;
        }
        let key = output.next_activity();
        let mut activity = Activity { event, names, awaits_call: false, awaits_times: true };
        if from.is_certain != 0 {
            for calls in thread.held.iter_mut().rev() {
                let first_to_end_later = calls.partition_point(|held| held.call.span.end() < time);
                if let Some(held) =
                    calls.get_mut(first_to_end_later).filter(|held| held.call.span.start <= time)
                {
                    activity.explain(key, held);
                }
            }
            activity.awaits_call = thread.key.is_some() && time > thread.settled;
        }
        if activity.awaits_call {
            let place = thread.waiting.partition_point(|(other, _)| *other <= time);
            thread.waiting.insert(place, (time, key));
        }
        self.activities.open.insert(key, activity);
        Some(key)
    }
}
