//! What events add up to.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use rocprof_bpf_analysis::{Busy, Catalogue, Purpose};
use rocprof_bpf_model::{
    CallCounts, Dispatch, Ending, Event, FunctionId, Level, MemoryCopy, ProcessId, Span, Status,
    Time, Timing, arguments::is_error,
};
use rustc_hash::FxHashMap;

use super::series::{Room, Series};
use crate::config;

const MAX_LABEL_BYTES: usize = 200;

#[derive(Default)]
pub struct Work {
    pub count: u64,
    pub nanoseconds: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct BusyTime {
    spans: Busy,
    pub nanoseconds: u64,
}

pub struct OutletHealth {
    pub name: &'static str,
    pub is_up: bool,
    pub spool_bytes: u64,
    pub sent: u64,
    pub lost: u64,
}

/// What the agent says of itself.
#[derive(Default)]
pub struct Own {
    pub events: u64,
    /// Its bytes, and the events that it lost.
    pub ring: Option<(u64, u64)>,
    pub suppressed_dumps: u64,
    pub outlets: Vec<OutletHealth>,
}

/// The labels of each are in `page`.
#[derive(Default)]
pub struct Sums {
    pub limits: config::Metrics,
    now: Time,
    pub last_status: Option<Instant>,
    pub gpu_busy: Series<1, BusyTime>,
    pub job_busy: Series<2, BusyTime>,
    pub kernels: Series<2, Work>,
    pub named_kernels: Series<2, Work>,
    pub copies: Series<3, Work>,
    pub calls: Series<2, CallCounts>,
    pub waiting: Series<1, u64>,
    pub memory: Series<2, u64>,
    pub processes: Series<2, u64>,
    pub oldest_unfinished: Series<1, u64>,
    pub dumps: BTreeMap<&'static str, u64>,
    pub lost_by_probes: u64,
    pub gaps: u64,
    pub own: Own,
    /// By process, which is quicker than by name. Each status moves them into `calls`.
    fresh_calls: FxHashMap<(ProcessId, FunctionId), CallCounts>,
}

fn label(text: &Arc<str>) -> Arc<str> {
    match text.len() > MAX_LABEL_BYTES {
        true => format!("{}…", &text[..text.floor_char_boundary(MAX_LABEL_BYTES)]).into(),
        false => text.clone(),
    }
}

impl Work {
    fn add(&mut self, timing: Timing, bytes: u64) {
        (self.count, self.bytes) = (self.count + 1, self.bytes.saturating_add(bytes));
        self.nanoseconds = self.nanoseconds.saturating_add(timing.span_or(Time(0)).nanoseconds);
    }
}

impl BusyTime {
    fn add(&mut self, span: Span) {
        self.nanoseconds = self.nanoseconds.saturating_add(self.spans.add(span));
    }
}

impl Sums {
    fn room(&self) -> Room {
        Room { now: self.now, max_series: self.limits.max_series }
    }

    pub fn dumped(&mut self, trigger: &'static str) {
        *self.dumps.entry(trigger).or_default() += 1;
    }

    fn copy(&mut self, copy: &MemoryCopy, job: &Arc<str>, catalogue: &Catalogue) {
        let direction = copy.direction.name().to_lowercase().into();
        let labels = [catalogue.gpu_of_copy(copy), job, &direction];
        self.copies.at(labels, self.room()).add(copy.timing, copy.bytes);
    }

    fn kernel(&mut self, dispatch: &Dispatch, job: &Arc<str>, catalogue: &Catalogue) {
        let (gpu, room) = (catalogue.gpu(dispatch.agent), self.room());
        if let Some(copy) = dispatch.as_copy() {
            self.copy(&copy, job, catalogue);
        } else {
            let name = label(catalogue.kernel(dispatch.kernel));
            self.kernels.at([gpu, job], room).add(dispatch.timing, 0);
            self.named_kernels.at([job, &name], room).add(dispatch.timing, 0);
        }
        if let Timing::Ran(span) = dispatch.timing {
            self.gpu_busy.at([gpu], room).add(span);
            self.job_busy.at([gpu, job], room).add(span);
        }
    }

    #[inline]
    pub fn observe(&mut self, event: &Event, catalogue: &Catalogue) -> Option<()> {
        let definitions = &catalogue.definitions;
        let owner = definitions.owner(event);
        match event {
            Event::Start(start) => {
                (self.now, self.fresh_calls) = (start.time, FxHashMap::default())
            }
            Event::Call(call) if matches!(call.ending, Ending::Returned(_)) => {
                let is_error = is_error(call, definitions.functions.get(&call.function)?);
                self.fresh_calls
                    .entry((owner?, call.function))
                    .or_default()
                    .count(call.span.nanoseconds, is_error);
            }
            Event::Dispatch(dispatch) => {
                self.kernel(dispatch, &label(catalogue.job(owner)), catalogue)
            }
            Event::Copy(copy) => self.copy(copy, &label(catalogue.job(owner)), catalogue),
            Event::Loss(loss) => {
                self.lost_by_probes =
                    self.lost_by_probes.saturating_add(loss.calls).saturating_add(loss.activities)
            }
            Event::Gap(gap) => self.gaps += u64::from(!gap.reason.is_intended()),
            _ => {}
        }
        Some(())
    }

    fn take_calls(&mut self, status: &Status, catalogue: &Catalogue) {
        let room = self.room();
        let fresh = self
            .fresh_calls
            .drain()
            .map(|((process, function), counts)| (process, function, counts));
        for (process, function, counts) in fresh.chain(status.counted.iter().copied()) {
            let Some((name, purpose)) = catalogue.functions.get(&function) else { continue };
            let job = &label(catalogue.job(Some(process)));
            self.calls.at([job, name], room).add(&counts);
            if *purpose == Purpose::Synchronize {
                *self.waiting.at([job], room) += counts.nanoseconds;
            }
        }
    }

    fn take_gauges(&mut self, status: &Status, catalogue: &Catalogue) {
        let (room, job) = (self.room(), |process| label(catalogue.job(process)));
        (self.memory, self.processes, self.oldest_unfinished) = Default::default();
        for &(process, agent, bytes) in &status.memory {
            let gpu = catalogue.gpu(Some(agent));
            if !gpu.is_empty() {
                let sum = self.memory.at([gpu, &job(Some(process))], room);
                *sum = sum.saturating_add(bytes);
            }
        }
        for event in &status.open {
            let job = &job(catalogue.definitions.owner(event));
            if let Event::Coverage(coverage) = event {
                let level = match coverage.level {
                    Level::Calls => "calls",
                    Level::Launches => "launches",
                    Level::GpuTimes => "gpu_times",
                };
                *self.processes.at([job, &level.into()], room) += 1;
            }
            let oldest = self.oldest_unfinished.at([job], room);
            *oldest = event
                .extent()
                .filter(|_| event.is_unfinished())
                .map_or(0, |it| it.nanoseconds)
                .max(*oldest);
        }
    }

    pub fn status(&mut self, status: &Status, own: Own, catalogue: &Catalogue) {
        (self.now, self.last_status, self.own) = (status.time, Some(Instant::now()), own);
        let before = self.now.minus(self.limits.expire_after.as_nanos() as u64);
        self.job_busy.expire(before);
        self.kernels.expire(before);
        self.named_kernels.expire(before);
        self.copies.expire(before);
        self.calls.expire(before);
        self.waiting.expire(before);
        // An idle GPU has a busy time too.
        for agent in catalogue.definitions.agents.values().filter(|it| it.is_gpu()) {
            self.gpu_busy.at([catalogue.gpu(Some(agent.id))], self.room());
        }
        self.take_calls(status, catalogue);
        self.take_gauges(status, catalogue);
    }
}
