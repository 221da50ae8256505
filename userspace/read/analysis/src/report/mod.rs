//! Where the time went, and what is wrong.
//!
//! - `study`: what is worked out first.
//! - `idle`: what the gaps between kernels are like. `causes`: the code behind them, from `--cpu`.
//!   `idle_rows`: both, for `query`.
//! - `findings`: the faults that they add up to, each of one of the `kinds`.
//!   `faults_of_calls`: those that cost no idle time.
//! - `steps`, and the `contents` of one. `graphs`, `markers` and `gpus`: the GPU's time by each.
//! - `busy`: how near kernels came to the GPU's limits, and the findings in that.
//! - `slowdown`: what a neighbour or a fallen clock added to kernels.
//! - [`ranks`]: a job's collectives, and which rank holds it up.
//! - `flames`: GPU time and idle time by stack.

mod busy;
mod causes;
mod contents;
mod faults_of_calls;
mod findings;
mod flames;
mod gpus;
mod graphs;
mod idle;
mod idle_rows;
mod kinds;
mod markers;
pub mod ranks;
mod slowdown;
mod steps;
mod study;

use std::{cmp::Reverse, collections::BTreeMap};

pub use busy::{Bound, Rate, Site, Utilization};
pub use causes::Place;
pub use contents::Contents;
pub use findings::Finding;
pub use flames::Flame;
pub use gpus::Gpu;
pub use graphs::Graph;
pub use idle_rows::{IdleRow, idle_rows};
pub use kinds::Kind;
pub use markers::Marked;
use rayon::prelude::*;
use rocprof_bpf_model::{AgentId, Process, label};
pub use rocprof_bpf_roofline::WorkKind;
pub use rocprof_bpf_view::idle::{Cause, Use};
use rocprof_bpf_view::{
    Distribution, Summary,
    idle::{Blames, Wait},
    steps::Threads,
};
use serde::Serialize;
pub use steps::{FoundSteps, Outlier, Steps};

pub use crate::profile::{Divided, GpuTime, OfKind, OfLine, OfModule, OfOperator, OfStream};
use crate::{
    Caveats, Name, Profile,
    names::Names,
    profile::{Ranges, Timeline},
};
use causes::CauseSum;
use findings::Evidence;
use gpus::Occupancy;
use idle::Idle;
use ranks::Ranks;
use steps::Describer;
use study::Study;
pub use study::members;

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
    /// The time in which a kernel of RCCL's ran, and the part of it in which another ran too.
    pub collective_ns: u64,
    pub collective_hidden_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct Timed {
    #[serde(flatten)]
    pub name: Name,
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
    /// `None` for an imported file that has no wall clock.
    pub unix_ns: Option<u64>,
    pub length_ns: u64,
    pub events: u64,
    pub processes: usize,
    /// It is of the part of a recording that filters matched.
    pub is_filtered: bool,
    #[serde(flatten)]
    pub ranks: Ranks,
    /// Of a folder: how many recordings `ranks` is of, and the one that all the rest is of.
    pub folder: Option<Folder>,
    pub findings: Vec<Finding>,
    pub gpus: Vec<Gpu>,
    pub accounts: Vec<Account>,
    pub busy: Divided,
    /// It is empty with neither stacks nor operators.
    pub lines: Vec<OfLine>,
    pub streams: Vec<OfStream>,
    pub rates: Vec<Rate>,
    pub utilization: Option<Utilization>,
    pub kernels: Vec<Timed>,
    pub calls: Vec<Timed>,
    pub copies: Vec<Copies>,
    /// Those that markers give.
    pub steps: Vec<Steps>,
    pub found_steps: Vec<FoundSteps>,
    pub graphs: Vec<Graph>,
    pub markers: Vec<Marked>,
    pub caveats: Caveats,
    #[serde(skip)]
    pub flame: Flame,
    #[serde(skip)]
    pub idle_flame: Flame,
    #[serde(skip)]
    pub has_stacks: bool,
}

#[derive(Debug, Serialize)]
pub struct Folder {
    pub recordings: usize,
    pub shown: String,
}

fn ranked(all: impl Iterator<Item = (Name, Distribution)>) -> Vec<Timed> {
    let timed = |(name, times): (Name, Distribution)| Timed {
        name,
        summary: times.summary(),
        histogram: times.histogram(),
    };
    let mut all: Vec<_> = all.map(timed).collect();
    all.sort_by_key(|timed| Reverse(timed.summary.total_ns));
    all
}

impl Report {
    fn add_accounts_and_findings(
        &mut self,
        timeline: &Timeline,
        gpus: &BTreeMap<AgentId, Occupancy>,
        (blames, warm_up_blames): (&Blames, usize),
        profile: &Profile,
        names: &Names<'_>,
    ) {
        let id = timeline.process;
        let (pid, title) = profile.pid_and_title(id);
        let mut evidence = Vec::new();
        for (gpu, kernels) in &timeline.gpus {
            let occupancy = &gpus[gpu];
            let Some(idle) = Idle::of(timeline, kernels, occupancy) else { continue };
            let (in_warm_up, later) = blames.split_at(warm_up_blames);
            let [all_causes, warm_up_causes, causes] = [blames, in_warm_up, later].map(|blames| {
                let own =
                    blames.iter().filter(|(blame, _)| (blame.process, blame.gpu) == (id, *gpu));
                CauseSum::all(own, &profile.view)
            });
            self.accounts.push(Account {
                pid,
                process: title.clone(),
                gpu: occupancy.name.clone(),
                length_ns: idle.length(),
                uses_ns: idle.uses(),
                idle_ns: all_causes.iter().map(|sum| (sum.cause, sum.nanoseconds)).collect(),
                collective_ns: idle.in_collectives,
                collective_hidden_ns: idle.hidden_in_collectives,
            });
            let neighbours = occupancy.neighbours_of(id, profile);
            evidence.push(Evidence {
                timeline,
                view: &profile.view,
                idle,
                warm_up_causes,
                causes,
                neighbours,
            });
        }
        let process = profile.view.definitions().processes.get(&id);
        let job_of_rank =
            process.filter(|process| process.label(label::RANK).is_some()).map(Process::job);
        let in_busy_time = busy::findings(timeline, &profile.view, names);
        for finding in findings::of(timeline, &evidence).into_iter().chain(in_busy_time) {
            let caveats = profile.caveats(Some(id)).all();
            self.findings.push(Finding {
                pid,
                process: title.clone(),
                caveats,
                job_of_rank: job_of_rank.clone(),
                ..finding
            });
        }
    }

    fn add_steps_and_graphs(&mut self, describer: &Describer<'_>, ranges: Option<&Ranges>) {
        let (pid, _) = describer.profile.pid_and_title(describer.timeline.process);
        self.found_steps.extend(describer.found());
        let began = describer.profile.view.definitions().start.time.0;
        self.graphs.extend(graphs::of(describer.timeline, pid, began));
        let Some(ranges) = ranges else { return };
        self.steps
            .extend(ranges.iter().filter_map(|(name, ranges)| describer.marked(name, ranges)));
        self.markers.extend(markers::of(describer.timeline, pid, ranges));
    }

    /// Adds what a report of one process says.
    fn join(&mut self, part: Self) {
        self.findings.extend(part.findings);
        self.accounts.extend(part.accounts);
        self.steps.extend(part.steps);
        self.found_steps.extend(part.found_steps);
        self.graphs.extend(part.graphs);
        self.markers.extend(part.markers);
    }

    fn put_costliest_first(&mut self) {
        self.findings.sort_by_key(|finding| Reverse((finding.cost_ns, finding.bytes)));
        findings::keep_costliest_rank(&mut self.findings);
        self.accounts.sort_by_key(|account| Reverse(account.length_ns));
        self.steps.sort_by_key(|steps| (Reverse(steps.summary.total_ns), steps.pid));
        self.found_steps.sort_by_key(|found| Reverse(found.steps.summary.total_ns));
        self.graphs.sort_by_key(|graph| Reverse(graph.span.total_ns));
        self.markers.sort_by_key(|marked| Reverse((marked.gpu_ns, marked.total_ns)));
    }

    pub fn of(profile: Profile) -> Self {
        let Study {
            profile,
            timelines,
            ranges,
            blames,
            warm_up_blames,
            gpus,
            occupancies,
            members,
        } = Study::of(profile);
        let profile = &profile;
        let definitions = profile.view.definitions();
        let copies =
            profile.gathered.copies.iter().map(|(&(direction, from_bytes), sums)| Copies {
                direction,
                from_bytes,
                count: sums.count,
                bytes: sums.bytes,
                total_ns: sums.nanoseconds,
            });
        let names = &Names::of_kernels_in(profile);
        let kernels = profile.kernel_times(false).into_iter();
        let calls = profile.call_times().into_iter();
        let busy = || timelines.iter().map(|timeline| &timeline.host.busy);
        let mut report = Self {
            host: definitions.start.hostname.clone(),
            unix_ns: definitions
                .start
                .has_wall_clock()
                .then_some(definitions.start.unix_nanoseconds),
            length_ns: profile.length(),
            events: profile.events,
            processes: definitions.processes.values().filter(|it| !it.is_worker()).count(),
            is_filtered: profile.gathered.unseen.iter().any(|(how, _)| *how == Wait::FilteredOut),
            ranks: Ranks::of(members),
            gpus,
            busy: Divided::of(busy(), &profile.view),
            lines: profile.time_by_line(),
            streams: profile.time_by_stream(),
            rates: Rate::all(busy(), &profile.view),
            utilization: Utilization::of(busy(), &profile.view),
            kernels: ranked(kernels.map(|((name, _), times)| (names.of(name), times))),
            calls: ranked(calls.map(|(name, times)| (Name::plain(name), times))),
            copies: copies.collect(),
            caveats: profile.caveats(None),
            flame: Flame::of_gpu_time(profile, names),
            idle_flame: Flame::of_idle_time(&blames, &profile.view),
            has_stacks: profile.gathered.flames.has_stacks(),
            ..Self::default()
        };
        let of_process = |timeline| {
            let mut part = Self::default();
            part.add_accounts_and_findings(
                timeline,
                &occupancies,
                (&blames, warm_up_blames),
                profile,
                names,
            );
            let threads = &Threads::ALL;
            let describer = Describer { threads, timeline, profile, names };
            part.add_steps_and_graphs(&describer, ranges.get(&timeline.process));
            part
        };
        let parts: Vec<_> = timelines.par_iter().map(of_process).collect();
        parts.into_iter().for_each(|part| report.join(part));
        report.put_costliest_first();
        report
    }
}
