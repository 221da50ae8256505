//! How often `report` names the rank and the cause of a planted fault, in one `torchrun` job.

use end_to_end::{
    Stage,
    ranks::{self, FAULTS, Job, RANKS},
};

use crate::table::Table;

const STEPS: usize = 30;

pub fn run(_: &Stage, table: &mut Table) {
    let runs = std::env::var("BENCH_RUNS").map_or(100, |count| count.parse().unwrap());
    let stage = ranks::stage();
    let mut job = Job::start(&stage);
    let mut random = fastrand::Rng::with_seed(29);
    let mut right = [0; FAULTS.len()];
    let mut blaming = 0;
    for run in 0..runs {
        let (kind, rank) = (run % FAULTS.len(), random.usize(..RANKS));
        for (fault, planted) in [(FAULTS[kind], Some((rank, FAULTS[kind]))), ("none", None)] {
            let verdict = job.judge(fault, rank, STEPS);
            let is_right = ranks::blamed(&verdict) == planted;
            right[kind] += usize::from(is_right && planted.is_some());
            blaming += usize::from(!is_right && planted.is_none());
            if !is_right {
                eprintln!("run {run}, with {planted:?}: {verdict}");
            }
        }
    }
    for (kind, fault) in FAULTS.iter().enumerate() {
        let planted = (kind..runs).step_by(FAULTS.len()).count();
        table.row(
            &format!("`{fault}` is named with its rank, of {planted} runs"),
            "runs",
            right[kind] as f64,
        );
    }
    let percent = |count: usize| 100.0 * count as f64 / runs as f64;
    table
        .row("the right rank and cause come first", "%", percent(right.iter().sum()))
        .at_least(95.0);
    table.row("healthy runs in which a rank is blamed", "%", percent(blaming)).at_most(1.0);
}
