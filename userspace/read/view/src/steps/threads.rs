//! Tells apart the threads of a process that have loops of their own.
//!
//! PyTorch's backward thread is in its main thread's loop, and the threads of a pool take turns at
//! one. So a thread is set apart only if it does not keep pace with the process's steps, and either
//! launches kernels of its own or launches while another's are under way.

use std::cmp::Reverse;

use rocprof_bpf_model::{Definitions, ThreadId};
use rocprof_bpf_tape::{Item, Sorted};
use rustc_hash::FxHashMap;

use super::{Step, find};
use crate::Work;

/// Only so many of the threads that launch the most are tried, since each takes a search.
const MAX_TRIED: usize = 16;
/// A thread works beside others if it launches one kernel in so many while theirs are under way.
const ONE_BESIDE_IN: u64 = 10;

/// When a thread began a synchronization.
#[derive(Clone, Copy)]
pub struct Waited {
    pub time: u64,
    pub thread: ThreadId,
}

impl Item for Waited {
    type Words = [u64; 2];

    fn key(&self) -> u64 {
        self.time
    }

    fn to_words(&self) -> Self::Words {
        [self.time, self.thread.0.into()]
    }

    fn from_words([time, thread]: Self::Words) -> Self {
        Self { time, thread: ThreadId(thread as u32) }
    }
}

#[derive(Clone, Debug)]
pub enum Threads {
    AllBut(Vec<ThreadId>),
    Only(ThreadId),
}

impl Threads {
    pub const ALL: Self = Self::AllBut(Vec::new());

    /// The host's id of the thread, if it is a single one.
    pub fn only_tid(&self, definitions: &Definitions) -> Option<u32> {
        let Self::Only(id) = self else { return None };
        Some(definitions.threads.get(id)?.tid.host)
    }

    #[inline]
    pub fn has(&self, thread: ThreadId) -> bool {
        match self {
            Self::AllBut(others) => !others.contains(&thread),
            Self::Only(own) => *own == thread,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Loop {
    pub threads: Threads,
    pub steps: Vec<Step>,
}

impl Loop {
    pub fn of_all_threads(work: &Sorted<Work>, waits: &Sorted<Waited>) -> Self {
        let waits = waits.iter().map(|wait| wait.time).collect();
        Self { threads: Threads::ALL, steps: find(work, &waits) }
    }

    fn of(threads: Threads, work: &Sorted<Work>, waits: &Sorted<Waited>) -> Self {
        let work = work.iter().filter(|work| threads.has(work.thread)).collect();
        let waits = waits.iter().filter(|wait| threads.has(wait.thread)).collect();
        Self { threads, ..Self::of_all_threads(&work, &waits) }
    }
}

#[derive(Default)]
struct Launcher {
    kernels: u64,
    beside_others: u64,
    by_kernel: FxHashMap<u64, u64>,
    /// The step of the process in which it last launched, and its kernels in that and the one before.
    step: usize,
    in_step: u64,
    in_step_before: u64,
    /// Those in which it launched as many as in the one before.
    even_steps: usize,
}

impl Launcher {
    fn enter(&mut self, step: usize) {
        self.even_steps += usize::from(self.in_step > 0 && self.in_step == self.in_step_before);
        self.in_step_before = if step == self.step + 1 { self.in_step } else { 0 };
        self.in_step = 0;
        self.step = step;
    }
}

fn launchers(work: &Sorted<Work>, steps: &[Step]) -> FxHashMap<ThreadId, Launcher> {
    let mut launchers = FxHashMap::<_, Launcher>::default();
    let mut step = 0;
    let mut ends_last = Work::default();
    for kernel in work.iter().filter(Work::is_own_kernel) {
        while steps.get(step).is_some_and(|next| next.submitted.start <= kernel.submitted) {
            step += 1;
        }
        let launcher = launchers.entry(kernel.thread).or_default();
        if launcher.step != step {
            launcher.enter(step);
        }
        launcher.in_step += 1;
        launcher.kernels += 1;
        *launcher.by_kernel.entry(kernel.identity()).or_default() += 1;
        let is_beside = ends_last.thread != kernel.thread && ends_last.ran.end > kernel.submitted;
        launcher.beside_others += u64::from(is_beside);
        if kernel.ran.end > ends_last.ran.end {
            ends_last = kernel;
        }
    }
    launchers
}

fn independent_threads(work: &Sorted<Work>, steps: &[Step]) -> Vec<ThreadId> {
    let launchers = launchers(work, steps);
    let mut users = FxHashMap::<_, usize>::default();
    for kernel in launchers.values().flat_map(|launcher| launcher.by_kernel.keys()) {
        *users.entry(*kernel).or_default() += 1;
    }
    let is_independent = |launcher: &Launcher| {
        let own = launcher.by_kernel.iter().filter(|(kernel, _)| users[kernel] == 1);
        let has_own_kernels = 2 * own.map(|(_, count)| count).sum::<u64>() > launcher.kernels;
        let works_beside = ONE_BESIDE_IN * launcher.beside_others > launcher.kernels;
        let keeps_pace = !steps.is_empty() && 2 * (launcher.even_steps + 2) > steps.len();
        !keeps_pace && (has_own_kernels || works_beside)
    };
    let mut found: Vec<_> = launchers.iter().filter(|(_, one)| is_independent(one)).collect();
    found.sort_by_key(|(thread, launcher)| (Reverse(launcher.kernels), **thread));
    found.into_iter().take(MAX_TRIED).map(|(thread, _)| *thread).collect()
}

/// There is at least one, and the one with the most GPU time is first.
pub fn loops(work: &Sorted<Work>, waits: &Sorted<Waited>) -> Vec<Loop> {
    let together = Loop::of_all_threads(work, waits);
    let mut loops = Vec::new();
    let mut set_apart = Vec::new();
    for thread in independent_threads(work, &together.steps) {
        let own = Loop::of(Threads::Only(thread), work, waits);
        if !own.steps.is_empty() {
            set_apart.push(thread);
            loops.push(own);
        }
    }
    if loops.is_empty() {
        return vec![together];
    }
    loops.push(Loop::of(Threads::AllBut(set_apart), work, waits));
    loops.retain(|one| !one.steps.is_empty());
    let gpu_time =
        |one: &Loop| one.steps.iter().map(|step| u128::from(step.kernel_ns)).sum::<u128>();
    loops.sort_by_key(|one| Reverse(gpu_time(one)));
    loops
}
