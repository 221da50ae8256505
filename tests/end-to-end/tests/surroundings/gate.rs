//! `diff --fail-over` on wall time, which needs a machine that is doing nothing else.

use end_to_end::{Stage, llama::bench};
use testbed::{Gpus, applications::LLAMA_ROCM};

const ARGUMENTS: &str = "-p 0 -n 64 -r 5 -fa 1";

#[test]
fn the_gate_passes_twenty_unchanged_pairs_and_fails_llama_without_graphs() {
    let mut stage = Stage::new(LLAMA_ROCM).without_log();
    stage.gpus = Gpus::Mi60(1);
    let gate = |before: u32, after: &str| {
        stage.run(&format!("diff {before}_results.rpb {after}_results.rpb --fail-over 5%"))
    };
    for run in 0..=20 {
        bench(&stage, &format!("-f rpb -o {run}"), ARGUMENTS, &[]);
    }
    for run in 0..20 {
        gate(run, &(run + 1).to_string()).succeeded();
    }
    bench(&stage, "-f rpb -o eager", ARGUMENTS, &[("GGML_CUDA_DISABLE_GRAPHS", "1")]);
    gate(20, "eager").refused(3, "wall time of a quick step");
}
