//! Why a GPU ran none of a process's kernels, between its first and its last.

use rocprof_bpf_view::{Cursor, Interval, Spans};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::profile::{Run, WAITS, Wait};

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

#[derive(Clone, Copy, Default)]
pub struct CountedTime {
    pub count: u64,
    pub nanoseconds: u64,
}

impl CountedTime {
    fn add(&mut self, nanoseconds: u64) {
        self.count += 1;
        self.nanoseconds = self.nanoseconds.saturating_add(nanoseconds);
    }
}

#[derive(Default)]
pub struct Idle {
    pub window: Interval,
    pub running: u64,
    pub waits: [u64; WAITS],
    pub nothing_launched: u64,
    /// Its next kernel was waiting while another process's ran.
    pub behind_neighbour: u64,
    /// How much longer its kernels took beside another process's than alone.
    pub slowed_by_neighbour: u64,
    pub between_small_kernels: CountedTime,
    pub after_lone_kernels: CountedTime,
    /// Of `nothing_launched`: in the gaps in which kernels were loaded, and in the loading itself.
    pub around_loads: CountedTime,
    pub loading: u64,
    /// Of `nothing_launched`: what none of those explains.
    pub elsewhere: u64,
}

/// What all processes did on a GPU.
pub struct Occupancy {
    pub computing: Spans,
    /// When two or more were computing.
    pub shared: Spans,
}

fn slowdown(runs: &[Run], shared: &Spans) -> u64 {
    let mut times = FxHashMap::<_, (CountedTime, CountedTime)>::default();
    for run in runs {
        let length = run.interval().length();
        let (alone, beside) = times.entry(run.kernel).or_default();
        if shared.covered(run.interval()) > length / 2 {
            beside.add(length);
        } else {
            alone.add(length);
        }
    }
    let mut slower_by = 0.0;
    for (alone, beside) in times.values().filter(|(alone, _)| alone.count >= MIN_RUNS_ALONE) {
        let mean_alone = alone.nanoseconds as f64 / alone.count as f64;
        slower_by += beside.nanoseconds as f64 - mean_alone * beside.count as f64;
    }
    slower_by as u64
}

/// The parts of a gap that have no cause yet.
#[derive(Default)]
struct Unexplained {
    parts: Vec<Interval>,
    /// Kept only so that no gap needs an allocation.
    spare: Vec<Interval>,
}

impl Unexplained {
    /// Takes out what the set has, and returns how much that is.
    fn take(&mut self, set: &mut Cursor<'_>) -> u64 {
        if self.parts.is_empty() || set.is_exhausted() {
            return 0;
        }
        let mut taken = 0;
        for part in self.parts.drain(..) {
            set.split(part, |piece, is_in_set| {
                if is_in_set {
                    taken += piece.length();
                } else {
                    self.spare.push(piece);
                }
            });
        }
        std::mem::swap(&mut self.parts, &mut self.spare);
        taken
    }
}

/// One gap between kernels, divided among its causes.
struct Gap {
    waits: [u64; WAITS],
    behind_neighbour: u64,
    nothing_launched: u64,
    /// Of `nothing_launched`.
    loading: u64,
}

/// The sets of instants that can explain a gap, in the order in which they are tried.
struct Causes<'a> {
    unseen: Cursor<'a>,
    behind_neighbour: Cursor<'a>,
    waits: [Cursor<'a>; WAITS],
    /// A kernel had been submitted, and had not started.
    pending: Cursor<'a>,
    loads: Cursor<'a>,
    unexplained: Unexplained,
}

impl Causes<'_> {
    fn divide(&mut self, gap: Interval) -> Gap {
        let unexplained = &mut self.unexplained;
        unexplained.parts.push(gap);
        let unseen = unexplained.take(&mut self.unseen);
        let behind_neighbour = unexplained.take(&mut self.behind_neighbour);
        let mut waits = self.waits.each_mut().map(|wait| unexplained.take(wait));
        waits[Wait::Unseen as usize] += unseen;
        waits[Wait::Launch as usize] += unexplained.take(&mut self.pending);
        let loading = unexplained.take(&mut self.loads);
        let rest: u64 = unexplained.parts.drain(..).map(Interval::length).sum();
        Gap { waits, behind_neighbour, nothing_launched: loading + rest, loading }
    }
}

impl Idle {
    /// `runs` is in order of start, and not empty.
    pub fn of(
        runs: &[Run],
        waits: &[Spans; WAITS],
        loads: &Spans,
        unseen: &Spans,
        gpu: &Occupancy,
    ) -> Self {
        let first_start = runs[0].start;
        let pending: Spans =
            runs.iter().map(|run| Interval::new(run.submitted, run.start)).collect();
        let behind_neighbour: Spans =
            pending.intervals().iter().flat_map(|wait| gpu.computing.within(*wait)).collect();
        let mut causes = Causes {
            unseen: unseen.cursor(first_start),
            behind_neighbour: behind_neighbour.cursor(first_start),
            waits: waits.each_ref().map(|wait| wait.cursor(first_start)),
            pending: pending.cursor(first_start),
            loads: loads.cursor(first_start),
            unexplained: Unexplained::default(),
        };
        let mut idle = Self::default();
        let mut last_to_end = runs[0];
        let mut runs_since_drained = 1;
        for run in &runs[1..] {
            if run.start > last_to_end.end {
                let gap = causes.divide(Interval::new(last_to_end.end, run.start));
                let was_drained = run.submitted > last_to_end.end
                    && gap.waits[Wait::Synchronization as usize] > 0;
                idle.add_gap(&gap, &last_to_end, was_drained.then_some(runs_since_drained));
                if was_drained {
                    runs_since_drained = 0;
                }
            }
            runs_since_drained += 1;
            if run.end > last_to_end.end {
                last_to_end = *run;
            }
        }
        idle.window = Interval::new(first_start, last_to_end.end);
        idle.running = runs.iter().map(Run::interval).collect::<Spans>().total();
        if !gpu.shared.intervals().is_empty() {
            idle.slowed_by_neighbour = slowdown(runs, &gpu.shared);
        }
        idle
    }

    /// `drained_after` counts the kernels that a synchronization in this gap waited for.
    fn add_gap(&mut self, gap: &Gap, before: &Run, drained_after: Option<u64>) {
        for (sum, more) in self.waits.iter_mut().zip(gap.waits) {
            *sum += more;
        }
        self.nothing_launched += gap.nothing_launched;
        self.behind_neighbour += gap.behind_neighbour;
        if gap.loading > 0 {
            self.loading += gap.loading;
            return self.around_loads.add(gap.nothing_launched);
        }
        self.elsewhere += gap.nothing_launched;
        let [other_waits @ .., synchronizing, launching] = gap.waits;
        if other_waits.iter().any(|time| *time > 0) {
            return;
        }
        let kernel = before.interval().length();
        let is_launch_bound = kernel <= SMALL_KERNEL_NS
            && gap.nothing_launched <= MAX_BETWEEN_LAUNCHES_NS
            && launching <= MAX_LAUNCH_GAP_NS;
        match drained_after {
            // Without the wait, the host's own work could have hidden behind the kernel.
            Some(1) => {
                let hidden = gap.nothing_launched.min(kernel);
                self.elsewhere -= hidden;
                self.after_lone_kernels.add(synchronizing + launching + hidden)
            }
            None if is_launch_bound => {
                self.elsewhere -= gap.nothing_launched;
                self.between_small_kernels.add(launching + gap.nothing_launched)
            }
            _ => {}
        }
    }

    pub fn length(&self) -> u64 {
        self.window.length()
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

    fn spans(bounds: &[(u64, u64)]) -> Spans {
        bounds.iter().map(|(start, end)| Interval::new(*start, *end)).collect()
    }

    #[test]
    fn each_instant_of_a_gap_has_one_cause() {
        let run = |submitted, start, end| Run { submitted, start, end, kernel: None };
        let runs = [run(0, 0, 100), run(180, 200, 300), run(250, 400, 500), run(590, 600, 610)];
        let mut waits: [Spans; WAITS] = Default::default();
        waits[Wait::Synchronization as usize] = spans(&[(10, 130)]);
        waits[Wait::Allocation as usize] = spans(&[(120, 150)]);
        let others = spans(&[(155, 160), (300, 390)]);
        let gpu = Occupancy { computing: others, shared: Spans::default() };
        let idle = Idle::of(&runs, &waits, &Spans::default(), &spans(&[(500, 580)]), &gpu);
        assert_eq!(idle.uses().map(|it| it.1), [310, 40, 40, 20, 0, 30, 0, 90, 80]);
    }

    #[test]
    fn a_kernel_that_takes_longer_beside_another_process_is_put_down_to_it() {
        let run =
            |start, length| Run { submitted: start, start, end: start + length, kernel: None };
        let runs: Vec<_> =
            (0..8).map(|index| run(index * 100, if index < 6 { 40 } else { 70 })).collect();
        assert_eq!(slowdown(&runs, &spans(&[(600, 800)])), 60);
    }
}
