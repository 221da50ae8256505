//! Why a GPU ran none of a process's kernels, between its first and its last.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{
    profile::{Run, WAITS, Wait},
    spans::{Cursor, Spans, Stretch},
};

/// A kernel this short is over before the host can have launched the next.
const SMALL_KERNEL_NS: u64 = 50_000;
/// Beyond these, the host is doing work of its own, or HIP is loading code.
const MAX_BETWEEN_LAUNCHES_NS: u64 = 1_000_000;
const MAX_LAUNCH_GAP_NS: u64 = 20_000_000;
const MIN_RUNS_ALONE: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Use {
    Running,
    NothingLaunched,
    Launching,
    Synchronization,
    Copy,
    Allocation,
    Decode,
    Neighbour,
    Unseen,
}

/// A count of gaps, and their time.
pub type Gaps = (u64, u64);

#[derive(Default)]
pub struct Idle {
    pub window: Stretch,
    pub running: u64,
    pub waits: [u64; WAITS],
    pub nothing_launched: u64,
    /// Its next kernel was waiting while another process's ran.
    pub behind_neighbour: u64,
    /// How much longer its kernels took beside another process's than alone.
    pub slowed_by_neighbour: u64,
    pub between_small_kernels: Gaps,
    pub after_lone_kernels: Gaps,
}

/// What all processes did on a GPU.
pub struct Gpu {
    pub computing: Spans,
    pub shared: Spans,
}

fn slowdown(runs: &[Run], shared: &Spans) -> u64 {
    let mut times = FxHashMap::<_, [(u64, f64); 2]>::default();
    for run in runs {
        let length = run.end - run.start;
        let sums = &mut times.entry(run.kernel).or_default()
            [usize::from(shared.covered((run.start, run.end)) > length / 2)];
        *sums = (sums.0 + 1, sums.1 + length as f64);
    }
    let comparable = times.values().filter(|[alone, _]| alone.0 >= MIN_RUNS_ALONE);
    comparable
        .map(|[alone, beside]| beside.1 - alone.1 / alone.0 as f64 * beside.0 as f64)
        .sum::<f64>() as u64
}

/// Takes out of `pieces` what the set has, and returns how much that is.
fn take(pieces: &mut Vec<Stretch>, spare: &mut Vec<Stretch>, set: &mut Cursor<'_>) -> u64 {
    let mut taken = 0;
    for piece in pieces.drain(..) {
        set.split(
            piece,
            |part, is_in| if is_in { taken += part.1 - part.0 } else { spare.push(part) },
        );
    }
    std::mem::swap(pieces, spare);
    taken
}

impl Idle {
    /// `runs` is in order of start, and not empty.
    pub fn of(runs: &[Run], waits: &[Spans; WAITS], unseen: &Spans, gpu: &Gpu) -> Self {
        let (first, mut idle) = (runs[0].start, Self::default());
        let pending = Spans::of(runs.iter().map(|it| (it.submitted, it.start)).collect());
        let held_up =
            Spans::of(pending.all().iter().flat_map(|it| gpu.computing.within(*it)).collect());
        let [mut unseen, mut held_up, mut pending] =
            [unseen, &held_up, &pending].map(|it| it.cursor(first));
        let mut waits = waits.each_ref().map(|it| it.cursor(first));
        let (mut pieces, mut spare, mut last, mut since_waiting) =
            (Vec::new(), Vec::new(), runs[0], 1);
        for run in &runs[1..] {
            if run.start > last.end {
                pieces.push((last.end, run.start));
                let hidden = take(&mut pieces, &mut spare, &mut unseen);
                let behind = take(&mut pieces, &mut spare, &mut held_up);
                let mut spent = waits.each_mut().map(|it| take(&mut pieces, &mut spare, it));
                spent[Wait::Unseen as usize] += hidden;
                spent[Wait::Launch as usize] += take(&mut pieces, &mut spare, &mut pending);
                let nothing = pieces.drain(..).map(|(from, to)| to - from).sum();
                let was_drained =
                    run.submitted > last.end && spent[Wait::Synchronization as usize] > 0;
                idle.gap(&last, spent, nothing, behind, was_drained.then_some(since_waiting));
                since_waiting *= u64::from(!was_drained);
            }
            since_waiting += 1;
            last = if run.end > last.end { *run } else { last };
        }
        idle.window = (first, last.end);
        idle.running = last.end
            - first
            - idle.waits.iter().sum::<u64>()
            - idle.nothing_launched
            - idle.behind_neighbour;
        idle.slowed_by_neighbour =
            if gpu.shared.all().is_empty() { 0 } else { slowdown(runs, &gpu.shared) };
        idle
    }

    /// `drained_after` counts the kernels that a synchronization in this gap waited for.
    fn gap(
        &mut self,
        before: &Run,
        spent: [u64; WAITS],
        nothing: u64,
        behind: u64,
        drained_after: Option<u64>,
    ) {
        self.waits.iter_mut().zip(spent).for_each(|(sum, more)| *sum += more);
        (self.nothing_launched, self.behind_neighbour) =
            (self.nothing_launched + nothing, self.behind_neighbour + behind);
        let [other @ .., waiting, launching] = spent;
        let kernel = before.end - before.start;
        let (gaps, cost) = match drained_after {
            _ if other.iter().any(|it| *it > 0) => return,
            // Without the wait, the host's own work could have hidden behind the kernel.
            Some(1) => (&mut self.after_lone_kernels, waiting + launching + nothing.min(kernel)),
            None if kernel <= SMALL_KERNEL_NS
                && nothing <= MAX_BETWEEN_LAUNCHES_NS
                && launching <= MAX_LAUNCH_GAP_NS =>
            {
                (&mut self.between_small_kernels, launching + nothing)
            }
            _ => return,
        };
        *gaps = (gaps.0 + 1, gaps.1 + cost);
    }

    pub fn length(&self) -> u64 {
        self.window.1 - self.window.0
    }

    /// They add up to its length.
    pub fn uses(&self) -> [(Use, u64); 9] {
        let [unseen, decode, pageable, tiny, copy, allocation, waiting, launching] = self.waits;
        [
            (Use::Running, self.running),
            (Use::NothingLaunched, self.nothing_launched),
            (Use::Launching, launching),
            (Use::Synchronization, waiting),
            (Use::Copy, pageable + tiny + copy),
            (Use::Allocation, allocation),
            (Use::Decode, decode),
            (Use::Neighbour, self.behind_neighbour),
            (Use::Unseen, unseen),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instant_of_a_gap_has_one_cause() {
        let run = |submitted, start, end| Run { submitted, start, end, kernel: None };
        let runs = [run(0, 0, 100), run(180, 200, 300), run(250, 400, 500), run(590, 600, 610)];
        let mut waits: [Spans; WAITS] = Default::default();
        waits[Wait::Synchronization as usize] = Spans::of(vec![(10, 130)]);
        waits[Wait::Allocation as usize] = Spans::of(vec![(120, 150)]);
        let others = Spans::of(vec![(155, 160), (300, 390)]);
        let gpu = Gpu { computing: others, shared: Spans::default() };
        let idle = Idle::of(&runs, &waits, &Spans::of(vec![(500, 580)]), &gpu);
        assert_eq!(idle.uses().map(|it| it.1), [310, 40, 40, 20, 0, 30, 0, 90, 80]);
    }

    #[test]
    fn a_kernel_that_takes_longer_beside_another_process_is_put_down_to_it() {
        let run =
            |start, length| Run { submitted: start, start, end: start + length, kernel: None };
        let runs: Vec<_> = (0..8).map(|it| run(it * 100, if it < 6 { 40 } else { 70 })).collect();
        assert_eq!(slowdown(&runs, &Spans::of(vec![(600, 800)])), 60);
    }
}
