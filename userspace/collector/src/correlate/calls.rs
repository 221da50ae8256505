//! API calls, held until the shim has said what they submitted.

use rocprof_bpf_model::{
    Call, CallRef, Correlation, Domain, Ending, Event, FlowId, Origin, Span, Time,
};
use rocprof_bpf_records::{
    maps::ThreadState,
    ring::{self, call_flag},
};

use rocprof_bpf_symbols::actions::Action;

use super::{output::Output, process::ProcessTrace};
use crate::attach::functions::Traced;

/// Past these, the oldest calls leave without waiting, and their kernels get no cause.
const MAX_HELD_PER_PROCESS: usize = 1 << 17;
const MAX_HELD: usize = 1 << 18;
const DROP_TAKES_NS: u64 = 1_000_000_000;
const MAX_STREAMS: usize = 1 << 16;

pub struct HeldCall {
    pub call: Call,
    stream: Option<u32>,
    pub is_quiet: bool,
    /// An arrow starts at the HIP call if there is one, and else at the innermost call.
    may_start_flow: bool,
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
        *if origin.cause.is_none() { &mut origin.cause } else { &mut origin.root_cause } = this;
        if self.may_start_flow && origin.flow.is_none() {
            origin.flow = flow;
            self.call.flows.extend(flow);
        }
    }

    #[inline(always)]
    fn release(self, output: &mut Output) {
        if !self.is_quiet {
            output.push(Event::Call(self.call));
        }
    }
}

fn ending_of(record: &ring::Call) -> Ending {
    let has = |flag| record.flags & flag != 0;
    match () {
        () if has(call_flag::ENTRY_ONLY) => Ending::EntryOnly,
        () if has(call_flag::UNFINISHED) => Ending::Unfinished,
        () if has(call_flag::ABANDONED) => Ending::Abandoned,
        () => Ending::Returned(record.result),
    }
}

impl ProcessTrace {
    pub fn call(
        &mut self,
        record: &ring::Call,
        words: &[u8],
        function: &Traced,
        output: &mut Output,
    ) -> Option<()> {
        let stack = (record.stack != 0).then(|| output.stack_id(record.stack));
        self.stacks_lost += u64::from(record.flags & call_flag::STACK_LOST != 0);
        let tid = *self.tid_of_serial.get(&record.thread)?;
        let thread = self.threads.get_mut(&tid)?;
        thread.records_received += 1;
        let (start, mut end, mut ending) =
            (Time(record.start), Time(record.end), ending_of(record));
        if output.budget.is_some() {
            thread.spending.count(function.definition.id, start);
            // It may well have returned, with no probe there to see it.
            if matches!(ending, Ending::Abandoned | Ending::Unfinished)
                && output
                    .drops
                    .get(&function.definition.id)
                    .is_some_and(|it| start < it.plus(DROP_TAKES_NS))
            {
                (end, ending) = (start, Ending::EntryOnly);
            }
        }
        if record.flags & call_flag::AFTER_LOSS != 0 {
            thread.markers.abandon_ranges(start, output);
        }
        if start > output.stop {
            self.settle(tid, end, output);
            return None;
        }
        let words = words
            .as_chunks::<8>()
            .0
            .iter()
            .take(usize::from(record.argument_count).min(ring::MAX_ARGUMENTS));
        let is_quiet = record.flags & call_flag::QUIET != 0;
        let call = Call {
            thread: thread.id(output),
            function: function.definition.id,
            correlation: Correlation(record.correlation),
            span: Span::between(start, end),
            ending,
            arguments: words.map(|word| u64::from_le_bytes(*word)).collect(),
            unread: record.unread,
            stack,
            ..Call::default()
        };
        if let Some(role) = function.signature.role {
            self.roctx(tid, role, &call, is_quiet, output);
            if role.is_marker() {
                return None;
            }
        }
        if !is_quiet {
            output.define(&function.definition);
        }
        let domain = function.definition.domain;
        self.uses_runtime |= domain == Domain::HipRuntime || Domain::HSA.contains(&domain);
        let succeeded = matches!(call.ending, Ending::Returned(status) if status as u32 == 0);
        self.launches += u64::from(function.signature.launches && succeeded);
        self.has_submitted |= function.signature.action.is_some_and(Action::submits);
        if succeeded && !self.shim.watches_queues() && output.traces_gpu() {
            self.act(tid, &call, function, output);
        }
        let stream = self.stream_of(&call, function);
        let may_start_flow = record.flags & call_flag::INSIDE_HIP == 0;
        self.hold(
            tid,
            record.depth.into(),
            HeldCall { call, stream, is_quiet, may_start_flow },
            output,
        )
    }

    #[inline]
    pub fn stream_number(&mut self, handle: u64) -> Option<u32> {
        if handle == 0 {
            return Some(0);
        }
        let known = self.streams.get(&handle).copied();
        if known.is_some() || self.streams.len() >= MAX_STREAMS {
            return known;
        }
        Some(*self.streams.entry(handle).or_insert_with(|| {
            self.last_stream += 1;
            self.last_stream
        }))
    }

    fn stream_of(&mut self, call: &Call, function: &Traced) -> Option<u32> {
        let word = function.signature.stream_word.filter(|word| call.unread >> word & 1 == 0)?;
        let handle = *call.arguments.get(usize::from(word))?;
        // A later stream may be given the same address.
        if function.definition.name == "hipStreamDestroy" {
            return self.streams.remove(&handle);
        }
        self.stream_number(handle)
    }

    #[inline(always)]
    fn hold(
        &mut self,
        tid: u32,
        depth: usize,
        mut held: HeldCall,
        output: &mut Output,
    ) -> Option<()> {
        let span = held.call.span;
        if !output.traces_gpu() || held.call.ending == Ending::EntryOnly {
            held.release(output);
            return None;
        }
        let thread = self.threads.get_mut(&tid)?;
        // The end of an abandoned call is only an upper bound, so nothing is put down to it.
        if held.call.ending == Ending::Abandoned {
            held.release(output);
        } else {
            let first = thread.waiting.partition_point(|(time, _)| *time < span.start);
            for (_, key) in
                thread.waiting.range(first..).take_while(|(time, _)| *time <= span.end())
            {
                self.activities.explain(*key, &mut held);
            }
            let calls = thread.held.get_mut(depth)?;
            // Now rather than at the next tick, so that few are held, and those are in the cache.
            let horizon = self.shim.horizon(span.end());
            let mut is_full =
                self.held_calls >= MAX_HELD_PER_PROCESS || output.held_calls >= MAX_HELD;
            calls.push_back(held);
            (self.held_calls, output.held_calls) = (self.held_calls + 1, output.held_calls + 1);
            while let Some(oldest) = calls
                .pop_front_if(|it| std::mem::take(&mut is_full) || it.call.span.end() < horizon)
            {
                oldest.release(output);
                (self.held_calls, output.held_calls) = (self.held_calls - 1, output.held_calls - 1);
            }
        }
        if depth == 0 && thread.waiting.is_empty() && !thread.reports.has_early() {
            thread.settled = thread.settled.max(span.end());
        } else if depth == 0 {
            self.settle(tid, span.end(), output);
        }
        Some(())
    }

    /// Every call of the thread that began before `time` has arrived.
    #[inline]
    pub fn settle(&mut self, tid: u32, time: Time, output: &mut Output) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        thread.settled = thread.settled.max(time);
        while let Some((_, key)) = thread.waiting.pop_front_if(|(submitted, _)| *submitted <= time)
        {
            self.activities.explained(key, &self.shim, output);
        }
        if thread.reports.has_early() {
            self.match_reports(tid, time, output);
        }
    }

    pub fn threads_to_peek(&self) -> impl Iterator<Item = u32> {
        self.threads
            .values()
            .filter(|thread| !thread.waiting.is_empty() || thread.reports.has_early())
            .filter_map(|thread| thread.key)
    }

    pub fn peeked(&mut self, state: &ThreadState, time: Time, output: &mut Output) -> Option<()> {
        let tid = *self.tid_of_serial.get(&state.serial)?;
        // Otherwise a record of the thread's is still in the ring.
        if self.threads.get(&tid)?.records_received >= state.sent {
            let outermost_start = Time(state.frames[0].call.start).minus(1);
            self.settle(
                tid,
                if state.depth == 0 { time } else { outermost_start.min(time) },
                output,
            );
        }
        Some(())
    }

    /// Lets go of the calls that ended before `horizon`.
    pub fn release_calls(&mut self, horizon: Time, output: &mut Output) {
        for thread in self.threads.values_mut() {
            thread.markers.forget_before(horizon);
            for calls in &mut thread.held {
                while let Some(held) = calls.pop_front_if(|held| held.call.span.end() < horizon) {
                    held.release(output);
                    self.held_calls -= 1;
                    output.held_calls -= 1;
                }
                if calls.is_empty() {
                    calls.shrink_to(64);
                }
            }
        }
    }
}
