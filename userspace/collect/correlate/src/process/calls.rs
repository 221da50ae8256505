//! Hands each call's record to the parts of its process that it concerns.

use std::rc::Rc;

use rocprof_bpf_model::{
    Call, Correlation, Domain, Ending, GapReason, Purpose, Span, ThreadId, Time,
};
use rocprof_bpf_records::ring::{self, call_flag};
use rocprof_bpf_symbols::{actions::Action, blas::Blas};

use super::{
    Drops, ProcessTrace,
    launches::HipCall,
    markers::RoctxCall,
    matches::Expected,
    operators::Called,
    replays::Replay,
    timeline::{Creditor, HeldCall},
};
use crate::{function::TracedFunction, output::Output};

/// A probe that is dropped is gone within this long.
const DROP_TAKES_NS: u64 = 1_000_000_000;

fn ending_of(record: &ring::Call) -> Ending {
    let has = |flag| record.flags & flag != 0;
    if has(call_flag::ENTRY_ONLY) {
        Ending::EntryOnly
    } else if has(call_flag::UNFINISHED) {
        Ending::Unfinished
    } else if has(call_flag::ABANDONED) {
        Ending::Abandoned
    } else {
        Ending::Returned(record.result)
    }
}

#[inline(always)]
pub fn call_of(
    record: &ring::Call,
    arguments: &[u8],
    thread: ThreadId,
    function: &TracedFunction,
) -> Call {
    let (words, _) = arguments.as_chunks();
    let count = usize::from(record.argument_count).min(ring::MAX_ARGUMENTS);
    let ending = ending_of(record);
    let end = if ending == Ending::EntryOnly { record.start } else { record.end };
    Call {
        thread,
        function: function.definition.id,
        correlation: Correlation(record.correlation),
        span: Span::between(Time(record.start), Time(end)),
        ending,
        arguments: words.iter().take(count).map(|word| u64::from_le_bytes(*word)).collect(),
        unread: record.unread,
        ..Call::default()
    }
}

/// Such a call may well have returned, with no probe there to see it.
pub fn has_lost_its_exits(call: &Call, drops: &Drops) -> bool {
    matches!(call.ending, Ending::Abandoned | Ending::Unfinished)
        && drops
            .get(&call.function)
            .is_some_and(|dropped| call.span.start < dropped.plus(DROP_TAKES_NS))
}

impl ProcessTrace {
    /// The thread's previous record was lost, so nothing that was open can be trusted to end.
    pub(super) fn note_lost_record(&mut self, tid: u32, time: Time, output: &mut Output) {
        if let Some(thread) = self.timeline.thread_mut(tid) {
            thread.ranges.abandon(time, output);
        }
        self.timeline.end_operators_of(tid, time, output);
        self.openmp.abandon(tid, time, output);
        self.captures.note_missed_calls(false);
        self.gemms.note_missed_calls(false);
    }

    /// Calls with this action are not traced for a while, and may be left out again later.
    pub(super) fn note_dropped_action(&mut self, action: Action) {
        match action {
            Action::Blas(blas) if !blas.multiplies() => self.gemms.note_missed_calls(true),
            _ if action.submits() => self.captures.note_missed_calls(true),
            _ => {}
        }
    }

    /// PyTorch's allocator reports on a tensor, or on a failure.
    fn observe_allocator(&mut self, tid: u32, call: &Call, function: &TracedFunction) {
        let time = call.span.start;
        if function.signature.action == Some(Action::ReportTensor) {
            self.tensors.observe(call, self.timeline.operator_at(tid, time).as_deref());
        } else if let Some((bytes, memory)) = self.tensors.at_failure(call) {
            self.shim.troubles.note_allocator_failure(
                self.timeline.site_of_call(tid, time),
                bytes,
                memory,
            );
        }
    }

    /// The operator that a call which has succeeded is, for work that has no framework's.
    fn stand_in(
        &mut self,
        call: &Call,
        function: &TracedFunction,
        output: &mut Output,
    ) -> Option<Rc<Called>> {
        let operators = &mut self.timeline.operators;
        match function.blas() {
            Some(blas) if blas.multiplies() => {
                let called = self.gemms.operator_of(call, function, operators, output);
                let has_no_other = operators.since.is_none() && !output.operators.is_only_counted;
                let is_unknown = called.is_none() && blas == Blas::MultiplyLayouts && has_no_other;
                self.timeline.shortfalls.counts.unknown_products += u64::from(is_unknown);
                called
            }
            Some(blas) => self.gemms.note_layout(call, blas).and(None),
            None if operators.is_refused && function.signature.action?.submits() => {
                let operator = operators.definitions.of_stack(call.stack?, output)?;
                Some(Rc::new(Called::new(operator, operators.correlations.next(), None)))
            }
            None => None,
        }
    }

    /// Of a graph's launch.
    fn replay(&mut self, call: &Call, output: &Output) -> Option<Replay> {
        let operators = &self.timeline.operators;
        let counts = &mut self.timeline.shortfalls.counts;
        let Some(capture) = self.captures.of_graph(call.word(0)?) else {
            let are_recorded = operators.since.is_some() || operators.are_awaited;
            let has_operators = are_recorded && !output.operators.is_only_counted;
            counts.unknown_replays += u64::from(has_operators || call.stack.is_some());
            return None;
        };
        Some(Replay::new(capture, operators.correlations.clone(), counts.misfits.clone()))
    }

    /// The call has succeeded.
    #[inline]
    fn creditor(
        &mut self,
        tid: u32,
        call: &Call,
        function: &TracedFunction,
        output: &mut Output,
    ) -> Option<Box<Creditor>> {
        if function.signature.action? == Action::LaunchUndescribed
            && function.definition.launches_graph()
        {
            return Some(Box::new(Creditor::Replay(self.replay(call, output)?)));
        }
        let stand_in = self.stand_in(call, function, output);
        if stand_in.is_some() || call.stack.is_some() {
            self.captures.note_enclosing(tid, call, stand_in.as_ref());
        }
        Some(Box::new(Creditor::Itself { called: stand_in?, is_used: false }))
    }

    /// The call with what else its record says. `None` if it is not to be in the trace.
    #[inline(always)]
    fn admit(
        &mut self,
        record: &ring::Call,
        arguments: &[u8],
        function: &TracedFunction,
        output: &mut Output,
    ) -> Option<(u32, Call)> {
        let has = |flag| record.flags & flag != 0;
        let start = Time(record.start);
        let stack = (record.stack != 0).then(|| output.stack_id(record.stack));
        self.timeline.shortfalls.counts.stacks_lost += u64::from(has(call_flag::STACK_LOST));
        let Some(&tid) = self.tid_of_serial.get(&record.thread) else {
            self.timeline.shortfalls.lose_call(start);
            return None;
        };
        if has(call_flag::AFTER_LOSS) {
            self.note_lost_record(tid, start, output);
        }
        let thread = self.timeline.thread_mut(tid)?;
        thread.records_received += 1;
        // The feed opens a moment before the trace starts. A pause made then must still hold.
        let is_early = start < output.start && function.signature.role.is_none();
        if is_early || start > output.stop {
            self.timeline.settle(tid, Time(record.end), output);
            return None;
        }
        let mut call = call_of(record, arguments, thread.id(output), function);
        call.stack = stack;
        if output.budget.is_some() {
            thread.spending.count(call.function, start);
            if has_lost_its_exits(&call, &self.drops) {
                call.span = Span::at(start);
                call.ending = Ending::EntryOnly;
            }
        }
        Some((tid, call))
    }

    pub fn call(
        &mut self,
        record: &ring::Call,
        arguments: &[u8],
        function: &TracedFunction,
        output: &mut Output,
    ) {
        let Some((tid, call)) = self.admit(record, arguments, function, output) else { return };
        let start = call.span.start;
        let text = if function.takes_text() { self.texts.remove(&record.thread) } else { None };
        let is_quiet = record.flags & call_flag::QUIET != 0;
        let domain = function.definition.domain;
        if domain == Domain::Ompt {
            return self.openmp.observe(
                (tid, is_quiet),
                call,
                function,
                &mut self.timeline,
                output,
            );
        }
        if domain == Domain::Operator {
            return self.observe_allocator(tid, &call, function);
        }
        let succeeded = matches!(call.ending, Ending::Returned(status) if status as u32 == 0);
        let is_hip = domain == Domain::HipRuntime;
        let is_captured = is_hip
            && succeeded
            && self.captures.observe(tid, &call, function, &mut self.timeline, output);
        if let Some(role) = function.signature.role {
            let roctx =
                RoctxCall { tid, role, call: &call, text: text.unwrap_or_default(), is_quiet };
            self.markers.observe(&roctx, &mut self.timeline, &mut self.streams, output);
            if role.is_marker() {
                return;
            }
        } else if is_hip && succeeded && !self.shim.state.watches_queues() && output.traces_gpu() {
            let text = text.as_ref().map(|text| &text.text[..]);
            let hip = HipCall {
                process: &self.definition,
                tid,
                call: &call,
                function,
                text,
                is_captured,
            };
            if self.captures.was_under_way {
                self.timeline.shortfalls.add_lasting(GapReason::CaptureUnderWay);
            }
            self.launches.observe(&hip, &self.shim, &mut self.timeline, output);
        }
        if is_hip && (function.claim.is_some() || function.definition.purpose == Purpose::Allocate)
        {
            self.shim.troubles.note_memory_call(
                &call,
                function,
                self.timeline.site_of_call(tid, start),
            );
        }
        if !is_quiet {
            output.define(&function.definition);
        }
        self.timeline.shortfalls.note_call(function);
        let must_show =
            is_hip && succeeded && !is_captured && self.shim.state.was_watching_at(start);
        let expected = must_show.then(|| Expected::of(&call, function, output.domains)).flatten();
        expected.inspect(|expected| self.timeline.shortfalls.matches.expect(*expected));
        let horizon = self.shim.state.horizon(call.span.end());
        let mut held = HeldCall {
            stream: self.streams.of_call(&call, function, succeeded, output),
            creditor: succeeded.then(|| self.creditor(tid, &call, function, output)).flatten(),
            call,
            is_quiet,
            may_start_flow: record.flags & call_flag::INSIDE_HIP == 0,
            action: function.signature.action.filter(|_| succeeded),
            graph_launch: None,
            expected,
        };
        let counts_kernels = self.shim.state.watches_queues();
        if output.domains.contains(Domain::HipGraph) && succeeded && counts_kernels {
            self.graphs.observe(tid, &mut held, function, &mut self.timeline, output);
        }
        self.timeline.add_call(tid, record.depth.into(), held, horizon, output);
    }
}
