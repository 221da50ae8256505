//! Where the time went, and what is wrong.
//!
//! - `idle`: the cause of each gap. `causes`: the code behind those, from `--cpu`.
//! - `findings`: the faults that they add up to, each of one of the `kinds`.
//! - `steps`: repeated marker ranges. `flames`: GPU time and idle time by stack.

mod causes;
mod findings;
mod flames;
mod idle;
mod kinds;
mod steps;

use std::{cmp::Reverse, collections::BTreeMap};

pub use causes::Place;
pub use findings::Finding;
pub use flames::Flame;
pub use idle::Use;
pub use kinds::Kind;
use rocprof_bpf_model::{AgentId, ProcessId, label};
pub use rocprof_bpf_view::idle::Cause;
use rocprof_bpf_view::{Distribution, Interval, Spans, Summary, idle::Blames};
use serde::Serialize;
pub use steps::Steps;

use crate::{
    Caveats, Profile,
    profile::{GpuWork, Host, Run},
};
use causes::CauseSum;
use findings::OnGpu;
use idle::{Idle, Occupancy};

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
    /// The same idle time, by what the CPU was doing. It is empty without `--cpu`.
    pub idle_ns: BTreeMap<Cause, u64>,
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
    pub idle_flame: Flame,
    #[serde(skip)]
    pub has_stacks: bool,
}

fn ranked<'a>(all: impl Iterator<Item = (&'a str, Distribution)>) -> Vec<Timed> {
    let timed = |(name, times): (&str, Distribution)| Timed {
        name: name.into(),
        summary: times.summary(),
        histogram: times.histogram(),
    };
    let mut all: Vec<_> = all.map(timed).collect();
    all.sort_by_key(|timed| Reverse(timed.summary.total_ns));
    all
}

fn pid_and_title(profile: &Profile, process: ProcessId) -> (u32, String) {
    let known = profile.view.definitions().processes.get(&process);
    known.map(|process| (process.pid.host, process.title())).unwrap_or_default()
}

/// In a recording of several hosts, it begins with the host of a process that uses it.
fn gpu_name(profile: &Profile, gpu: AgentId, user: ProcessId) -> String {
    let address = profile.view.gpu_address(Some(gpu));
    let user = profile.view.definitions().processes.get(&user);
    match user.and_then(|process| process.label(label::HOST)) {
        Some(host) => format!("{host}/{address}"),
        None => address.to_string(),
    }
}

/// Who used a GPU, and when.
struct GpuUsers {
    id: AgentId,
    name: String,
    occupancy: Occupancy,
    /// The busiest first.
    processes: Vec<ProcessId>,
}

impl GpuUsers {
    fn neighbours_of(&self, process: ProcessId, profile: &Profile) -> String {
        let others =
            self.processes.iter().filter(|other| **other != process).take(MAX_NEIGHBOURS_NAMED);
        let others = others.map(|other| pid_and_title(profile, *other));
        let names: Vec<_> = others.map(|(pid, title)| format!("{title} (pid {pid})")).collect();
        format!("{} on {}", names.join(", "), self.name)
    }
}

impl Report {
    fn add_gpu(
        &mut self,
        profile: &Profile,
        gpu: AgentId,
        work: &[(ProcessId, &GpuWork)],
    ) -> GpuUsers {
        let own_spans = |work: &GpuWork| work.runs.iter().map(Run::interval).collect::<Spans>();
        let mut users: Vec<_> =
            work.iter().map(|(process, work)| (*process, own_spans(work))).collect();
        users.sort_by_cached_key(|(process, spans)| (Reverse(spans.total()), *process));
        let shared = Spans::shared(users.iter().map(|(_, spans)| spans));
        let computing: Spans =
            users.iter().flat_map(|(_, spans)| spans.intervals()).copied().collect();
        let processes = users.into_iter().map(|(process, _)| process).collect();

        let helper_kernels = work.iter().flat_map(|(_, work)| &work.helper_kernels);
        let busy: Spans = computing.intervals().iter().chain(helper_kernels).copied().collect();
        let began = profile.view.definitions().start.time;
        let step = self.length_ns.div_ceil(MOMENTS).max(1);
        let edge = |moment: u64| began.plus(moment.saturating_mul(step)).0;
        let busy_share = |moment| {
            busy.covered(Interval::new(edge(moment), edge(moment + 1))) as f32 / step as f32
        };
        let name = gpu_name(profile, gpu, work[0].0);
        self.gpus.push(Gpu {
            name: name.clone(),
            busy_ns: busy.covered(Interval::new(began.0, u64::MAX)),
            busy_over_time: (0..MOMENTS).map(busy_share).collect(),
        });
        GpuUsers { id: gpu, name, occupancy: Occupancy { computing, shared }, processes }
    }

    fn add_process(
        &mut self,
        profile: &Profile,
        id: ProcessId,
        mut host: Host,
        runs: Vec<(&GpuUsers, Vec<Run>)>,
        unseen: &Spans,
        blames: &Blames,
    ) {
        let loads = Spans::of(std::mem::take(&mut host.loads));
        let waits = std::mem::take(&mut host.waits).map(Spans::of);
        let (pid, title) = pid_and_title(profile, id);
        let mut gpus = Vec::new();
        for (users, mut runs) in runs {
            runs.sort_unstable_by_key(|run| run.start);
            let idle = Idle::of(&runs, &waits, &loads, unseen, &users.occupancy);
            let own =
                blames.iter().filter(|(blame, _)| (blame.process, blame.gpu) == (id, users.id));
            let causes = CauseSum::all(own, &profile.view);
            self.accounts.push(Account {
                pid,
                process: title.clone(),
                gpu: users.name.clone(),
                length_ns: idle.length(),
                uses_ns: idle.uses().into(),
                idle_ns: causes.iter().map(|sum| (sum.cause, sum.nanoseconds)).collect(),
            });
            gpus.push(OnGpu { idle, causes, neighbours: users.neighbours_of(id, profile) });
        }
        for finding in findings::of(&host, &gpus) {
            let caveats = profile.caveats(Some(id)).all();
            self.findings.push(Finding { pid, process: title.clone(), caveats, ..finding });
        }
    }

    fn add_idle_times(&mut self, profile: &mut Profile) {
        let gpu_work = BTreeMap::from_iter(profile.gathered.gpu_work.drain());
        let mut by_gpu = BTreeMap::<_, Vec<_>>::new();
        for ((process, gpu), work) in &gpu_work {
            by_gpu.entry(*gpu).or_default().push((*process, work));
        }
        let mut users = BTreeMap::new();
        for (gpu, work) in by_gpu {
            users.insert(gpu, self.add_gpu(profile, gpu, &work));
        }
        let mut by_process = BTreeMap::<_, Vec<_>>::new();
        for ((process, gpu), work) in gpu_work {
            if !work.runs.is_empty() {
                by_process.entry(process).or_default().push((&users[&gpu], work.runs));
            }
        }
        let unseen = Spans::of(std::mem::take(&mut profile.gathered.unseen));
        let blames = std::mem::take(&mut profile.idle_causes).of_recording(&profile.view);
        self.idle_flame = Flame::of_idle_time(&blames, &profile.view);
        for (id, host) in BTreeMap::from_iter(profile.gathered.hosts.drain()) {
            self.add_process(
                profile,
                id,
                host,
                by_process.remove(&id).unwrap_or_default(),
                &unseen,
                &blames,
            );
        }
        self.findings.sort_by_key(|finding| Reverse((finding.cost_ns, finding.bytes)));
        self.accounts.sort_by_key(|account| Reverse(account.length_ns));
    }

    fn add_steps(&mut self, profile: &mut Profile) {
        let began = profile.view.definitions().start.time.0;
        for (name, by_process) in std::mem::take(&mut profile.gathered.ranges) {
            for (process, ranges) in by_process {
                if ranges.len() >= steps::MIN_STEPS {
                    let (pid, _) = pid_and_title(profile, process);
                    self.steps.push(Steps::of(&name, pid, ranges, began));
                }
            }
        }
        self.steps.sort_by_key(|steps| (Reverse(steps.summary.total_ns), steps.pid));
    }

    pub fn of(mut profile: Profile) -> Self {
        let definitions = profile.view.definitions();
        let copies =
            profile.gathered.copies.iter().map(|(&(direction, from_bytes), sums)| Copies {
                direction,
                from_bytes,
                count: sums.count,
                bytes: sums.bytes,
                total_ns: sums.nanoseconds,
            });
        let kernels =
            profile.kernel_times(false).into_iter().map(|((name, _), times)| (name, times));
        let mut report = Self {
            host: definitions.start.hostname.clone(),
            unix_ns: definitions.start.unix_nanoseconds,
            length_ns: profile.length(),
            events: profile.events,
            processes: definitions
                .processes
                .values()
                .filter(|process| !process.is_worker())
                .count(),
            kernels: ranked(kernels),
            calls: ranked(profile.call_times().into_iter()),
            copies: copies.collect(),
            caveats: profile.caveats(None),
            flame: Flame::of_gpu_time(&profile),
            has_stacks: profile.gathered.flames.has_stacks(),
            ..Self::default()
        };
        report.add_steps(&mut profile);
        report.add_idle_times(&mut profile);
        report
    }
}
