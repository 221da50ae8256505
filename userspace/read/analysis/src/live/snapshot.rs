//! The rows that `top` shows, each summed over some processes.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{AgentId, GpuState, Process, Time};
use rocprof_bpf_view::{Interval, ModelWork, Spans, View, Weight};
use serde::Serialize;

use super::{
    idling::{IdleReason, Idling},
    usage::Usage,
};
use crate::{Name, names::Names};

const MAX_LISTED: usize = 20;
const NANOSECONDS_PER_SECOND: f64 = 1e9;

#[derive(Clone, Debug, Serialize)]
pub struct Share {
    #[serde(flatten)]
    pub name: Name,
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
    /// The overhead budget has left out some synchronization, so `blocked` is too low.
    pub lacks_waits: bool,
    /// The main one, in the last few seconds.
    pub idle_reason: Option<IdleReason>,
    /// Of the process whose steps are longest.
    pub step_ns: Option<u64>,
    /// An estimate, of all its GPUs together.
    pub model_flops_per_second: Option<f64>,
    /// That as a share of the peaks of the GPUs that those FLOPs were on.
    pub model_flops_utilization: Option<f64>,
    /// Only of a GPU: its gauges, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub state: BTreeMap<&'static str, f64>,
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

pub(super) type Member<'a> = (&'a Process, &'a Usage);

/// The time that a snapshot is of.
pub(super) struct Period<'a> {
    pub view: &'a View,
    pub gpu_states: &'a BTreeMap<AgentId, GpuState>,
    pub now: Time,
    /// Counts are of the time since the last snapshot.
    pub nanoseconds: u64,
    /// Shares of time are of this, which lags behind so that all in it is known.
    pub settled: Interval,
    /// That holds for every process.
    pub lacks_waits: bool,
}

fn container_of(process: &Process) -> String {
    let path: Vec<_> = process.container_path().collect();
    if path.is_empty() { "(host)".into() } else { path.join("/") }
}

impl Period<'_> {
    fn per_second(&self, amount: f64) -> f64 {
        amount * NANOSECONDS_PER_SECOND / self.nanoseconds.max(1) as f64
    }

    fn share_covered(&self, intervals: Vec<Interval>) -> f64 {
        Spans::of(intervals).covered(self.settled) as f64 / self.settled.length().max(1) as f64
    }

    fn heaviest(&self, weights: BTreeMap<&str, Weight>) -> Vec<Share> {
        let mut weights = Vec::from_iter(weights);
        weights.sort_by_key(|(_, weight)| std::cmp::Reverse((weight.nanoseconds, weight.count)));
        weights.truncate(MAX_LISTED);
        let names = Names::among(weights.iter().map(|(name, _)| *name));
        let shares = weights.into_iter().map(|(name, weight)| Share {
            name: names.of(name),
            per_second: self.per_second(weight.count as f64),
            share: self.per_second(weight.nanoseconds as f64 / NANOSECONDS_PER_SECOND),
        });
        shares.collect()
    }

    /// With `only_gpu`, their work on other GPUs is left out.
    fn row(&self, name: String, members: &[Member<'_>], only_gpu: Option<&str>) -> Row {
        let mut row = Row { name, ..Row::default() };
        let mut busy_by_gpu = BTreeMap::<_, Vec<_>>::new();
        let mut kernels = BTreeMap::<&str, Weight>::new();
        let mut calls = BTreeMap::<&str, Weight>::new();
        let mut copied_bytes = 0.0;
        let mut models = BTreeMap::<_, ModelWork>::new();
        for (process, usage) in members {
            row.pids.push(process.pid.host);
            row.lacks_waits |= usage.lacks_waits || self.lacks_waits;
            row.step_ns = row.step_ns.max(usage.pace.step_ns(self.now));
            row.notes.extend(usage.notes.iter().cloned());
            row.blocked += self.share_covered(usage.sums.blocked.clone()) / members.len() as f64;
            for (id, sums) in &usage.sums.calls {
                if let Some(function) = self.view.definitions().functions.get(id) {
                    calls.entry(&function.name).or_default().add(sums.recent);
                }
            }
            for (agent, work) in &usage.sums.gpus {
                let address = self.view.gpu_address(*agent);
                if only_gpu.is_some_and(|wanted| wanted != &address[..]) {
                    continue;
                }
                busy_by_gpu
                    .entry(address)
                    .or_default()
                    .extend(work.busy.iter().copied().map(Interval::from));
                for (kernel, amount) in &work.kernels {
                    let weight = Weight { count: amount.count, nanoseconds: amount.recent_ns };
                    kernels.entry(self.view.kernel_name(*kernel)).or_default().add(weight);
                }
                if let Some(model) = work.model {
                    models.entry(address).and_modify(|sum| *sum = sum.plus(model)).or_insert(model);
                }
                copied_bytes += work.copies.values().map(|amount| amount.bytes as f64).sum::<f64>();
                if let Some(bytes) = work.memory_bytes {
                    row.memory_bytes = Some(row.memory_bytes.unwrap_or(0).saturating_add(bytes));
                }
            }
        }
        if members.is_empty() || members.iter().any(|(_, usage)| usage.has_gpu_times) {
            let shares = busy_by_gpu.into_values().map(|busy| self.share_covered(busy));
            // A sum of nothing would be -0.
            row.busy = Some(shares.fold(0.0, |sum, share| sum + share));
            row.copy_bytes_per_second = Some(self.per_second(copied_bytes));
        }
        if let Some(model) = models.values().copied().reduce(ModelWork::plus) {
            let available_ns = self.nanoseconds.max(1) as f64 * models.len() as f64;
            row.model_flops_per_second = Some(self.per_second(model.flops));
            row.model_flops_utilization = model.at_peak_ns.map(|time| time / available_ns);
        }
        let launches: u64 = kernels.values().map(|weight| weight.count).sum();
        row.launches_per_second = self.per_second(launches as f64);
        row.idle_reason = Idling::main_reason(members.iter().map(|(_, usage)| &usage.idling));
        row.kernels = self.heaviest(kernels);
        row.calls = self.heaviest(calls);
        row
    }

    pub fn snapshot(&self, members: &[Member<'_>], host_notes: BTreeSet<String>) -> Snapshot {
        let start = &self.view.definitions().start;
        let mut snapshot = Snapshot {
            host: start.hostname.clone(),
            unix_ns: start.unix(self.now),
            notes: host_notes,
            ..Snapshot::default()
        };
        let mut containers = BTreeMap::<_, Vec<_>>::new();
        for &(process, usage) in members {
            snapshot.processes.push(self.row(process.title(), &[(process, usage)], None));
            containers.entry(container_of(process)).or_default().push((process, usage));
            if !usage.has_gpu_times {
                let note = "some processes have no GPU times: GPUs may be busier than shown";
                snapshot.notes.insert(note.into());
            }
        }
        for (name, members) in containers {
            snapshot.containers.push(self.row(name, &members, None));
        }
        for address in BTreeSet::from_iter(self.view.gpu_addresses()) {
            let mut users = members.to_vec();
            let is_this_gpu = |agent: &Option<AgentId>| self.view.gpu_address(*agent) == address;
            users.retain(|(_, usage)| usage.sums.gpus.keys().any(is_this_gpu));
            let mut row = self.row(address.to_string(), &users, Some(address));
            let own = self
                .gpu_states
                .values()
                .filter(|state| self.view.gpu_address(Some(state.gpu)) == address);
            row.state
                .extend(own.flat_map(GpuState::known).map(|(gauge, value)| (gauge.name(), value)));
            snapshot.gpus.push(row);
        }
        snapshot
    }
}
