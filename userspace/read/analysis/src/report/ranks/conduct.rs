//! How a rank spent its steady time, in the terms in which two ranks are compared.

use std::hash::BuildHasher;

use rocprof_bpf_model::Frame;
use rocprof_bpf_roofline::WorkKind;
use rocprof_bpf_view::{
    Interval, Spans,
    idle::{Cause, Wait},
};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Surroundings;
use crate::report::causes::CauseSum;

/// PyTorch puts such a range around each wait for a batch.
const LOADER_RANGE: &str = "enumerate(DataLoader)";

/// The runs of one kernel with one grid.
#[derive(Clone, Copy)]
pub struct Runs {
    pub kind: WorkKind,
    pub count: u64,
    pub median_ns: u64,
}

/// What the host was doing while the GPU was idle.
pub struct OnHost {
    pub cause: Cause,
    pub nanoseconds: u64,
    /// The costliest first.
    pub places: Vec<(Frame, u64)>,
    pub other: Option<String>,
}

#[derive(Default)]
pub struct Conduct {
    pub length_ns: u64,
    /// By a hash of the kernel's name and its grid. Collectives are left out.
    pub kernels: FxHashMap<u64, Runs>,
    /// Ranks with the same run kernels of the same names.
    pub fingerprint: u64,
    /// Of the operators whose FLOPs are known.
    pub flops_per_call: Option<f64>,
    /// These four do not overlap.
    pub computing_ns: u64,
    pub evicted_ns: u64,
    pub behind_neighbour_ns: u64,
    pub idle_ns: u64,
    pub on_host: Vec<OnHost>,
    /// The other processes on its GPU, if they computed there in that time.
    pub neighbours: Option<String>,
    /// The median of the shader clock's readings.
    pub hertz: Option<f64>,
    pub was_throttled: bool,
}

fn on_host(around: &Surroundings<'_>, idle_within: impl Fn(Interval) -> u64) -> Vec<OnHost> {
    let own = around.blames.iter().filter(|(blame, _)| blame.process == around.timeline.process);
    let of_sum = |sum: CauseSum| OnHost {
        cause: sum.cause,
        nanoseconds: sum.nanoseconds,
        places: sum.places.iter().map(|place| (place.frame(), place.cost_ns)).collect(),
        other: sum.other,
    };
    let mut all = Vec::from_iter(CauseSum::all(own, &around.profile.view).into_iter().map(of_sum));
    if all.is_empty() {
        let loaders =
            around.ranges.into_iter().flatten().filter(|(name, _)| name.starts_with(LOADER_RANGE));
        let nanoseconds = loaders
            .flat_map(|(_, ranges)| ranges.iter())
            .map(|range| idle_within(range.interval))
            .sum();
        all.push(OnHost { cause: Cause::Loader, nanoseconds, places: Vec::new(), other: None });
    }
    all
}

impl Conduct {
    pub fn time_on_host(&self, cause: Cause) -> u64 {
        self.on_host.iter().find(|it| it.cause == cause).map_or(0, |it| it.nanoseconds)
    }

    fn add_kernels(&mut self, Surroundings { profile, timeline, .. }: &Surroundings<'_>) {
        let view = &profile.view;
        let mut names = FxHashSet::default();
        let mut done = FxHashSet::default();
        for (source, spent) in timeline
            .host
            .busy
            .spent
            .iter()
            .filter(|(source, spent)| !source.is_copy && spent.kind != WorkKind::Collective)
        {
            let name = FxBuildHasher.hash_one(view.kernel_name(source.kernel));
            names.extend((!view.kernel_traits(source.kernel).is_of_runtime).then_some(name));
            for (grid, times) in profile
                .gathered
                .kernels
                .get(&source.kernel)
                .filter(|_| done.insert(source.kernel))
                .into_iter()
                .flatten()
            {
                let summary = times.summary();
                let runs =
                    Runs { kind: spent.kind, count: summary.count, median_ns: summary.median_ns };
                self.kernels.extend(grid.map(|grid| (FxBuildHasher.hash_one((name, grid)), runs)));
            }
        }
        self.fingerprint = names.into_iter().fold(0, u64::wrapping_add);
        let rated = timeline.host.busy.calls.iter().filter_map(|((_, id), calls)| {
            Some((view.operator_traits(*id)?.cost.as_ref()?.flops? as f64, calls.count as f64))
        });
        let (flops, calls) =
            rated.fold((0.0, 0.0), |(sum, all), (flops, calls)| (sum + flops * calls, all + calls));
        self.flops_per_call = (flops > 0.0).then(|| flops / calls);
    }

    fn add_gpus(&mut self, around: &Surroundings<'_>, steady: Interval) {
        let Surroundings { profile, timeline, gpus, .. } = *around;
        let mut readings = Vec::new();
        for (gpu, kernels) in &timeline.gpus {
            let occupancy = &gpus[gpu];
            let within = occupancy
                .clock
                .iter()
                .filter(|(time, _)| (steady.start..steady.end).contains(time));
            readings.extend(within.map(|(_, hertz)| *hertz));
            if occupancy.is_shared()
                && occupancy.computing.covered(steady)
                    > kernels.running.covered(steady) + steady.length() / 100
                || occupancy.shared.covered(steady) > steady.length() / 100
            {
                self.neighbours = Some(occupancy.neighbours_of(timeline.process, profile));
                let behind = kernels.pending.intersection(&occupancy.computing);
                self.behind_neighbour_ns +=
                    behind.covered(steady) - behind.intersection(&kernels.running).covered(steady);
            }
        }
        readings.sort_by(f64::total_cmp);
        self.hertz = readings.get(readings.len() / 2).copied();
        self.was_throttled = timeline.host.was_throttled;
    }

    pub fn of(
        around: &Surroundings<'_>,
        steady: Interval,
        computing: &Spans,
        in_collectives: &Spans,
    ) -> Self {
        let timeline = around.timeline;
        let evicted = timeline.on_host.of(Wait::Evicted);
        let unseen = [Wait::FilteredOut, Wait::Unseen].map(|how| timeline.on_host.of(how));
        let accounted =
            Spans::union([&timeline.busy, in_collectives, evicted].into_iter().chain(unseen));
        let idle_within = |window: Interval| {
            window.overlap(steady).map_or(0, |part| part.length() - accounted.covered(part))
        };
        let mut conduct = Self {
            length_ns: timeline.seen_of(steady),
            computing_ns: computing.covered(steady) - timeline.evicted_within(computing, steady),
            evicted_ns: evicted.covered(steady),
            on_host: on_host(around, idle_within),
            ..Self::default()
        };
        conduct.add_kernels(around);
        conduct.add_gpus(around, steady);
        conduct.idle_ns = idle_within(steady).saturating_sub(conduct.behind_neighbour_ns);
        conduct
    }
}
