//! What each process of a running trace did between two statuses. `top` shows one window, and the
//! agent adds each to its metrics.

use std::collections::BTreeMap;

use rocprof_bpf_model::{
    AgentId, CallCounts, Direction, FunctionId, GpuState, KernelId, ProcessId, Purpose, Span,
    Status, Time,
};
use rustc_hash::FxHashMap;

use crate::{
    Activity, Detail, Entry, Interval, ModelWork, View, Weight,
    idle::{Blames, IdleCauses},
    model_flops::ModelFlops,
    unfinished::RunningKernels,
    untimed::Estimator,
};

/// Of kernels or copies.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    /// These three are of those that ended in the window.
    pub count: u64,
    pub nanoseconds: u64,
    pub bytes: u64,
    /// Of those and of any that still runs: the time that no earlier window has had.
    pub recent_ns: u64,
    /// So many of the count were not timed, and have estimates in the sums.
    pub estimated: u64,
}

#[derive(Default)]
pub struct OnGpu {
    /// A kernel that still runs is in each window again, from its start.
    pub busy: Vec<Span>,
    /// More busy time, of the kernels that were not timed.
    pub estimated_busy_ns: u64,
    pub kernels: FxHashMap<Option<KernelId>, Amount>,
    pub copies: FxHashMap<Direction, Amount>,
    /// What the process holds there.
    pub memory_bytes: Option<u64>,
    /// An estimate for those kernels.
    pub model: Option<ModelWork>,
}

#[derive(Default)]
pub struct Calls {
    /// Of those that returned in the window.
    pub returned: CallCounts,
    /// How many ended in any way, and the time in them and in open ones that no earlier window has had.
    pub recent: Weight,
}

#[derive(Default)]
pub struct Usage {
    pub gpus: FxHashMap<Option<AgentId>, OnGpu>,
    pub calls: FxHashMap<FunctionId, Calls>,
    /// When a thread was in a synchronization.
    pub blocked: Vec<Interval>,
}

#[derive(Default)]
pub struct Window {
    /// It lags behind the status, so that all within it is known.
    pub settled: Interval,
    pub processes: FxHashMap<ProcessId, Usage>,
    pub idle: Blames,
    /// The latest of each GPU, also if that is from an earlier window.
    pub gpu_states: BTreeMap<AgentId, GpuState>,
}

#[derive(Default)]
pub struct Windows {
    current: Window,
    /// The end of the last window.
    reached: Time,
    idle_causes: IdleCauses,
    running: RunningKernels,
    model_flops: ModelFlops,
    untimed: Estimator,
}

impl Amount {
    pub(crate) fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.recent_ns = self.recent_ns.saturating_add(other.recent_ns);
        self.estimated = self.estimated.saturating_add(other.estimated);
    }

    fn add_ended(&mut self, activity: &Activity<'_>) {
        self.count += 1;
        self.nanoseconds = self.nanoseconds.saturating_add(activity.duration().unwrap_or(0));
        let bytes = activity.transfer().map_or(0, |transfer| transfer.bytes);
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

impl Windows {
    fn usage_of(&mut self, process: ProcessId) -> &mut Usage {
        self.current.processes.entry(process).or_default()
    }

    fn recent_part(&self, span: Span) -> u64 {
        span.end().since(span.start.max(self.reached))
    }

    /// `so_far` is as much of it as counts by now.
    #[inline]
    fn add_call(&mut self, activity: &Activity<'_>, so_far: Span, has_ended: bool) {
        let Detail::Call(_, function) = activity.detail else { return };
        let recent = Weight { count: has_ended.into(), nanoseconds: self.recent_part(so_far) };
        let usage = self.usage_of(activity.process.id);
        let calls = usage.calls.entry(function.id).or_default();
        calls.recent.add(recent);
        if let Some(duration) = activity.duration() {
            calls.returned.count(duration, activity.is_error());
        }
        if function.purpose == Purpose::Synchronize {
            usage.blocked.push(activity.span.into());
        }
    }

    /// `ran` is when it kept its GPU busy. Gives the sum that it belongs to.
    fn add_work(&mut self, activity: &Activity<'_>, ran: Option<Span>) -> &mut Amount {
        let recent_ns = ran.map_or(0, |ran| self.recent_part(ran));
        let gpu = self.usage_of(activity.process.id).gpus.entry(activity.agent()).or_default();
        gpu.busy.extend(ran);
        let kernel =
            if let Detail::Kernel(dispatch) = activity.detail { dispatch.kernel } else { None };
        let amount = match activity.transfer() {
            Some(transfer) => gpu.copies.entry(transfer.direction).or_default(),
            None => gpu.kernels.entry(kernel).or_default(),
        };
        amount.recent_ns = amount.recent_ns.saturating_add(recent_ns);
        amount
    }

    #[inline]
    fn add_activity(&mut self, activity: &Activity<'_>) {
        self.running.observe(activity);
        match activity.detail {
            Detail::Call(..) => self.add_call(activity, activity.span, true),
            Detail::Kernel(_) | Detail::Copy(_) => {
                self.untimed.observe(activity);
                self.add_work(activity, activity.busy_span()).add_ended(activity)
            }
            Detail::Marker(_)
            | Detail::Operator(..)
            | Detail::Allocation(_)
            | Detail::Scratch(_)
            | Detail::Command(_) => {}
        }
    }

    #[inline]
    pub fn observe(&mut self, entry: &Entry<'_>, view: &View) {
        self.idle_causes.observe(entry, view);
        match entry {
            Entry::Start(start) => *self = Self { reached: start.time, ..Self::default() },
            Entry::Activity(activity) => self.add_activity(activity),
            Entry::GpuState(state) => {
                drop(self.current.gpu_states.insert(state.gpu, (*state).clone()))
            }
            Entry::End(_)
            | Entry::Process(_)
            | Entry::Exit(_)
            | Entry::Cpu(_)
            | Entry::Incident(_)
            | Entry::Remark(_)
            | Entry::Inspection(_)
            | Entry::Measurement(_)
            | Entry::Nothing => {}
        }
    }

    fn estimate_model_work(&mut self, status: &Status, view: &View) {
        self.model_flops.learn(status, view);
        for (process, usage) in &mut self.current.processes {
            for (gpu, work) in &mut usage.gpus {
                let times = work.kernels.values().map(|amount| amount.recent_ns);
                let kernel_ns = times.fold(0, u64::saturating_add);
                work.model =
                    gpu.and_then(|gpu| self.model_flops.estimate(*process, gpu, kernel_ns));
            }
        }
    }

    /// Ends the window at this status, and begins the next.
    pub fn close(&mut self, status: &Status, view: &View) -> Window {
        let until = status.settled().max(self.reached);
        // One that has ended, and only waits to be written, is counted when it is.
        let open = status.open.iter().filter_map(|event| view.entry(event).into_activity());
        for activity in open.filter(|activity| activity.unfinished().is_some()) {
            self.add_call(&activity, Span::between(activity.span.start, until), false);
        }
        // A kernel that is stuck keeps its GPU busy, though it has not ended.
        for (kernel, ran) in self.running.at(status, view) {
            self.add_work(&kernel, Some(ran));
        }
        self.untimed.add_estimates(status, &mut self.current.processes);
        for &(process, gpu, bytes) in
            status.memory.iter().filter(|(_, agent, _)| view.is_gpu(*agent))
        {
            self.usage_of(process).gpus.entry(Some(gpu)).or_default().memory_bytes = Some(bytes);
        }
        self.estimate_model_work(status, view);
        let next = Window { gpu_states: self.current.gpu_states.clone(), ..Window::default() };
        Window {
            settled: Interval::new(std::mem::replace(&mut self.reached, until).0, until.0),
            idle: self.idle_causes.since_last(status, view),
            ..std::mem::replace(&mut self.current, next)
        }
    }
}
