//! Steps, whether markers give them or they were found, and the ones that stand out.

use std::{cmp::Reverse, collections::BTreeMap};

use rocprof_bpf_tape::Sorted;
use rocprof_bpf_view::{
    Distribution, Interval, Summary,
    idle::Use,
    steps::{Ending, MIN_STEPS, Step, Threads, is_part_of_step},
};
use serde::Serialize;

use super::contents::Contents;
use crate::{
    Name, Profile,
    names::Names,
    profile::{MAIN_LOOP, Range, Timeline},
};

const MAX_PLOTTED: usize = 300;
const MAX_NAMED: usize = 5;

#[derive(Debug, Serialize)]
pub struct Outlier {
    /// Counts from 1.
    pub number: usize,
    /// Since the recording began.
    pub start_ns: u64,
    pub duration_ns: u64,
    pub contents: Contents,
    /// The kernel whose time grew most from a usual step.
    pub kernel: Option<Name>,
}

#[derive(Debug, Serialize)]
pub struct Steps {
    /// The ranges' message, or for steps that were found, the process's title.
    pub name: String,
    pub pid: u32,
    #[serde(flatten)]
    pub summary: Summary,
    /// What a usual one holds.
    pub contents: Contents,
    /// The share of that one in which a kernel ran.
    pub busy: f64,
    /// It exceeds the upper quartile by three times the interquartile range, and by a quarter of the median.
    pub outlier_over_ns: u64,
    pub outlier_count: usize,
    /// The longest first.
    pub outliers: Vec<Outlier>,
    /// In order. Where there are many, the longest of each few.
    pub durations_ns: Vec<u64>,
}

/// Warm-up, pauses and the last step are no part of `steps`.
#[derive(Debug, Serialize)]
pub struct FoundSteps {
    #[serde(flatten)]
    pub steps: Steps,
    /// The ranges that mark them, if a framework does.
    pub marker: Option<String>,
    /// Set for a thread that has a loop of its own.
    pub tid: Option<u32>,
    pub warm_up_steps: usize,
    /// From the process's first kernel.
    pub warm_up_ns: u64,
    pub pause_count: usize,
    pub pause_ns: u64,
    /// The steps that hold them, the longest first.
    pub pauses: Vec<Outlier>,
}

#[derive(Clone, Copy)]
struct Numbered {
    number: usize,
    submitted: Interval,
    ran: Interval,
    /// Steps that hold the same kernels have the same.
    signature: u64,
}

impl From<(usize, &Step)> for Numbered {
    fn from((number, step): (usize, &Step)) -> Self {
        Self { number, submitted: step.submitted, ran: step.ran, signature: step.signature }
    }
}

/// Of the commonest kind of step, the one of median length. There must be a step.
fn usual(steps: &[Numbered]) -> Numbered {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for step in steps {
        by_kind.entry(step.signature).or_default().push(step);
    }
    let mut commonest = by_kind.into_values().max_by_key(Vec::len).unwrap_or_default();
    commonest.sort_by_key(|step| step.ran.length());
    *commonest[commonest.len() / 2]
}

#[derive(Clone, Copy)]
pub struct Describer<'a> {
    /// Those whose work is in the steps.
    pub threads: &'a Threads,
    pub timeline: &'a Timeline,
    pub profile: &'a Profile,
    pub names: &'a Names<'a>,
}

impl Describer<'_> {
    fn contents(&self, step: &Numbered) -> Contents {
        Contents::of(self.timeline, self.threads, step.submitted, step.ran, &self.profile.view)
    }

    fn longest(&self, mut steps: Vec<Numbered>, usual: &Contents) -> Vec<Outlier> {
        let began = self.profile.view.definitions().start.time.0;
        steps.sort_by_key(|step| Reverse(step.ran.length()));
        let describe = |step: &Numbered| {
            let contents = self.contents(step);
            let kernel = contents.most_grown_kernel(usual);
            Outlier {
                number: step.number,
                start_ns: step.ran.start.saturating_sub(began),
                duration_ns: step.ran.length(),
                kernel: kernel.map(|id| self.names.of(self.profile.view.kernel_name(id))),
                contents,
            }
        };
        steps.iter().take(MAX_NAMED).map(describe).collect()
    }

    /// There must be a step.
    fn describe(&self, name: String, steps: Vec<Numbered>) -> Steps {
        let summary =
            steps.iter().map(|step| step.ran.length()).collect::<Distribution>().summary();
        let outlier_over_ns = summary.outlier_limit();
        let usual = usual(&steps);
        let contents = self.contents(&usual);
        let groups = steps.chunks(steps.len().div_ceil(MAX_PLOTTED));
        let longest = |group: &[Numbered]| group.iter().map(|step| step.ran.length()).max();
        let outliers: Vec<_> =
            steps.iter().copied().filter(|step| step.ran.length() > outlier_over_ns).collect();
        Steps {
            name,
            pid: self.profile.pid_and_title(self.timeline.process).0,
            summary,
            busy: contents.uses_ns[&Use::Running] as f64 / usual.ran.length().max(1) as f64,
            outlier_over_ns,
            outlier_count: outliers.len(),
            outliers: self.longest(outliers, &contents),
            contents,
            durations_ns: groups.filter_map(longest).collect(),
        }
    }

    pub fn marked(&self, name: &str, ranges: &Sorted<Range>) -> Option<Steps> {
        let mut ranges: Vec<_> = ranges.iter().map(|range| range.interval).collect();
        ranges.sort();
        let step = |(number, range): (usize, &Interval)| Numbered {
            number,
            submitted: *range,
            ran: *range,
            signature: 0,
        };
        let steps = (1..).zip(&ranges).map(step);
        // What repeats inside a framework's own steps is a layer, or some other part of one.
        let is_outranked = self.timeline.step_marker.as_ref().is_some_and(|marker| {
            marker != name && ranges.len() > self.timeline.loops[MAIN_LOOP].steps.len() + 1
        });
        let are_steps = ranges.len() >= MIN_STEPS && !is_outranked && !is_part_of_step(name);
        are_steps.then(|| self.describe(name.into(), steps.collect()))
    }

    pub fn found(&self) -> impl Iterator<Item = FoundSteps> {
        let loops = self.timeline.loops.iter().enumerate();
        loops.filter_map(|(place, one)| Describer { threads: &one.threads, ..*self }.of_loop(place))
    }

    fn of_loop(&self, place: usize) -> Option<FoundSteps> {
        let ending_in = |ending| {
            Vec::from_iter(self.timeline.steps_ending_in(place, ending).map(Numbered::from))
        };
        let whole = Some(ending_in(Ending::Next)).filter(|steps| !steps.is_empty())?;
        let steps = self.describe(self.profile.pid_and_title(self.timeline.process).1, whole);
        let paused = ending_in(Ending::Pause);
        Some(FoundSteps {
            marker: self.timeline.step_marker.clone(),
            tid: self.threads.only_tid(self.profile.view.definitions()),
            warm_up_steps: self.timeline.warm_up_steps(place),
            warm_up_ns: self.timeline.warm_up(place).length(),
            pause_count: paused.len(),
            pause_ns: paused.iter().map(|step| step.ran.length()).sum(),
            pauses: self.longest(paused, &steps.contents),
            steps,
        })
    }
}
