//! Jobs that were started without the shim: launches alone, and `--inject`.

use std::{fs, time::Duration};

use end_to_end::{Recording, Rocm, Running, Stage, counts, device_log, on_each_rocm};
use rocprof_bpf_model::{Direction, Event, GapReason, Level, Timing, WhyUntimed};
use rustix::process::Signal;
use testbed::python;

on_each_rocm!(
    launches_have_names_and_grids_even_in_a_stripped_program,
    a_modules_kernels_have_names
);

fn trace_to_end(stage: &Stage, command: &mut std::process::Command, flags: &str) -> Recording {
    let mut workload = Running::paused_at(command, "ready");
    let tracer = stage.start_tracing(&format!("--pid {} -o bare -f rpb {flags}", workload.pid()));
    workload.resume();
    workload.finish().succeeded();
    tracer.finish().succeeded();
    stage.recording("bare")
}

fn launches_have_names_and_grids_even_in_a_stripped_program(stage: Stage) {
    Running::start(stage.command("strip").args([&stage.program("streams"), "-o", "stripped"]))
        .finish()
        .succeeded();
    for program in ["@streams".into(), stage.path("stripped").display().to_string()] {
        let trace =
            trace_to_end(&stage, &mut stage.workload(&format!("{program} 2")), "--kernel-trace");
        let found = trace
            .dispatches
            .iter()
            .map(|it| (trace.kernel_name(it), it.grid, it.workgroup, it.lds_bytes));
        let each_step = (1..=2).flat_map(|step| (1..=8).map(move |lane| (step, lane)));
        let expected = each_step.flat_map(|(step, lane)| {
            [
                (
                    "void model::gemm<float, 128>(job)".into(),
                    [64 * step, 2 * lane, 1],
                    [64, 2, 1],
                    256,
                ),
                ("model::softmax(job, float)".into(), [32 * step, lane, 2], [32, 1, 1], 0),
            ]
        });
        assert_eq!(counts(found), counts(expected));
        assert!(trace.dispatches.iter().all(|it| it.timing == Timing::Untimed(WhyUntimed::NoShim)));
        assert!(
            trace
                .others
                .iter()
                .any(|it| matches!(it, Event::Coverage(it) if it.level == Level::Launches))
        );
        assert_eq!(trace.gaps, [GapReason::NoShim]);
    }
}

fn a_modules_kernels_have_names(stage: Stage) {
    // One tracer sees the function looked up. The other comes too late, and reads HIP's memory.
    let root = stage.rocm.prefix();
    let early = stage.start_tracing(&format!(
        "--comm python3.11 -o early -f rpb --rocm-root {}",
        root.display()
    ));
    let mut workload = Running::paused_at(
        &mut stage.workload(&stage.python_line(&python::interpreter("3.11"))),
        "ready",
    );
    let late = stage.start_tracing(&format!("--pid {} -o late -f rpb", workload.pid()));
    workload.resume();
    workload.wait_for_stdout("done");
    late.interrupt();
    workload.resume();
    workload.finish().succeeded();
    early.interrupt();
    for trace in ["early", "late"].map(|name| stage.recording(name)) {
        let found = counts(trace.dispatches.iter().map(|it| (trace.kernel_name(it), it.grid[0])));
        assert_eq!(
            found,
            [64, 128]
                .map(|items| (("void model::gemm<float, 128>(job)".into(), items), 100))
                .into()
        );
    }
}

#[test]
fn launches_into_a_graph_are_no_kernels_and_its_replays_are_a_gap() {
    let stage = Stage::new(Rocm::main());
    let tracer = stage.start_tracing(&format!(
        "--comm graph -o graph -f rpb --rocm-root {}",
        stage.rocm.prefix().display()
    ));
    Running::start(&mut stage.workload("@graph 10 3")).finish().succeeded();
    tracer.interrupt();
    let trace = stage.recording("graph");
    assert_eq!((trace.calls_to("hipLaunchKernel").len(), trace.dispatches.len()), (10, 0));
    assert_eq!(trace.gaps, [GapReason::NoShim, GapReason::UndescribedLaunches { calls: 3 }]);
}

fn steady(stage: &Stage, obstacle: &str) -> Running {
    Running::paused_at(&mut stage.workload(&format!("@steady {obstacle}")), "running")
}

fn start_injecting(stage: &Stage, workload: &Running) -> Running {
    stage.start_tracing(&format!(
        "--pid {} --inject -o late -f rpb --log-level info",
        workload.pid()
    ))
}

#[test]
fn injection_gives_a_running_job_the_devices_own_times() {
    let stage = Stage::new(Rocm::main());
    let workload = steady(&stage, "sandbox");
    let mut tracer = start_injecting(&stage, &workload);
    tracer.wait_for_stderr("info: injected");
    std::thread::sleep(Duration::from_millis(300));
    let run = workload.finish().succeeded();
    assert_eq!(run.stdout, "running\nright\n");
    tracer.finish().succeeded();

    let trace = stage.recording("late");
    assert_eq!(
        (trace.gaps_but_for_unreported(), trace.lost),
        (vec![GapReason::BeforeInjection], 0)
    );
    assert_eq!(trace.dispatches.len(), trace.calls_to("hipLaunchKernel").len());
    let logged = device_log::kernels(&stage, run.pid);
    let timed: Vec<_> = trace.dispatches.iter().filter(|it| it.timing.caveat().is_none()).collect();
    for kernel in &timed {
        let truth = logged
            .iter()
            .find(|it| it.details[1..3] == [0, 1].map(|axis| u64::from(kernel.grid[axis])))
            .unwrap();
        let span = kernel.timing.span_or(kernel.origin.submitted);
        assert!(
            span.start.0.abs_diff(truth.start) <= 1000 && span.end().0.abs_diff(truth.end) <= 1000,
            "{span:?} {truth:?}"
        );
        assert_eq!(trace.kernel_name(kernel), "void model::gemm<float, 16>(job)");
        assert!(
            kernel.origin.flow.is_some()
                && trace.definitions.agents[&kernel.agent.unwrap()].is_gpu()
        );
    }
    // Once a thread has times, it keeps them.
    let first_timed = |thread| {
        timed
            .iter()
            .filter(|it| it.origin.thread == thread)
            .map(|it| it.origin.submitted)
            .min()
            .unwrap()
    };
    let mut untimed = trace.dispatches.iter().filter(|it| it.timing.caveat().is_some());
    assert!(untimed.all(|it| it.origin.submitted < first_timed(it.origin.thread)));
    assert!(
        trace.copies.len().abs_diff(timed.len()) <= 3,
        "{} copies, {} kernels",
        trace.copies.len(),
        timed.len()
    );
    let is_right = |it: &rocprof_bpf_model::MemoryCopy| {
        (it.direction, it.bytes, it.timing.caveat()) == (Direction::HostToDevice, 1 << 20, None)
    };
    assert!(
        trace.copies.iter().all(|it| is_right(it) && it.origin.cause.is_some()),
        "{:?}",
        trace.copies[0]
    );
}

#[test]
fn a_hundred_attaches_under_load_harm_nothing_and_leave_nothing_more_behind() {
    let stage = Stage::new(Rocm::main());
    let workload = steady(&stage, "");
    let mut first = start_injecting(&stage, &workload);
    first.wait_for_stderr("info: injected");
    first.interrupt();
    let held = || {
        ["fd", "task"]
            .map(|it| fs::read_dir(format!("/proc/{}/{it}", workload.pid())).unwrap().count())
    };
    let (before, mut timed) = (held(), 0);
    for round in 0..100 {
        let tracer = start_injecting(&stage, &workload);
        if round % 4 == 3 {
            tracer.signal(Signal::KILL);
            continue;
        }
        std::thread::sleep(Duration::from_millis(20));
        tracer.interrupt();
        timed += stage
            .recording("late")
            .dispatches
            .iter()
            .filter(|it| it.timing.caveat().is_none())
            .count();
    }
    assert!(timed > 0 && held() == before);
    assert_eq!(workload.finish().succeeded().stdout, "running\nright\n");
}

#[test]
fn a_tracer_that_is_killed_while_it_injects_does_no_harm() {
    let stage = Stage::new(Rocm::main());
    for sign in ["memfd:injected", "info: probed /memfd"] {
        let mut workload = steady(&stage, "");
        let mut tracer = start_injecting(&stage, &workload);
        let maps = format!("/proc/{}/maps", workload.pid());
        if sign.starts_with("info") {
            tracer.wait_for_stderr(sign);
        } else {
            while !fs::read_to_string(&maps).unwrap().contains(sign) && !tracer.has_ended() {}
        }
        drop(tracer);
        std::thread::sleep(Duration::from_millis(100));
        assert!(!workload.has_ended());
        assert_eq!(workload.finish().succeeded().stdout, "running\nright\n");
    }
}

#[test]
fn a_process_that_is_unsafe_to_inject_is_left_alone_with_the_reason() {
    let cases = [
        (
            Rocm::main(),
            "tool",
            "another tool has HIP's activity callback",
            "the other tool still hears",
        ),
        (Rocm::main(), "seccomp", "its seccomp filter forbids memfd_create", "right"),
        (Rocm::main(), "signals", "it handles or blocks both", "right"),
        (Rocm::V5_2, "", "its HIP has no activity callback", "right"),
    ];
    for (rocm, obstacle, reason, last_words) in cases {
        let stage = Stage::new(rocm);
        let workload = steady(&stage, obstacle);
        let mut tracer = start_injecting(&stage, &workload);
        tracer.wait_for_stderr("info: left");
        let said = tracer.interrupt().stderr;
        assert!(said.contains(&format!("the shim was not injected: {reason}")), "{said}");
        assert!(
            !fs::read_to_string(format!("/proc/{}/maps", workload.pid()))
                .unwrap()
                .contains("memfd:injected")
        );
        assert_eq!(workload.finish().succeeded().stdout, format!("running\n{last_words}\n"));
    }
}
