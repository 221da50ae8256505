//! What events add up to.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use rocprof_bpf_model::{
    CallCounts, GapReason, GpuState, Incident, Level, ProcessId, Purpose, Status, Time,
};
use rocprof_bpf_view::{
    BusyTime, Entry, Remark, Subject, View,
    idle::Blames,
    steps::RunningSteps,
    window::{Amount, OnGpu, Usage, Window, Windows},
};
use rustc_hash::FxHashMap;

use super::{
    drops::Drops,
    health::{PluginHealth, SelfMetrics},
    replicas::Replicas,
    scrapers::Scrapers,
    series::{Replica, Room, Series, label},
};
use crate::config;

#[derive(Default)]
pub struct Work {
    pub count: u64,
    pub nanoseconds: u64,
    pub bytes: u64,
    /// So many of the count were not timed.
    pub estimated: u64,
}

#[derive(Default)]
pub struct Busy {
    timed: BusyTime,
    estimated_ns: u64,
}

#[derive(Default)]
pub struct Steps {
    /// An estimate has fractions.
    pub count: f64,
    pub nanoseconds: u64,
}

/// The labels of each are in `page`.
#[derive(Default)]
pub struct Sums {
    pub limits: config::Metrics,
    now: Time,
    pub last_status: Option<Instant>,
    pub gpu_busy: Series<1, Busy>,
    pub job_busy: Series<2, Busy>,
    pub idle: Series<3, u64>,
    pub kernels: Series<2, Work>,
    pub named_kernels: Series<2, Work>,
    pub copies: Series<3, Work>,
    pub calls: Series<2, CallCounts>,
    pub waiting: Series<1, u64>,
    pub memory: Series<2, u64>,
    pub processes: Series<2, u64>,
    pub oldest_unfinished: Series<1, u64>,
    pub steps: Series<1, Steps>,
    pub model_flops: Series<2, f64>,
    pub model_at_peak_ns: Series<2, f64>,
    pub dropped: Series<2, u64>,
    pub incidents: Series<3, Work>,
    /// The latest of each GPU, by its address.
    pub gpu_states: BTreeMap<Arc<str>, GpuState>,
    pub dumps: BTreeMap<&'static str, u64>,
    pub lost_by_probes: u64,
    pub gaps: u64,
    pub own: SelfMetrics,
    pub plugin: Option<Arc<PluginHealth>>,
    pub scrapers: Scrapers,
    /// Made anew after each status, so that it follows the configuration and holds no ended process.
    replicas: Replicas,
    windows: Windows,
    running_steps: RunningSteps,
    drops: Drops,
}

#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<Sums>>);

impl Shared {
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Sums> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Busy {
    pub fn nanoseconds(&self) -> u64 {
        self.timed.nanoseconds().saturating_add(self.estimated_ns)
    }
}

impl Work {
    fn add(&mut self, amount: &Amount) {
        self.count = self.count.saturating_add(amount.count);
        self.estimated = self.estimated.saturating_add(amount.estimated);
        self.nanoseconds = self.nanoseconds.saturating_add(amount.nanoseconds);
        self.bytes = self.bytes.saturating_add(amount.bytes);
    }
}

impl Sums {
    fn room(&self) -> Room {
        Room { now: self.now, max_series: self.limits.max_series }
    }

    /// The labels that say whose a series is.
    fn owner(&mut self, process: ProcessId, view: &View) -> (Arc<str>, Option<Replica>) {
        (label(view.job(Some(process))), self.replicas.of(process, &self.limits.labels, view))
    }

    pub fn dumped(&mut self, trigger: &'static str) {
        *self.dumps.entry(trigger).or_default() += 1;
    }

    fn add_incident(&mut self, incident: &Incident, view: &View) {
        let (ref job, replica) = self.owner(incident.process, view);
        let labels = [view.gpu_address(incident.gpu), job, &incident.what.name().into()];
        let sum = self.incidents.of_replica(labels, replica, self.room());
        sum.count += 1;
        sum.nanoseconds = sum.nanoseconds.saturating_add(incident.span.nanoseconds);
    }

    #[inline]
    pub fn observe(&mut self, entry: &Entry<'_>, view: &View) {
        self.windows.observe(entry, view);
        match entry {
            Entry::Start(start) => {
                self.now = start.time;
                self.replicas = Replicas::default();
                self.running_steps = RunningSteps::default();
            }
            Entry::Activity(activity) => self.running_steps.observe(activity),
            Entry::Remark(remark) => match remark.subject {
                Subject::Loss(loss) => {
                    self.lost_by_probes = self.lost_by_probes.saturating_add(loss.total())
                }
                Subject::Gap(reason) => {
                    self.gaps +=
                        u64::from(!reason.is_intended() && *reason != GapReason::BetweenWindows)
                }
                Subject::Coverage(_) => {}
            },
            Entry::Incident(incident) => self.add_incident(incident, view),
            Entry::End(_)
            | Entry::GpuState(_)
            | Entry::Process(_)
            | Entry::Exit(_)
            | Entry::Inspection(_)
            | Entry::Measurement(_)
            | Entry::Cpu(_)
            | Entry::Nothing => {}
        }
    }

    fn take_calls(&mut self, process: ProcessId, usage: &Usage, view: &View) {
        let room = self.room();
        let (ref job, replica) = self.owner(process, view);
        for (function, calls) in usage.calls.iter().filter(|(_, calls)| calls.returned.calls() > 0)
        {
            let Some(function) = view.definitions().functions.get(function) else { continue };
            self.calls.at([job, &function.name.as_str().into()], room).add(&calls.returned);
            if function.purpose == Purpose::Synchronize {
                *self.waiting.of_replica([job], replica.clone(), room) +=
                    calls.returned.nanoseconds;
            }
        }
    }

    fn take_gpu_work(&mut self, process: ProcessId, gpu: &Arc<str>, work: &OnGpu, view: &View) {
        let room = self.room();
        let (ref job, replica) = self.owner(process, view);
        for (kernel, amount) in
            work.kernels.iter().filter(|(_, amount)| amount.count > 0 || amount.nanoseconds > 0)
        {
            self.kernels.of_replica([gpu, job], replica.clone(), room).add(amount);
            self.named_kernels.at([job, &label(view.kernel_name(*kernel))], room).add(amount);
        }
        for (direction, amount) in
            work.copies.iter().filter(|(_, amount)| amount.count > 0 || amount.bytes > 0)
        {
            let direction = direction.name().to_lowercase().into();
            self.copies.of_replica([gpu, job, &direction], replica.clone(), room).add(amount);
        }
        if let Some(model) = work.model {
            *self.model_flops.of_replica([gpu, job], replica.clone(), room) += model.flops;
            if let Some(time) = model.at_peak_ns {
                *self.model_at_peak_ns.of_replica([gpu, job], replica.clone(), room) += time;
            }
        }
        if let Some(bytes) = work.memory_bytes {
            let sum = self.memory.of_replica([gpu, job], replica, room);
            *sum = sum.saturating_add(bytes);
        }
    }

    /// Spans are added in order of time, since old ones are joined, and are then known less exactly.
    fn take_busy_time(&mut self, window: &Window, view: &View) {
        let room = self.room();
        let mut all = Vec::new();
        for (process, usage) in &window.processes {
            for (agent, work) in &usage.gpus {
                all.extend(work.busy.iter().map(|span| (*span, *process, *agent)));
            }
        }
        all.sort_by_key(|(span, ..)| span.start);
        for (span, process, agent) in all {
            let gpu = view.gpu_address(agent);
            let (ref job, replica) = self.owner(process, view);
            self.gpu_busy.at([gpu], room).timed.add(span);
            self.job_busy.of_replica([gpu, job], replica, room).timed.add(span);
        }
    }

    /// Processes that share a GPU may have been busy at the same time, which estimates cannot tell.
    fn take_estimated_busy_time(&mut self, window: &Window, view: &View) {
        let room = self.room();
        let mut of_gpus = BTreeMap::<_, Vec<u64>>::new();
        let mut of_jobs = FxHashMap::<_, Vec<u64>>::default();
        for (process, usage) in &window.processes {
            for (agent, work) in usage.gpus.iter().filter(|(_, work)| work.estimated_busy_ns > 0) {
                let gpu = view.gpu_address(*agent);
                of_gpus.entry(gpu).or_default().push(work.estimated_busy_ns);
                of_jobs
                    .entry((gpu, self.owner(*process, view)))
                    .or_default()
                    .push(work.estimated_busy_ns);
            }
        }
        let together = |all: Vec<u64>| {
            let longest = all.iter().copied().fold(window.settled.length(), u64::max);
            all.into_iter().fold(0, u64::saturating_add).min(longest)
        };
        for (gpu, all) in of_gpus {
            self.gpu_busy.at([gpu], room).estimated_ns += together(all);
        }
        for ((gpu, (job, replica)), all) in of_jobs {
            self.job_busy.of_replica([gpu, &job], replica, room).estimated_ns += together(all);
        }
    }

    fn take_idle_time(&mut self, idle: Blames, view: &View) {
        let room = self.room();
        for (blame, nanoseconds) in idle {
            let gpu = view.gpu_address(Some(blame.gpu));
            let (ref job, replica) = self.owner(blame.process, view);
            let sum = self.idle.of_replica([gpu, job, &blame.cause.name().into()], replica, room);
            *sum = sum.saturating_add(nanoseconds);
        }
    }

    fn take_steps(&mut self, status: &Status, view: &View) {
        let room = self.room();
        for (process, steps) in self.running_steps.since_last(status) {
            let (job, replica) = self.owner(process, view);
            let count = steps.timed.len() as f64 + steps.estimated;
            if count > 0.0 {
                let sum = self.steps.of_replica([&job], replica, room);
                let lengths =
                    steps.timed.iter().map(|step| step.ran.length()).chain([steps.estimated_ns]);
                sum.count += count;
                sum.nanoseconds = lengths.fold(sum.nanoseconds, u64::saturating_add);
            }
        }
    }

    fn take_drops(&mut self, status: &Status, view: &View) {
        let room = self.room();
        self.drops.update(status, view);
        self.dropped = Series::default();
        for (job, function) in self.drops.all() {
            *self.dropped.at([job, function], room) = 1;
        }
        self.calls.remove_if(|[job, function]| self.drops.has(job, function));
        self.waiting.remove_if(|[job]| self.drops.has_a_wait(job));
    }

    fn take_gauges(&mut self, status: &Status, view: &View) {
        let room = self.room();
        self.processes = Series::default();
        self.oldest_unfinished = Series::default();
        for entry in status.open.iter().map(|event| view.entry(event)) {
            if let Entry::Remark(Remark {
                process: Some(process),
                subject: Subject::Coverage(level),
                ..
            }) = entry
            {
                let level = match level {
                    Level::Calls => "calls",
                    Level::Launches => "launches",
                    Level::GpuTimes => "gpu_times",
                };
                let (job, replica) = self.owner(process, view);
                *self.processes.of_replica([&job, &level.into()], replica.clone(), room) += 1;
                // A workload with nothing unfinished has the series too.
                self.oldest_unfinished.of_replica([&job], replica, room);
            } else if let Entry::Activity(activity) = entry
                && let Some(so_far) = activity.unfinished()
            {
                let (job, replica) = self.owner(activity.process.id, view);
                let oldest = self.oldest_unfinished.of_replica([&job], replica, room);
                *oldest = so_far.nanoseconds.max(*oldest);
            }
        }
    }

    pub fn status(&mut self, status: &Status, own: SelfMetrics, view: &View) {
        self.now = status.time;
        self.last_status = Some(Instant::now());
        self.own = own;
        self.replicas = Replicas::default();
        let before = self.now.minus(self.limits.expire_after.as_nanos() as u64);
        self.job_busy.expire(before);
        self.idle.expire(before);
        self.kernels.expire(before);
        self.named_kernels.expire(before);
        self.copies.expire(before);
        self.calls.expire(before);
        self.waiting.expire(before);
        self.steps.expire(before);
        self.model_flops.expire(before);
        self.model_at_peak_ns.expire(before);
        self.incidents.expire(before);
        // An idle GPU has a busy time too.
        for gpu in view.gpu_addresses() {
            self.gpu_busy.at([gpu], self.room());
        }
        let window = self.windows.close(status, view);
        self.memory = Series::default();
        for (process, usage) in &window.processes {
            self.take_calls(*process, usage, view);
            for (agent, work) in &usage.gpus {
                self.take_gpu_work(*process, view.gpu_address(*agent), work, view);
            }
        }
        self.take_busy_time(&window, view);
        self.take_estimated_busy_time(&window, view);
        self.take_idle_time(window.idle, view);
        let by_address = |(gpu, state)| (view.gpu_address(Some(gpu)).clone(), state);
        self.gpu_states = window.gpu_states.into_iter().map(by_address).collect();
        self.take_steps(status, view);
        self.take_drops(status, view);
        self.take_gauges(status, view);
    }
}
