//! One thread: its calls that wait for the shim, and its submissions that wait for their calls.

use std::collections::VecDeque;

use rocprof_bpf_model::{
    Call, CallRef, Command, CommandKind, Dispatch, Event, FlowId, Origin, Span, SystemId, Thread,
    ThreadId, Time,
};
use rocprof_bpf_records::maps::MAX_DEPTH;
use rocprof_bpf_symbols::actions::{Action, LaunchForm};

use super::{Creditor, ranges::NestedRanges};
use crate::{
    budget::Spending,
    output::Output,
    process::{matches::Expected, operators::Nesting},
};

/// A thread that has ended is kept so long, for what the shim may yet say of it.
const KEPT_AFTER_END_NS: u64 = 10_000_000_000;
const IDLE_CAPACITY: usize = 64;

pub struct HeldCall {
    pub call: Call,
    pub stream: Option<u32>,
    /// It is probed only to explain other events, and is not shown.
    pub is_quiet: bool,
    /// An arrow starts at the HIP call if there is one, and else at the innermost call.
    pub may_start_flow: bool,
    pub action: Option<Action>,
    /// If it launches a graph, and such launches are traced.
    pub graph_launch: Option<Box<Command>>,
    pub creditor: Option<Box<Creditor>>,
    /// Until it has led to that.
    pub expected: Option<Expected>,
}

impl HeldCall {
    /// Notes this call, which encloses a submission, in its origin. Inner calls come first.
    pub fn explain(&mut self, origin: &mut Origin, flow: Option<FlowId>) {
        origin.stream = origin.stream.or(self.stream);
        origin.stack = origin.stack.or(self.call.stack);
        if self.is_quiet {
            return;
        }
        let this =
            Some(CallRef { function: self.call.function, correlation: self.call.correlation });
        if origin.cause.is_none() {
            origin.cause = this;
        } else {
            origin.root_cause = this;
        }
        if self.may_start_flow && origin.flow.is_none() {
            origin.flow = flow;
            self.call.flows.extend(flow);
        }
    }

    /// The kernel was submitted inside this call.
    #[inline]
    pub fn link(&mut self, dispatch: &mut Dispatch) {
        if let Some(Action::Launch(launch)) = self.action
            && launch.form == LaunchForm::Compiled
        {
            dispatch.links.host_function = self.call.word(0).unwrap_or(0);
        }
        if let Some(command) = &mut self.graph_launch
            && let CommandKind::GraphLaunch { executable, kernels } = &mut command.kind
        {
            if *kernels == 0 {
                command.agent = dispatch.agent;
                command.queue = dispatch.queue;
            }
            *kernels += 1;
            dispatch.links.graph = *executable;
        }
    }

    /// The call is taken from where it lies, since each move of it costs a twentieth of all correlation.
    #[inline(always)]
    pub fn release(&mut self, output: &mut Output) {
        if let Some(creditor) = self.creditor.take() {
            creditor.release(&self.call, output);
        }
        if let Some(launch) = self.graph_launch.take() {
            output.push(Event::Command(*launch));
        }
        if !self.is_quiet {
            output.push(Event::Call(std::mem::take(&mut self.call)));
        }
    }
}

#[derive(Default)]
pub struct ThreadTrace {
    definition: Thread,
    is_defined: bool,
    /// By `--cpu`.
    is_followed: bool,
    /// By which the source finds its state. `None` once it has ended, or if only the shim has named it.
    key: Option<u32>,
    /// When it was last named by a batch, or ended.
    pub last_heard: Time,
    /// When it submitted the latest kernel that the shim has recorded.
    pub last_dispatch: Time,
    pub records_received: u64,
    /// By depth, oldest first.
    held: [VecDeque<HeldCall>; MAX_DEPTH],
    /// Every call that began before this has arrived.
    settled: Time,
    /// The times and keys of submissions after `settled`, oldest first.
    waiting: VecDeque<(Time, u64)>,
    pub ranges: NestedRanges,
    pub operators: Nesting,
    pub spending: Spending,
}

impl ThreadTrace {
    pub fn new(definition: Thread) -> Self {
        Self { definition, ..Self::default() }
    }

    pub fn definition(&self) -> &Thread {
        &self.definition
    }

    pub fn key(&self) -> Option<u32> {
        self.key
    }

    pub fn settled(&self) -> Time {
        self.settled
    }

    /// A thread enters the trace with its first event.
    #[inline]
    pub fn id(&mut self, output: &mut Output) -> ThreadId {
        if !self.is_defined {
            self.is_defined = true;
            output.push(Event::Thread(self.definition.clone()));
        }
        self.definition.id
    }

    /// The source has met it.
    pub fn meet(&mut self, definition: Thread, key: u32) {
        self.definition = definition;
        self.is_defined = false;
        self.key = Some(key);
        self.records_received = 0;
    }

    pub fn follow(&mut self, tid: SystemId, name: &str) {
        self.is_followed = true;
        // Once the source of calls has met it, that says who it is.
        let is_news = self.definition.tid != tid || self.definition.name != name;
        if is_news && self.key.is_none() {
            self.definition.tid = tid;
            self.definition.name = name.into();
            self.is_defined = false;
        }
    }

    pub fn unfollow(&mut self) {
        self.is_followed = false;
    }

    pub fn end(&mut self, last_name: String, time: Time, output: &mut Output) {
        self.key = None;
        self.last_heard = time;
        if self.definition.name != last_name {
            self.definition.name = last_name;
            if self.is_defined {
                output.push(Event::Thread(self.definition.clone()));
            }
        }
        self.ranges.abandon(time, output);
    }

    pub fn is_in_use(&self, now: Time) -> bool {
        self.key.is_some()
            || self.is_followed
            || !self.operators.is_empty()
            || now.since(self.last_heard) < KEPT_AFTER_END_NS
            || self.held.iter().any(|calls| !calls.is_empty())
    }

    pub fn waiting_count(&self) -> usize {
        self.waiting.len()
    }

    /// The keys of the submissions that wait, and were made within `span`.
    #[inline]
    pub fn waiting_within(&self, span: Span) -> impl Iterator<Item = u64> {
        let first = self.waiting.partition_point(|(time, _)| *time < span.start);
        let within = self.waiting.range(first..).take_while(move |(time, _)| *time <= span.end());
        within.map(|(_, key)| *key)
    }

    /// Says whether a call that encloses `time` may yet arrive. If so, the submission waits for it.
    pub fn await_call(&mut self, time: Time, key: u64) -> bool {
        let may_arrive = self.key.is_some() && time > self.settled;
        if may_arrive {
            let place = self.waiting.partition_point(|(other, _)| *other <= time);
            self.waiting.insert(place, (time, key));
        }
        may_arrive
    }

    /// Every call that began before `time` has arrived. `explained` gets each key that waited for that.
    #[inline]
    pub fn settle(&mut self, time: Time, mut explained: impl FnMut(u64)) {
        self.settled = self.settled.max(time);
        while let Some((_, key)) = self.waiting.pop_front_if(|(submitted, _)| *submitted <= time) {
            explained(key);
        }
    }

    /// The held calls around `time`, the innermost first.
    pub fn calls_around(&mut self, time: Time) -> impl Iterator<Item = &mut HeldCall> {
        self.held.iter_mut().rev().filter_map(move |calls| {
            let first_to_end_later = calls.partition_point(|held| held.call.span.end() < time);
            calls.get_mut(first_to_end_later).filter(|held| held.call.span.start <= time)
        })
    }

    pub fn calls_ended_before(&self, time: Time) -> impl Iterator<Item = &HeldCall> {
        self.held
            .iter()
            .flat_map(move |calls| calls.iter().take_while(move |held| held.call.span.end() < time))
    }

    /// Holds the call, and lets go of those at its depth that ended before `horizon`. That is done
    /// now and not at the next tick, so that few are held, and those are in the cache. If `is_full`,
    /// at least one goes. Returns how many went.
    #[inline(always)]
    pub fn hold(
        &mut self,
        held: HeldCall,
        depth: usize,
        horizon: Time,
        is_full: bool,
        output: &mut Output,
    ) -> usize {
        let calls = &mut self.held[depth.min(MAX_DEPTH - 1)];
        calls.push_back(held);
        let mut released = 0;
        while let Some(oldest) = calls.front_mut()
            && (oldest.call.span.end() < horizon || (is_full && released == 0))
        {
            oldest.release(output);
            calls.pop_front();
            released += 1;
        }
        released
    }

    /// Lets go of the calls that ended before `horizon`. Returns how many.
    pub fn release_calls(&mut self, horizon: Time, output: &mut Output) -> usize {
        self.ranges.forget_before(horizon);
        self.operators.forget_before(horizon);
        let mut released = 0;
        for calls in &mut self.held {
            while let Some(mut held) = calls.pop_front_if(|held| held.call.span.end() < horizon) {
                held.release(output);
                released += 1;
            }
            if calls.is_empty() {
                calls.shrink_to(IDLE_CAPACITY);
            }
        }
        released
    }
}
