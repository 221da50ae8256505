//! One process's work and waits in order of time, and its steps.

use std::collections::BTreeMap;

use rocprof_bpf_model::{AgentId, KernelId, ProcessId};
use rocprof_bpf_tape::{Sorted, Tape};
use rocprof_bpf_view::{
    Distribution, Interval, Role, Spans, Started, Work,
    idle::{OnHost, Wait},
    steps::{self, Ending, Loop, Step, Threads, Waited},
};
use rustc_hash::FxHashSet;

use super::host::{Executable, Failure, Host, Read};

/// The place, among a process's loops, of the one with the most GPU time.
pub const MAIN_LOOP: usize = 0;

/// A process's timed kernels on one GPU.
pub struct Kernels {
    /// Those that do the job's own work.
    pub own: Sorted<Started>,
    /// When any of those ran.
    pub running: Spans,
    /// The time in which a collective ran, and the part of it in which another kernel ran too.
    pub collective_ns: u64,
    pub collective_hidden_ns: u64,
    /// When one of them had been submitted, and had not started.
    pub pending: Spans,
    /// When one ran that only copies, fills or decodes.
    pub helpers: Spans,
}

/// What becomes [`Kernels`]. It is given them in the order of their submission.
#[derive(Default)]
struct KernelTapes {
    own: Tape<Started>,
    pending: Spans,
    helpers: Tape<Interval>,
}

impl KernelTapes {
    #[inline]
    fn add(&mut self, kernel: Work) {
        if kernel.is_own_kernel() {
            self.own.push(Started(kernel));
            self.pending.push(Interval::new(kernel.submitted, kernel.ran.start));
        } else {
            self.helpers.push(kernel.ran);
        }
    }

    fn finish(mut self) -> Kernels {
        let own = self.own.take_sorted();
        let mut running = Spans::default();
        let mut computing_ns = 0;
        let mut computed_until = 0;
        let mut collectives = Spans::default();
        for Started(kernel) in own.iter() {
            running.push(kernel.ran);
            if kernel.role == Role::Collective {
                collectives.push(kernel.ran);
            } else {
                computing_ns += kernel.ran.end.saturating_sub(kernel.ran.start.max(computed_until));
                computed_until = kernel.ran.end.max(computed_until);
            }
        }
        let helpers = self.helpers.into();
        let collective_ns = collectives.total();
        let collective_hidden_ns = collective_ns - (running.total() - computing_ns);
        Kernels {
            own,
            running,
            collective_ns,
            collective_hidden_ns,
            pending: self.pending,
            helpers,
        }
    }
}

/// Of the work that a process submitted in some time. The kernels are its own.
#[derive(Default)]
pub struct Sums {
    pub kernels: u64,
    pub kernel_ns: u64,
    pub copies: u64,
    pub graph_launches: u64,
    pub graph_kernels: u64,
}

pub struct Timeline {
    pub process: ProcessId,
    /// What was on its tapes has moved out of it, into the fields below.
    pub host: Host,
    pub work: Sorted<Work>,
    pub on_host: OnHost,
    pub errors: BTreeMap<Failure, Sorted<Interval>>,
    pub executables: Sorted<Executable>,
    pub reads: Sorted<Read>,
    synchronizations: Sorted<Waited>,
    pub gpus: BTreeMap<AgentId, Kernels>,
    /// When any of its kernels ran, on any GPU.
    pub busy: Spans,
    /// From the start of its own kernels to their end.
    pub first_kernel_to_last: Option<Interval>,
    /// When it last submitted a kernel.
    pub last_launch: Option<u64>,
    pub launches_graphs: bool,
    /// There is at least one, which may have no steps. The one with the most GPU time is first.
    pub loops: Vec<Loop>,
    /// The name of the ranges that mark its steps.
    pub step_marker: Option<String>,
    /// How many of each loop's first steps are slow, or unlike the rest.
    warm_up_steps: Vec<usize>,
}

fn count_warm_up(steps: &[Step]) -> usize {
    let times: Distribution = steps.iter().map(|step| step.ran.length()).collect();
    let limit = times.summary().outlier_limit();
    let kernels = steps::median(steps.iter().map(|step| step.kernels));
    let is_unusual =
        |step: &&Step| step.ran.length() > limit || step.kernels.abs_diff(kernels) > kernels / 4;
    steps.iter().take_while(is_unusual).count()
}

/// JAX waits for its own condition, which a host function signals. That counts as a wait, once,
/// if the process then submits nothing until all its work has ended.
fn waits_through(host_functions: &Sorted<Waited>, work: &Sorted<Work>) -> Vec<Waited> {
    let mut waits = Vec::new();
    let mut later_functions = host_functions.iter().peekable();
    let mut all_ended = 0;
    for next in work.iter() {
        if later_functions.peek().is_none() {
            break;
        }
        let queued = std::iter::from_fn(|| later_functions.next_if(|it| it.time < next.submitted));
        waits.extend(queued.last().filter(|_| next.submitted >= all_ended));
        all_ended = all_ended.max(next.ran.end);
    }
    waits.extend(later_functions.last());
    waits
}

impl Timeline {
    /// `unseen` and `recorded` are of the whole host. Each of `first_kernels` begins a step.
    pub(super) fn of(
        process: ProcessId,
        mut host: Host,
        unseen: &[(Wait, Interval)],
        recorded: Interval,
        first_kernels: &[KernelId],
    ) -> Self {
        host.busy.finish();
        for (how, when) in unseen {
            host.waits[*how as usize].push(*when);
        }
        let work = host.work.take_sorted();
        let waits = host.waits.each_mut().map(Tape::take_sorted);
        host.synchronizations.extend(waits_through(&host.host_functions.take_sorted(), &work));
        let synchronizations = host.synchronizations.take_sorted();
        let (step_marker, marked) =
            std::mem::take(&mut host.step_markers).into_steps(&work, recorded).unzip();
        let by_kernel = || {
            let steps =
                (!first_kernels.is_empty()).then(|| steps::beginning_with(first_kernels, &work));
            steps.filter(|steps| !steps.is_empty())
        };
        let loops = match marked.or_else(by_kernel) {
            Some(steps) => vec![Loop { threads: Threads::ALL, steps }],
            None if host.has_several_launchers => steps::loops(&work, &synchronizations),
            None => vec![Loop::of_all_threads(&work, &synchronizations)],
        };
        let warm_up = |one: &Loop| if host.began_in_trace { count_warm_up(&one.steps) } else { 0 };
        let errors = std::mem::take(&mut host.errors).into_iter();
        let mut timeline = Self {
            process,
            work,
            on_host: OnHost {
                waits: waits.map(|wait| Spans::of_sorted(wait.iter())),
                loads: std::mem::take(&mut host.loads).into(),
            },
            errors: errors.map(|(what, mut calls)| (what, calls.take_sorted())).collect(),
            executables: host.executables.take_sorted(),
            reads: host.reads.take_sorted(),
            synchronizations,
            gpus: BTreeMap::new(),
            busy: Spans::default(),
            first_kernel_to_last: None,
            last_launch: None,
            launches_graphs: false,
            warm_up_steps: loops.iter().map(warm_up).collect(),
            loops,
            step_marker,
            host,
        };
        timeline.sort_kernels_by_gpu();
        timeline
    }

    fn sort_kernels_by_gpu(&mut self) {
        let mut gpus = BTreeMap::<_, KernelTapes>::new();
        let mut on_unknown_gpus = Tape::default();
        for work in self.work.iter() {
            self.launches_graphs |= work.graph_launch.is_some();
            if !work.is_copy() {
                self.last_launch = Some(work.submitted);
            }
            if work.is_own_kernel() {
                let so_far = self.first_kernel_to_last.get_or_insert(work.ran);
                *so_far =
                    Interval::new(so_far.start.min(work.ran.start), so_far.end.max(work.ran.end));
            }
            match work.gpu {
                _ if !work.keeps_gpu_busy() => {}
                Some(gpu) => gpus.entry(gpu).or_default().add(work),
                None => on_unknown_gpus.push(work.ran),
            }
        }
        self.gpus = gpus.into_iter().map(|(gpu, tapes)| (gpu, tapes.finish())).collect();
        let on_known_gpus =
            self.gpus.values().flat_map(|kernels| [&kernels.running, &kernels.helpers]);
        self.busy = Spans::union(on_known_gpus.chain([&on_unknown_gpus.into()]));
    }

    pub fn submitted_in(&self, window: Interval, threads: &Threads) -> impl Iterator<Item = Work> {
        self.work.between(window.start, window.end).filter(|work| threads.has(work.thread))
    }

    pub fn sums_of(&self, submitted: Interval, threads: &Threads) -> Sums {
        let mut sums = Sums::default();
        let mut last_launch = None;
        let mut launches = FxHashSet::default();
        for work in self.submitted_in(submitted, threads) {
            sums.copies += u64::from(work.is_copy());
            if work.is_own_kernel() {
                sums.kernels += 1;
                sums.kernel_ns = sums.kernel_ns.saturating_add(work.ran.length());
                sums.graph_kernels += u64::from(work.graph_launch.is_some());
                if std::mem::replace(&mut last_launch, work.graph_launch) != work.graph_launch {
                    launches.extend(work.graph_launch);
                }
            }
        }
        Sums { graph_launches: launches.len() as u64, ..sums }
    }

    /// `None` if some may not have been traced.
    pub fn waits_in(&self, window: Interval, threads: &Threads) -> Option<u64> {
        let all = self.synchronizations.between(window.start, window.end);
        let count = all.filter(|wait| threads.has(wait.thread)).count() as u64;
        let may_lack_some = self.on_host.of(Wait::UntracedCall).covered(window) > 0;
        (!may_lack_some).then_some(count)
    }

    /// The part of `spans`, within the window, in which its queues were evicted.
    pub fn evicted_within(&self, spans: &Spans, window: Interval) -> u64 {
        let mut spans = spans.cursor();
        self.on_host.of(Wait::Evicted).within(window).map(|part| spans.covered(part)).sum()
    }

    /// The time of the window that was neither filtered out nor hidden from the trace.
    pub fn seen_of(&self, window: Interval) -> u64 {
        let missing = [Wait::FilteredOut, Wait::Unseen].map(|how| self.on_host.of(how));
        missing.iter().fold(window.length(), |rest, set| rest.saturating_sub(set.covered(window)))
    }

    /// From a loop's first kernel until its steps have settled. A process that was running already has none.
    pub fn warm_up(&self, of_loop: usize) -> Interval {
        let Loop { threads, steps } = &self.loops[of_loop];
        let first = self.submitted_in(Interval::ALWAYS, threads).find(Work::is_own_kernel);
        let settled = steps.get(self.warm_up_steps[of_loop]).map(|step| step.ran.start);
        match first.zip(settled).filter(|_| self.host.began_in_trace) {
            Some((first, settled)) => Interval::new(first.ran.start.min(settled), settled),
            None => Interval::default(),
        }
    }

    pub fn warm_up_steps(&self, of_loop: usize) -> usize {
        self.warm_up_steps[of_loop]
    }

    /// Those after the warm-up that were traced whole and end so, with their numbers from 1.
    pub fn steps_ending_in(
        &self,
        of_loop: usize,
        ending: Ending,
    ) -> impl Iterator<Item = (usize, &Step)> {
        let settled = (1..).zip(&self.loops[of_loop].steps).skip(self.warm_up_steps[of_loop]);
        settled.filter(move |(_, step)| {
            step.ending == ending && self.seen_of(step.ran) == step.ran.length()
        })
    }
}
