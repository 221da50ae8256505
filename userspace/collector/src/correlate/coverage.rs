//! What is missing from a process's trace, and why.

use rocprof_bpf_model::{Coverage, Domain, Event, GapReason, Level, Loss, Span, Time};
use rocprof_bpf_records::{
    ring::Losses,
    shim::{self, BatchHeader, state},
};

use super::{ShimKind, launches::Launches, output::Output, process::ProcessTrace};

const MAX_LASTING_GAPS: usize = 64;
const NO_CHANCE_TO_INJECT: &str = "it made no HIP launch or copy early enough in the trace";
/// A dormant shim looks for a collector ten times a second.
const WAKE_NS: u64 = 150_000_000;

impl ProcessTrace {
    /// With no span, it lasts as long as the process.
    pub fn shortfall(&mut self, span: Option<Span>, reason: GapReason, output: &mut Output) {
        match span {
            Some(span) => output.gap(Some(self.definition.id), span, reason),
            None if self.lasting_gaps.contains(&reason)
                || self.lasting_gaps.len() >= MAX_LASTING_GAPS => {}
            None => self.lasting_gaps.push(reason),
        }
    }

    pub fn lost(&mut self, total: Losses, span: Span, output: &mut Output) {
        let calls = total.calls.saturating_sub(self.losses_reported.calls);
        let activities = total.activities.saturating_sub(self.losses_reported.activities);
        self.losses_reported.calls += calls;
        self.losses_reported.activities += activities;
        if calls > 0 || activities > 0 {
            output.push(Event::Loss(Loss {
                process: Some(self.definition.id),
                span,
                calls,
                activities,
            }));
        }
    }

    pub fn lose_activities(&mut self, activities: u64, time: Time, output: &mut Output) {
        let process = Some(self.definition.id);
        match output.events.last_mut() {
            Some(Event::Loss(last)) if last.process == process => {
                last.activities = last.activities.saturating_add(activities);
            }
            _ => output.push(Event::Loss(Loss {
                process,
                span: Span::at(time),
                calls: 0,
                activities,
            })),
        }
    }

    /// The shim takes it as it wakes, and another tool may take it away at any time.
    fn note_hip_callback(&mut self, state: u8, time: Time, output: &mut Output) {
        if state == state::THROUGH_HIP && !self.shim.is_through_hip && self.has_submitted {
            let span = Span::between(self.definition.started, time);
            output.gap(Some(self.definition.id), span, GapReason::BeforeHipReported);
        }
        if [state::THROUGH_HIP, state::UNSAFE_QUEUES].contains(&state) {
            self.shim.is_through_hip = state == state::THROUGH_HIP;
        }
    }

    /// Says whether the batch's messages can be read.
    pub fn note_shim_state(
        &mut self,
        header: &BatchHeader,
        time: Time,
        output: &mut Output,
    ) -> bool {
        self.has_had_shim = true;
        self.shim.has_stood_down |= header.state == state::STOOD_DOWN;
        self.shim.is_blind |= header.version > shim::VERSION
            || self.shim.has_stood_down
            || [state::UNKNOWN_TABLE, state::UNSAFE_QUEUES, state::THROUGH_HIP]
                .contains(&header.state);
        self.note_hip_callback(header.state, time, output);
        if header.state == state::INJECTED {
            self.shim.kind = Some(ShimKind::ThroughHip);
        }
        if header.version > shim::VERSION {
            self.shortfall(None, GapReason::NewerShim { version: header.version.into() }, output);
            return false;
        }
        if self.shim.is_blind && output.plan.is_some() {
            let reason = match header.state {
                state::STOOD_DOWN => "another tool has taken its queues over",
                state::UNKNOWN_TABLE => "its ROCm has an unknown HSA table",
                _ => "its shim is too old for this ROCm: restart it with this release's `shim-env`",
            };
            self.failure(reason.into(), output);
        }
        if header.lost > 0 && output.is_within_trace(time) {
            self.lose_activities(header.lost.min(u32::MAX.into()), time, output);
        }
        let wants = |domain| output.domains.contains(domain);
        let reason = match header.state {
            state::UNKNOWN_TABLE => {
                Some(GapReason::UnknownTable { major: header.table_major.into() })
            }
            state::UNSAFE_QUEUES if wants(Domain::Kernel) => {
                Some(GapReason::UnsafeQueues { step: header.table_step.into() })
            }
            state::THROUGH_HIP if wants(Domain::Kernel) || wants(Domain::Copy) => {
                Some(GapReason::ThroughHip)
            }
            state::SOME_QUEUES_LEFT_ALONE if wants(Domain::Kernel) => Some(GapReason::PlainQueues),
            state::STOOD_DOWN if wants(Domain::Kernel) => Some(GapReason::StoodDown),
            state::SECOND_RUNTIME => Some(GapReason::SecondRuntime),
            _ => None,
        };
        let lacks_scratch =
            header.has_scratch_events == 0 && header.table_major != 0 && wants(Domain::Scratch);
        for reason in reason.into_iter().chain(lacks_scratch.then_some(GapReason::NoScratchEvents))
        {
            self.shortfall(None, reason, output);
        }
        true
    }

    pub fn awaits_shim(&self, output: &Output) -> bool {
        let is_behind = !self.shim.has_said_goodbye && self.shim.watermark < output.stop;
        let may_yet_wake = output.traces_gpu() && output.last_tick.since(output.start) < WAKE_NS;
        if self.shim.is_heard { is_behind || self.activities.awaits_names() } else { may_yet_wake }
    }

    /// The shim sends a few milliseconds behind. This is for when the rest could not be recovered.
    pub fn note_unreported_tail(&mut self, time: Time, has_ended: bool, output: &mut Output) {
        let is_behind = self.shim.watermark < time.min(output.stop);
        if self.shim.is_heard && !self.shim.has_said_goodbye && is_behind {
            // Their kernels may be in the part that was not reported.
            self.launches = 0;
            let reason = if has_ended { GapReason::NoGoodbye } else { GapReason::ShimBehind };
            output.gap(Some(self.definition.id), Span::between(self.shim.watermark, time), reason);
        }
    }

    pub fn summarize_coverage(&mut self, time: Time, output: &mut Output) {
        let (coverage, reasons) = self.coverage(time, output);
        let Coverage { process, span, .. } = coverage;
        if let Some(paused) = self.pauses.set(false, time) {
            output.gap(Some(process), paused, GapReason::Paused);
        }
        output.push(Event::Coverage(coverage));
        reasons.into_iter().for_each(|reason| output.gap(Some(process), span, reason));
    }

    /// With the gaps that last as long.
    pub fn coverage(&self, time: Time, output: &Output) -> (Coverage, Vec<GapReason>) {
        let (process, mut reasons) = (self.definition.id, self.lasting_gaps.clone());
        let span = Span::between(self.definition.started.max(output.start), time.min(output.stop));
        let is_blind = self.lasting_gaps.iter().any(|reason| {
            use GapReason::{NewerShim, StoodDown, UnknownTable, UnsafeQueues};
            matches!(
                reason,
                UnknownTable { .. } | UnsafeQueues { .. } | NewerShim { .. } | StoodDown
            )
        });
        let has_times = self.has_had_shim && !is_blind;
        let is_explained =
            self.lasting_gaps.iter().any(|it| matches!(it, GapReason::NotInjected { .. }));
        if output.traces_gpu() && !self.has_had_shim && self.uses_runtime && !is_explained {
            reasons.push(match output.injects {
                true => GapReason::NotInjected { reason: NO_CHANCE_TO_INJECT.into() },
                false => GapReason::NoShim,
            });
        }
        if has_times
            && output.domains.contains(Domain::Kernel)
            && self.launches > 0
            && self.dispatches == 0
        {
            reasons.push(GapReason::NoDispatches { launches: self.launches });
        }
        let Launches { undescribed, unreported, .. } = self.launches_seen;
        let counted = [
            (undescribed, GapReason::UndescribedLaunches { calls: undescribed }),
            (unreported, GapReason::UnreportedCalls { calls: unreported }),
            (self.stacks_lost, GapReason::StacksLost { calls: self.stacks_lost }),
        ];
        reasons
            .extend(counted.into_iter().filter(|(count, _)| *count > 0).map(|(_, reason)| reason));
        let level = match (has_times, self.launches_seen.are_recorded) {
            (true, _) => Level::GpuTimes,
            (false, true) => Level::Launches,
            (false, false) => Level::Calls,
        };
        (Coverage { process, span, level }, reasons)
    }
}
