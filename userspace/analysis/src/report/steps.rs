//! Marker ranges that repeat, and the ones that stand out.

use rocprof_bpf_view::{Distribution, Interval, Summary};
use serde::Serialize;

pub const MIN_STEPS: usize = 5;
const MAX_PLOTTED: usize = 300;
const MAX_NAMED: usize = 5;

#[derive(Debug, Serialize)]
pub struct Outlier {
    /// Counts from 1.
    pub number: usize,
    /// Since the recording began.
    pub start_ns: u64,
    pub duration_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct Steps {
    pub name: String,
    pub pid: u32,
    #[serde(flatten)]
    pub summary: Summary,
    pub outlier_over_ns: u64,
    pub outlier_count: usize,
    /// The longest first.
    pub outliers: Vec<Outlier>,
    /// In order. Where there are many, the longest of each few.
    pub durations_ns: Vec<u64>,
}

/// Tukey's outer fence. For steps that hardly vary, it is a quarter over the usual.
fn outlier_limit(summary: &Summary) -> u64 {
    let three_spreads = (summary.upper_quartile_ns - summary.lower_quartile_ns).saturating_mul(3);
    summary.upper_quartile_ns.saturating_add(three_spreads.max(summary.median_ns / 4))
}

impl Steps {
    pub fn of(name: &str, pid: u32, mut ranges: Vec<Interval>, began: u64) -> Self {
        ranges.sort_unstable();
        let mut times = Distribution::default();
        ranges.iter().for_each(|range| times.add(range.length()));
        let summary = times.summary();
        let outlier_over_ns = outlier_limit(&summary);
        let mut outliers = Vec::new();
        for (number, range) in (1..).zip(&ranges) {
            if range.length() > outlier_over_ns {
                let start_ns = range.start.saturating_sub(began);
                outliers.push(Outlier { number, start_ns, duration_ns: range.length() });
            }
        }
        outliers.sort_by_key(|outlier| std::cmp::Reverse(outlier.duration_ns));
        let outlier_count = outliers.len();
        outliers.truncate(MAX_NAMED);
        let groups = ranges.chunks(ranges.len().div_ceil(MAX_PLOTTED));
        let longest = |group: &[Interval]| group.iter().map(|range| range.length()).max();
        Self {
            name: name.into(),
            pid,
            summary,
            outlier_over_ns,
            outlier_count,
            outliers,
            durations_ns: groups.filter_map(longest).collect(),
        }
    }
}
