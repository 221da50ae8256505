//! What is missing, and which numbers that affects.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{Domain, Domains, GapReason, ImportGap, ProcessId};
use rocprof_bpf_view::{Remark, Subject};
use serde::Serialize;

const MAX_REASONS: usize = 8;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Caveats {
    pub calls: BTreeSet<String>,
    pub gpu: BTreeSet<String>,
}

/// Which of a report's numbers a gap may have changed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Affects {
    Calls,
    Gpu,
    Both,
    Neither,
}

fn affects(reason: &GapReason) -> Affects {
    use GapReason::*;
    match reason {
        Imported(ImportGap::NotGiven { .. } | ImportGap::NotImported { .. }) => Affects::Neither,
        Imported(
            ImportGap::CutShort { .. } | ImportGap::Malformed { .. } | ImportGap::Stated { .. },
        ) => Affects::Both,
        Imported(_) => Affects::Gpu,
        NoReturnProbes
        | ShadowStack
        | CallsNeedRoot
        | ShimAlone
        | OverBudget { .. }
        | TooManyRanges { .. } => Affects::Calls,
        NoShim
        | OutdatedShim
        | UnknownTable { .. }
        | UnsafeQueues { .. }
        | PlainQueues
        | NewerShim { .. }
        | NoDispatches { .. }
        | CopyRings
        | Mismatch { .. }
        | NoGoodbye
        | ShimBehind
        | SecondRuntime
        | UndescribedLaunches { .. }
        | UnreportedCalls { .. }
        | NotInjected { .. }
        | BeforeInjection
        | ThroughHip
        | BeforeHipReported
        | StoodDown
        | EarlierKernel
        | BetweenWindows
        | CpuOverBudget { calls_rocm: true, .. }
        | NotListening { .. }
        | StacksLost { .. }
        | NoDriverEvents { .. }
        | DriverEventsLost
        | MalformedDriverEvents { .. }
        | NoGpuState { .. }
        | CpuInPart { .. }
        | NoCpu { .. }
        | CpuRecordsLost { .. }
        | Operators(_)
        | UnsupportedPython { .. } => Affects::Gpu,
        NoScratchEvents
        | FilteredOut
        | CpuOverBudget { calls_rocm: false, .. }
        | Unidentified { .. }
        | InspectionFailed { .. }
        | InspectionIncomplete { .. } => Affects::Neither,
        NewLibrary { .. }
        | UnprobedLibrary { .. }
        | MissedMappings
        | Paused
        | OutsidePeriod
        | CaptureUnderWay
        | NotKept { .. }
        | OlderThanKept
        | CutShort
        | Damaged
        | NotWrapped { .. }
        | UnknownEvents { .. } => Affects::Both,
    }
}

fn insert_within_limit(list: &mut BTreeSet<String>, text: &str) {
    let has_room = list.len() < MAX_REASONS || list.contains(text);
    list.insert(if has_room { text } else { "…and more" }.into());
}

impl Caveats {
    fn add(&mut self, text: &str, affects: Affects) {
        if matches!(affects, Affects::Calls | Affects::Both) {
            insert_within_limit(&mut self.calls, text);
        }
        if matches!(affects, Affects::Gpu | Affects::Both) {
            insert_within_limit(&mut self.gpu, text);
        }
    }

    pub fn all(&self) -> Vec<String> {
        self.calls.union(&self.gpu).cloned().collect()
    }
}

#[derive(Default)]
struct Missing {
    reasons: Caveats,
    lost_calls: u64,
    lost_activities: u64,
    untimed: u64,
}

/// By process, and under `None` for the whole host.
#[derive(Default)]
pub struct Shortfalls(BTreeMap<Option<ProcessId>, Missing>);

impl Shortfalls {
    pub fn add_remark(&mut self, remark: &Remark<'_>) {
        let missing = self.0.entry(remark.process).or_default();
        match remark.subject {
            Subject::Coverage(_) => {}
            Subject::Gap(reason) => missing.reasons.add(&reason.to_string(), affects(reason)),
            Subject::Loss(loss) => {
                missing.lost_calls = missing.lost_calls.saturating_add(loss.calls);
                missing.lost_activities = missing.lost_activities.saturating_add(loss.activities);
            }
        }
    }

    pub fn count_untimed(&mut self, process: ProcessId) {
        self.0.entry(Some(process)).or_default().untimed += 1;
    }

    /// How many kernels and copies were lost, or have no GPU times.
    pub fn missing_work(&self) -> u64 {
        let counts = self.0.values().flat_map(|missing| [missing.untimed, missing.lost_activities]);
        counts.fold(0, u64::saturating_add)
    }

    /// Of one process, or of all.
    pub fn caveats(&self, process: Option<ProcessId>, traced: Domains, is_whole: bool) -> Caveats {
        let chosen: Vec<_> = match process {
            Some(_) => [None, process].iter().filter_map(|owner| self.0.get(owner)).collect(),
            None => self.0.values().collect(),
        };
        let sum = |count: fn(&Missing) -> u64| {
            chosen.iter().copied().map(count).fold(0, u64::saturating_add)
        };
        let mut all = Caveats::default();
        for (count, text, affects) in [
            (sum(|it| it.lost_calls), "calls were lost", Affects::Calls),
            (
                sum(|it| it.lost_activities),
                "kernels, copies or allocations were lost",
                Affects::Gpu,
            ),
            (
                sum(|it| it.untimed),
                "kernels or copies have no GPU times, and are left out",
                Affects::Gpu,
            ),
        ] {
            if count > 0 {
                all.add(&format!("{count} {text}"), affects);
            }
        }
        if !is_whole {
            all.add("the recording was cut short", Affects::Both);
        }
        for (domain, text, affects) in [
            (Domain::HipRuntime, "HIP calls were not traced", Affects::Calls),
            (Domain::Kernel, "kernels were not traced", Affects::Gpu),
            (Domain::Copy, "copies were not traced", Affects::Gpu),
        ] {
            if !traced.contains(domain) {
                all.add(text, affects);
            }
        }
        for Missing { reasons, .. } in chosen {
            reasons.calls.iter().for_each(|text| all.add(text, Affects::Calls));
            reasons.gpu.iter().for_each(|text| all.add(text, Affects::Gpu));
        }
        all
    }
}
