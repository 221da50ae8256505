//! How near `report` comes to what a planted fault cost, and how often `diff` judges wrongly. Both
//! depend on wall time, so they need a machine that is doing nothing else.

use end_to_end::{CpuLimit, Running, Stage, device_log};
use serde_json::Value;

use crate::{samples::Samples, table::Table};

const ROUNDS: usize = 3;
const FAULTS: [&str; 6] = [
    "launch_bound",
    "sync_every_launch",
    "pageable_copies",
    "tiny_copies",
    "allocation_in_loop",
    "decode_bound",
];
const STALLS: [&str; 9] =
    ["computing", "gil", "loader", "file", "network", "sleeping", "compiling", "core", "throttled"];
const PAIRS: usize = 100;
const RUNS_A_SIDE: usize = 5;
/// Each pair draws its runs from so many of each kind.
const RUNS_OF_A_KIND: usize = 20;

/// Zero if another finding comes first.
fn first_cost(report: &Value, kind: &str) -> f64 {
    let first = &report["findings"][0];
    first["cost_ns"].as_f64().filter(|_| first["kind"] == kind).unwrap_or(0.0)
}

fn found_of_fault(stage: &Stage, fault: &str) -> f64 {
    let run = stage.run(&format!("-f rpb -o bad -- @faults {fault}")).succeeded();
    let kernels = device_log::kernels(stage, stage.recording("bad").only_pid());
    let own: Vec<_> = kernels.iter().filter(|kernel| kernel.tag == 2).collect();
    // The kernels with which it decodes keep the GPU busy. The first eight come before its steps.
    let decoding = kernels.iter().filter(|it| fault == "decode_bound" && it.tag == 1).skip(8);
    let planted = match run.stdout.trim().parse::<u64>().unwrap() {
        0 => own.windows(2).map(|pair| pair[1].start - pair[0].end).sum(),
        said => said - decoding.map(|kernel| kernel.end - kernel.start).sum::<u64>(),
    };
    first_cost(&stage.answer("report bad_results.rpb"), fault) / planted as f64
}

fn found_of_stall(stage: &Stage, stall: &str) -> f64 {
    let limit = (stall == "throttled").then(|| CpuLimit::new(8_000, 40_000));
    // The limit makes its stall five times as long.
    let milliseconds = if limit.is_some() { 20 } else { 80 };
    let job = stage.stalls_line("3.11", &format!("{stall}={milliseconds}"));
    let mut tracer = stage.tracer(&format!("--cpu -f rpb -o bad -- {job}"));
    tracer.envs(limit.iter().map(|limit| ("STALLS_CGROUP", &limit.0)));
    let said = Running::start(&mut tracer).finish().succeeded().stdout;
    let planted: Value = serde_json::from_str(&said).unwrap();
    first_cost(&stage.answer("report bad_results.rpb"), stall) / planted[stall].as_f64().unwrap()
}

pub fn findings(stage: &Stage, table: &mut Table) {
    let stage = &Stage::new(stage.rocm);
    let faults = FAULTS.map(|it| (it, Samples::of(ROUNDS, || found_of_fault(stage, it))));
    let stalls = STALLS.map(|it| (it, Samples::of(ROUNDS, || found_of_stall(stage, it))));
    for (kind, found) in faults.into_iter().chain(stalls) {
        let error = found.map(|ratio| 100.0 * (ratio - 1.0).abs());
        table
            .row(&format!("the first finding's cost is off by, for `{kind}`"), "%", error)
            .at_most(10.0);
    }
}

pub fn gate(stage: &Stage, table: &mut Table) {
    // Microseconds of a kernel, of the host in each step, and of the host in every tenth.
    let kinds = [
        ("unchanged", "2500 2500 0", 0),
        ("with slower kernels", "3500 2500 0", 3),
        ("with stalls", "2500 2500 10000", 3),
        ("with a slower host", "2500 3500 0", 3),
        ("before", "2500 2500 0", 0),
    ];
    for run in 0..RUNS_OF_A_KIND {
        for (kind, (_, arguments, _)) in kinds.iter().enumerate() {
            stage.run(&format!("-f rpb -o {kind}-{run} -- @paced {arguments}")).succeeded();
        }
    }
    let mut random = fastrand::Rng::with_seed(5);
    for runs in [1, RUNS_A_SIDE] {
        for (kind, (words, _, right)) in kinds[..4].iter().enumerate() {
            let wrong = (0..PAIRS).filter(|_| {
                let [before, after] = [4, kind].map(|kind| {
                    let drawn = random.choose_multiple(0..RUNS_OF_A_KIND, runs);
                    Vec::from_iter(drawn.iter().map(|run| format!("{kind}-{run}_results.rpb")))
                        .join(" ")
                });
                let line = format!("diff --fail-over 5% --before {before} --after {after}");
                stage.run(&line).status.code() != Some(*right)
            });
            let what = format!("wrong of {PAIRS} pairs {words}, runs a side: {runs}");
            table.row(&what, "", wrong.count() as f64).at_most(2.0);
        }
    }
}
