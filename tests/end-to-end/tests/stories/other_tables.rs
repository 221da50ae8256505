//! Runtimes whose queues the shim must leave alone. A stand-in changes the version of a real one.

use std::{process::Command, time::Duration};

use end_to_end::{Finished, Recording, Rocm, Running, Stage, counts, device_log};
use rocprof_bpf_model::{Direction, Event, GapReason, Level, Timing, WhyUntimed};
use testbed::programs;

fn stand_in(stage: &Stage) -> String {
    programs::stand_in(stage.rocm, "other-table").unwrap().display().to_string()
}

fn launch(stage: &Stage, table: &str, flags: &str, workload: &str) -> Finished {
    let script = format!("HSA_TOOLS_LIB=\"{} $HSA_TOOLS_LIB\" exec \"$@\"", stand_in(stage));
    let mut tracer = stage.tracer(&format!("{flags} -f rpb -o other -- sh -c"));
    tracer.args([&script, "sh"]).args(stage.words(workload)).env("OTHER_TABLE", table);
    Running::start(&mut tracer).finish()
}

fn with_dormant_shim(stage: &Stage, line: &str) -> Command {
    let mut command = stage.workload_with_shim(line);
    let shim = command.get_envs().find(|it| it.0 == "HSA_TOOLS_LIB").and_then(|it| it.1).unwrap();
    let tools = format!("{} {}", stand_in(stage), shim.display());
    command.env("HSA_TOOLS_LIB", tools).env("OTHER_TABLE", "7.1");
    command
}

fn has_level(trace: &Recording, level: Level) -> bool {
    trace.others.iter().any(|it| matches!(it, Event::Coverage(it) if it.level == level))
}

fn untraced_output(stage: &Stage, line: &str) -> String {
    Running::start(&mut stage.workload(line)).finish().succeeded().stdout
}

#[test]
fn where_intercepting_is_unsafe_hip_gives_each_kernel_and_copy_the_devices_own_times() {
    let stage = Stage::new(Rocm::V6_3);
    let run = launch(&stage, "7.1", "--runtime-trace", "@streams 5").succeeded();
    assert_eq!(run.stdout, untraced_output(&stage, "@streams 5"));
    let trace = stage.recording("other");
    assert_eq!((&trace.gaps[..], trace.lost), (&[GapReason::ThroughHip][..], 0));
    assert!(has_level(&trace, Level::GpuTimes));
    assert!(trace.others.iter().any(|it| matches!(it, Event::Allocation(_))));

    let logged = device_log::kernels(&stage, trace.pid(trace.dispatches[0].origin.thread));
    assert_eq!(trace.dispatches.len(), 1 + 5 * 16);
    for kernel in &trace.dispatches {
        let truth =
            logged.iter().find(|it| it.details[1..4] == kernel.grid.map(u64::from)).unwrap();
        let Timing::Ran(span) = kernel.timing else { panic!("{kernel:?}") };
        let errors = [span.start.0.abs_diff(truth.start), span.end().0.abs_diff(truth.end)];
        assert!(errors.iter().all(|it| *it <= 50_000), "{span:?} {truth:?}");
        assert!(kernel.origin.flow.is_some() && trace.kernel_name(kernel).contains("model::"));
    }
    let timed = trace.copies.iter().filter(|it| it.timing.caveat().is_none());
    let found = counts(timed.map(|it| (it.bytes, it.direction == Direction::HostToDevice)));
    let each_way = |tag: u64| [((1 << 20) + 4 * tag, true), ((1 << 20) + 4 * tag + 4, false)];
    assert_eq!(found, counts((1..=40).flat_map(|lane_step| each_way(2 * lane_step))));
}

#[test]
fn each_kernel_of_a_graph_is_tied_to_its_launch_through_hip() {
    let stage = Stage::new(Rocm::V6_3);
    launch(&stage, "7.1", "", "@graph 100 20").succeeded();
    let trace = stage.recording("other");
    let timed = trace.dispatches.iter().filter(|it| it.timing.caveat().is_none());
    let kernels = counts(timed.map(|it| it.origin.cause.unwrap().correlation));
    let launches = trace.calls_to("hipGraphLaunch");
    let whole = launches.iter().filter(|it| kernels.get(&it.correlation) == Some(&100)).count();
    assert!(whole > 0 && whole == kernels.len(), "{kernels:?}");
    // HIP 6.4 leaves some out, whoever listens.
    let left_out = (whole < 20).then_some(GapReason::UnreportedCalls { calls: 20 - whole as u64 });
    assert_eq!(trace.gaps, Vec::from_iter([GapReason::ThroughHip].into_iter().chain(left_out)));
}

#[test]
fn a_dormant_shim_takes_hips_callback_for_a_tracer_but_never_from_another_tool() {
    let stage = Stage::new(Rocm::V6_3);
    for (obstacle, last_words) in [("", "right"), ("tool", "the other tool still hears")] {
        let line = format!("@steady {obstacle}");
        let workload = Running::paused_at(&mut with_dormant_shim(&stage, &line), "running");
        for _ in 0..2 {
            let tracer = stage.start_tracing(&format!("--pid {} -f rpb -o late", workload.pid()));
            std::thread::sleep(Duration::from_millis(500));
            tracer.interrupt();
            let trace = stage.recording("late");
            let has =
                |is_it: fn(Timing) -> bool| trace.dispatches.iter().any(|it| is_it(it.timing));
            if obstacle.is_empty() {
                let mut gaps = trace.gaps_but_for_unreported();
                gaps.retain(|it| *it != GapReason::BeforeHipReported);
                assert_eq!(gaps, [GapReason::ThroughHip]);
                assert!(has(|it| matches!(it, Timing::Ran(_))));
            } else {
                assert_eq!(trace.gaps, [GapReason::UnsafeQueues { step: 8 }]);
                assert!(has(|it| it == Timing::Untimed(WhyUntimed::NoShim)));
            }
        }
        assert_eq!(workload.finish().succeeded().stdout, format!("running\n{last_words}\n"));
    }
}

#[test]
fn an_unknown_table_is_left_untouched_and_every_launch_is_still_recorded() {
    let stage = Stage::new(Rocm::V6_3);
    let run = launch(&stage, "unknown", "", "@streams 2").succeeded();
    assert_eq!(run.stdout, untraced_output(&stage, "@streams 2"));
    let trace = stage.recording("other");
    assert_eq!(trace.gaps, [GapReason::UnknownTable { major: 99 }]);
    assert_eq!(trace.dispatches.len(), 1 + 2 * 16);
    assert!(has_level(&trace, Level::Launches));
}

#[test]
fn looking_inside_kernels_fails_with_the_reason_where_queues_are_left_alone() {
    let stage = Stage::new(Rocm::V6_3);
    let flags = "--pc-sampling-beta-enabled --pc-sampling-method host_trap \
        --pc-sampling-unit time --pc-sampling-interval 100";
    for table in ["7.1", "unknown"] {
        let run = launch(&stage, table, flags, "@streams 1");
        assert_eq!(
            (run.status.code(), &run.stdout),
            (Some(1), &untraced_output(&stage, "@streams 1"))
        );
        assert!(run.stderr.contains("needs intercept queues"), "{run:?}");
    }
}
