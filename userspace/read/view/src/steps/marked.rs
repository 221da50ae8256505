//! The steps that a framework marks itself.

use std::collections::BTreeMap;

use rocprof_bpf_tape::Sorted;

use super::{Ending, Step, mark_pauses};
use crate::{Interval, Work};

/// Where a job has several, the first of these wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Sort {
    /// The user has said that the marker begins the step.
    Named,
    /// The range is the step.
    Profiler,
    /// The range ends the step.
    Optimizer,
    /// The range begins the step: vLLM samples after it.
    Engine,
}

impl Sort {
    fn of(name: &str) -> Option<Self> {
        match name {
            _ if name.starts_with("ProfilerStep#") => Some(Self::Profiler),
            _ if name.starts_with("Optimizer.step#") => Some(Self::Optimizer),
            _ if name.starts_with("execute_") && name.contains("context_") => Some(Self::Engine),
            _ => None,
        }
    }
}

/// With `ROCBLAS_LAYER=1`, each call of rocBLAS is a range whose message begins so.
pub const ROCBLAS_LOG: &str = "rocblas_";

/// Libraries put these ranges around parts of a step. The name is a message without its numbers.
pub fn is_part_of_step(name: &str) -> bool {
    ["# Call CompiledFxGraph", "nccl:", "gloo:", ROCBLAS_LOG]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// One process's ranges that may mark its steps.
#[derive(Default)]
pub struct StepMarkers(BTreeMap<(Sort, String), Vec<Interval>>);

/// When each step's work was submitted. Each window holds the last instant of its range, so that
/// a filter for the step keeps the range.
fn windows(sort: Sort, ranges: &[Interval], began: u64) -> Vec<Interval> {
    let mut windows = Vec::<Interval>::new();
    for range in ranges {
        let reached = windows.last().map_or(began.saturating_add(1), |last| last.end);
        let start = if sort == Sort::Optimizer { reached } else { range.start.max(reached) };
        if range.end < start {
            continue;
        }
        if let Some(last) = windows.last_mut() {
            last.end = start;
        }
        windows.push(Interval::new(start, range.end.saturating_add(1)));
    }
    windows
}

/// `None` if it launched no kernel.
fn step_of(window: Interval, work: &Sorted<Work>, not_before: u64) -> Option<Step> {
    let mut kernels = work.between(window.start, window.end).filter(Work::is_own_kernel).peekable();
    let mut step = Step::beginning_with(kernels.peek()?, not_before);
    kernels.for_each(|kernel| step.add(&kernel));
    step.ran.end = step.ran.end.max(window.end);
    Some(Step { submitted: window, ending: Ending::Next, ..step })
}

fn steps_of(windows: Vec<Interval>, work: &Sorted<Work>) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    for window in &windows {
        let not_before = steps.last().map_or(0, |last| last.ran.start);
        let Some(step) = step_of(*window, work, not_before) else { continue };
        if let Some(last) = steps.last_mut() {
            last.ran.end = step.ran.start;
        }
        steps.push(step);
    }
    mark_pauses(&mut steps, work);
    if steps.is_empty() {
        steps.extend(windows.into_iter().map(Step::on_host));
    }
    steps
}

impl StepMarkers {
    /// `name` is the range's message, without its numbers.
    pub fn observe(&mut self, name: &str, range: Interval) {
        if let Some(sort) = Sort::of(name) {
            self.0.entry((sort, name.into())).or_default().push(range);
        }
    }

    /// It is the mark or range that the user named.
    pub fn observe_named(&mut self, name: &str, range: Interval) {
        self.0.entry((Sort::Named, name.into())).or_default().push(range);
    }

    /// The name of the ranges that win, and their steps. Only ranges that were `recorded` whole count.
    pub fn into_steps(
        self,
        work: &Sorted<Work>,
        recorded: Interval,
    ) -> Option<(String, Vec<Step>)> {
        // Of two optimizers, the one that runs less often has the longer step.
        let chosen = self.0.into_iter().min_by_key(|((sort, _), ranges)| (*sort, ranges.len()));
        let ((sort, name), mut ranges) = chosen?;
        ranges.retain(|range| recorded.start <= range.start && range.end <= recorded.end);
        ranges.sort();
        let mut windows = windows(sort, &ranges, recorded.start);
        // Nothing says where the last of such steps ends.
        let open = windows.last_mut().filter(|_| sort == Sort::Named);
        let open_from = open.map(|last| {
            last.end = last.end.max(recorded.end);
            last.start
        });
        let mut steps = steps_of(windows, work);
        if let Some(last) = steps.last_mut().filter(|last| Some(last.submitted.start) == open_from)
        {
            last.ending = Ending::Last;
        }
        Some((name, steps))
    }
}
