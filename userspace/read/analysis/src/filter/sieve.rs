//! Passes on the events that a filter matches.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{
    AgentId, Event, Gap, GapReason, ProcessId, Span, Start, ThreadId, Time, recording::Label,
};
use rocprof_bpf_view::{Activity, Entry, Interval, Spans, View};

use crate::NoMatch;

/// When one process is wanted.
pub(super) struct Wanted {
    steps: Option<Interval>,
    /// By thread, and under `None` for all threads.
    ranges: Option<BTreeMap<Option<ThreadId>, Spans>>,
    /// The ranges, and the time until what they launched was over.
    kept: Vec<Interval>,
}

impl Wanted {
    pub fn new(steps: Option<Interval>, ranges: Option<BTreeMap<Option<ThreadId>, Spans>>) -> Self {
        let all_ranges = ranges.iter().flat_map(BTreeMap::values).flat_map(Spans::intervals);
        Self { steps, kept: all_ranges.collect(), ranges }
    }

    fn hull(&self, time: Interval) -> Option<Interval> {
        let ranges = self.ranges.as_ref().map(|_| Spans::of(self.kept.clone()).hull());
        [self.steps, ranges.flatten()].into_iter().flatten().try_fold(time, Interval::overlap)
    }

    /// Whether anything that lies within the span may be wanted.
    fn may_have(&self, span: Span) -> bool {
        let whole = Interval::new(span.start.0, span.end().0.saturating_add(1));
        let is_in_range = |ranges: &BTreeMap<_, Spans>| {
            ranges.values().any(|spans| spans.within(whole).next().is_some())
        };
        self.steps.is_none_or(|steps| touches(span, steps))
            && self.ranges.as_ref().is_none_or(is_in_range)
    }

    fn has(&self, thread: ThreadId, time: u64) -> bool {
        let is_in_range = |ranges: &BTreeMap<_, Spans>| {
            [Some(thread), None].iter().filter_map(|it| ranges.get(it)).any(|it| it.contains(time))
        };
        self.steps.is_none_or(|steps| (steps.start..steps.end).contains(&time))
            && self.ranges.as_ref().is_none_or(is_in_range)
    }
}

pub struct Sieve {
    /// It has all of the recording's definitions.
    view: View,
    time: Interval,
    /// Empty for all.
    gpus: BTreeSet<AgentId>,
    wanted: BTreeMap<ProcessId, Wanted>,
    workers: BTreeSet<ProcessId>,
    /// From the first instant that is wanted to the last. It grows with what is kept.
    hull: Interval,
    is_cut_in_time: bool,
    is_whole: bool,
    kept_activities: u64,
    has_measurements: bool,
}

fn touches(span: Span, window: Interval) -> bool {
    span.start.0 < window.end && span.end().0 >= window.start
}

/// A kernel or copy is placed at its submission. All else is placed at its end, so that a launch's
/// call falls into the same step as its kernel.
fn place_of(activity: &Activity<'_>) -> u64 {
    activity.origin().map_or(activity.span.end(), |origin| origin.submitted).0
}

impl Sieve {
    pub(super) fn new(
        view: View,
        time: Interval,
        gpus: BTreeSet<AgentId>,
        wanted: BTreeMap<ProcessId, Wanted>,
        workers: BTreeSet<ProcessId>,
    ) -> Self {
        let hulls: Spans = wanted.values().filter_map(|wanted| wanted.hull(time)).collect();
        let hull = hulls.hull().unwrap_or(time);
        Self {
            is_cut_in_time: hull.start > view.definitions().start.time.0,
            view,
            time,
            gpus,
            wanted,
            workers,
            hull,
            is_whole: false,
            kept_activities: 0,
            has_measurements: false,
        }
    }

    fn has_process(&self, process: ProcessId) -> bool {
        self.wanted.contains_key(&process) || self.workers.contains(&process)
    }

    /// Whether the chunk may hold anything that is wanted, beside its facts.
    pub fn needs(&self, label: &Label) -> bool {
        let definitions = self.view.definitions();
        let is_needed = |process, span| {
            // Turns and samples are wanted until the last kernel is over, which is not known yet.
            let may_have_turns = definitions.start.follows_cpu
                && self.has_process(process)
                && touches(span, Interval::new(self.hull.start, self.time.end));
            may_have_turns || self.wanted.get(&process).is_some_and(|wanted| wanted.may_have(span))
        };
        let mut processes =
            label.users.iter().filter_map(|user| definitions.process_of(user.thread));
        let span = label.span.filter(|span| touches(*span, self.time));
        label.has_measurements || span.is_some_and(|span| processes.any(|id| is_needed(id, span)))
    }

    fn is_wanted(&mut self, event: &Event) -> bool {
        let extent = event.extent().unwrap_or_default();
        match self.view.entry(event) {
            Entry::Activity(activity) => {
                let Some(wanted) = self.wanted.get_mut(&activity.process.id) else { return false };
                let gpu = activity.agent().filter(|agent| self.view.is_gpu(*agent));
                let is_wanted = touches(extent, self.time)
                    && wanted.has(activity.thread.id, place_of(&activity))
                    && (self.gpus.is_empty() || gpu.is_none_or(|gpu| self.gpus.contains(&gpu)));
                if is_wanted && activity.timing().is_some() {
                    wanted.kept.extend(wanted.ranges.as_ref().map(|_| Interval::from(extent)));
                    self.hull.end = self.hull.end.max(extent.end().0.min(self.time.end));
                }
                self.kept_activities += u64::from(is_wanted);
                is_wanted
            }
            Entry::Cpu(on_cpu) => self.has_process(on_cpu.process.id) && touches(extent, self.hull),
            Entry::Remark(remark) => {
                remark.process.is_none_or(|process| self.has_process(process))
                    && (remark.is_coverage() || touches(extent, self.hull))
            }
            Entry::Exit(exit) => self.has_process(exit.process) && touches(extent, self.hull),
            Entry::Incident(incident) => {
                self.has_process(incident.process) && touches(extent, self.hull)
            }
            Entry::GpuState(_) => touches(extent, self.hull),
            Entry::Process(process) => self.has_process(process.id),
            Entry::Measurement(measurement) => {
                self.has_measurements = true;
                self.has_process(measurement.process)
            }
            Entry::End(_) => {
                self.is_whole = true;
                false
            }
            Entry::Start(_) | Entry::Inspection(_) => true,
            Entry::Nothing => event.extent().is_none() && !matches!(event, Event::PartOf(_)),
        }
    }

    fn clipped(&self, span: Span) -> Span {
        let [start, end] =
            [span.start, span.end()].map(|time| time.0.clamp(self.hull.start, self.hull.end));
        Span::between(Time(start), Time(end))
    }

    /// Says whether the filtered recording has the event, and makes it as it is there.
    pub fn pass(&mut self, event: &mut Event) -> bool {
        if !self.is_wanted(event) {
            return false;
        }
        if let Event::Start(start) = event {
            let time = Time(self.hull.start);
            *start = Start { time, unix_nanoseconds: start.unix(time), ..start.clone() };
        } else if let Event::Coverage(coverage) = event {
            coverage.span = self.clipped(coverage.span);
        } else if let Event::Gap(gap) = event {
            gap.span = self.clipped(gap.span);
        }
        true
    }

    /// The events that end the filtered recording.
    pub fn finish(self) -> Result<Vec<Event>, NoMatch> {
        if self.kept_activities == 0 {
            return Err(NoMatch("no call, kernel or copy matches all of the filters".into()));
        }
        let span = |start, end| Span::between(Time(start), Time(end));
        // This one takes no time. It tells every reader that the recording is a part of another.
        let at_start = span(self.hull.start, self.hull.start);
        let mut last =
            vec![Event::Gap(Gap { process: None, span: at_start, reason: GapReason::FilteredOut })];
        for (process, wanted) in self.wanted {
            let kept: Vec<_> = Spans::of(wanted.kept).intervals().collect();
            for pair in kept.windows(2) {
                let span = span(pair[0].end, pair[1].start);
                last.push(Event::Gap(Gap {
                    process: Some(process),
                    span,
                    reason: GapReason::FilteredOut,
                }));
            }
        }
        if self.has_measurements && (self.is_cut_in_time || !self.gpus.is_empty()) {
            let reason =
                "counters, thread traces and PC samples are filtered only by process".into();
            let span = span(self.hull.start, self.hull.end);
            last.push(Event::Gap(Gap {
                process: None,
                span,
                reason: GapReason::InspectionIncomplete { reason },
            }));
        }
        last.extend(self.is_whole.then_some(Event::End(Time(self.hull.end - 1))));
        Ok(last)
    }
}
