//! What `--cpu` costs a traced job, and every other process on the host.

use end_to_end::{Running, Stage};
use testbed::applications::{self, LLAMA_ROCM};

use crate::{llama, samples::interleave, table::Table};

const LLAMA_ROUNDS: usize = 41;
const SWITCH_ROUNDS: usize = 21;
const SWITCHES_A_SECOND: f64 = 100_000.0;

fn of_llama(table: &mut Table) {
    let stage = Stage::new(LLAMA_ROCM).without_log();
    let bench = applications::llama("llama-bench").unwrap();
    let flags = ["-f rpb -o plain", "--cpu -f rpb -o sampled"];
    let rates = interleave(LLAMA_ROUNDS, flags.len(), |index| {
        llama::tokens_a_second(stage.launcher(flags[index], &bench, llama::ARGUMENTS))
    });
    let slowdown = rates[0].over(&rates[1]).map(|ratio| 100.0 * (ratio - 1.0));
    table.row("llama.cpp launched, slowed by `--cpu`", "%", slowdown).at_most(2.0);
}

/// The workload does nothing but switch, and prints the nanoseconds that each takes.
fn of_a_bystander(stage: &Stage, table: &mut Table) {
    let times = interleave(SWITCH_ROUNDS, 2, |index| {
        let flag = ["", "--cpu"][index];
        let tracer = stage.start_tracing(&format!("--all-processes {flag} -f rpb -o host"));
        let run = Running::start(&mut stage.command(stage.program("switches"))).finish();
        tracer.interrupt();
        run.succeeded().stdout.trim().parse().unwrap()
    });
    let added = times[1].minus(&times[0]);
    table.row("added to each switch of a process that is not traced", "ns", added.clone());
    let share = added.map(|nanoseconds| 100.0 * nanoseconds * SWITCHES_A_SECOND / 1e9);
    table.row("of its time, at 100,000 switches a second", "%", share).at_most(1.0);
}

pub fn run(stage: &Stage, table: &mut Table) {
    of_llama(table);
    of_a_bystander(stage, table);
}
