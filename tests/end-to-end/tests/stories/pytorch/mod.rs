//! Real PyTorch, over a stand-in for its device layer, on the real HIP and rocBLAS.

mod any_release;
mod live;
mod troubles;

use end_to_end::{Rocm, Running, Stage, pytorch};
use rocprof_bpf_model::{GapReason, OperatorGap};
use serde_json::json;

#[test]
fn a_graph_that_was_captured_before_the_trace_says_so_and_has_kinds_of_work() {
    let stage = pytorch::stage();
    let mut job =
        Running::paused_at(&mut pytorch::job(&stage, "replay_old_graph plain 3"), "ready");
    let tracer = stage.start_tracing(&format!("--pid {} -f rpb -o late", job.pid()));
    job.resume();
    job.wait_for_stdout("done");
    tracer.interrupt();
    let trace = stage.recording("late");
    assert_eq!(trace.gaps, [GapReason::Operators(OperatorGap::NoCapture { launches: 3 })]);
    assert!(trace.dispatches.iter().all(|kernel| kernel.origin.operator.is_none()));
    let report = stage.run("report late_results.rpb").succeeded().stdout;
    assert!(
        ["GEMM", "attention", "which was not traced"].iter().all(|it| report.contains(it)),
        "{report}"
    );
}

#[test]
fn a_pytorch_that_is_not_known_is_left_alone_and_its_operators_are_named_from_stacks() {
    let stage = Stage::new(Rocm::main());
    for calls in ["in-process", "uprobes"] {
        let run = stage
            .run(&format!("--calls {calls} --stacks -f rpb -o {calls} -- @future_pytorch"))
            .succeeded();
        assert!(run.stderr.contains("the layouts of 2.99 are not known"), "{}", run.stderr);
    }
    let named =
        "SELECT operator, count(*) FROM operator_work WHERE operator IS NOT NULL GROUP BY 1";
    assert_eq!(stage.rows("in-process_results.rpb", named), json!([["aten::add", 3]]));
    let unasked = stage.run("--no-operators -f rpb -o unasked -- @future_pytorch").succeeded();
    assert!(!unasked.stderr.contains("PyTorch"), "{}", unasked.stderr);
    stage.recording("unasked").complete();
}
