//! Another profiler in the process, for which there are stand-ins of two kinds.

use std::collections::BTreeMap;

use end_to_end::{Rocm, Running, Stage, counts, device_log};
use rocprof_bpf_model::{GapReason, Mismatch, Timing, WhyUntimed};
use testbed::programs;

#[derive(Clone, Copy)]
enum Loaded {
    BeforeTheShim,
    AfterTheShim,
    /// As PyTorch's profiler has it loaded.
    WhileTheJobRuns,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Clone, Copy)]
enum Times {
    Right,
    Unknown,
}

/// The trace begins at `pause`. Returns how many kernels of each round have which times.
fn trace(
    kind: &str,
    loaded: Loaded,
    pause: &str,
) -> (BTreeMap<(u32, Times), usize>, Vec<GapReason>) {
    let stage = Stage::new(Rocm::main()).awkward();
    let tool = programs::stand_in(stage.rocm, &format!("rocprofiler-sdk-{kind}")).unwrap();
    let tool = tool.display();
    let mut command = stage.workload_with_shim(&format!("@beside_a_tool {tool}"));
    let (_, shim) = command.get_envs().find(|(name, _)| *name == "HSA_TOOLS_LIB").unwrap();
    let shim = shim.unwrap().display();
    let libraries = match loaded {
        Loaded::BeforeTheShim => format!("{tool} {shim}"),
        Loaded::AfterTheShim | Loaded::WhileTheJobRuns => format!("{shim} {tool}"),
    };
    command.envs(matches!(loaded, Loaded::WhileTheJobRuns).then_some(("OTHER_TOOL_IS_LATE", "1")));
    let mut job = Running::paused_at(command.env("HSA_TOOLS_LIB", libraries), "ready");
    if pause != "ready" {
        job.resume();
        job.wait_for_stdout(pause);
    }
    let tracer = stage.start_tracing(&format!("--pid {} -f rpb -o beside", job.pid()));
    let run = job.finish().succeeded();
    tracer.finish().succeeded();
    assert!(run.stdout.ends_with("tags 60300, and the other tool saw 400\n"), "{run:?}");

    let trace = stage.recording("beside");
    let logged = device_log::kernels(&stage, run.pid);
    let own = trace.dispatches.iter().filter(|it| trace.kernel_name(it).contains("gemm"));
    let found = own.map(|dispatch| {
        let truth = logged.iter().find(|work| work.shape.grid == dispatch.grid).unwrap();
        let times = match dispatch.timing {
            Timing::Untimed(WhyUntimed::OtherTool | WhyUntimed::NoShim) => Times::Unknown,
            timing if truth.ran_at(timing) => Times::Right,
            timing => panic!("{timing:?} for {truth:?}"),
        };
        (dispatch.grid[1], times)
    });
    (counts(found), trace.gaps.clone())
}

#[test]
fn a_tool_with_intercept_queues_costs_the_times_only_of_kernels_that_it_traces() {
    for loaded in [Loaded::BeforeTheShim, Loaded::AfterTheShim] {
        let rounds = [(1, Times::Right), (2, Times::Unknown), (3, Times::Unknown)];
        let expected = rounds.map(|round| (round, 200));
        assert_eq!(trace("intercepting", loaded, "ready"), (expected.into(), vec![]));
        assert_eq!(trace("intercepting", loaded, "started"), ([expected[2]].into(), vec![]));
    }
}

#[test]
fn a_tool_with_a_virtual_write_index_costs_nothing_above_or_beneath_the_shim() {
    let expected = [1, 2, 3].map(|round| ((round, Times::Right), 200));
    for loaded in [Loaded::BeforeTheShim, Loaded::AfterTheShim] {
        assert_eq!(trace("interposing", loaded, "ready"), (expected.into(), vec![]));
        assert_eq!(trace("interposing", loaded, "started"), ([expected[2]].into(), vec![]));
    }
}

/// This is the worst case: the tool publishes a kernel before any call has shown it to the shim.
/// That is lost, unless another of HIP's threads happened to wait in between.
#[test]
fn one_that_loads_and_starts_between_two_launches_costs_at_most_one_kernel() {
    let expected =
        [(1, 200), (2, 199), (3, 200)].map(|(round, count)| ((round, Times::Right), count));
    let missing =
        GapReason::Mismatch { what: Mismatch::Launches, count: 1, rocm: "ROCm 7.2".into() };
    let found = trace("interposing", Loaded::WhileTheJobRuns, "ready");
    let whole = [1, 2, 3].map(|round| ((round, Times::Right), 200));
    assert!(
        [(expected.into(), vec![missing]), (whole.into(), vec![])].contains(&found),
        "{found:?}"
    );
    let found = trace("interposing", Loaded::WhileTheJobRuns, "started");
    assert_eq!(found, ([expected[2]].into(), vec![]));
}
