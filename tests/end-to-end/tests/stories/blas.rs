//! The shapes of matrix products and the stacks of graphs, in programs without PyTorch.

use end_to_end::{Rocm, Running, Stage, llama};
use serde_json::json;
use testbed::applications::{self, LLAMA_ROCM};

const PROMPT: &str = "-p 32 -n 0 -r 1";

#[test]
fn llama_cpps_gemms_have_the_shapes_that_rocblas_logs_by_hook_and_by_probes() {
    let stage = Stage::new(LLAMA_ROCM);
    let bench = applications::llama("llama-bench").unwrap();
    let mut logged = stage.application(&bench, PROMPT);
    let log = Running::start(logged.env("ROCBLAS_LAYER", "2")).finish().succeeded().stderr;
    let flops_of = |line: &str| {
        let words = Vec::from_iter(line.split_whitespace());
        let after = |flag| {
            Some(words[words.iter().position(|it| *it == flag)? + 1].parse::<u64>().unwrap())
        };
        Some(2 * after("-m")? * after("-n")? * after("-k")? * after("--batch_count").unwrap_or(1))
    };
    let expected = end_to_end::counts(log.lines().filter_map(flops_of));
    assert!(expected.len() > 1, "{log}");
    for calls in ["in-process", "uprobes"] {
        llama::bench(&stage, &format!("--calls {calls} -f rpb -o {calls}"), PROMPT, &[]);
        stage.recording(calls).complete();
        let file = format!("{calls}_results.rpb");
        let flops = stage.rows(
            &file,
            "SELECT flops, count(*) FROM operators WHERE gpu_ns > 0 GROUP BY 1 ORDER BY 1",
        );
        assert_eq!(flops, json!(Vec::from_iter(&expected)), "{calls}");
        let bare =
            "SELECT count(*) FROM operator_work WHERE name LIKE 'Cijk%' AND operator IS NULL";
        assert_eq!(stage.rows(&file, bare), json!([[0]]));
        assert!(stage.run(&format!("report {file}")).succeeded().stdout.contains("TFLOP/s"));
    }
}

#[test]
fn a_graphs_kernels_have_the_stacks_with_which_they_were_captured() {
    let stage = Stage::new(Rocm::main());
    for calls in ["in-process", "uprobes"] {
        stage.run(&format!("--calls {calls} --stacks -f rpb -o job -- @graph 4 3")).succeeded();
        let trace = stage.recording("job").complete();
        let own =
            trace.dispatches.iter().filter(|kernel| trace.kernel_name(kernel).contains("gemm"));
        let lines = own.map(|kernel| {
            let frames = &trace.definitions.stacks[&kernel.origin.stack.unwrap()].frames;
            frames.iter().find(|frame| frame.function == "main").unwrap().line
        });
        assert_eq!(end_to_end::counts(lines), [(Some(14), 12)].into(), "{calls}");
    }
}
