//! Estimates a model's FLOPs in a running trace, whose operators are known only now and then.
//!
//! The windows of operators say how many FLOPs the model does in a second of its kernels' time.
//! That rate is then applied to all of its kernels.

use rocprof_bpf_model::{AgentId, OperatorId, OperatorWork, Phase, ProcessId, Status};
use rocprof_bpf_roofline::Peaks;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::View;

/// What was seen counts for a third after so much more kernel time has been seen.
const MEMORY_NS: f64 = 10e9;
/// With more of its kernels' time than this under no operator, a model's FLOPs are not known.
const MAX_UNEXPLAINED_SHARE: f64 = 0.2;

/// Of GEMMs, attention and convolutions. Recomputation is not counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ModelWork {
    pub flops: f64,
    /// How long they would take at the GPU's peak. `None` if that is not known.
    pub at_peak_ns: Option<f64>,
}

impl ModelWork {
    pub const NONE: Self = Self { flops: 0.0, at_peak_ns: Some(0.0) };

    pub fn plus(self, other: Self) -> Self {
        let at_peak_ns = self.at_peak_ns.zip(other.at_peak_ns).map(|(own, other)| own + other);
        Self { flops: self.flops + other.flops, at_peak_ns }
    }

    fn times(self, factor: f64) -> Self {
        Self { flops: self.flops * factor, at_peak_ns: self.at_peak_ns.map(|time| time * factor) }
    }

    fn of_one_call(id: OperatorId, peaks: Option<Peaks>, view: &View) -> Option<Self> {
        let cost = view.operator_traits(id)?.cost.as_ref()?;
        let flops = cost.flops? as f64;
        let peak = peaks.and_then(|peaks| peaks.flops_per_second(cost.element.precision?));
        let counts = view.definitions().operators.get(&id)?.phase != Phase::Recomputation;
        counts.then(|| Self { flops, at_peak_ns: peak.map(|peak| flops / peak * 1e9) })
    }

    /// An operator that has left its arithmetic to another is not counted as well.
    fn of(work: &OperatorWork, view: &View) -> Self {
        let definitions = view.definitions();
        let peaks = definitions.agents.get(&work.gpu).and_then(Peaks::of);
        let of_calls = |(id, calls): (&OperatorId, &u64)| {
            Some((*id, Self::of_one_call(*id, peaks, view)?.times(*calls as f64)))
        };
        let all = Vec::from_iter(work.calls.iter().filter_map(of_calls));
        let parent = |id: &OperatorId| definitions.operators.get(id)?.parent;
        let callers = all.iter().flat_map(|(id, _)| std::iter::successors(parent(id), parent));
        let callers = FxHashSet::from_iter(callers);
        let innermost = all.iter().filter(|(id, _)| !callers.contains(id));
        innermost.fold(Self::NONE, |sum, (_, own)| sum.plus(*own))
    }
}

struct Seen {
    work: ModelWork,
    kernel_ns: f64,
    unexplained_ns: f64,
}

#[derive(Default)]
pub struct ModelFlops(FxHashMap<(ProcessId, AgentId), Seen>);

impl ModelFlops {
    pub fn learn(&mut self, status: &Status, view: &View) {
        self.0.retain(|(process, _), _| status.processes.contains(process));
        for work in &status.operator_work {
            let nothing = Seen { work: ModelWork::NONE, kernel_ns: 0.0, unexplained_ns: 0.0 };
            let seen = self.0.entry((work.process, work.gpu)).or_insert(nothing);
            let kept = (-(work.kernel_ns as f64) / MEMORY_NS).exp();
            seen.work = seen.work.times(kept).plus(ModelWork::of(work, view));
            seen.kernel_ns = seen.kernel_ns * kept + work.kernel_ns as f64;
            seen.unexplained_ns = seen.unexplained_ns * kept + work.unexplained_ns as f64;
        }
    }

    /// In so much of a process's kernel time on a GPU.
    pub fn estimate(&self, process: ProcessId, gpu: AgentId, kernel_ns: u64) -> Option<ModelWork> {
        let seen = self.0.get(&(process, gpu))?;
        let is_explained = seen.unexplained_ns <= MAX_UNEXPLAINED_SHARE * seen.kernel_ns;
        let is_known = is_explained && seen.work.flops > 0.0 && seen.kernel_ns > 0.0;
        is_known.then(|| seen.work.times(kernel_ns as f64 / seen.kernel_ns))
    }
}
