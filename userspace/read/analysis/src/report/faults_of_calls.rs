//! The findings that cost no idle time: errors that were passed over, and memory that leaks.

use std::collections::BTreeSet;

use rocprof_bpf_model::arguments::reads_last_error;

use super::{
    findings::{Finding, MIN_REPEATS},
    idle::Idle,
    kinds::Kind,
};
use crate::profile::{Failure, Host, Timeline};

/// Memory is leaking if some that is never freed was taken in so many tenths of the time.
const LEAKING_TENTHS: usize = 6;
const MAX_ERRORS_NAMED: usize = 3;

pub fn ignored_errors(timeline: &Timeline) -> Option<Finding> {
    let last_launch = timeline.last_launch?;
    let mut finding = Finding::new(Kind::IgnoredErrors, 0, 0, String::new());
    let mut kinds = Vec::new();
    // The thread's last error is news only if no call has returned it.
    let is_echo = |failure: &Failure| {
        reads_last_error(&failure.function) && timeline.host.bad_results.contains(&failure.result)
    };
    for (failure, calls) in timeline.errors.iter().filter(|(failure, _)| !is_echo(failure)) {
        let mut count = 0;
        for call in calls.iter().filter(|call| call.end < last_launch) {
            count += 1;
            finding.cost_ns = finding.cost_ns.saturating_add(call.length());
        }
        if count > 0 {
            finding.count += count;
            kinds.push((count, format!("{} returned {}", failure.function, failure.result)));
        }
    }
    kinds.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
    let commonest = kinds.iter().take(MAX_ERRORS_NAMED);
    let sentences: Vec<_> =
        commonest
            .map(|(count, what)| {
                if *count == 1 {
                    format!("{what}, once.")
                } else {
                    format!("{what}, {count} times.")
                }
            })
            .collect();
    finding.evidence = sentences.join(" ");
    (finding.count > 0).then_some(finding)
}

pub fn never_freed(idle: &Idle, host: &Host) -> Option<Finding> {
    let mut count = 0;
    let mut bytes = 0u64;
    let mut tenths = BTreeSet::new();
    for block in host.memory.blocks.values() {
        if !block.is_registration && (idle.window.start..idle.window.end).contains(&block.since) {
            count += 1;
            bytes = bytes.saturating_add(block.bytes);
            tenths.insert((block.since - idle.window.start) / idle.window.length().div_ceil(10));
        }
    }
    if count < MIN_REPEATS || tenths.len() < LEAKING_TENTHS {
        return None;
    }
    let evidence = format!("{count} allocations, spread over the run, were still held at its end.");
    Some(Finding { bytes, ..Finding::new(Kind::NeverFreed, 0, count, evidence) })
}
