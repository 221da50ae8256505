//! PyTorch: what takes too long for CI, or needs a network of its own.

use end_to_end::{Running, pytorch};
use rocprof_bpf_model::{GapReason, OperatorGap};
use serde_json::json;
use testbed::pytorch::{PYTORCH_ROCM, interpreter, prefix, sources};

#[test]
fn two_hundred_attaches_change_no_loss() {
    pytorch::assert_attaching_changes_nothing(&pytorch::stage().without_log(), 200);
}

#[test]
fn each_rank_of_torchrun_has_its_operators_under_ddp() {
    let stage = end_to_end::Stage::new(PYTORCH_ROCM).secluded();
    let job = format!(
        "-m torch.distributed.run --nproc-per-node 2 {} distributed llama 3",
        sources().join("job.py").display()
    );
    let mut tracer = stage.launcher("-f rpb -o job", &interpreter(&prefix()).unwrap(), &job);
    Running::start(tracer.env("GLOO_SOCKET_IFNAME", "lo")).finish().succeeded();
    let trace = stage.recording("job").complete();
    let pids =
        end_to_end::counts(trace.dispatches.iter().map(|kernel| trace.pid(kernel.origin.thread)));
    pids.keys().for_each(|pid| pytorch::assert_kernels_have_their_operators(&stage, &trace, *pid));
    let gemms =
        "SELECT count(*) FROM operators WHERE module = 'module.lm_head' AND flops > 0 GROUP BY pid";
    assert_eq!(stage.rows("job_results.rpb", gemms), json!([[9], [9]]));
}

/// `test-pytorchs` runs it, on the last release before the known ones.
#[test]
fn too_old_a_release_is_left_alone_and_its_operators_are_named_from_stacks() {
    let stage = pytorch::stage();
    Running::start(&mut pytorch::launcher(&stage, "--stacks -f rpb -o job", "train plain 2"))
        .finish()
        .succeeded();
    let gap = GapReason::Operators(OperatorGap::UnknownPyTorch { version: None });
    assert_eq!(stage.recording("job").gaps, [gap]);
    // A GEMM keeps its BLAS call, which also tells its sizes.
    let named = "SELECT DISTINCT operator FROM operator_work WHERE name LIKE 'Cijk%' OR operator LIKE '%embedding%' ORDER BY 1";
    let expected = [["aten::embedding_dense_backward"], ["rocblas_sgemm_strided_batched"]];
    assert_eq!(stage.rows("job_results.rpb", named), json!(expected));
}
