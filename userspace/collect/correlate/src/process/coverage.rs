//! What is missing from a process's trace, and why.

use std::{cell::Cell, rc::Rc};

use rocprof_bpf_model::{
    Coverage, Domain, Event, GapReason, Level, Loss, OperatorGap, ProcessId, Span, Time,
};
use rocprof_bpf_records::ring::Losses;

use super::matches::Matches;
use crate::{function::TracedFunction, output::Output};

const MAX_LASTING_GAPS: usize = 64;
const NO_CHANCE_TO_INJECT: &str = "it made no HIP launch or copy early enough in the trace";

/// The counts from which a process's gaps are worked out at its end.
#[derive(Default)]
pub struct Counts {
    pub dispatches: u64,
    /// Kernels that are known only from their launch calls.
    pub described_launches: u64,
    pub undescribed_launches: u64,
    pub stacks_lost: u64,
    /// Of the driver's.
    pub malformed_lines: u64,
    /// Kernels that were launched while the operators that they should have were not recorded.
    pub unwatched_kernels: u64,
    /// Launches of graphs whose capture was not seen, and kernels that do not fit the one that was.
    pub unknown_replays: u64,
    pub misfits: Rc<Cell<u64>>,
    pub unknown_products: u64,
}

impl Counts {
    fn operator_gaps(&self) -> impl Iterator<Item = GapReason> {
        let if_any = |count: u64| (count > 0).then_some(count);
        let gaps = [
            if_any(self.unwatched_kernels).map(|kernels| OperatorGap::NotRecorded { kernels }),
            if_any(self.unknown_replays).map(|launches| OperatorGap::NoCapture { launches }),
            if_any(self.misfits.get()).map(|kernels| OperatorGap::UnlikeCapture { kernels }),
            if_any(self.unknown_products).map(|calls| OperatorGap::UnknownProducts { calls }),
        ];
        gaps.into_iter().flatten().map(GapReason::Operators)
    }
}

pub struct Shortfalls {
    process: ProcessId,
    pub counts: Counts,
    pub uses_runtime: bool,
    pub has_had_shim: bool,
    /// With which its shim failed to read the driver's events, or zero.
    pub driver_error: i32,
    pub has_outdated_shim: bool,
    pub rocm: Option<(u32, u32)>,
    pub matches: Matches,
    lasting_gaps: Vec<GapReason>,
    /// The source's own totals, as far as they have been passed on.
    source_losses: Losses,
    /// Gathered between ticks, so that a flood makes few events.
    unwritten_loss: Option<Loss>,
}

impl Shortfalls {
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            counts: Counts::default(),
            uses_runtime: false,
            has_had_shim: false,
            driver_error: 0,
            has_outdated_shim: false,
            rocm: None,
            matches: Matches::default(),
            lasting_gaps: Vec::new(),
            source_losses: Losses::default(),
            unwritten_loss: None,
        }
    }

    #[inline]
    pub fn note_call(&mut self, function: &TracedFunction) {
        let domain = function.definition.domain;
        self.uses_runtime |= domain == Domain::HipRuntime || Domain::HSA.contains(&domain);
    }

    /// Counts a dispatch, and returns its number.
    pub fn next_dispatch(&mut self) -> u64 {
        self.counts.dispatches += 1;
        self.counts.dispatches
    }

    /// A gap that lasts as long as the process.
    pub fn add_lasting(&mut self, reason: GapReason) {
        if !self.lasting_gaps.contains(&reason) && self.lasting_gaps.len() < MAX_LASTING_GAPS {
            self.lasting_gaps.push(reason);
        }
    }

    /// With no span, it is a lasting one.
    pub fn add(&mut self, span: Option<Span>, reason: GapReason, output: &mut Output) {
        match span {
            Some(span) => output.gap(Some(self.process), span, reason),
            None => self.add_lasting(reason),
        }
    }

    /// `total` is all that the source has lost of this process so far.
    pub fn note_source_losses(&mut self, total: Losses, span: Span, output: &mut Output) {
        let calls = total.calls.saturating_sub(self.source_losses.calls);
        let activities = total.activities.saturating_sub(self.source_losses.activities);
        self.source_losses.calls += calls;
        self.source_losses.activities += activities;
        self.matches.add_loose_work(activities);
        if calls > 0 || activities > 0 {
            output.push(Event::Loss(Loss { process: Some(self.process), span, calls, activities }));
        }
    }

    fn loss_at(&mut self, time: Time) -> &mut Loss {
        let none =
            Loss { process: Some(self.process), span: Span::at(time), calls: 0, activities: 0 };
        let loss = self.unwritten_loss.get_or_insert(none);
        loss.span = loss.span.hull(Span::at(time));
        loss
    }

    pub fn lose_activities(&mut self, count: u64, time: Time) {
        self.matches.add_loose_work(count);
        let loss = self.loss_at(time);
        loss.activities = loss.activities.saturating_add(count);
    }

    pub fn lose_call(&mut self, time: Time) {
        self.loss_at(time).calls += 1;
    }

    pub fn lose_range(&mut self, limit: usize, time: Time) {
        self.lose_call(time);
        self.add_lasting(GapReason::TooManyRanges { limit: limit as u32 });
    }

    pub fn write_losses(&mut self, output: &mut Output) {
        if let Some(loss) = self.unwritten_loss.take() {
            output.push(Event::Loss(loss));
        }
    }

    fn has_gpu_times(&self) -> bool {
        use GapReason::{NewerShim, StoodDown, UnknownTable};
        let is_blind = |reason: &GapReason| {
            matches!(reason, UnknownTable { .. } | NewerShim { .. } | StoodDown)
        };
        self.has_had_shim && !self.lasting_gaps.iter().any(is_blind)
    }

    pub fn coverage(&self, span: Span) -> Coverage {
        let level = if self.has_gpu_times() {
            Level::GpuTimes
        } else if self.counts.described_launches > 0 {
            Level::Launches
        } else {
            Level::Calls
        };
        Coverage { process: self.process, span, level }
    }

    fn why_no_driver_events(&self) -> Option<String> {
        const EAGAIN: i32 = 11;
        const ENOTSUP: i32 = 95;
        Some(match self.driver_error {
            0 => return None,
            ENOTSUP => "the driver tells of evictions and pages only from Linux 6.0".into(),
            EAGAIN => "the shim has no thread to read them on: the job's limits are tight, or Linux is older than 5.9".into(),
            error => format!(
                "the shim cannot read them from /dev/kfd: {}",
                std::io::Error::from_raw_os_error(error)
            ),
        })
    }

    /// Every gap that lasts as long as the process.
    pub fn reasons(&self, output: &Output) -> Vec<GapReason> {
        let counts = &self.counts;
        let mut reasons = self.lasting_gaps.clone();
        let is_explained =
            reasons.iter().any(|reason| matches!(reason, GapReason::NotInjected { .. }));
        if output.traces_gpu() && !self.has_had_shim && self.uses_runtime && !is_explained {
            reasons.push(match output.injects {
                _ if self.has_outdated_shim => GapReason::OutdatedShim,
                true => GapReason::NotInjected { reason: NO_CHANCE_TO_INJECT.into() },
                false => GapReason::NoShim,
            });
        }
        let rocm = || match self.rocm {
            Some((major, minor)) => format!("ROCm {major}.{minor}"),
            None => "a ROCm of unknown version".into(),
        };
        let mismatches = self.matches.mismatches().filter(|_| self.has_gpu_times());
        reasons.extend(mismatches.map(|(what, count)| GapReason::Mismatch {
            what,
            count,
            rocm: rocm(),
        }));
        if counts.undescribed_launches > 0 && !self.has_outdated_shim {
            reasons.push(GapReason::UndescribedLaunches { calls: counts.undescribed_launches });
        }
        if output.expects_driver_events && self.has_gpu_times() {
            reasons
                .extend(self.why_no_driver_events().map(|why| GapReason::NoDriverEvents { why }));
        }
        if counts.malformed_lines > 0 {
            reasons.push(GapReason::MalformedDriverEvents { count: counts.malformed_lines });
        }
        reasons.extend(counts.operator_gaps());
        if counts.stacks_lost > 0 {
            reasons.push(GapReason::StacksLost { calls: counts.stacks_lost });
        }
        reasons
    }
}
