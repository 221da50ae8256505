//! A runtime whose API table the shim does not know. A stand-in changes the version of a real one.

use end_to_end::{Finished, Recording, Rocm, Running, Stage};
use rocprof_bpf_model::{Event, GapReason, Level};
use testbed::programs;

fn stand_in(stage: &Stage) -> String {
    programs::stand_in(stage.rocm, "other-table").unwrap().display().to_string()
}

fn launch(stage: &Stage, flags: &str, workload: &str) -> Finished {
    let script = format!("HSA_TOOLS_LIB=\"{} $HSA_TOOLS_LIB\" exec \"$@\"", stand_in(stage));
    let mut tracer = stage.tracer(&format!("{flags} -f rpb -o other -- sh -c"));
    tracer.args([&script, "sh"]).args(stage.words(workload));
    Running::start(&mut tracer).finish()
}

fn has_level(trace: &Recording, level: Level) -> bool {
    trace.others.iter().any(|it| matches!(it, Event::Coverage(it) if it.level == level))
}

fn untraced_output(stage: &Stage, line: &str) -> String {
    Running::start(&mut stage.workload(line)).finish().succeeded().stdout
}

#[test]
fn an_unknown_table_is_left_untouched_and_every_launch_is_still_recorded() {
    let stage = Stage::new(Rocm::main());
    let run = launch(&stage, "", "@streams 2").succeeded();
    assert_eq!(run.stdout, untraced_output(&stage, "@streams 2"));
    let trace = stage.recording("other");
    assert_eq!(trace.gaps, [GapReason::UnknownTable { major: 99 }]);
    assert_eq!(trace.dispatches.len(), 1 + 2 * 16);
    assert!(has_level(&trace, Level::Launches));
}

#[test]
fn looking_inside_kernels_fails_with_the_reason_where_queues_are_left_alone() {
    let stage = Stage::new(Rocm::main());
    let flags = "--pc-sampling-beta-enabled --pc-sampling-method host_trap \
        --pc-sampling-unit time --pc-sampling-interval 100";
    let run = launch(&stage, flags, "@streams 1");
    assert_eq!((run.status.code(), &run.stdout), (Some(1), &untraced_output(&stage, "@streams 1")));
    assert!(run.stderr.contains("cannot look inside its kernels"), "{run:?}");
}
