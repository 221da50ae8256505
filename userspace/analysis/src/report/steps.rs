//! Marker ranges that repeat, and the ones that stand out.

use serde::Serialize;

use crate::{Distribution, Summary, spans::Stretch};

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

impl Steps {
    pub fn of(name: &str, pid: u32, mut ranges: Vec<Stretch>, began: u64) -> Self {
        ranges.sort_unstable();
        let (length, mut times) = (|it: &Stretch| it.1 - it.0, Distribution::default());
        ranges.iter().for_each(|it| times.add(length(it)));
        let summary = times.summary();
        // Tukey's outer fence, and for steps that hardly vary, a quarter over the usual.
        let fence = (summary.upper_quartile_ns - summary.lower_quartile_ns).saturating_mul(3);
        let outlier_over_ns =
            summary.upper_quartile_ns.saturating_add(fence.max(summary.median_ns / 4));
        let long = (1..).zip(&ranges).filter(|(_, it)| length(it) > outlier_over_ns);
        let mut outliers: Vec<_> = long
            .map(|(number, it)| Outlier {
                number,
                start_ns: it.0.saturating_sub(began),
                duration_ns: length(it),
            })
            .collect();
        outliers.sort_by_key(|it| std::cmp::Reverse(it.duration_ns));
        let outlier_count = outliers.len();
        outliers.truncate(MAX_NAMED);
        let groups = ranges.chunks(ranges.len().div_ceil(MAX_PLOTTED));
        let durations_ns = groups.filter_map(|it| it.iter().map(length).max()).collect();
        Self {
            name: name.into(),
            pid,
            summary,
            outlier_over_ns,
            outlier_count,
            outliers,
            durations_ns,
        }
    }
}
