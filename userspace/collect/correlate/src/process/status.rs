//! What a process has open just now, for those who watch a trace while it runs.

use rocprof_bpf_model::{Call, Ending, Event, Gap, GapReason, Span, Status, Time, UntimedWork};
use rocprof_bpf_records::{maps::ThreadState, ring::call_flag};

use super::{
    EarlierKernel, ProcessTrace,
    calls::{call_of, has_lost_its_exits},
};
use crate::{function::TracedFunction, output::Output};

impl ProcessTrace {
    pub fn add_open_calls(
        &mut self,
        state: &ThreadState,
        functions: &[TracedFunction],
        output: &mut Output,
        status: &mut Status,
    ) {
        let Some(&tid) = self.tid_of_serial.get(&state.serial) else { return };
        let Some(thread) = self.timeline.thread_mut(tid) else { return };
        for frame in state.frames.iter().take(state.depth.into()) {
            let Some(function) = functions.get(usize::from(frame.call.function)) else { return };
            let start = Time(frame.call.start);
            let is_shown =
                frame.call.flags & call_flag::QUIET == 0 && function.signature.role.is_none();
            let has_ended_since = thread.settled() > start;
            if is_shown && !has_ended_since && start <= status.settled() {
                let arguments = bytemuck::cast_slice(&frame.arguments);
                let call = Call {
                    span: Span::between(start, status.time),
                    ending: Ending::Unfinished,
                    ..call_of(&frame.call, arguments, thread.id(output), function)
                };
                if !has_lost_its_exits(&call, &self.drops) {
                    output.define(&function.definition);
                    status.open.push(Event::Call(call));
                }
            }
        }
    }

    pub fn add_earlier_kernel(
        &mut self,
        kernel: &EarlierKernel,
        output: &mut Output,
        status: &mut Status,
    ) {
        self.earlier_kernels.add_to_status(
            kernel,
            &self.definition,
            &mut self.timeline,
            output,
            status,
        );
    }

    pub fn add_to_status(&mut self, output: &Output, status: &mut Status) {
        let process = self.id();
        let time = status.time;
        let until = status.settled();
        status.processes.push(process);
        status.memory.extend(self.shim.memory().map(|(agent, bytes)| (process, agent, bytes)));
        let waits = self.shim.queue_waits.iter();
        status.queue_waits.extend(waits.map(|(queue, until)| (process, *queue, *until)));
        self.timeline.add_to_status(until, output, status);
        status.open.extend(self.shim.driver_events.open(time, &self.timeline, output));
        status
            .open
            .extend(self.markers.open_ranges().filter_map(|range| range.so_far(until, time)));
        status
            .untimed
            .extend(self.shim.untimed.take_work().map(|work| UntimedWork { process, ..work }));
        let between_windows =
            |span| Gap { process: Some(process), span, reason: GapReason::BetweenWindows };
        status.open.extend(self.shim.untimed.open().map(between_windows).map(Event::Gap));
        let span = self.traced_span(time, output);
        for reason in self.timeline.shortfalls.reasons(output) {
            // These may be true only for the moment, while a shim wakes.
            let may_pass = match reason {
                GapReason::NoShim | GapReason::NotInjected { .. } => self.shim.state.is_mapped(),
                _ => matches!(reason, GapReason::MalformedDriverEvents { .. }),
            };
            if !may_pass {
                status.open.push(Event::Gap(Gap { process: Some(process), span, reason }));
            }
        }
        status.open.push(Event::Coverage(self.timeline.shortfalls.coverage(span)));
    }
}
