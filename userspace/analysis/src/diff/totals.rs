//! How the totals of two runs differ, and how much of that may be noise.

use rocprof_bpf_view::steps::MIN_STEPS;
use serde::Serialize;

use super::measures::{Amounts, Measures, Quantity};

/// A run's steps are cut into so many stretches. How far those differ shows how its speed drifts.
const STRETCHES: usize = 8;
/// The host's speed differs between runs by more than any one run shows: with the cores that its
/// threads get, their clocks, and where its memory lies. Where the runs' steps hold the same, this
/// share of the idle time is taken to be such noise. Unchanged runs of llama.cpp differ by up to 0.4.
const HOST_NOISE: f64 = 0.5;
/// And this much of a whole run, whose start and first steps happen only once.
const RUN_NOISE_NS: f64 = 50e6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The median of the steps.
    Step,
    /// A tenth of the steps are quicker. Noise only adds time, so this varies least between runs.
    QuickStep,
    /// From the first kernel to the last.
    Run,
}

#[derive(Debug, Serialize)]
pub struct Total {
    pub quantity: Quantity,
    pub per: Basis,
    /// Nanoseconds, or a count.
    pub before: u64,
    pub after: u64,
    /// 0.1 is a tenth more.
    pub change: f64,
    /// How much of a change two runs of the same job may show.
    pub noise: f64,
    /// Whether `--fail-over` looks at it.
    pub is_gated: bool,
}

impl Total {
    pub fn title(&self) -> String {
        let basis = match self.per {
            Basis::Step => "a step",
            Basis::QuickStep => "a quick step",
            Basis::Run => "the run",
        };
        format!("{} of {basis}", self.quantity.words())
    }
}

fn usual(steps: &[Amounts], quantity: Quantity, per: Basis) -> Option<u64> {
    let mut all: Vec<_> =
        steps.iter().map(|step| step.get(&quantity).copied()).collect::<Option<_>>()?;
    all.sort_unstable();
    all.get(all.len() / if per == Basis::QuickStep { 10 } else { 2 }).copied()
}

/// Half the range of what the stretches give, as a share of what the whole run gives.
fn drift(steps: &[Amounts], quantity: Quantity, per: Basis) -> f64 {
    let stretches = steps.chunks(steps.len().div_ceil(STRETCHES).max(1));
    let mut each: Vec<_> = stretches.filter_map(|stretch| usual(stretch, quantity, per)).collect();
    each.sort_unstable();
    // A stretch or two may be another phase of the job, such as its prompt.
    let inner = if each.len() > MIN_STEPS { &each[2..each.len() - 2] } else { &each };
    let range = inner.last().zip(inner.first()).map_or(0, |(most, least)| most - least);
    range as f64 / 2.0 / usual(steps, quantity, per).unwrap_or(0).max(1) as f64
}

fn amounts(runs: &[Measures; 2], per: Basis, quantity: Quantity) -> Option<[u64; 2]> {
    let [before, after] = runs.each_ref().map(|run| match per {
        Basis::Step | Basis::QuickStep => usual(&run.of_steps, quantity, per),
        Basis::Run => run.of_run.get(&quantity).copied(),
    });
    Some([before?, after?])
}

/// How much longer the steps took than if all had been quick ones.
fn lost_to_slow_steps(steps: &[Amounts]) -> f64 {
    let quick = usual(steps, Quantity::WallTime, Basis::QuickStep).unwrap_or(0);
    steps.iter().map(|step| step[&Quantity::WallTime].saturating_sub(quick) as f64).sum()
}

/// In nanoseconds.
fn host_noise(runs: &[Measures; 2], per: Basis) -> f64 {
    let idle = amounts(runs, per, Quantity::IdleTime).map_or(0, |[before, _]| before) as f64;
    let counts = runs[0].of_run.keys().filter(|quantity| !quantity.is_time());
    let has_changed =
        counts.filter_map(|it| amounts(runs, per, *it)).any(|[before, after]| before != after);
    match per {
        Basis::Run => HOST_NOISE * idle + RUN_NOISE_NS + lost_to_slow_steps(&runs[1].of_steps),
        Basis::Step | Basis::QuickStep if has_changed => 0.0,
        Basis::Step | Basis::QuickStep => HOST_NOISE * idle,
    }
}

fn compare(runs: &[Measures; 2], per: Basis, quantity: Quantity) -> Option<Total> {
    let [before, after] = amounts(runs, per, quantity).filter(|both| *both != [0, 0])?;
    let share = |amount: f64| amount / before.max(1) as f64;
    let mut noise = 0.0;
    if quantity.is_time() {
        noise += runs.iter().map(|run| drift(&run.of_steps, quantity, per)).sum::<f64>();
    }
    if matches!(quantity, Quantity::WallTime | Quantity::IdleTime) {
        noise += share(host_noise(runs, per));
    }
    let is_gated = match (per, quantity) {
        // Whatever else runs on the host can move the median, and leaves the quick steps alone.
        (Basis::QuickStep, Quantity::WallTime) | (Basis::Step, Quantity::GpuTime) => true,
        // Parts of two longer runs need not hold the same amount of work.
        (Basis::Run, Quantity::WallTime | Quantity::GpuTime) => runs.iter().all(|run| run.is_whole),
        _ => false,
    };
    Some(Total {
        quantity,
        per,
        before,
        after,
        change: share(after as f64 - before as f64),
        noise,
        is_gated,
    })
}

pub fn of(runs: &[Measures; 2]) -> Vec<Total> {
    let each = |per| runs[0].of_run.keys().map(move |quantity| (per, *quantity));
    let all = [(Basis::QuickStep, Quantity::WallTime)].into_iter().chain(each(Basis::Step));
    all.chain(each(Basis::Run)).filter_map(|(per, quantity)| compare(runs, per, quantity)).collect()
}
