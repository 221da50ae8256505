//! Jobs that were started without the shim: launches alone, and `--inject`.

use std::fs;

use end_to_end::{Bursts, Recording, Rocm, Running, Stage, counts, device_log, on_each_rocm};
use rocprof_bpf_model::{Direction, Event, GapReason, Level, Timing, WhyUntimed};
use rustix::process::Signal;
use testbed::{programs, python};

on_each_rocm!(
    launches_have_names_and_grids_even_in_a_stripped_program,
    a_modules_kernels_have_names,
    injection_gives_a_busy_job_the_devices_own_times,
    an_idle_job_is_timed_from_the_first_kernel_of_a_short_burst,
    a_program_that_uses_hsa_alone_is_injected_too,
);

/// Of the `steady` workload.
const THREADS: usize = 3;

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

/// The job is busy throughout, so the trace has the first and last of its work in part.
fn injection_gives_a_busy_job_the_devices_own_times(stage: Stage) {
    let mut workload = steady(&stage, "sandbox");
    let tracer = start_injecting(&stage, &workload);
    device_log::wait_for_more(&stage, &mut workload, 1000);
    let run = workload.finish().succeeded();
    assert_eq!(run.stdout, "running\nright\n");
    tracer.finish().succeeded();

    let trace = stage.recording("late").complete();
    let launches = trace.calls_to("hipLaunchKernel").len();
    assert!(launches > 0 && trace.dispatches.len().abs_diff(launches) <= THREADS);
    let logged = device_log::kernels(&stage, run.pid);
    for kernel in &trace.dispatches {
        let shape = device_log::Shape::of(&trace, kernel);
        let truth = logged.iter().find(|work| work.shape == shape).unwrap();
        assert!(truth.ran_at(kernel.timing), "{kernel:?} for {truth:?}");
        assert!(trace.definitions.kernels[&kernel.kernel.unwrap()].vector_registers > 0);
    }
    let with_flows = trace.dispatches.iter().filter(|it| it.origin.flow.is_some()).count();
    assert_eq!(with_flows, launches.min(trace.dispatches.len()));
    assert!(trace.copies.len().abs_diff(trace.dispatches.len()) <= THREADS);
    for copy in &trace.copies {
        let found = (copy.direction, copy.bytes, copy.timing.caveat());
        assert_eq!(found, (Direction::HostToDevice, 1 << 20, None));
    }
}

fn an_idle_job_is_timed_from_the_first_kernel_of_a_short_burst(stage: Stage) {
    let mut job = Bursts::start(&mut stage.workload("@bursts"));
    let tracer = stage.start_tracing(&format!("--pid {} --inject -o idle -f rpb", job.pid()));
    job.nanoseconds("launch", 500);
    tracer.interrupt();
    let trace = stage.recording("idle").complete();
    assert_eq!(device_log::assert_equals(&stage, &trace, job.pid()), (500, 0));
}

fn a_program_that_uses_hsa_alone_is_injected_too(stage: Stage) {
    let code = programs::bare_code_object().unwrap();
    let mut command = stage.workload(&format!("@hsa_kernels {}", code.display()));
    let trace = trace_to_end(&stage, &mut command, "--inject").complete();
    assert_eq!(device_log::assert_equals(&stage, &trace, trace.only_pid()), (12, 0));
}

/// The slow checks ask for a hundred.
#[test]
fn many_attaches_under_load_harm_nothing_and_leave_nothing_more_behind() {
    let stage = Stage::new(Rocm::main());
    let mut workload = steady(&stage, "");
    let pid = workload.pid();
    let mut first = start_injecting(&stage, &workload);
    first.wait_for_stderr("info: injected");
    first.interrupt();
    let held =
        || ["fd", "task"].map(|it| fs::read_dir(format!("/proc/{pid}/{it}")).unwrap().count());
    let (before, mut timed) = (held(), 0);
    let rounds = std::env::var("TEST_ATTACHES").map_or(8, |count| count.parse().unwrap());
    for round in 0..rounds {
        let tracer = start_injecting(&stage, &workload);
        if round % 4 == 3 {
            tracer.signal(Signal::KILL);
            continue;
        }
        device_log::wait_for_more(&stage, &mut workload, 100);
        tracer.interrupt();
        timed += stage
            .recording("late")
            .dispatches
            .iter()
            .filter(|it| it.timing.caveat().is_none())
            .count();
    }
    assert!(timed > 0);
    // The thread that reads the driver's events ends a moment after each trace.
    end_to_end::servers::eventually(|| {
        let [descriptors, threads] = held();
        let is_no_more = descriptors == before[0] && threads <= before[1];
        is_no_more.then_some(()).ok_or(format!("{:?} after {before:?}", [descriptors, threads]))
    });
    assert_eq!(workload.finish().succeeded().stdout, "running\nright\n");
}

#[test]
fn a_tracer_that_is_killed_while_it_injects_does_no_harm() {
    let stage = Stage::new(Rocm::main());
    for sign in ["memfd:joined", "info: probed /memfd"] {
        let mut workload = steady(&stage, "");
        let flags = format!("--pid {} --inject -f rpb --log-level info", workload.pid());
        let mut tracer = Running::start(&mut stage.tracer(&flags));
        let maps = format!("/proc/{}/maps", workload.pid());
        if sign.starts_with("info") {
            tracer.wait_for_stderr(sign);
        } else {
            while !fs::read_to_string(&maps).unwrap().contains(sign) && !tracer.has_ended() {}
        }
        drop(tracer);
        device_log::wait_for_more(&stage, &mut workload, 100);
        assert_eq!(workload.finish().succeeded().stdout, "running\nright\n");
    }
}

#[test]
fn injection_leaves_another_tools_callback_and_the_jobs_signal_handlers_alone() {
    for (obstacle, last_words) in [("tool", "the other tool still hears"), ("signals", "right")] {
        let stage = Stage::new(Rocm::main());
        let mut workload = steady(&stage, obstacle);
        let mut tracer = start_injecting(&stage, &workload);
        tracer.wait_for_stderr("info: injected");
        device_log::wait_for_more(&stage, &mut workload, 100);
        assert_eq!(workload.finish().succeeded().stdout, format!("running\n{last_words}\n"));
        tracer.finish().succeeded();
        let trace = stage.recording("late").complete();
        assert!(trace.dispatches.iter().any(|it| it.timing.caveat().is_none()));
    }
}

#[test]
fn a_process_that_is_unsafe_to_inject_is_left_alone_with_the_reason() {
    let stage = Stage::new(Rocm::main());
    let workload = steady(&stage, "seccomp");
    let mut tracer = start_injecting(&stage, &workload);
    tracer.wait_for_stderr("info: left process");
    let said = tracer.interrupt().stderr;
    let reason = "the shim was not injected: its seccomp filter forbids memfd_create";
    assert!(said.contains(reason) && !said.contains("add --inject"), "{said}");
    let maps = fs::read_to_string(format!("/proc/{}/maps", workload.pid())).unwrap();
    assert!(!maps.contains("librocprof-bpf"));
    assert_eq!(workload.finish().succeeded().stdout, "running\nright\n");
}
