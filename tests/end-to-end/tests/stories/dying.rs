//! A job that dies at once leaves all that it submitted, and the times of all that it waited for.

use std::os::unix::process::ExitStatusExt;

use end_to_end::{Recording, Running, Stage, device_log, on_each_rocm};
use rocprof_bpf_model::Timing;

on_each_rocm!(it_aborts_in_a_launch, it_is_killed_in_a_trace_of_the_host);

const SIGABRT: i32 = 6;
const SIGKILL: i32 = 9;

fn check(stage: &Stage, name: &str) {
    let mut trace: Recording = stage.recording(name).complete();
    let is_unfinished = |timing| matches!(timing, Timing::Unfinished(_));
    let left = trace.dispatches.extract_if(.., |it| is_unfinished(it.timing));
    let mut blocks: Vec<_> = left.map(|it| it.grid[0] / 64).collect();
    blocks.sort();
    assert_eq!(blocks, Vec::from_iter(100..=120));
    let left = trace.copies.extract_if(.., |it| is_unfinished(it.timing));
    assert_eq!(Vec::from_iter(left.map(|it| it.bytes)), [1 << 19]);

    let (kernels, copies) = device_log::assert_equals(stage, &trace, trace.only_pid());
    assert_eq!(kernels + copies, 52);
}

fn it_aborts_in_a_launch(stage: Stage) {
    let run = stage.run(&format!("-f rpb -o aborted -- @dies {SIGABRT}"));
    assert_eq!(run.status.signal(), Some(SIGABRT), "{run:?}");
    check(&stage, "aborted");
}

fn it_is_killed_in_a_trace_of_the_host(stage: Stage) {
    let mut command = stage.workload_with_shim(&format!("@dies {SIGKILL}"));
    let job = Running::paused_at(&mut command, "ready");
    let tracer = stage.start_tracing("--all-processes -f rpb -o killed");
    assert_eq!(job.finish().status.signal(), Some(SIGKILL));
    tracer.interrupt();
    check(&stage, "killed");
}
