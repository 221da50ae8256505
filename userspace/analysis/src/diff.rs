//! What became slower or faster between two runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{Distribution, Profile, Summary};

/// With fewer, a run has no spread to judge by.
const MIN_COUNT: u64 = 5;
const MIN_CHANGE: f64 = 0.02;
/// A change must add up to this share of all the time in kernels, calls or markers, as it may be.
const MIN_SHARE: f64 = 0.01;
/// The host's own times drift from run to run by more than they spread within one.
const MIN_HOST_CHANGE_NS: u64 = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Slower,
    Faster,
    New,
    Gone,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub kind: &'static str,
    pub name: String,
    pub verdict: Verdict,
    /// Of the median: 0.1 is a tenth slower. Zero for what is new or gone.
    pub change: f64,
    /// What it adds to the second run.
    pub cost_ns: f64,
    pub before: Summary,
    pub after: Summary,
}

#[derive(Debug, Default, Serialize)]
pub struct Diff {
    /// The largest first.
    pub changes: Vec<Change>,
    pub compared: usize,
    /// Names that occur too seldom to judge.
    pub too_few: usize,
    pub caveats_before: Vec<String>,
    pub caveats_after: Vec<String>,
}

type Times = BTreeMap<String, Summary>;

fn kernels(profile: &Profile, by_grid: bool) -> Times {
    let all = profile.kernel_times(by_grid).into_iter();
    let named = all.filter_map(|((name, grid), times)| match grid {
        Some([x, y, z]) => Some((format!("{name}{GRID}{x}x{y}x{z}"), times.summary())),
        None => (!by_grid).then(|| (name.into(), times.summary())),
    });
    named.collect()
}

const GRID: &str = " on a grid of ";

fn calls(profile: &Profile) -> Times {
    profile.call_times().into_iter().map(|(name, it)| (name.into(), it.summary())).collect()
}

fn markers(profile: &Profile) -> Times {
    let summary = |(name, by_process): (&String, &rustc_hash::FxHashMap<_, Vec<(u64, u64)>>)| {
        let mut times = Distribution::default();
        by_process.values().flatten().for_each(|(start, end)| times.add(end - start));
        (name.clone(), times.summary())
    };
    profile.ranges.iter().map(summary).collect()
}

fn judge(kind: &'static str, name: &str, before: Summary, after: Summary) -> Option<Change> {
    let moved = after.median_ns as f64 - before.median_ns as f64;
    let (change, cost_ns) = (moved / before.median_ns.max(1) as f64, moved * after.count as f64);
    let is_noise =
        change.abs() < MIN_CHANGE || (kind != "kernel" && moved.abs() < MIN_HOST_CHANGE_NS as f64);
    let (verdict, change, cost_ns) = match (before.count, after.count) {
        (0, MIN_COUNT..) => (Verdict::New, 0.0, after.total_ns as f64),
        (MIN_COUNT.., 0) => (Verdict::Gone, 0.0, -(before.total_ns as f64)),
        (..MIN_COUNT, _) | (_, ..MIN_COUNT) => return None,
        _ if is_noise => return None,
        _ if after.lower_quartile_ns > before.upper_quartile_ns => {
            (Verdict::Slower, change, cost_ns)
        }
        _ if after.upper_quartile_ns < before.lower_quartile_ns => {
            (Verdict::Faster, change, cost_ns)
        }
        _ => return None,
    };
    Some(Change { kind, name: name.into(), verdict, change, cost_ns, before, after })
}

fn changes(kind: &'static str, [before, after]: &[Times; 2]) -> Vec<Change> {
    let total = |times: &Times| times.values().map(|it| it.total_ns as f64).sum::<f64>();
    let (least, names) = (
        total(before).max(total(after)) * MIN_SHARE,
        BTreeSet::from_iter(before.keys().chain(after.keys())),
    );
    let of = |times: &Times, name| times.get(name).copied().unwrap_or_default();
    let all =
        names.into_iter().filter_map(|name| judge(kind, name, of(before, name), of(after, name)));
    all.filter(|it| it.cost_ns.abs() >= least).collect()
}

impl Diff {
    pub fn of(runs: [&Profile; 2]) -> Self {
        let [caveats_before, caveats_after] = runs.map(|it| it.caveats(None).all());
        let mut diff = Self { caveats_before, caveats_after, ..Self::default() };
        for (kind, times) in [
            ("kernel", runs.map(|it| kernels(it, false))),
            ("call", runs.map(calls)),
            ("marker", runs.map(markers)),
        ] {
            for (before, after) in
                times[0].iter().filter_map(|(name, it)| Some((it, times[1].get(name)?)))
            {
                *if before.count.min(after.count) >= MIN_COUNT {
                    &mut diff.compared
                } else {
                    &mut diff.too_few
                } += 1;
            }
            diff.changes.extend(changes(kind, &times));
        }
        // A kernel that runs at several sizes has a spread that would hide a change at any of them.
        let mut of_grids = changes("kernel", &runs.map(|it| kernels(it, true)));
        let is_told = |name: &str| {
            diff.changes
                .iter()
                .any(|it| name.strip_prefix(&it.name).is_some_and(|it| it.starts_with(GRID)))
        };
        of_grids.retain(|it| it.change != 0.0 && !is_told(&it.name));
        diff.changes.append(&mut of_grids);
        diff.changes.sort_by(|one, other| other.cost_ns.abs().total_cmp(&one.cost_ns.abs()));
        diff
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(before: &[u64], after: &[u64]) -> Option<Verdict> {
        let summary = |all: &[u64]| {
            let mut times = Distribution::default();
            all.iter().for_each(|it| times.add(*it));
            times.summary()
        };
        Some(judge("kernel", "gemm", summary(before), summary(after))?.verdict)
    }

    #[test]
    fn a_change_counts_only_beyond_the_spread() {
        assert_eq!(verdict(&[100; 9], &[106; 9]), Some(Verdict::Slower));
        assert_eq!(verdict(&[100; 9], &[90, 90, 90, 90, 5000]), Some(Verdict::Faster));
        assert_eq!(verdict(&[60, 80, 100, 120, 140], &[70, 90, 110, 130, 150]), None);
        assert_eq!([verdict(&[100; 9], &[101; 9]), verdict(&[100; 4], &[200; 9])], [None; 2]);
        assert_eq!(verdict(&[], &[100; 9]), Some(Verdict::New));
    }
}
