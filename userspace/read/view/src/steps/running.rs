//! The steps of a running trace, from the latest work of each process.

use rocprof_bpf_model::{ProcessId, Purpose, Status, UntimedWork};
use rustc_hash::FxHashMap;

use super::{
    Ending, MIN_PAUSE_NS, MIN_PAUSE_STEPS, MIN_STEPS, Step, cut_at,
    pattern::{self, Caution},
};
use crate::{Activity, Detail, Work};

/// Of each process, so much is kept between statuses. Five steps must fit into it.
const MAX_KEPT: usize = 1 << 15;
const STEPS_KEPT: usize = 64;
/// A job that has launched kernels for this long, with no wait or copy over the bus, makes none in its steps.
const NEVER_WAITS_NS: u64 = 30_000_000_000;

#[derive(Default)]
struct Latest {
    work: Vec<Work>,
    waits: Vec<u64>,
    has_news: bool,
    /// When the first kernel after the last wait or copy over the bus was submitted.
    unbroken_since: Option<u64>,
    /// Operators are recorded too briefly to mark steps, but a step is longer than a pass that they show.
    longest_pass: usize,
    /// The steps that were submitted before this have been given out.
    given_until: u64,
    /// The times at which windows closed, whose work is still kept. No step reaches past one.
    closings: Vec<u64>,
    /// The mean of the steps that were last given out.
    usual: Option<Usual>,
    /// When the last window closed.
    last_closing: u64,
    /// Until when there was untimed work.
    untimed_until: u64,
}

#[derive(Clone, Copy)]
struct Usual {
    kernels: f64,
    nanoseconds: f64,
}

/// Of one process, since the last status.
#[derive(Default)]
pub struct NewSteps {
    pub timed: Vec<Step>,
    /// Between windows: how many more there were by the count of kernels, and how long they took.
    pub estimated: f64,
    pub estimated_ns: u64,
}

impl Latest {
    fn caution(&self, known: &[Work]) -> Caution {
        let unbroken = self.unbroken_since.zip(known.last());
        let never_waits = unbroken
            .is_some_and(|(since, last)| last.submitted.saturating_sub(since) >= NEVER_WAITS_NS);
        let needed = self.usual.map_or(0.0, |usual| (MIN_STEPS + 1) as f64 * usual.kernels);
        let needs_bursts = !never_waits || (known.len() as f64) < needed;
        Caution { needs_bursts, least_kernels: self.longest_pass }
    }

    /// All that was submitted before `settled` is known.
    fn new_steps(&mut self, settled: u64) -> Vec<Step> {
        self.work.sort_by_key(|work| work.submitted);
        let known = self.work.partition_point(|work| work.submitted < settled);
        self.has_news = known < self.work.len();
        let work = self.work[..known].iter().copied().collect();
        let waits = self.waits.iter().copied().collect();
        let firsts = pattern::first_kernels(&work, &waits, self.caution(&self.work[..known]));
        let mut steps = cut_at(firsts, &work);

        let oldest_step = steps.iter().rev().nth(STEPS_KEPT).map(|step| step.submitted.start);
        let oldest_work = self.work[..known].iter().rev().nth(MAX_KEPT).map(|work| work.submitted);
        let kept_from = oldest_step.max(oldest_work).unwrap_or(0);
        self.work.retain(|work| work.submitted >= kept_from);
        self.waits.retain(|wait| *wait >= kept_from);

        steps
            .retain(|step| step.ending == Ending::Next && step.submitted.start >= self.given_until);
        self.given_until = steps.last().map_or(self.given_until, |step| step.submitted.end);
        steps
    }

    fn note_usual(&mut self, steps: &[Step]) {
        let mean = |of_step: fn(&Step) -> u64| {
            steps.iter().map(|step| of_step(step) as f64).sum::<f64>() / steps.len() as f64
        };
        if !steps.is_empty() {
            self.usual = Some(Usual {
                kernels: mean(|step| step.kernels),
                nanoseconds: mean(|step| step.ran.length()),
            });
        }
    }

    /// The same as `new_steps`, for each window by itself.
    fn steps_of_windows(&mut self, settled: u64) -> NewSteps {
        let mut new = NewSteps::default();
        while let Some(closed) = self.closings.first().copied().filter(|closed| *closed < settled) {
            self.closings.remove(0);
            let steps = self.new_steps(closed);
            self.note_usual(&steps);
            new.timed.extend(steps);
            // A window that showed no step is no ground for an estimate.
            if self.given_until <= std::mem::replace(&mut self.last_closing, closed) {
                self.usual = None;
            }
            self.work.retain(|work| work.submitted >= closed);
            self.waits.retain(|wait| *wait >= closed);
            // The window's two ends have each cut a step, on average in half.
            new.estimated += f64::from(u8::from(self.usual.is_some()));
            new.estimated_ns += self.usual.map_or(0, |usual| usual.nanoseconds as u64);
        }
        if self.has_news {
            let steps = self.new_steps(settled);
            self.note_usual(&steps);
            new.timed.extend(steps);
        }
        new
    }

    fn add_estimates(&mut self, work: &UntimedWork, new: &mut NewSteps) {
        let Some(usual) = self.usual else { return };
        let kernels: f64 = work.kernels.values().map(|count| *count as f64).sum();
        new.estimated += kernels / usual.kernels.max(1.0);
        let longest_wait =
            MIN_PAUSE_NS.max((usual.nanoseconds as u64).saturating_mul(MIN_PAUSE_STEPS));
        for span in work.spans.iter().filter(|_| kernels > 0.0) {
            let is_after_window = work.closings.contains(&span.start);
            let wait = span
                .start
                .0
                .saturating_sub(std::mem::replace(&mut self.untimed_until, span.end().0));
            let wait = if is_after_window || wait > longest_wait { 0 } else { wait };
            new.estimated_ns =
                new.estimated_ns.saturating_add(wait).saturating_add(span.nanoseconds);
        }
    }

    fn add_wait(&mut self, time: u64) {
        // A job that only waits must not fill the memory.
        if self.waits.len() >= 2 * MAX_KEPT && !self.has_news {
            self.waits.drain(..MAX_KEPT);
        }
        self.waits.push(time);
        self.unbroken_since = None;
    }

    #[inline]
    fn add_work(&mut self, work: Work) {
        self.unbroken_since =
            self.unbroken_since.or(Some(work.submitted)).filter(|_| !work.crosses_bus);
        // Modules are known only in windows of operators, and a step is the same outside those.
        self.work.push(Work { module: 0, ..work });
        self.has_news = true;
    }
}

#[derive(Default)]
pub struct RunningSteps(FxHashMap<ProcessId, Latest>);

impl RunningSteps {
    #[inline]
    pub fn observe(&mut self, activity: &Activity<'_>) {
        if let Detail::Call(call, function) = activity.detail {
            if function.purpose == Purpose::Synchronize {
                self.0.entry(activity.process.id).or_default().add_wait(call.span.start.0);
            }
        } else if let Some(work) = Work::of(activity) {
            self.0.entry(activity.process.id).or_default().add_work(work);
        }
    }

    /// The steps that have ended since the last status, but for those that hold a pause.
    pub fn since_last(&mut self, status: &Status) -> Vec<(ProcessId, NewSteps)> {
        for work in &status.operator_work {
            let latest = self.0.entry(work.process).or_default();
            latest.longest_pass = latest.longest_pass.max(work.longest_pass);
        }
        let mut all = Vec::new();
        self.0.retain(|process, latest| {
            let goes_on = status.processes.contains(process);
            let untimed = status
                .untimed
                .iter()
                .find(|work| work.process == *process && !work.kernels.is_empty());
            latest
                .closings
                .extend(untimed.iter().flat_map(|work| &work.closings).map(|time| time.0));
            let mut new =
                latest.steps_of_windows(if goes_on { status.settled().0 } else { u64::MAX });
            untimed.inspect(|work| latest.add_estimates(work, &mut new));
            all.push((*process, new));
            goes_on
        });
        all
    }
}

#[cfg(test)]
mod tests {
    use rocprof_bpf_model::KernelId;

    use super::*;
    use crate::Interval;

    /// Each letter is a kernel, and each `|` a wait. There is a status after each ten. Gives the
    /// number of kernels in each step.
    fn steps_of(job: &str, letter_ns: u64, longest_pass: usize) -> Vec<u64> {
        let mut latest = Latest { longest_pass, ..Latest::default() };
        let mut steps = Vec::new();
        for (place, letter) in (1..).zip(job.chars()) {
            let submitted = place * letter_ns;
            let ran = Interval::new(submitted, submitted + letter_ns);
            let kernel = Some(KernelId(letter.into()));
            match letter {
                '|' => latest.add_wait(submitted),
                _ => latest.add_work(Work { submitted, ran, kernel, ..Work::default() }),
            }
            if place % 10 == 0 {
                steps.extend(latest.steps_of_windows(submitted + 1).timed);
            }
        }
        steps.iter().map(|step| step.kernels).collect()
    }

    #[test]
    fn the_layers_of_a_step_that_outlasts_many_statuses_are_no_steps() {
        let step = format!("e{}h|", "ab".repeat(20));
        assert_eq!(steps_of(&step.repeat(10), 100_000_000, 0), [42; 9]);
    }

    #[test]
    fn an_optimizer_that_waits_for_each_parameter_makes_no_steps() {
        let step = format!("eabcdh{}", "uv|".repeat(8));
        let steps = steps_of(&step.repeat(10), 1_000_000, 16);
        assert_eq!(steps, [22; 9]);
    }

    #[test]
    fn a_job_that_never_waits_has_its_steps_once_that_is_clear() {
        let job = "eabababah".repeat(20);
        assert_eq!(steps_of(&job, 100_000_000, 0), [0; 0]);
        assert_eq!(steps_of(&job.repeat(3), 100_000_000, 0), [9; 59]);
    }
}
