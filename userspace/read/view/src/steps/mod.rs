//! Finds a job's repeating unit, such as a token or an iteration.
//!
//! - `marked`: by a framework's own markers, which win.
//! - `pattern`: where the steps begin without those. `running`: the same for a trace that has no end.
//! - `threads`: those that have loops of their own.

mod marked;
mod pattern;
mod running;
mod threads;

pub use marked::{ROCBLAS_LOG, StepMarkers, is_part_of_step};
pub use running::{NewSteps, RunningSteps};
pub use threads::{Loop, Threads, Waited, loops};

use rocprof_bpf_model::KernelId;
use rocprof_bpf_tape::Sorted;

use crate::{Interval, Work};

/// With fewer, nothing is known to repeat.
pub const MIN_STEPS: usize = 5;
/// A step holds a pause if the job once submits nothing for this long, and for so many usual steps.
const MIN_PAUSE_NS: u64 = 100_000_000;
const MIN_PAUSE_STEPS: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The next step followed, or a marker says where this one ended.
    Next,
    /// The job paused before the next step.
    Pause,
    /// It was the last, so it ends with its last kernel, and its time is no step's time.
    Last,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// From the launch of its first kernel to the launch of the next step's.
    pub submitted: Interval,
    /// From the start of its first kernel to the start of the next step's.
    pub ran: Interval,
    pub kernels: u64,
    /// The sum of their durations.
    pub kernel_ns: u64,
    /// The sum of their [signatures](Work::signature).
    pub signature: u64,
    pub ending: Ending,
}

impl Step {
    /// It is the last until another follows.
    fn beginning_with(first: &Work, not_before: u64) -> Self {
        let start = first.ran.start.max(not_before);
        Self {
            submitted: Interval::new(first.submitted, first.submitted),
            ran: Interval::new(start, start),
            kernels: 0,
            kernel_ns: 0,
            signature: 0,
            ending: Ending::Last,
        }
    }

    /// For a trace that has markers and no kernels.
    fn on_host(range: Interval) -> Self {
        Self {
            submitted: range,
            ran: range,
            kernels: 0,
            kernel_ns: 0,
            signature: 0,
            ending: Ending::Next,
        }
    }

    #[inline]
    fn add(&mut self, kernel: &Work) {
        self.ran.end = self.ran.end.max(kernel.ran.end);
        self.submitted.end = self.ran.end.saturating_add(1).max(self.submitted.start);
        self.kernels += 1;
        self.kernel_ns = self.kernel_ns.saturating_add(kernel.ran.length());
        self.signature = self.signature.wrapping_add(kernel.signature());
    }

    fn end_before(&mut self, next: &Work) {
        self.submitted.end = next.submitted;
        self.ran.end = next.ran.start.max(self.ran.start);
        self.ending = Ending::Next;
    }
}

/// The longest time within the step in which no kernel or copy of the job's was under way.
fn longest_quiet(step: &Step, work: &Sorted<Work>) -> u64 {
    let mut reached = step.submitted.start;
    let mut longest = 0;
    for work in work.between(step.submitted.start, step.submitted.end) {
        longest = longest.max(work.submitted.saturating_sub(reached));
        reached = reached.max(work.ran.end);
    }
    longest.max(step.submitted.end.saturating_sub(reached))
}

/// `work` is one process's. `waits` are when its synchronizations began. The answer is empty if
/// nothing repeats.
pub fn find(work: &Sorted<Work>, waits: &Sorted<u64>) -> Vec<Step> {
    cut_at(pattern::first_kernels(work, waits, pattern::Caution::default()), work)
}

/// The steps that begin with any of these kernels.
pub fn beginning_with(kernels: &[KernelId], work: &Sorted<Work>) -> Vec<Step> {
    let is_first = |work: &Work| work.kernel.is_some_and(|kernel| kernels.contains(&kernel));
    let own = work.iter().filter(Work::is_own_kernel).enumerate();
    cut_at(own.filter(|(_, work)| is_first(work)).map(|(place, _)| place).collect(), work)
}

/// `firsts` has the place of each step's first kernel among the job's own kernels.
fn cut_at(firsts: Vec<usize>, work: &Sorted<Work>) -> Vec<Step> {
    let mut firsts = firsts.into_iter().peekable();
    let mut steps = Vec::<Step>::with_capacity(firsts.len());
    if firsts.peek().is_none() {
        return steps;
    }
    for (place, kernel) in work.iter().filter(Work::is_own_kernel).enumerate() {
        if firsts.next_if_eq(&place).is_some() {
            if let Some(last) = steps.last_mut() {
                last.end_before(&kernel);
            }
            let not_before = steps.last().map_or(0, |last| last.ran.end);
            steps.push(Step::beginning_with(&kernel, not_before));
        }
        if let Some(step) = steps.last_mut() {
            step.add(&kernel);
        }
    }
    mark_pauses(&mut steps, work);
    steps
}

fn mark_pauses(steps: &mut [Step], work: &Sorted<Work>) {
    let usual = median(steps.iter().map(|step| step.ran.length()));
    let least_pause = MIN_PAUSE_NS.max(usual.saturating_mul(MIN_PAUSE_STEPS));
    for step in steps.iter_mut().filter(|step| step.ending == Ending::Next) {
        if step.ran.length() >= least_pause && longest_quiet(step, work) >= least_pause {
            step.ending = Ending::Pause;
        }
    }
}

/// Zero if there are none.
pub fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<_> = values.collect();
    let middle = values.len() / 2;
    if values.is_empty() { 0 } else { *values.select_nth_unstable(middle).1 }
}
