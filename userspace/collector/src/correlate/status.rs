//! What is still open, for those who read a trace while it runs.

use rocprof_bpf_model::{
    Call, CallCounts, Correlation, Ending, Event, Gap, GapReason, ProcessId, Span, Status, Time,
};
use rocprof_bpf_records::{
    maps::{Tally, TallyKey, ThreadState},
    ring::call_flag,
};
use rustc_hash::FxHashMap;

use super::{Correlator, Describe, output::Output, process::ProcessTrace};
use crate::attach::functions::Traced;

/// Most of what is younger ends before anyone could ask.
const MIN_AGE_NS: u64 = 500_000_000;

/// The kernel's counts of calls, as they were last read.
#[derive(Default)]
pub struct Tallies {
    last: FxHashMap<(u32, u32), Tally>,
    /// The processes that ended since, by the probes' serials.
    pub ended: FxHashMap<u32, ProcessId>,
    pub are_read: bool,
}

impl ProcessTrace {
    fn open_calls(
        &mut self,
        state: &ThreadState,
        functions: &[Traced],
        output: &mut Output,
        status: &mut Status,
    ) -> Option<()> {
        let thread = self.threads.get_mut(self.tid_of_serial.get(&state.serial)?)?;
        for frame in state.frames.iter().take(state.depth.into()) {
            let (call, start) = (&frame.call, Time(frame.call.start));
            let function = functions.get(usize::from(call.function))?;
            let is_shown = call.flags & call_flag::QUIET == 0 && function.signature.role.is_none();
            // Without its return probe, a call that has long returned stays open.
            let is_dropped = output.drops.contains_key(&function.definition.id);
            let has_ended_since = thread.settled > start;
            if is_shown && !is_dropped && !has_ended_since && status.time.since(start) >= MIN_AGE_NS
            {
                output.define(&function.definition);
                status.open.push(Event::Call(Call {
                    thread: thread.id(output),
                    function: function.definition.id,
                    correlation: Correlation(call.correlation),
                    span: Span::between(start, status.time),
                    ending: Ending::Unfinished,
                    arguments: frame
                        .arguments
                        .into_iter()
                        .take(call.argument_count.into())
                        .collect(),
                    unread: call.unread,
                    ..Call::default()
                }));
            }
        }
        Some(())
    }

    fn report(&self, output: &Output, status: &mut Status) {
        let (time, process) = (status.time, self.definition.id);
        let until = time.minus(MIN_AGE_NS);
        status.processes.push(process);
        status
            .memory
            .extend(self.shim.memory.iter().map(|(agent, bytes)| (process, *agent, *bytes)));
        for thread in self.threads.values() {
            status.threads.push(thread.definition.id);
            let held = thread
                .held
                .iter()
                .flat_map(|calls| calls.iter().take_while(|it| it.call.span.end() < until));
            status
                .open
                .extend(held.filter(|it| !it.is_quiet).map(|it| Event::Call(it.call.clone())));
            status
                .open
                .extend(thread.markers.open_ranges().filter_map(|it| it.so_far(until, time)));
        }
        status.open.extend(self.free_ranges.open_ranges().filter_map(|it| it.so_far(until, time)));
        status.open.extend(self.activities.so_far(until, time, &self.shim, output));
        let (coverage, mut reasons) = self.coverage(time, output);
        // Either may be true only for the moment, while a shim wakes.
        reasons.retain(|reason| match reason {
            GapReason::NoShim | GapReason::NotInjected { .. } => self.shim.kind.is_none(),
            reason => !matches!(reason, GapReason::NoDispatches { .. }),
        });
        let gap = |reason| Event::Gap(Gap { process: Some(process), span: coverage.span, reason });
        status.open.extend(reasons.into_iter().map(gap));
        status.open.push(Event::Coverage(coverage));
    }
}

impl<D: Describe> Correlator<D> {
    /// `threads` was read after `time`, and every record sent before that has been given.
    pub fn status(&mut self, threads: &[ThreadState], functions: &[Traced], time: Time) -> Status {
        let mut status = Status { time, ..Status::default() };
        for state in threads.iter().filter(|state| state.depth != 0) {
            if let Some((process, output)) = self.owner(state.serial) {
                process.open_calls(state, functions, output, &mut status);
            }
        }
        self.processes.values().for_each(|process| process.report(&self.output, &mut status));
        status.processes.extend(self.tallies.ended.values());
        status.threads.extend(status.open.iter().filter_map(Event::thread));
        status
    }

    pub fn forget_ended(&mut self) -> FxHashMap<u32, ProcessId> {
        self.tallies.are_read = true;
        std::mem::take(&mut self.tallies.ended)
    }

    /// Adds what the kernel has counted since last time. Says whether to keep the entry.
    pub fn tally(
        &mut self,
        (key, tally): (TallyKey, Tally),
        ended: &FxHashMap<u32, ProcessId>,
        function: &Traced,
        status: &mut Status,
    ) -> bool {
        // It ended after these counts were read, and the next will be final.
        if self.tallies.ended.contains_key(&key.process) {
            return true;
        }
        let (key, last) = ((key.process, key.function), &mut self.tallies.last);
        let (process, before) = match self.processes.get_mut(&key.0) {
            Some(live) => {
                live.uses_runtime = true;
                (Some(live.definition.id), last.insert(key, tally))
            }
            None => (ended.get(&key.0).copied(), last.remove(&key)),
        };
        let before = before.unwrap_or_default();
        let counts = CallCounts {
            by_latency: std::array::from_fn(|it| tally.by_latency[it] - before.by_latency[it]),
            nanoseconds: tally.nanoseconds - before.nanoseconds,
            errors: (tally.nonzero - before.nonzero) * u64::from(function.definition.has_status()),
        };
        if let Some(process) = process.filter(|_| counts != CallCounts::default()) {
            self.output.define(&function.definition);
            status.counted.push((process, function.definition.id, counts));
        }
        self.processes.contains_key(&key.0)
    }
}
