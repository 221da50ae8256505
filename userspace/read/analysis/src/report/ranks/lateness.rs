//! Which ranks hold a job up.
//!
//! All ranks have the same time between two of their collectives. A rank that is late only because it
//! was itself waiting, as in a pipeline, has waited as long as the others. So the rank that waits
//! least is where lateness begins.

use super::{Verdict, waits::Waits};

const MIN_WINDOWS: usize = 3;
/// Of the job's time. A late rank loses this much, even without the tenth of the steps in which it lost most.
const MIN_SHARE: f64 = 0.03;
/// A rank is late in a step if it loses this share of it.
const MIN_SHARE_OF_STEP: f64 = 0.02;
/// Beside the latest rank, another is named if it is at least this late.
const MIN_SHARE_OF_LATEST: f64 = 0.6;
/// With no late rank, the ranks are alike unless their waiting costs this share of the job's time.
const MIN_MOVING_SHARE: f64 = 0.05;

pub struct Lateness {
    pub verdict: Verdict,
    /// By rank: how much less it waited than the median of the others.
    pub late_ns: Vec<f64>,
    /// These two have the latest first.
    pub late: Vec<usize>,
    pub on_time: Vec<usize>,
    pub gain_ns: u64,
    /// By rank and window: the share of it by which the rank was late. It is NaN where that is not known.
    pub map: Vec<Vec<f32>>,
}

/// By rank, for one window.
fn excesses(waits: &Waits, window: usize) -> Vec<Option<f64>> {
    let mut sorted = Vec::from_iter(waits.waited_ns.iter().filter_map(|own| own[window]));
    sorted.sort_unstable();
    let of_rank = |own: u64| {
        let own_place = sorted.partition_point(|other| *other < own);
        let other = |place: usize| sorted[place + usize::from(place >= own_place)] as f64;
        let others = sorted.len() - 1;
        (others > 0).then(|| other((others - 1) / 2).midpoint(other(others / 2)) - own as f64)
    };
    waits.waited_ns.iter().map(|own| of_rank(own[window]?)).collect()
}

/// Whether a rank is late by enough, and too regularly for that to be chance among so many `ranks`.
fn is_late(mut excesses: Vec<f64>, length: f64, ranks: usize) -> bool {
    if excesses.len() < MIN_WINDOWS {
        return false;
    }
    let count = excesses.len() as f64;
    let mean = excesses.iter().sum::<f64>() / count;
    let variance =
        excesses.iter().map(|excess| (excess - mean).powi(2)).sum::<f64>() / (count - 1.0);
    // The largest of so many normal deviates, with a margin, and widened as Student's t is for few steps.
    let least_deviations = ((2.0 * (ranks as f64).ln()).sqrt() + 1.5) * (1.0 + 4.0 / count);
    excesses.sort_by(f64::total_cmp);
    excesses.truncate(excesses.len() - excesses.len().div_ceil(10));
    mean > least_deviations * (variance / count).sqrt()
        && excesses.iter().sum::<f64>() > MIN_SHARE * length
}

impl Lateness {
    fn gain(&self, waits: &Waits, by_window: &[Vec<Option<f64>>]) -> u64 {
        let least = |ranks: &[usize], window: usize| {
            ranks.iter().filter_map(|place| waits.waited_ns[*place][window]).min()
        };
        let of_window = |(window, excesses): (usize, &Vec<Option<f64>>)| match self.late.is_empty()
        {
            true => Some(excesses.iter().flatten().copied().fold(0.0, f64::max) as u64),
            false => least(&self.on_time, window)?.checked_sub(least(&self.late, window)?),
        };
        by_window.iter().enumerate().filter_map(of_window).fold(0, u64::saturating_add)
    }

    pub fn of(waits: &Waits) -> Self {
        let ranks = waits.waited_ns.len();
        let length = waits.length() as f64;
        let by_window =
            Vec::from_iter((0..waits.windows.len()).map(|window| excesses(waits, window)));
        let of_rank = |place: usize| by_window.iter().filter_map(move |excesses| excesses[place]);
        let late_ns = Vec::from_iter((0..ranks).map(|place| of_rank(place).sum::<f64>()));
        let mut in_order = Vec::from_iter(0..ranks);
        in_order.sort_by(|one, other| late_ns[*other].total_cmp(&late_ns[*one]));
        let least = late_ns[in_order[0]] * MIN_SHARE_OF_LATEST;
        // Some rank is always on time, to compare the others with.
        let earliest = in_order[ranks - 1];
        let is_named = |place: &usize| {
            *place != earliest
                && late_ns[*place] >= least
                && is_late(of_rank(*place).collect(), length, ranks)
        };
        let (late, on_time) = in_order.into_iter().partition(is_named);
        let share = |excess: Option<f64>, window: &rocprof_bpf_view::Interval| {
            excess.map_or(f32::NAN, |excess| (excess / window.length().max(1) as f64) as f32)
        };
        let row = |place: usize| {
            by_window
                .iter()
                .zip(&waits.windows)
                .map(|(all, window)| share(all[place], window))
                .collect()
        };
        let mut lateness = Self {
            verdict: Verdict::Alike,
            late,
            on_time,
            gain_ns: 0,
            map: (0..ranks).map(row).collect(),
            late_ns,
        };
        lateness.gain_ns = lateness.gain(waits, &by_window);
        lateness.verdict = match () {
            () if (0..ranks).all(|place| of_rank(place).count() < MIN_WINDOWS) => Verdict::TooShort,
            () if !lateness.late.is_empty() => Verdict::Late,
            () if lateness.gain_ns as f64 > MIN_MOVING_SHARE * length => Verdict::Moving,
            () => Verdict::Alike,
        };
        lateness
    }

    pub fn share_of_steps(&self, place: usize) -> f64 {
        let known = self.map[place].iter().filter(|share| !share.is_nan());
        known.clone().filter(|share| f64::from(**share) > MIN_SHARE_OF_STEP).count() as f64
            / known.count().max(1) as f64
    }
}
