//! Findings in the time that a GPU is busy, each with the time that a fix could save.
//!
//! A kernel's time goes to the first of these that fits: a fusion, a change of layout,
//! recomputation, a slow matrix product, or a kernel of unknown cost. So none counts twice.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::Phase;
use rocprof_bpf_roofline::WorkKind;
use rocprof_bpf_view::View;

use super::{
    Site,
    rated::{self, Rated},
};
use crate::{
    names::Names,
    profile::{Busy, Fusion, Source, Spent, Timeline},
    report::{Finding, Kind},
};

/// A saving must be this much of the time in which the process computed, and of all its time.
const MIN_SHARE_OF_COMPUTE: f64 = 0.05;
const MIN_SHARE: f64 = 0.02;

/// The share of the peak FLOP/s that good kernels reach. TraceLens gives 54% for an MI300X's best GEMMs.
const REACHABLE: [(WorkKind, f64, Kind); 3] = [
    (WorkKind::Gemm, 0.5, Kind::SlowGemm),
    (WorkKind::Attention, 0.35, Kind::SlowAttention),
    (WorkKind::Convolution, 0.35, Kind::SlowConvolution),
];
const REACHABLE_BANDWIDTH: f64 = 0.7;
/// No kernel that multiplies matrices takes much less, however small they are.
const LEAST_KERNEL_NS: f64 = 5000.0;
/// An operator is far from its limit if it takes this many times as long as it would at a reachable rate.
const FAR: f64 = 1.5;

/// Kernels of unknown cost are a finding if so few of them take half of the process's time. In a
/// job with hardly any others, that goes without saying.
const MAX_HOT_KERNELS: usize = 3;
const MIN_OTHER_KERNELS: usize = 5;
/// Nothing says how much quicker those could be. One part in so many is put as their saving.
const HOT_PARTS: u64 = 10;

struct Search<'a> {
    busy: &'a Busy,
    view: &'a View,
    names: &'a Names<'a>,
    /// With each kind, how often it occurred.
    sites: BTreeMap<Kind, (u64, Vec<Site>)>,
}

impl Search<'_> {
    fn add(&mut self, kind: Kind, count: u64, site: Site) {
        let (all, sites) = self.sites.entry(kind).or_default();
        *all += count;
        sites.push(site);
    }

    fn site_of_kernel(&self, source: &Source, cost_ns: u64) -> Site {
        let kernel =
            (!source.is_copy).then(|| self.names.of(self.view.kernel_name(source.kernel)).short);
        Site::new(source.operator, kernel, cost_ns, self.view)
    }

    /// A kernel's name is given only where no operator is.
    fn site(&self, source: &Source, cost_ns: u64) -> Site {
        match source.operator {
            Some(_) => Site::new(source.operator, None, cost_ns, self.view),
            None => self.site_of_kernel(source, cost_ns),
        }
    }

    /// The finding that takes all of a source's time but for what is fused.
    fn claim_on(&self, source: &Source, spent: &Spent) -> Option<Kind> {
        let operator = source.operator.and_then(|id| self.view.definitions().operators.get(&id));
        let only_copies = source.is_copy || self.view.kernel_traits(source.kernel).is_of_runtime;
        if spent.kind == WorkKind::Layout && !only_copies {
            return Some(Kind::LayoutChanges);
        }
        let is_recomputed =
            operator?.phase == Phase::Recomputation && spent.kind != WorkKind::Collective;
        is_recomputed.then_some(Kind::Recomputation)
    }

    fn unclaimed_ns(&self, source: &Source) -> u64 {
        let spent = &self.busy.spent[source];
        if self.claim_on(source, spent).is_some() {
            0
        } else {
            spent.nanoseconds - spent.fusable_ns
        }
    }

    fn needless_kernels(&mut self) {
        for ((fusion, source), saving) in &self.busy.fusions {
            let kind = match fusion {
                Fusion::Attention => Kind::UnfusedAttention,
                Fusion::Elementwise => Kind::ElementwiseRuns,
            };
            self.add(kind, saving.count, self.site(source, saving.nanoseconds));
        }
        for (source, spent) in &self.busy.spent {
            if let Some(kind) = self.claim_on(source, spent) {
                self.add(kind, 0, self.site(source, spent.nanoseconds - spent.fusable_ns));
            }
        }
    }

    fn slow_matrices(&mut self) {
        for rated in Rated::all(self.busy, self.view, |source| self.unclaimed_ns(source)) {
            let row = REACHABLE.iter().find(|(kind, ..)| *kind == rated.cost.kind);
            let Some(&(_, reachable, kind)) = row else { continue };
            let Some((compute_ns, memory_ns)) = rated.compute_ns().zip(rated.memory_ns()) else {
                continue;
            };
            let at_best_ns = (compute_ns / reachable).max(memory_ns / REACHABLE_BANDWIDTH);
            let at_best_ns = at_best_ns.max(LEAST_KERNEL_NS * rated.calls as f64);
            if rated.unclaimed_ns as f64 > FAR * at_best_ns {
                let shape = format!("{} {}", rated.cost.element.name, rated.cost.shape);
                let saved_ns = rated.unclaimed_ns - at_best_ns as u64;
                self.add(
                    kind,
                    rated.calls,
                    Site::new(Some(rated.operator.id), Some(shape), saved_ns, self.view),
                );
            }
        }
    }

    fn hot_kernels(&mut self, length_ns: u64) {
        let all = BTreeSet::from_iter(self.busy.spent.keys().map(|source| source.kernel));
        let mut by_kernel = BTreeMap::<_, Vec<_>>::new();
        for (source, spent) in &self.busy.spent {
            let is_unrated = rated::operator_of(source, self.view).is_none();
            if spent.kind.multiplies_matrices() && is_unrated {
                let site = self.site_of_kernel(source, self.unclaimed_ns(source) / HOT_PARTS);
                by_kernel.entry(source.kernel).or_default().push(site);
            }
        }
        let mut kernels = Vec::from_iter(by_kernel.into_values());
        kernels.sort_by_key(|sites| std::cmp::Reverse(cost_of(sites)));
        let hottest: Vec<_> = kernels.into_iter().take(MAX_HOT_KERNELS).flatten().collect();
        if all.len() >= MAX_HOT_KERNELS + MIN_OTHER_KERNELS
            && cost_of(&hottest) > length_ns / 2 / HOT_PARTS
        {
            hottest.into_iter().for_each(|site| self.add(Kind::HotKernels, 0, site));
        }
    }
}

fn cost_of(sites: &[Site]) -> u64 {
    sites.iter().map(|site| site.cost_ns).fold(0, u64::saturating_add)
}

/// `share` is the saving's, of the time in which the process computed.
#[expect(clippy::wildcard_enum_match_arm, reason = "the other kinds are of idle time")]
fn evidence(kind: Kind, count: u64, share: f64) -> String {
    let percent = 100.0 * share;
    match kind {
        Kind::UnfusedAttention => {
            format!("{count} times, a softmax ran between two batched GEMMs.")
        }
        Kind::ElementwiseRuns => format!("{count} times, three or more of them ran in a row."),
        Kind::LayoutChanges => format!("They take {percent:.0}% of the time in compute kernels."),
        Kind::Recomputation => format!("That takes {percent:.0}% of the time in compute kernels."),
        Kind::HotKernels => format!(
            "They take {:.0}% of the time in compute kernels. The saving is that of making them a tenth quicker.",
            percent * HOT_PARTS as f64
        ),
        _ => format!("{count} calls took over {FAR} times as long as good kernels would."),
    }
}

pub fn findings(timeline: &Timeline, view: &View, names: &Names<'_>) -> Vec<Finding> {
    let busy = &timeline.host.busy;
    let mut search = Search { busy, view, names, sites: BTreeMap::new() };
    search.needless_kernels();
    search.slow_matrices();
    let length_ns = timeline.first_kernel_to_last.map_or(0, |window| timeline.seen_of(window));
    search.hot_kernels(length_ns);

    let computing = busy
        .spent
        .iter()
        .filter(|(source, spent)| !source.is_copy && spent.kind != WorkKind::Collective);
    let compute_ns: f64 = computing.map(|(_, spent)| spent.nanoseconds as f64).sum();
    // Its GPUs work at the same time, so their savings do not add up.
    let gpus = timeline.gpus.len().max(1) as u64;
    let described = search.sites.into_iter().filter_map(|(kind, (count, sites))| {
        let share_of_compute = cost_of(&sites) as f64 / compute_ns;
        let cost_ns = cost_of(&sites) / gpus;
        let share = cost_ns as f64 / length_ns.max(1) as f64;
        let finding = Finding::new(kind, cost_ns, count, evidence(kind, count, share_of_compute));
        let matters = share_of_compute > MIN_SHARE_OF_COMPUTE && share > MIN_SHARE;
        matters.then(|| Finding { share, sites: Site::costliest(sites), ..finding })
    });
    described.collect()
}
