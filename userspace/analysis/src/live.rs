//! The last second of a running trace, by GPU, container and process.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{
    AgentId, Event, FunctionId, KernelId, Level, Process, ProcessId, Span, Status, Time, Timing,
    label,
};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{
    Catalogue, Purpose,
    spans::{Spans, Stretch, stretch},
};

/// Whatever began this long before a status has either ended or is among what it has open.
const LAG_NS: u64 = 500_000_000;
const MAX_LISTED: usize = 20;

/// A count, and a time.
type Sum = (u64, u64);

#[derive(Default)]
struct OnGpu {
    running: Vec<Stretch>,
    kernels: FxHashMap<Option<KernelId>, Sum>,
    copied: u64,
    memory: Option<u64>,
}

#[derive(Default)]
struct Activity {
    /// By PCI address, which is empty where it is not known.
    gpus: BTreeMap<std::sync::Arc<str>, OnGpu>,
    calls: FxHashMap<FunctionId, Sum>,
    blocked: Vec<Stretch>,
    has_gpu_times: bool,
    is_live: bool,
    notes: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Share {
    pub name: String,
    pub per_second: f64,
    /// Seconds in it, each second.
    pub share: f64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    pub name: String,
    pub pids: Vec<u32>,
    /// 1 is one GPU kept busy. `None` without GPU times.
    pub busy: Option<f64>,
    pub launches_per_second: f64,
    pub copy_bytes_per_second: Option<f64>,
    pub memory_bytes: Option<u64>,
    /// The share of time in which some thread was in a synchronization, as a mean of the processes.
    pub blocked: f64,
    pub kernels: Vec<Share>,
    pub calls: Vec<Share>,
    /// What these numbers lack.
    pub notes: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Snapshot {
    pub host: String,
    pub unix_ns: u64,
    pub gpus: Vec<Row>,
    pub containers: Vec<Row>,
    pub processes: Vec<Row>,
    pub notes: BTreeSet<String>,
}

#[derive(Default)]
pub struct Live {
    catalogue: Catalogue,
    /// Under `None`, only the host's notes.
    activities: BTreeMap<Option<ProcessId>, Activity>,
    last_status: Time,
    /// Shares of time have been given up to here.
    told_until: Time,
}

fn container_of(process: &Process) -> String {
    let id = process.label(label::CONTAINER_ID).map(|id| &id[..id.floor_char_boundary(12)]);
    let place = [
        process.label(label::NAMESPACE),
        process.label(label::POD),
        process.label(label::CONTAINER).or(id),
    ];
    let words: Vec<_> = place.into_iter().flatten().collect();
    if words.is_empty() { "(host)".into() } else { words.join("/") }
}

fn add(sum: &mut Sum, (count, time): Sum) {
    *sum = (sum.0 + count, sum.1.saturating_add(time));
}

impl Live {
    pub fn observe(&mut self, event: &Event) {
        self.catalogue.observe(event);
        if let Event::Start(start) = event {
            (self.last_status, self.told_until) = (start.time, start.time);
        }
        self.count(event, None);
    }

    /// With `open_until`, the event has not ended, and will come again.
    fn count(&mut self, event: &Event, open_until: Option<Time>) -> Option<()> {
        let (catalogue, count) = (&self.catalogue, u64::from(open_until.is_none()));
        let untold =
            |span: Span| open_until.unwrap_or(span.end()).since(span.start.max(self.told_until));
        let activity = self.activities.entry(catalogue.definitions.owner(event)).or_default();
        match event {
            Event::Call(call) if event.is_unfinished() || open_until.is_none() => {
                add(activity.calls.entry(call.function).or_default(), (count, untold(call.span)));
                let is_waiting = catalogue.functions.get(&call.function)?.1 == Purpose::Synchronize;
                activity.blocked.extend(is_waiting.then(|| stretch(call.span)));
            }
            Event::Dispatch(it) => {
                let gpu = activity.gpus.entry(catalogue.gpu(it.agent).clone()).or_default();
                let span = match (it.timing, open_until) {
                    (Timing::Ran(span), None) => span,
                    // The first is taken to be running, and the rest to be waiting for it.
                    (Timing::Unfinished(_), Some(_)) if gpu.running.is_empty() => event.extent()?,
                    (_, Some(_)) => return None,
                    _ => Span::default(),
                };
                match &it.copy {
                    Some(copy) => gpu.copied = gpu.copied.saturating_add(count * copy.bytes),
                    None => add(gpu.kernels.entry(it.kernel).or_default(), (count, untold(span))),
                }
                gpu.running.push(stretch(span));
            }
            Event::Copy(it) if open_until.is_none() => {
                let gpu = activity.gpus.entry(catalogue.gpu_of_copy(it).clone()).or_default();
                gpu.copied = gpu.copied.saturating_add(it.bytes);
            }
            Event::Coverage(it) => {
                (activity.has_gpu_times, activity.is_live) = (it.level == Level::GpuTimes, true)
            }
            Event::Gap(gap) => drop(activity.notes.insert(gap.reason.to_string())),
            Event::Loss(_) => drop(activity.notes.insert("events were lost".into())),
            _ => {}
        }
        Some(())
    }

    fn row(
        &self,
        name: String,
        members: &[(&Process, &Activity)],
        gpu: Option<&str>,
        window: Stretch,
        seconds: f64,
    ) -> Row {
        let mut row = Row { name, ..Row::default() };
        let (mut running, mut kernels, mut calls) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new(), BTreeMap::new());
        let (mut copied, share) = (0.0, |spans| {
            Spans::of(spans).covered(window) as f64 / (window.1 - window.0).max(1) as f64
        });
        for (process, activity) in members {
            row.pids.push(process.pid.host);
            row.notes.extend(activity.notes.iter().cloned());
            row.blocked += share(activity.blocked.clone()) / members.len() as f64;
            for (function, sum) in &activity.calls {
                add(
                    calls
                        .entry(self.catalogue.functions.get(function).map_or("", |it| &it.0))
                        .or_default(),
                    *sum,
                );
            }
            for (address, work) in
                activity.gpus.iter().filter(|it| gpu.is_none_or(|gpu| gpu == &it.0[..]))
            {
                running.entry(address).or_default().extend(&work.running);
                work.kernels.iter().for_each(|(id, sum)| {
                    add(kernels.entry(&self.catalogue.kernel(*id)[..]).or_default(), *sum)
                });
                copied += work.copied as f64;
                row.memory_bytes = work
                    .memory
                    .map(|it| it.saturating_add(row.memory_bytes.unwrap_or(0)))
                    .or(row.memory_bytes);
            }
        }
        if members.is_empty() || members.iter().any(|it| it.1.has_gpu_times) {
            row.busy = Some(running.into_values().map(share).fold(0.0, |sum, it| sum + it));
            row.copy_bytes_per_second = Some(copied / seconds);
        }
        row.launches_per_second =
            kernels.values().map(|it: &Sum| it.0).sum::<u64>() as f64 / seconds;
        [row.kernels, row.calls] = [kernels, calls].map(|sums| {
            let mut sums = Vec::from_iter(sums);
            sums.sort_by_key(|(_, (count, time))| std::cmp::Reverse((*time, *count)));
            let share = |(name, (count, time)): (&str, Sum)| Share {
                name: name.into(),
                per_second: count as f64 / seconds,
                share: time as f64 / 1e9 / seconds,
            };
            sums.into_iter().take(MAX_LISTED).map(share).collect()
        });
        row
    }

    fn snapshot(&self, window: Stretch, now: Time) -> Snapshot {
        let (definitions, seconds) =
            (&self.catalogue.definitions, now.since(self.last_status).max(1) as f64 / 1e9);
        let gpus = definitions.agents.keys().map(|id: &AgentId| &self.catalogue.gpu(Some(*id))[..]);
        let mut gpus: BTreeMap<_, Vec<_>> =
            gpus.filter(|it| !it.is_empty()).map(|it| (it, Vec::new())).collect();
        let (mut containers, mut processes) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        let mut notes = self.activities.get(&None).map(|it| it.notes.clone()).unwrap_or_default();
        for (id, activity) in self.activities.iter().filter(|it| it.1.is_live) {
            let Some(member) = id.and_then(|id| Some((definitions.processes.get(&id)?, activity)))
            else {
                continue;
            };
            processes.push(self.row(member.0.title(), &[member], None, window, seconds));
            containers.entry(container_of(member.0)).or_default().push(member);
            for gpu in activity.gpus.keys() {
                gpus.get_mut(&gpu[..]).into_iter().for_each(|users| users.push(member));
            }
            notes.extend(
                (!activity.has_gpu_times).then(|| {
                    "some processes have no GPU times: GPUs may be busier than shown".into()
                }),
            );
        }
        Snapshot {
            host: definitions.start.hostname.clone(),
            unix_ns: definitions.start.unix(now),
            gpus: gpus
                .into_iter()
                .map(|(gpu, users)| self.row(gpu.into(), &users, Some(gpu), window, seconds))
                .collect(),
            containers: containers
                .into_iter()
                .map(|(name, members)| self.row(name, &members, None, window, seconds))
                .collect(),
            processes,
            notes,
        }
    }

    pub fn status(&mut self, status: &Status) -> Snapshot {
        let until = status.time.minus(LAG_NS).max(self.told_until);
        let mut open: Vec<_> = status.open.iter().collect();
        open.sort_by_key(|it| it.extent().map(|it| it.start));
        open.into_iter().for_each(|event| _ = self.count(event, Some(until)));
        for &(process, agent, bytes) in &status.memory {
            let gpu = self.catalogue.gpu(Some(agent));
            if !gpu.is_empty() && bytes > 0 {
                self.activities
                    .entry(Some(process))
                    .or_default()
                    .gpus
                    .entry(gpu.clone())
                    .or_default()
                    .memory = Some(bytes);
            }
        }
        let snapshot = self.snapshot((self.told_until.0, until.0), status.time);
        // What lies beyond the window is for the next, unless it will be told again.
        let later = |mut spans: Vec<Stretch>| {
            spans.retain(|it| it.1 > until.0 && it.1 != status.time.0);
            spans
        };
        self.activities.retain(|id, _| id.is_some_and(|id| status.processes.contains(&id)));
        for activity in self.activities.values_mut() {
            let Activity { gpus, blocked, .. } = std::mem::take(activity);
            activity.blocked = later(blocked);
            activity.gpus.extend(
                gpus.into_iter().map(|(gpu, it)| {
                    (gpu, OnGpu { running: later(it.running), ..OnGpu::default() })
                }),
            );
        }
        (self.last_status, self.told_until) = (status.time, until);
        self.catalogue.forget_all_but(status);
        snapshot
    }
}
