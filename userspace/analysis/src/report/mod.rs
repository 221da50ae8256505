//! Where the time went, and what is wrong.
//!
//! - `idle`: the cause of each gap. `findings`: the faults that those add up to.
//! - `steps`: repeated marker ranges. `flames`: GPU time by calling stack.

mod findings;
mod flames;
mod idle;
mod steps;

use std::{cmp::Reverse, collections::BTreeMap};

pub use findings::{Finding, Kind};
pub use flames::Flame;
pub use idle::Use;
use rocprof_bpf_model::{AgentId, ProcessId, label};
use serde::Serialize;
pub use steps::Steps;

use crate::{
    Caveats, Distribution, Profile, Summary,
    profile::{Lane, Run},
    spans::Spans,
};
use idle::Idle;

const MOMENTS: u64 = 240;
const MAX_NEIGHBOURS_NAMED: usize = 3;

#[derive(Debug, Serialize)]
pub struct Gpu {
    pub name: String,
    pub busy_ns: u64,
    /// The busy share of each of equal parts of the recording.
    pub busy_over_time: Vec<f32>,
}

/// One process on one GPU, from its first kernel to its last.
#[derive(Debug, Serialize)]
pub struct Account {
    pub pid: u32,
    pub process: String,
    pub gpu: String,
    pub length_ns: u64,
    pub uses_ns: BTreeMap<Use, u64>,
}

#[derive(Debug, Serialize)]
pub struct Timed {
    pub name: String,
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(skip)]
    pub histogram: Vec<u64>,
}

/// Those from `from_bytes` up to four times that.
#[derive(Debug, Serialize)]
pub struct Copies {
    pub direction: &'static str,
    pub from_bytes: u64,
    pub count: u64,
    pub bytes: u64,
    pub total_ns: u64,
}

/// Each list has its costliest first.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub host: String,
    pub unix_ns: u64,
    pub length_ns: u64,
    pub events: u64,
    pub processes: usize,
    pub findings: Vec<Finding>,
    pub gpus: Vec<Gpu>,
    pub accounts: Vec<Account>,
    pub kernels: Vec<Timed>,
    pub calls: Vec<Timed>,
    pub copies: Vec<Copies>,
    pub steps: Vec<Steps>,
    pub caveats: Caveats,
    #[serde(skip)]
    pub flame: Flame,
    #[serde(skip)]
    pub has_stacks: bool,
}

fn ranked<'a>(all: impl Iterator<Item = (&'a str, Distribution)>) -> Vec<Timed> {
    let timed = |(name, it): (&str, Distribution)| Timed {
        name: name.into(),
        summary: it.summary(),
        histogram: it.histogram(),
    };
    let mut all: Vec<_> = all.map(timed).collect();
    all.sort_by_key(|it| Reverse(it.summary.total_ns));
    all
}

fn identity(profile: &Profile, process: ProcessId) -> (u32, String) {
    profile
        .catalogue
        .definitions
        .processes
        .get(&process)
        .map(|it| (it.pid.host, it.title()))
        .unwrap_or_default()
}

fn gpu_name(profile: &Profile, gpu: AgentId, user: ProcessId) -> String {
    let host =
        profile.catalogue.definitions.processes.get(&user).and_then(|it| it.label(label::HOST));
    format!(
        "{}{}",
        host.map(|it| format!("{it}/")).unwrap_or_default(),
        profile.catalogue.gpu(Some(gpu))
    )
}

/// What the idle times on a GPU are worked out from.
struct Tenancy {
    name: String,
    all: idle::Gpu,
    /// The busiest first.
    tenants: Vec<ProcessId>,
}

impl Report {
    fn add_gpu(
        &mut self,
        profile: &Profile,
        gpu: AgentId,
        lanes: &[(ProcessId, &Lane)],
    ) -> Tenancy {
        let own = |lane: &Lane| Spans::of(lane.runs.iter().map(|it| (it.start, it.end)).collect());
        let mut tenants: Vec<_> =
            lanes.iter().map(|(process, lane)| (*process, own(lane))).collect();
        tenants.sort_by_cached_key(|(process, it)| (Reverse(it.covered((0, u64::MAX))), *process));
        let shared = Spans::shared(tenants.iter().map(|it| &it.1));
        let computing = Spans::of(tenants.iter().flat_map(|it| it.1.all()).copied().collect());
        let tenants = tenants.into_iter().map(|it| it.0).collect();
        let errands = lanes.iter().flat_map(|it| &it.1.errands);
        let busy = Spans::of(computing.all().iter().chain(errands).copied().collect());
        let (began, step) =
            (profile.catalogue.definitions.start.time, self.length_ns.div_ceil(MOMENTS).max(1));
        let edge = |moment: u64| began.plus(moment.saturating_mul(step)).0;
        let busy_over_time = (0..MOMENTS)
            .map(|it| busy.covered((edge(it), edge(it + 1))) as f32 / step as f32)
            .collect();
        let name = gpu_name(profile, gpu, lanes[0].0);
        self.gpus.push(Gpu {
            name: name.clone(),
            busy_ns: busy.covered((began.0, u64::MAX)),
            busy_over_time,
        });
        Tenancy { name, all: idle::Gpu { computing, shared }, tenants }
    }

    fn add_idle_times(&mut self, profile: &mut Profile) {
        let mut by_gpu = BTreeMap::<_, Vec<_>>::new();
        profile.lanes.iter().for_each(|(&(process, gpu), lane)| {
            by_gpu.entry(gpu).or_default().push((process, lane))
        });
        let gpus: BTreeMap<_, _> = by_gpu
            .into_iter()
            .map(|(gpu, lanes)| (gpu, self.add_gpu(profile, gpu, &lanes)))
            .collect();
        let mut runs = BTreeMap::<_, BTreeMap<_, Vec<Run>>>::new();
        for ((process, gpu), lane) in profile.lanes.drain().filter(|it| !it.1.runs.is_empty()) {
            runs.entry(process).or_default().insert(gpu, lane.runs);
        }
        let unseen = Spans::of(std::mem::take(&mut profile.unseen));
        for (id, mut host) in BTreeMap::from_iter(profile.hosts.drain()) {
            let (waits, (pid, process), mut lanes) =
                (std::mem::take(&mut host.waits).map(Spans::of), identity(profile, id), Vec::new());
            for (gpu, mut runs) in runs.remove(&id).unwrap_or_default() {
                runs.sort_unstable_by_key(|it| it.start);
                let Tenancy { name, all, tenants } = &gpus[&gpu];
                let idle = Idle::of(&runs, &waits, &unseen, all);
                let others = tenants
                    .iter()
                    .filter(|it| **it != id)
                    .take(MAX_NEIGHBOURS_NAMED)
                    .map(|it| identity(profile, *it));
                let others: Vec<_> =
                    others.map(|(pid, title)| format!("{title} (pid {pid})")).collect();
                self.accounts.push(Account {
                    pid,
                    process: process.clone(),
                    gpu: name.clone(),
                    length_ns: idle.length(),
                    uses_ns: idle.uses().into(),
                });
                lanes.push((idle, format!("{} on {name}", others.join(", "))));
            }
            let complete = |it| Finding {
                pid,
                process: process.clone(),
                caveats: profile.caveats(Some(id)).all(),
                ..it
            };
            self.findings.extend(findings::of(&host, &lanes).into_iter().map(complete));
        }
        self.findings.sort_by_key(|it| Reverse((it.cost_ns, it.bytes)));
        self.accounts.sort_by_key(|it| Reverse(it.length_ns));
    }

    pub fn of(mut profile: Profile) -> Self {
        let definitions = &profile.catalogue.definitions;
        let copies =
            profile.copies.iter().map(|(&(direction, power), &[count, bytes, total_ns])| Copies {
                direction,
                from_bytes: 1 << (2 * power),
                count,
                bytes,
                total_ns,
            });
        let mut report = Self {
            host: definitions.start.hostname.clone(),
            unix_ns: definitions.start.unix_nanoseconds,
            length_ns: profile.length(),
            events: profile.events,
            processes: definitions.processes.len(),
            kernels: ranked(profile.kernel_times(false).into_iter().map(|(key, it)| (key.0, it))),
            calls: ranked(profile.call_times().into_iter()),
            copies: copies.collect(),
            caveats: profile.caveats(None),
            flame: Flame::of(&profile),
            has_stacks: !definitions.stacks.is_empty(),
            ..Self::default()
        };
        let began = definitions.start.time.0;
        for (name, by_process) in std::mem::take(&mut profile.ranges) {
            let repeated = by_process.into_iter().filter(|it| it.1.len() >= steps::MIN_STEPS);
            report.steps.extend(
                repeated
                    .map(|(id, ranges)| Steps::of(&name, identity(&profile, id).0, ranges, began)),
            );
        }
        report.steps.sort_by_key(|it| (Reverse(it.summary.total_ns), it.pid));
        report.add_idle_times(&mut profile);
        report
    }
}
