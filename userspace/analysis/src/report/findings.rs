//! The usual faults, and what each cost.

use std::collections::BTreeSet;

use rocprof_bpf_view::idle::Cause;
use serde::Serialize;

use super::{
    causes::{CauseSum, Place},
    idle::{CountedTime, Idle},
    kinds::Kind,
};
use crate::profile::{Host, Wait};

/// Of the time from a process's first kernel to its last.
const MIN_SHARE: f64 = 0.05;
/// Every job's host does something between kernels. Only this much is worth another run.
const MIN_SHARE_ELSEWHERE: f64 = 0.2;
/// Less than this is a sample or two, or one hiccup of the scheduler.
const MIN_HOST_COST_NS: u64 = 20_000_000;
/// Something that happens less often is setting up, and no habit.
const MIN_REPEATS: u64 = 10;
/// Memory is leaking if some that is never freed was taken in so many tenths of that time.
const LEAKING_TENTHS: usize = 6;
const MAX_ERRORS_NAMED: usize = 3;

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
    pub caveats: Vec<String>,
}

impl Finding {
    /// The caller fills in whose it is.
    fn new(kind: Kind, cost_ns: u64, count: u64, evidence: String) -> Self {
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
            caveats: Vec::new(),
        }
    }
}

/// One process's time on one GPU.
pub struct OnGpu {
    pub idle: Idle,
    /// The other processes there, and the GPU's name.
    pub neighbours: String,
    /// Empty without `--cpu`.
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

/// What the calls alone say of the time in which nothing was launched.
fn without_cpu(idle: &Idle) -> Vec<Finding> {
    let mut all = Vec::new();
    let CountedTime { count, nanoseconds } = idle.around_loads;
    let mut elsewhere = idle.elsewhere;
    if count >= MIN_REPEATS {
        let share = 100 * u128::from(idle.loading) / u128::from(nanoseconds.max(1));
        let evidence = format!(
            "The GPU sat idle in {count} gaps in which kernels were loaded. That took {share}% of them; --cpu shows whether compiling took the rest."
        );
        all.push(Finding::new(Kind::Compiling, nanoseconds, count, evidence));
    } else {
        elsewhere += nanoseconds;
    }
    if elsewhere as f64 > MIN_SHARE_ELSEWHERE * idle.length() as f64 {
        let evidence = "Nothing had been launched, and no call explains why.".into();
        all.push(Finding::new(Kind::HostElsewhere, elsewhere, 0, evidence));
    }
    all
}

fn of_host(OnGpu { idle, causes, .. }: &OnGpu) -> Vec<Finding> {
    let is_seen = |sum: &CauseSum| !matches!(sum.cause, Cause::Unknown | Cause::Launched);
    let mut all = match causes.iter().any(is_seen) {
        true => causes.iter().filter_map(of_cause).collect(),
        false => without_cpu(idle),
    };
    all.retain(|finding| finding.cost_ns >= MIN_HOST_COST_NS);
    all
}

fn timed(gpu: &OnGpu, host: &Host) -> Vec<Finding> {
    let OnGpu { idle, neighbours, .. } = gpu;
    let during = |kind, wait: Wait, what: &str| {
        let count = host.counts[wait as usize];
        let evidence = format!("The GPU sat idle while the host was in {} {what}.", count.calls);
        Finding {
            bytes: count.bytes,
            ..Finding::new(kind, idle.waits[wait as usize], count.calls, evidence)
        }
    };
    let between = |kind, CountedTime { count, nanoseconds }, when| {
        Finding::new(kind, nanoseconds, count, format!("The GPU sat idle {count} times {when}."))
    };
    let mut all = vec![
        between(
            Kind::LaunchBound,
            idle.between_small_kernels,
            "after a kernel of under 50 µs, until the next arrived",
        ),
        between(
            Kind::SyncEveryLaunch,
            idle.after_lone_kernels,
            "after the host had waited for a single kernel",
        ),
        during(
            Kind::PageableCopies,
            Wait::PageableCopy,
            "copies to or from memory that is not pinned",
        ),
        during(Kind::TinyCopies, Wait::TinyCopy, "copies of 4 KiB or less"),
        during(Kind::DecodeBound, Wait::Decode, "decode calls"),
    ];
    if host.memory.releases >= MIN_REPEATS {
        all.push(during(Kind::AllocationInLoop, Wait::Allocation, "calls that allocate or free"));
    }
    all.retain(|finding| finding.count >= MIN_REPEATS);
    let lost_to_neighbours = idle.behind_neighbour.saturating_add(idle.slowed_by_neighbour);
    let evidence =
        format!("Its kernels waited behind, or ran slower beside, those of {neighbours}.");
    all.push(Finding::new(Kind::Neighbour, lost_to_neighbours, 0, evidence));
    all.extend(of_host(gpu));
    for finding in &mut all {
        finding.share = finding.cost_ns as f64 / idle.length().max(1) as f64;
    }
    all.retain(|finding| finding.share > MIN_SHARE);
    all
}

fn ignored_errors(host: &Host) -> Option<Finding> {
    let mut finding = Finding::new(Kind::IgnoredErrors, 0, 0, String::new());
    let mut kinds = Vec::new();
    for (what, calls) in &host.errors {
        let mut count = 0;
        for call in calls.iter().filter(|call| call.end < host.last_submission) {
            count += 1;
            finding.cost_ns = finding.cost_ns.saturating_add(call.length());
        }
        if count > 0 {
            finding.count += count;
            kinds.push((count, what));
        }
    }
    kinds.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
    let commonest = kinds.iter().take(MAX_ERRORS_NAMED);
    let sentences: Vec<_> =
        commonest.map(|(count, what)| format!("{what}, {count} times.")).collect();
    finding.evidence = sentences.join(" ");
    (finding.count > 0).then_some(finding)
}

fn never_freed(idle: &Idle, host: &Host) -> Option<Finding> {
    let mut count = 0;
    let mut bytes = 0u64;
    let mut tenths = BTreeSet::new();
    for block in host.memory.blocks.values() {
        if !block.is_registration && (idle.window.start..idle.window.end).contains(&block.since) {
            count += 1;
            bytes = bytes.saturating_add(block.bytes);
            tenths.insert((block.since - idle.window.start) / idle.length().div_ceil(10));
        }
    }
    if count < MIN_REPEATS || tenths.len() < LEAKING_TENTHS {
        return None;
    }
    let evidence = format!("{count} allocations, spread over the run, were still held at its end.");
    Some(Finding { bytes, ..Finding::new(Kind::NeverFreed, 0, count, evidence) })
}

/// Of one process.
pub fn of(host: &Host, gpus: &[OnGpu]) -> Vec<Finding> {
    let mut all = Vec::<Finding>::new();
    // Its GPUs wait at the same time, so their costs do not add up.
    for finding in gpus.iter().flat_map(|gpu| timed(gpu, host)) {
        match all.iter_mut().find(|known| known.kind == finding.kind) {
            Some(known) if known.cost_ns < finding.cost_ns => *known = finding,
            Some(_) => {}
            None => all.push(finding),
        }
    }
    all.extend(ignored_errors(host));
    if let Some(longest) = gpus.iter().max_by_key(|gpu| gpu.idle.length()) {
        all.extend(never_freed(&longest.idle, host));
    }
    all
}
