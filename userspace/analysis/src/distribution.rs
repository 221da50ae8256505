//! Durations, kept to within 0.4% in memory that does not grow with their number.

use rustc_hash::FxHashMap;
use serde::Serialize;

/// The bits kept after a duration's first.
const PRECISION: u32 = 7;

#[derive(Clone, Debug, Default)]
pub struct Distribution {
    pub count: u64,
    pub total: u64,
    range: Option<(u64, u64)>,
    /// By the middle of each bucket.
    buckets: FxHashMap<u64, u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    pub count: u64,
    pub total_ns: u64,
    pub min_ns: u64,
    pub lower_quartile_ns: u64,
    pub median_ns: u64,
    pub upper_quartile_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
}

impl Distribution {
    #[inline]
    pub fn add(&mut self, nanoseconds: u64) {
        let dropped = (nanoseconds | 1).ilog2().saturating_sub(PRECISION);
        *self.buckets.entry(nanoseconds >> dropped << dropped | 1 << dropped >> 1).or_default() +=
            1;
        self.widen(1, nanoseconds, (nanoseconds, nanoseconds));
    }

    fn widen(&mut self, count: u64, total: u64, (least, most): (u64, u64)) {
        (self.count, self.total) = (self.count + count, self.total.saturating_add(total));
        self.range = Some(self.range.map_or((least, most), |it| (it.0.min(least), it.1.max(most))));
    }

    pub fn merge(&mut self, other: &Self) {
        other.buckets.iter().for_each(|(at, count)| *self.buckets.entry(*at).or_default() += count);
        other.range.into_iter().for_each(|range| self.widen(other.count, other.total, range));
    }

    pub fn summary(&self) -> Summary {
        let ((min_ns, max_ns), mut sorted) =
            (self.range.unwrap_or_default(), Vec::from_iter(&self.buckets));
        sorted.sort_unstable();
        let at_percent = |percent: u64| {
            let (wanted, mut seen) = ((self.count * percent).div_ceil(100), 0);
            let bucket = sorted.iter().find(|(_, count)| {
                seen += **count;
                seen >= wanted
            });
            bucket.map_or(0, |(middle, _)| (**middle).clamp(min_ns, max_ns))
        };
        let [lower_quartile_ns, median_ns, upper_quartile_ns, p99_ns] =
            [25, 50, 75, 99].map(at_percent);
        let (count, total_ns) = (self.count, self.total);
        Summary {
            count,
            total_ns,
            min_ns,
            lower_quartile_ns,
            median_ns,
            upper_quartile_ns,
            p99_ns,
            max_ns,
        }
    }

    /// Counts in equal steps of ratio from 100 ns to 10 s. The two ends take what lies beyond.
    pub fn histogram(&self) -> Vec<u64> {
        const STEPS_PER_DECADE: f64 = 8.0;
        let mut counts = vec![0; 64];
        for (middle, count) in &self.buckets {
            counts[(((*middle as f64 / 100.0).log10() * STEPS_PER_DECADE) as usize).min(63)] +=
                count;
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_median_is_that_of_sorting() {
        let mut random = fastrand::Rng::with_seed(5);
        for bits in 0..64 {
            let mut all: Vec<_> = (0..101).map(|_| random.u64(..) >> bits).collect();
            let (mut one, mut other) = (Distribution::default(), Distribution::default());
            all[..40].iter().for_each(|it| one.add(*it));
            all[40..].iter().for_each(|it| other.add(*it));
            one.merge(&other);
            all.sort_unstable();
            let summary = one.summary();
            assert!(summary.median_ns.abs_diff(all[50]) <= all[50] / 256);
            assert_eq!((summary.count, summary.min_ns, summary.max_ns), (101, all[0], all[100]));
        }
    }
}
