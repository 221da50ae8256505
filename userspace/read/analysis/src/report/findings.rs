//! The usual faults, and what each cost.

use std::collections::BTreeMap;

use rocprof_bpf_view::{
    View,
    idle::{Cause, Division, Use, Wait},
    steps::Ending,
};
use serde::Serialize;

use super::{
    busy::Site,
    causes::{CauseSum, Place},
    faults_of_calls::{ignored_errors, never_freed},
    idle::{Idle, Pattern},
    kinds::Kind,
    slowdown::SlowClock,
};
use crate::profile::{MAIN_LOOP, Timeline};

/// Of the time from a process's first kernel to its last.
const MIN_SHARE: f64 = 0.05;
/// Every job waits, copies and warms up. With no habit to blame, only this much is a finding.
const LARGE_SHARE: f64 = 0.1;
/// Every job's host does something between kernels. Only this much is worth another run.
const MIN_SHARE_ELSEWHERE: f64 = 0.2;
/// Less than this is a sample or two, or one hiccup of the scheduler.
const MIN_HOST_COST_NS: u64 = 20_000_000;
/// Something that happens less often is setting up, and no habit.
pub(super) const MIN_REPEATS: u64 = 10;
/// Kernels that are loaded in fewer steps than this are loaded once each.
const MIN_STEPS_WITH_LOADS: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub pid: u32,
    pub process: String,
    pub cost_ns: u64,
    /// Of the time from the process's first kernel to its last.
    pub share: f64,
    pub count: u64,
    pub bytes: u64,
    pub evidence: String,
    /// The code that took the time, where `--cpu` shows it. The costliest is first.
    pub places: Vec<Place>,
    /// The operators or kernels that it is about. The costliest is first.
    pub sites: Vec<Site>,
    /// So many more have it at the same place, as the other ranks of a job do.
    pub other_processes: usize,
    pub caveats: Vec<String>,
    /// Set if its process is a rank.
    #[serde(skip)]
    pub job_of_rank: Option<String>,
}

impl Finding {
    /// The caller fills in whose it is.
    pub(super) fn new(kind: Kind, cost_ns: u64, count: u64, evidence: String) -> Self {
        Self {
            kind,
            pid: 0,
            process: String::new(),
            cost_ns,
            share: 0.0,
            count,
            bytes: 0,
            evidence,
            places: Vec::new(),
            sites: Vec::new(),
            other_processes: 0,
            caveats: Vec::new(),
            job_of_rank: None,
        }
    }
}

/// One process's time on one GPU.
pub struct Evidence<'a> {
    pub timeline: &'a Timeline,
    pub view: &'a View,
    pub idle: Idle,
    /// The other processes there, and the GPU's name.
    pub neighbours: String,
    /// These two are empty without `--cpu`. The second has all that came after the warm-up.
    pub warm_up_causes: Vec<CauseSum>,
    pub causes: Vec<CauseSum>,
}

fn of_cause(sum: &CauseSum) -> Option<Finding> {
    let other = sum.other.as_deref();
    let doing = match (sum.cause, other) {
        (Cause::Gil, Some(other)) => format!("waiting for the GIL, which {other} held"),
        (Cause::Core, Some(other)) => format!("waiting for a core, which {other} had"),
        (Cause::Loader | Cause::OtherThread, Some(other)) => format!("waiting for {other}"),
        (cause, Some(other)) => format!("{}, or waiting for {other}, which was", cause.words()),
        (cause, None) => cause.words().into(),
    };
    let mut evidence = format!("The thread that launched the next kernel was {doing}.");
    evidence.extend(
        sum.waiting_place.as_ref().map(|frame| format!(" It waited in {}.", frame.brief())),
    );
    let finding = Finding::new(Kind::of(sum.cause)?, sum.nanoseconds, 0, evidence);
    Some(Finding { places: sum.places.clone(), ..finding })
}

/// The findings on one GPU so far, and the idle time that they have not explained.
struct Search<'a> {
    evidence: &'a Evidence<'a>,
    rest: Division,
    /// The calls and the CPU tell of the same idle time, and no two findings may claim it.
    unclaimed_ns: u64,
    found: Vec<Finding>,
}

impl Search<'_> {
    fn share(&self, nanoseconds: u64) -> f64 {
        nanoseconds as f64 / self.evidence.idle.length().max(1) as f64
    }

    fn is_large(&self, nanoseconds: u64, least_share: f64) -> bool {
        self.share(nanoseconds) > least_share && nanoseconds >= MIN_HOST_COST_NS
    }

    /// Says whether it costs enough to be one.
    fn add(&mut self, finding: Finding) -> bool {
        let share = self.share(finding.cost_ns);
        self.found.extend((share > MIN_SHARE).then_some(Finding { share, ..finding }));
        share > MIN_SHARE
    }

    /// The same for a finding whose cost is idle time.
    fn claim(&mut self, finding: Finding) -> bool {
        let cost_ns = finding.cost_ns.min(self.unclaimed_ns);
        let is_added = self.add(Finding { cost_ns, ..finding });
        self.unclaimed_ns -= if is_added { cost_ns } else { 0 };
        is_added
    }

    /// It is kept apart from the other findings, however little it takes.
    fn warm_up(&mut self) {
        let time = self.evidence.idle.gaps(Pattern::WarmUp).time;
        let mut evidence = "The GPU sat idle before the job's steps had settled.".to_owned();
        let main = self.evidence.warm_up_causes.iter().max_by_key(|sum| sum.nanoseconds);
        let main = main.and_then(of_cause);
        evidence.extend(main.iter().map(|main| format!(" Mostly, t{}", &main.evidence[1..])));
        if self.is_large(time.idle(), LARGE_SHARE) {
            let places = main.map(|main| main.places).unwrap_or_default();
            self.add(Finding { places, ..Finding::new(Kind::WarmUp, time.idle(), 0, evidence) });
        }
        self.rest.subtract(&time);
        self.unclaimed_ns = self.rest.idle();
    }

    /// With `--cpu`, the code that the host was in says more.
    fn pauses(&mut self, has_cpu: bool) {
        let time = self.evidence.idle.gaps(Pattern::Pause).time;
        self.rest.subtract(&time);
        if !has_cpu && self.is_large(time.idle(), LARGE_SHARE) {
            let count = self.evidence.timeline.steps_ending_in(MAIN_LOOP, Ending::Pause).count();
            let evidence = format!(
                "In {count} of its steps, nothing was launched for as long as ten usual ones take."
            );
            self.claim(Finding::new(Kind::Pauses, time.idle(), 0, evidence));
        }
    }

    /// A job with no steps is judged by how often it loaded kernels.
    fn kind_of_compiling(&self) -> Kind {
        let Evidence { timeline, idle, .. } = self.evidence;
        let steps = &timeline.loops[MAIN_LOOP].steps[timeline.warm_up_steps(MAIN_LOOP)..];
        let mut loads = timeline.on_host.loads.cursor();
        let with_loads = steps.iter().filter(|step| loads.covered(step.submitted) > 0).count();
        let is_often = steps.is_empty() && idle.gaps(Pattern::Loading).count >= MIN_REPEATS;
        if with_loads >= MIN_STEPS_WITH_LOADS || is_often {
            Kind::Compiling
        } else {
            Kind::CompilingOnce
        }
    }

    fn habit(&mut self, kind: Kind, pattern: Pattern, when: &str) {
        let gaps = self.evidence.idle.gaps(pattern);
        let evidence = format!("The GPU sat idle {} times {when}.", gaps.count);
        let finding = Finding::new(kind, gaps.time.idle(), gaps.count, evidence);
        if gaps.count >= MIN_REPEATS && self.claim(finding) {
            self.rest.subtract(&gaps.time);
        }
    }

    fn calls(&mut self, kind: Kind, wait: Wait, what: &str) {
        let count = self.evidence.timeline.host.counts[wait as usize];
        let evidence = format!("The GPU sat idle while the host was in {} {what}.", count.calls);
        let finding = Finding::new(kind, self.rest.of(wait), count.calls, evidence);
        if count.calls >= MIN_REPEATS && self.claim(Finding { bytes: count.bytes, ..finding }) {
            self.rest.waits[wait as usize] = 0;
        }
    }

    fn hidden_synchronizations(&mut self) {
        let Evidence { idle, view, .. } = self.evidence;
        let gaps = idle.gaps(Pattern::AfterRead);
        let sites =
            idle.after_reads.iter().map(|(id, cost)| Site::new(Some(*id), None, *cost, view));
        let times = if gaps.count == 1 { "once".into() } else { format!("{} times", gaps.count) };
        let evidence = format!("The GPU ran dry {times} while an operator fetched a result.");
        let finding =
            Finding::new(Kind::HiddenSynchronization, gaps.time.idle(), gaps.count, evidence);
        if self.claim(Finding { sites: Site::costliest(sites), ..finding }) {
            self.rest.subtract(&gaps.time);
        }
    }

    fn habits(&mut self) {
        use {Kind::*, Pattern::*};
        self.hidden_synchronizations();
        self.habit(GraphGaps, WithinGraph, "between two kernels of one graph launch");
        self.habit(
            DispatchGaps,
            BetweenDispatches,
            "for a few microseconds, with the host far ahead",
        );
        let when = "after a kernel of under 50 µs, until the next arrived";
        self.habit(LaunchBound, AfterSmallKernel, when);
        self.habit(
            SyncEveryLaunch,
            AfterLoneKernel,
            "after the host had waited for a single kernel",
        );
        self.habit(QueuedKernels, Queued, "with the next kernel already in its queue");
        self.calls(
            PageableCopies,
            Wait::PageableCopy,
            "copies to or from memory that is not pinned",
        );
        self.calls(TinyCopies, Wait::TinyCopy, "copies of 4 KiB or less");
        self.calls(DecodeBound, Wait::Decode, "decode calls");
        if self.evidence.timeline.host.memory.releases >= MIN_REPEATS {
            self.calls(AllocationInLoop, Wait::Allocation, "calls that allocate or free");
        }
    }

    fn other_kernels(&mut self) {
        let Evidence { idle, neighbours, .. } = self.evidence;
        let lost = idle.time.behind_neighbour.saturating_add(idle.slowed_by_neighbour);
        let evidence =
            format!("Its kernels waited behind, or ran slower beside, those of {neighbours}.");
        if self.add(Finding::new(Kind::Neighbour, lost, 0, evidence)) {
            self.unclaimed_ns = self.unclaimed_ns.saturating_sub(self.rest.behind_neighbour);
        }
        let exposed = idle.in_collectives - idle.hidden_in_collectives;
        if self.is_large(exposed, LARGE_SHARE) {
            let evidence = "RCCL's kernels ran with no other kernel beside them.".into();
            self.add(Finding::new(Kind::ExposedCollectives, exposed, 0, evidence));
        }
    }

    /// What the driver and the hardware cost.
    fn outside_the_job(&mut self) {
        let Evidence { timeline, idle, .. } = self.evidence;
        let evictions = &timeline.host.evictions;
        if let Some((why, _)) = evictions.iter().max_by_key(|(_, count)| **count) {
            let count = evictions.values().sum();
            let evidence = format!("It did so {count} times. Most often, it had the {why}.");
            self.add(Finding::new(Kind::Evicted, idle.uses()[&Use::Evicted], count, evidence));
        }
        if let Some(SlowClock { lost_ns, highest_hertz, fallen_hertz }) = idle.slow_clock {
            let [highest, fallen] = [highest_hertz, fallen_hertz].map(|hertz| hertz / 1e6);
            let evidence = format!(
                "The shader clock fell from {highest:.0} MHz to {fallen:.0} MHz, and the same kernels then took longer."
            );
            self.add(Finding::new(Kind::SlowClock, lost_ns, 0, evidence));
        }
    }

    /// A use of time that is large has a finding, though no habit explains it.
    fn large_uses(&mut self) {
        let all = self.evidence.idle.uses();
        let rest = self.rest.uses(0, 0);
        let calls = |waits: &[Wait]| {
            waits.iter().map(|wait| self.evidence.timeline.host.counts[*wait as usize].calls).sum()
        };
        let copies = [Wait::PageableCopy, Wait::TinyCopy, Wait::Copy];
        let kinds: [(_, _, u64, _); 5] = [
            (Use::Synchronization, Kind::Waits, calls(&[Wait::Synchronization]), "in a wait"),
            (Use::Copy, Kind::Copies, calls(&copies), "copying"),
            (Use::Launching, Kind::SlowLaunches, calls(&[Wait::Launch]), "launching"),
            (
                Use::Allocation,
                Kind::Allocating,
                calls(&[Wait::Allocation]),
                "allocating or freeing",
            ),
            (Use::Decode, Kind::DecodeBound, calls(&[Wait::Decode]), "decoding"),
        ];
        for (how, kind, count, doing) in kinds {
            if self.is_large(all[&how], LARGE_SHARE) {
                let evidence = format!(
                    "The GPU sat idle while the host was {doing}. It made {count} such calls."
                );
                self.claim(Finding::new(kind, rest[&how], count, evidence));
            }
        }
    }

    /// What the calls alone say of the time in which nothing was launched.
    fn without_cpu(&mut self) {
        let gaps = self.evidence.idle.gaps(Pattern::Loading);
        let time = gaps.time.nothing_launched;
        if self.is_large(time, MIN_SHARE) {
            let share = 100 * u128::from(gaps.time.loading) / u128::from(time);
            let evidence = format!(
                "The GPU sat idle in {} gaps in which kernels were loaded. That took {share}% of them; --cpu shows whether compiling took the rest.",
                gaps.count
            );
            self.claim(Finding::new(self.kind_of_compiling(), time, gaps.count, evidence));
            self.rest.subtract(&gaps.time);
        }
        if self.is_large(self.evidence.idle.time.nothing_launched, MIN_SHARE_ELSEWHERE) {
            let evidence = "Nothing had been launched, and no call explains why.".into();
            self.claim(Finding::new(Kind::HostElsewhere, self.rest.nothing_launched, 0, evidence));
        }
    }

    fn with_cpu(&mut self) {
        // The short gaps that habits have explained are those in which the host computes.
        let all = self.evidence.idle.time.nothing_launched;
        let set_apart =
            [Pattern::WarmUp, Pattern::Pause].map(|it| self.evidence.idle.gaps(it).time);
        let in_habits = set_apart.iter().fold(all - self.rest.nothing_launched, |rest, time| {
            rest.saturating_sub(time.nothing_launched)
        });
        let mut findings = Vec::from_iter(self.evidence.causes.iter().filter_map(of_cause));
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.cost_ns));
        for mut finding in findings {
            if finding.kind == Kind::Computing {
                finding.cost_ns = finding.cost_ns.saturating_sub(in_habits);
            } else if finding.kind == Kind::Compiling {
                finding.kind = self.kind_of_compiling();
            }
            if finding.cost_ns >= MIN_HOST_COST_NS {
                self.claim(finding);
            }
        }
    }
}

fn timed(evidence: &Evidence<'_>) -> Vec<Finding> {
    let is_seen =
        |sum: &CauseSum| !matches!(sum.cause, Cause::Unknown | Cause::Launched | Cause::Evicted);
    let has_cpu = evidence.causes.iter().chain(&evidence.warm_up_causes).any(is_seen);
    let mut search =
        Search { evidence, rest: evidence.idle.time, unclaimed_ns: 0, found: Vec::new() };
    search.warm_up();
    search.pauses(has_cpu);
    search.habits();
    search.other_kernels();
    search.outside_the_job();
    if has_cpu {
        search.with_cpu();
    } else {
        search.without_cpu();
    }
    search.large_uses();
    search.found
}

/// Of one process.
pub fn of(timeline: &Timeline, gpus: &[Evidence<'_>]) -> Vec<Finding> {
    let host = &timeline.host;
    let mut all = Vec::<Finding>::new();
    // Its GPUs wait at the same time, so their costs do not add up.
    for finding in gpus.iter().flat_map(timed) {
        match all.iter_mut().find(|known| known.kind == finding.kind) {
            Some(known) if known.cost_ns < finding.cost_ns => *known = finding,
            Some(_) => {}
            None => all.push(finding),
        }
    }
    all.extend(ignored_errors(timeline));
    let may_lack_frees = [Wait::FilteredOut, Wait::UntracedCall]
        .iter()
        .any(|how| !timeline.on_host.of(*how).is_empty());
    if let Some(longest) = gpus.iter().max_by_key(|gpu| gpu.idle.length())
        && !may_lack_frees
    {
        all.extend(never_freed(&longest.idle, host));
    }
    all
}

/// The ranks of a job run one model, so they would each have the same findings. The costliest
/// must be first.
pub fn keep_costliest_rank(findings: &mut Vec<Finding>) {
    let mut kept = Vec::<Finding>::new();
    let mut alike = BTreeMap::new();
    for finding in findings.drain(..) {
        let site = finding.sites.first().map(|site| Site { cost_ns: 0, ..site.clone() });
        let function = finding.places.first().map(|place| place.function.clone());
        let job = finding.job_of_rank.clone().filter(|_| site.is_none());
        let key = (site.is_some() || job.is_some()).then_some((finding.kind, site, job, function));
        let place = key.map_or(kept.len(), |key| *alike.entry(key).or_insert(kept.len()));
        match kept.get_mut(place) {
            Some(first) => first.other_processes += 1,
            None => kept.push(finding),
        }
    }
    *findings = kept;
}
