//! `diff --fail-over` on wall time, which needs a machine that is doing nothing else.

use end_to_end::{Stage, llama::bench};
use testbed::{Gpus, applications::LLAMA_ROCM};

const ARGUMENTS: &str = "-p 0 -n 64 -r 5 -fa 1";

#[test]
fn the_gate_fails_llama_without_graphs() {
    let mut stage = Stage::new(LLAMA_ROCM).without_log();
    stage.gpus = Gpus::Mi60(1);
    for run in 0..5 {
        bench(&stage, &format!("-f rpb -o graphs{run}"), ARGUMENTS, &[]);
        let variables = [("GGML_CUDA_DISABLE_GRAPHS", "1")];
        bench(&stage, &format!("-f rpb -o eager{run}"), ARGUMENTS, &variables);
    }
    let [before, after] = ["graphs", "eager"]
        .map(|side| Vec::from_iter((0..5).map(|run| format!("{side}{run}_results.rpb"))).join(" "));
    let gate = stage.run(&format!("diff --before {before} --after {after} --fail-over 5%"));
    gate.refused(3, "wall time of an average step");
}
