//! Estimates the work that a running trace has only counted, between its windows.
//!
//! Each untimed kernel is taken to be like the mean of the kernels that were lately timed on its GPU.
//! Counts are scaled and not times, so it does not matter how much a window slowed the job.

use rocprof_bpf_model::{AgentId, Direction, KernelId, ProcessId, Status, UntimedWork};
use rustc_hash::FxHashMap;

use crate::{
    Activity, Detail, Interval, Spans,
    window::{Amount, Usage},
};

/// What was timed counts for half after so many more have been.
const MEMORY: f64 = 10_000.0;
/// A kind of work is forgotten once it is as rare as this.
const MIN_SHARE: f64 = 1e-7;
/// Work is counted as it is submitted, and a queue holds no more than this of it.
const MAX_QUEUED_NS: f64 = 10e9;

/// What is counted apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Queues(AgentId),
    CopyEngines,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Kernel(Option<KernelId>),
    Copy(Direction),
}

/// A count, nanoseconds and bytes.
type Sums = [f64; 3];

#[derive(Default)]
struct Timed {
    count: f64,
    busy_ns: f64,
    /// Each with the fraction of one that its estimates have left over.
    kinds: FxHashMap<(Option<AgentId>, Kind), (Sums, f64)>,
    /// Busy time that has been estimated, and has had no time to pass in yet.
    queued_ns: f64,
}

#[derive(Default)]
struct SinceStatus {
    kinds: FxHashMap<(Option<AgentId>, Kind), Sums>,
    busy: Vec<Interval>,
}

#[derive(Default)]
pub struct Estimator {
    timed: FxHashMap<(ProcessId, Source), Timed>,
    since_status: FxHashMap<(ProcessId, Source), SinceStatus>,
}

fn add_to(sums: &mut Sums, more: Sums) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

impl Timed {
    fn learn(&mut self, SinceStatus { kinds, busy }: SinceStatus) {
        let count: f64 = kinds.values().map(|[count, ..]| count).sum();
        let kept = MEMORY / (MEMORY + count);
        self.count = self.count * kept + count;
        self.busy_ns =
            self.busy_ns * kept + Spans::of(busy).covered(Interval::new(0, u64::MAX)) as f64;
        self.kinds.values_mut().for_each(|(sums, _)| *sums = sums.map(|sum| sum * kept));
        kinds
            .into_iter()
            .for_each(|(key, sums)| add_to(&mut self.kinds.entry(key).or_default().0, sums));
        self.kinds.retain(|_, ([count, ..], _)| *count > MIN_SHARE * self.count);
    }

    fn estimate(&mut self, count: u64, usage: &mut Usage) {
        let scale = count as f64 / self.count;
        for ((gpu, kind), (sums, remainder)) in &mut self.kinds {
            let [count, nanoseconds, bytes] = sums.map(|sum| sum * scale);
            let whole = (*remainder + count) as u64;
            *remainder = (*remainder + count).fract();
            let on_gpu = usage.gpus.entry(*gpu).or_default();
            let amount = match *kind {
                Kind::Kernel(kernel) => on_gpu.kernels.entry(kernel).or_default(),
                Kind::Copy(direction) => on_gpu.copies.entry(direction).or_default(),
            };
            let nanoseconds = nanoseconds as u64;
            amount.add(Amount {
                count: whole,
                estimated: whole,
                nanoseconds,
                bytes: bytes as u64,
                recent_ns: nanoseconds,
            });
        }
        self.queued_ns = (self.queued_ns + self.busy_ns * scale).min(MAX_QUEUED_NS);
    }

    /// A GPU is busy for no longer than it had work.
    fn take_busy_ns(&mut self, work: &UntimedWork) -> u64 {
        let available = work.spans.iter().map(|span| span.nanoseconds as f64).sum();
        let busy_ns = self.queued_ns.min(available);
        self.queued_ns -= busy_ns;
        busy_ns as u64
    }
}

impl Estimator {
    #[inline]
    pub fn observe(&mut self, activity: &Activity<'_>) {
        let Some(nanoseconds) = activity.duration() else { return };
        let gpu = activity.agent();
        let (source, kernel) = match (activity.detail, gpu) {
            (Detail::Kernel(dispatch), Some(gpu)) => (Source::Queues(gpu), dispatch.kernel),
            (Detail::Copy(_), _) => (Source::CopyEngines, None),
            _ => return,
        };
        let transfer = activity.transfer();
        let kind = transfer.as_ref().map_or(Kind::Kernel(kernel), |it| Kind::Copy(it.direction));
        let bytes = transfer.map_or(0, |it| it.bytes);
        let recent = self.since_status.entry((activity.process.id, source)).or_default();
        add_to(
            recent.kinds.entry((gpu, kind)).or_default(),
            [1.0, nanoseconds as f64, bytes as f64],
        );
        recent.busy.extend(activity.busy_span().map(Interval::from));
    }

    pub fn add_estimates(&mut self, status: &Status, processes: &mut FxHashMap<ProcessId, Usage>) {
        for (key, recent) in self.since_status.drain() {
            self.timed.entry(key).or_default().learn(recent);
        }
        for work in &status.untimed {
            let usage = processes.entry(work.process).or_default();
            let kernels = work.kernels.iter().map(|(gpu, count)| (Source::Queues(*gpu), *count));
            for (source, count) in kernels.chain([(Source::CopyEngines, work.copies)]) {
                let Some(timed) = self.timed.get_mut(&(work.process, source)) else { continue };
                timed.estimate(count, usage);
                if let Source::Queues(gpu) = source {
                    usage.gpus.entry(Some(gpu)).or_default().estimated_busy_ns =
                        timed.take_busy_ns(work);
                }
            }
        }
        self.timed.retain(|(process, _), _| status.processes.contains(process));
    }
}
