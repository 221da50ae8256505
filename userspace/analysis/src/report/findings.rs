//! The usual faults, and what each cost.

use std::collections::BTreeSet;

use serde::Serialize;

use super::idle::Idle;
use crate::profile::{Host, Wait};

/// Of the time from a process's first kernel to its last.
const MIN_SHARE: f64 = 0.05;
/// Something that happens less often is setting up, and no habit.
const MIN_REPEATS: u64 = 10;
/// Memory is leaking if some that is never freed was taken in so many tenths of that time.
const LEAKING_TENTHS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    LaunchBound,
    SyncEveryLaunch,
    PageableCopies,
    TinyCopies,
    AllocationInLoop,
    IgnoredErrors,
    NeverFreed,
    DecodeBound,
    Neighbour,
}

impl Kind {
    /// Its title, and the usual remedy.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::LaunchBound => (
                "Kernels end faster than the host can launch them",
                "Fuse them, enlarge the batch, or replay them as a HIP graph.",
            ),
            Self::SyncEveryLaunch => (
                "The host synchronizes after every launch",
                "Queue many kernels, and wait once. In PyTorch, look for .item(), .cpu() and prints.",
            ),
            Self::PageableCopies => (
                "Copies use pageable memory",
                "Use hipHostMalloc, or pin_memory=True, and copy ahead on another stream.",
            ),
            Self::TinyCopies => (
                "Many copies are tiny",
                "Pack them into one buffer, or pass the values as kernel arguments.",
            ),
            Self::AllocationInLoop => (
                "Memory is allocated and freed in the loop",
                "Allocate once and reuse it, or use a pool such as hipMallocAsync's.",
            ),
            Self::IgnoredErrors => (
                "Calls failed, and the process went on launching",
                "Check each result. If these failures are expected, test for the cause beforehand.",
            ),
            Self::NeverFreed => (
                "Memory keeps being allocated, and is never freed",
                "Free it in the loop. A trace with --stacks shows who allocates it.",
            ),
            Self::DecodeBound => (
                "The GPU waits for input to be decoded",
                "Decode in batches, and a step ahead on another thread.",
            ),
            Self::Neighbour => (
                "Another process holds the same GPU",
                "Give each its own GPU, with ROCR_VISIBLE_DEVICES or the scheduler.",
            ),
        }
    }
}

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
    pub caveats: Vec<String>,
}

fn found(kind: Kind, cost_ns: u64, (count, bytes): (u64, u64), evidence: String) -> Finding {
    Finding {
        kind,
        pid: 0,
        process: String::new(),
        cost_ns,
        share: 0.0,
        count,
        bytes,
        evidence,
        caveats: Vec::new(),
    }
}

fn timed(idle: &Idle, host: &Host, neighbours: &str) -> Vec<Finding> {
    let during = |kind, wait: Wait, what: &str| {
        let counts = host.counts[wait as usize];
        found(
            kind,
            idle.waits[wait as usize],
            counts,
            format!("The GPU sat idle while the host was in {} {what}.", counts.0),
        )
    };
    let between = |kind, (count, cost): (u64, u64), what| {
        found(kind, cost, (count, 0), format!("The GPU sat idle {count} times {what}."))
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
    all.extend(
        (host.memory.releases >= MIN_REPEATS).then(|| {
            during(Kind::AllocationInLoop, Wait::Allocation, "calls that allocate or free")
        }),
    );
    all.retain(|it| it.count >= MIN_REPEATS);
    let cost = idle.behind_neighbour.saturating_add(idle.slowed_by_neighbour);
    all.push(found(
        Kind::Neighbour,
        cost,
        (0, 0),
        format!("Its kernels waited behind, or ran slower beside, those of {neighbours}."),
    ));
    all.retain(|it| it.cost_ns as f64 > idle.length() as f64 * MIN_SHARE);
    all
}

fn ignored_errors(host: &Host) -> Option<Finding> {
    let mut kinds = Vec::new();
    for (what, calls) in &host.errors {
        let passed_over = || calls.iter().filter(|it| it.1 < host.last_submission);
        kinds.push((
            passed_over().count() as u64,
            passed_over().fold(0, |sum: u64, it| sum.saturating_add(it.1 - it.0)),
            what,
        ));
    }
    kinds.retain(|it| it.0 > 0);
    kinds.sort_by_key(|it| std::cmp::Reverse(it.0));
    let (count, cost) = kinds
        .iter()
        .map(|it| (it.0, it.1))
        .reduce(|sum, it| (sum.0 + it.0, sum.1.saturating_add(it.1)))?;
    let commonest: Vec<_> =
        kinds.iter().take(3).map(|(count, _, what)| format!("{what}, {count} times.")).collect();
    Some(found(Kind::IgnoredErrors, cost, (count, 0), commonest.join(" ")))
}

fn never_freed(idle: &Idle, host: &Host) -> Option<Finding> {
    let is_leak = |since: u64| (idle.window.0..idle.window.1).contains(&since);
    let leaks: Vec<_> =
        host.memory.blocks.values().filter(|it| !it.is_registration && is_leak(it.since)).collect();
    let tenths: BTreeSet<_> =
        leaks.iter().map(|it| (it.since - idle.window.0) / idle.length().div_ceil(10)).collect();
    let (count, bytes) =
        (leaks.len() as u64, leaks.iter().fold(0, |sum, it| it.bytes.saturating_add(sum)));
    let evidence = format!("{count} allocations, spread over the run, were still held at its end.");
    (count >= MIN_REPEATS && tenths.len() >= LEAKING_TENTHS)
        .then(|| found(Kind::NeverFreed, 0, (count, bytes), evidence))
}

/// Of one process. It has a lane on each of its GPUs, with the names of its neighbours there.
pub fn of(host: &Host, lanes: &[(Idle, String)]) -> Vec<Finding> {
    let mut all = Vec::<Finding>::new();
    for (idle, neighbours) in lanes {
        // Its GPUs wait at the same time, so their costs do not add up.
        for finding in timed(idle, host, neighbours) {
            let finding =
                Finding { share: finding.cost_ns as f64 / idle.length() as f64, ..finding };
            match all.iter_mut().find(|it| it.kind == finding.kind) {
                Some(known) if known.cost_ns < finding.cost_ns => *known = finding,
                Some(_) => {}
                None => all.push(finding),
            }
        }
    }
    all.extend(ignored_errors(host));
    all.extend(
        lanes
            .iter()
            .map(|it| &it.0)
            .max_by_key(|it| it.length())
            .and_then(|it| never_freed(it, host)),
    );
    all
}
