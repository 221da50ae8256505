//! What became slower or faster between two runs.
//!
//! - `totals`: wall time, GPU time, idle time and counts, from what `measures` takes of each run.
//! - `names`: each kernel, call and marker range.

mod measures;
mod names;
mod totals;

pub use measures::Quantity;
pub use names::{ByName, Change, Verdict};
use serde::Serialize;
pub use totals::{Basis, Total};

use crate::Profile;
use measures::Measures;

/// A run that lacks more of its work than this would seem faster than it was.
const MAX_MISSING_SHARE: f64 = 0.01;

#[derive(Debug, Serialize)]
pub struct Diff {
    pub totals: Vec<Total>,
    #[serde(flatten)]
    pub by_name: ByName,
    /// Why the runs' GPU times cannot be compared.
    pub lacks_gpu_times: Option<String>,
    pub caveats_before: Vec<String>,
    pub caveats_after: Vec<String>,
}

/// What `--fail-over` makes of a diff.
#[derive(Debug, PartialEq, Eq)]
pub enum Gate {
    Passed,
    /// These totals may or may not have grown by more than the limit.
    TooNoisy(Vec<String>),
    /// The totals that did, and how many names.
    Slower(Vec<String>, usize),
    CannotJudge(String),
}

fn lack_of_gpu_times(runs: [&Measures; 2]) -> Option<String> {
    let has_any = runs.iter().any(|run| run.timed > 0);
    ["first", "second"].into_iter().zip(runs).filter(|_| has_any).find_map(|(which, run)| {
        let all = run.timed.saturating_add(run.missing);
        match run.timed {
            0 => Some(format!("the {which} run has no GPU times")),
            _ if run.missing as f64 > MAX_MISSING_SHARE * all as f64 => Some(format!(
                "{} of the {which} run's {all} kernels and copies were lost or have no GPU times",
                run.missing
            )),
            _ => None,
        }
    })
}

impl Diff {
    pub fn of(mut runs: [Profile; 2]) -> Self {
        let measures = runs.each_mut().map(Measures::of);
        let [caveats_before, caveats_after] = runs.each_ref().map(|run| run.caveats(None).all());
        let lacks_gpu_times = lack_of_gpu_times(measures.each_ref());
        let mut by_name = ByName::of(runs.each_ref());
        let mut totals = totals::of(&measures);
        if lacks_gpu_times.is_some() || measures[0].timed == 0 {
            totals.retain(|total| !total.quantity.is_time());
            by_name
                .changes
                .retain(|change| change.kind != "kernel" || change.verdict != Verdict::Gone);
        }
        Self { totals, by_name, lacks_gpu_times, caveats_before, caveats_after }
    }

    /// `limit` is a share: 0.05 lets a run be a twentieth slower.
    pub fn gate(&self, limit: f64) -> Gate {
        if let Some(why) = &self.lacks_gpu_times {
            return Gate::CannotJudge(format!("{why}: trace both runs with the shim"));
        }
        // A gate that has nothing to look at must not pass.
        if self.by_name.compared == 0 {
            let why =
                "nothing occurs five times in both recordings: trace the same work, for longer";
            return Gate::CannotJudge(why.into());
        }
        let named = |is_so: &dyn Fn(&Total) -> bool| -> Vec<_> {
            self.totals.iter().filter(|total| is_so(total)).map(Total::title).collect()
        };
        let slower = named(&|total| total.is_gated && total.change - total.noise > limit);
        // Steps say more surely what a whole run leaves open.
        let has_steps = self.totals.iter().any(|total| total.per == Basis::Step);
        let tells = |total: &Total| match total.quantity {
            Quantity::WallTime | Quantity::GpuTime if has_steps => total.per == Basis::Step,
            Quantity::WallTime | Quantity::GpuTime => total.is_gated,
            Quantity::IdleTime
            | Quantity::Kernels
            | Quantity::GraphLaunches
            | Quantity::Copies
            | Quantity::Waits => false,
        };
        let unsure = named(&|total| tells(total) && total.change + total.noise > limit);
        let is_slower =
            |change: &&Change| change.verdict == Verdict::Slower && change.change > limit;
        match self.by_name.changes.iter().filter(is_slower).count() {
            0 if slower.is_empty() && unsure.is_empty() => Gate::Passed,
            0 if slower.is_empty() => Gate::TooNoisy(unsure),
            names => Gate::Slower(slower, names),
        }
    }
}
