//! How long a process's steps have lately been.

use std::collections::VecDeque;

use rocprof_bpf_model::Time;
use rocprof_bpf_view::steps::Step;

const STEPS_KEPT: usize = 15;
/// A loop has stopped if no step has ended for this long, and for so many usual steps.
const MIN_STOP_NS: u64 = 3_000_000_000;
const MIN_STOP_STEPS: u64 = 3;

#[derive(Default)]
pub struct Pace {
    lengths: VecDeque<u64>,
    last_end: Time,
}

impl Pace {
    pub fn add(&mut self, step: &Step) {
        if self.lengths.len() == STEPS_KEPT {
            self.lengths.pop_front();
        }
        self.lengths.push_back(step.ran.length());
        self.last_end = Time(step.ran.end);
    }

    /// The median.
    pub fn step_ns(&self, now: Time) -> Option<u64> {
        let mut lengths = Vec::from_iter(self.lengths.iter().copied());
        lengths.sort_unstable();
        let median = *lengths.get(lengths.len() / 2)?;
        let longest_wait = median.saturating_mul(MIN_STOP_STEPS).max(MIN_STOP_NS);
        (now.since(self.last_end) < longest_wait).then_some(median)
    }
}
