//! What is missing, and which numbers that affects.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{Definitions, Domain, Event, GapReason, ProcessId, Timing};
use serde::Serialize;

const MAX_REASONS: usize = 8;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Caveats {
    pub calls: BTreeSet<String>,
    pub gpu: BTreeSet<String>,
}

impl Caveats {
    fn add(&mut self, text: &str, (of_calls, of_gpu): (bool, bool)) {
        for (list, applies) in [(&mut self.calls, of_calls), (&mut self.gpu, of_gpu)] {
            if applies {
                list.insert(
                    if list.len() < MAX_REASONS || list.contains(text) {
                        text
                    } else {
                        "…and more"
                    }
                    .into(),
                );
            }
        }
    }

    pub fn all(&self) -> Vec<String> {
        self.calls.union(&self.gpu).cloned().collect()
    }
}

#[derive(Default)]
struct Missing {
    reasons: Caveats,
    /// Calls that were lost, activities that were, and those that have no times.
    counts: [u64; 3],
}

/// By process, and under `None` for the whole host.
#[derive(Default)]
pub struct Shortfalls(BTreeMap<Option<ProcessId>, Missing>);

/// Whether it affects calls, and GPU work.
fn affects(reason: &GapReason) -> (bool, bool) {
    use GapReason::*;
    match reason {
        NoReturnProbes | OverBudget { .. } => (true, false),
        NoShim
        | UnknownTable { .. }
        | UnsafeQueues { .. }
        | PlainQueues
        | NewerShim { .. }
        | NoDispatches { .. }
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
        | StacksLost { .. }
        | UnsupportedPython { .. } => (false, true),
        NoScratchEvents
        | Unidentified { .. }
        | InspectionFailed { .. }
        | InspectionIncomplete { .. } => (false, false),
        _ => (true, true),
    }
}

/// Whether a GPU may have worked unseen within the gap's span.
pub fn hides_work(reason: &GapReason) -> bool {
    use GapReason::*;
    matches!(
        reason,
        Paused
            | OutsidePeriod
            | NotKept { .. }
            | PlainQueues
            | SecondRuntime
            | BeforeInjection
            | BeforeHipReported
            | StoodDown
    )
}

impl Shortfalls {
    pub fn observe(&mut self, event: &Event, owner: Option<ProcessId>) {
        let more = match event {
            Event::Gap(gap) => {
                return self
                    .0
                    .entry(owner)
                    .or_default()
                    .reasons
                    .add(&gap.reason.to_string(), affects(&gap.reason));
            }
            Event::Loss(loss) => [loss.calls, loss.activities, 0],
            Event::Dispatch(it) if !matches!(it.timing, Timing::Ran(_)) => [0, 0, 1],
            Event::Copy(it) if !matches!(it.timing, Timing::Ran(_)) => [0, 0, 1],
            _ => return,
        };
        let counts = self.0.entry(owner).or_default().counts.iter_mut();
        counts.zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }

    /// Of one process, or of all.
    pub fn caveats(
        &self,
        process: Option<ProcessId>,
        definitions: &Definitions,
        is_whole: bool,
    ) -> Caveats {
        let (mut all, domains) = (Caveats::default(), definitions.start.domains);
        let chosen: Vec<_> = match process {
            Some(_) => [None, process].iter().filter_map(|it| self.0.get(it)).collect(),
            None => self.0.values().collect(),
        };
        let sum =
            |index: usize| chosen.iter().fold(0, |sum, it| it.counts[index].saturating_add(sum));
        let counted = [
            ("calls were lost", (true, false)),
            ("kernels, copies or allocations were lost", (false, true)),
            ("kernels or copies have no GPU times, and are left out", (false, true)),
        ];
        for (index, (text, affects)) in counted.into_iter().enumerate().filter(|it| sum(it.0) > 0) {
            all.add(&format!("{} {text}", sum(index)), affects);
        }
        all.add("the recording was cut short", (!is_whole, !is_whole));
        all.add("HIP calls were not traced", (!domains.contains(Domain::HipRuntime), false));
        all.add("kernels were not traced", (false, !domains.contains(Domain::Kernel)));
        all.add("copies were not traced", (false, !domains.contains(Domain::Copy)));
        for Missing { reasons, .. } in chosen {
            reasons.calls.iter().for_each(|text| all.add(text, (true, false)));
            reasons.gpu.iter().for_each(|text| all.add(text, (false, true)));
        }
        all
    }
}
