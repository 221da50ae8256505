//! What a user gets who has no root, no sudo and no capability.

use std::os::unix::fs::PermissionsExt;

use end_to_end::{Rocm, Running, Stage, device_log};
use rocprof_bpf_model::{Event, GapReason};
use serde_json::Value;
use testbed::{paths, python};

use crate::stacks;

fn stage() -> Stage {
    Stage::new(Rocm::main()).unprivileged()
}

#[test]
fn a_function_is_traced_however_it_is_reached_and_still_seems_to_be_in_its_library() {
    let stage = stage();
    let untraced = Running::start(&mut stage.workload("@reaches")).finish().succeeded();
    let traced = stage.run("--hip-trace -f rpb -o it -- @reaches").succeeded();
    assert!(untraced.stdout.starts_with("hipGetErrorName in /"), "{untraced:?}");
    assert_eq!(traced.stdout, untraced.stdout);
    assert_eq!(stage.recording("it").complete().calls_to("hipGetErrorName").len(), 6);
}

#[test]
fn a_library_under_another_name_is_traced() {
    let stage = stage();
    let copy = stage.path("libvendored-1a2b.so");
    std::fs::copy(stage.rocm.libraries().join("libamdhip64.so"), &copy).unwrap();
    stage.run(&format!("--hip-trace -f rpb -o it -- @loads_late {}", copy.display())).succeeded();
    assert_eq!(stage.recording("it").complete().calls_to("hipGetErrorName").len(), 3);
}

#[test]
fn a_user_without_root_gets_native_and_python_stacks() {
    let stage = stage();
    stage.run("--stacks -f rpb -o native -- @call_paths").succeeded();
    stacks::assert_native_paths(&stage.recording("native").complete());
    let program = stage.python_line(&python::interpreter("3.12"));
    stage.run(&format!("--stacks --kernel-trace -f rpb -o python -- {program}")).succeeded();
    let trace = stage.recording("python").complete();
    let path = ["launch", "forward", "train forward"];
    assert_eq!(stacks::kernels_through(&trace, "trains.py", &path), 100);
}

#[test]
fn a_running_job_with_the_shim_gives_its_kernels_and_copies() {
    let stage = stage();
    let job = Running::paused_at(&mut stage.workload_with_shim("@streams 3"), "ready");
    let pid = job.pid();
    let tracers = ["first", "second"]
        .map(|name| stage.start_tracing(&format!("--pid {pid} -f rpb -o {name}")));
    job.finish().succeeded();
    for (tracer, name) in tracers.into_iter().zip(["first", "second"]) {
        assert!(tracer.finish().succeeded().stderr.contains("without root"));
        let trace = stage.recording(name);
        assert_eq!((&trace.gaps[..], trace.lost), (&[GapReason::CallsNeedRoot][..], 0));
        let (kernels, copies) = device_log::assert_equals(&stage, &trace, pid);
        assert!(kernels > 30 && copies > 0);
    }
}

#[test]
fn top_shows_the_users_own_kernels() {
    let stage = stage();
    let job = Running::paused_at(&mut stage.workload_with_shim("@steady"), "running");
    for flags in [String::new(), format!("--pid {}", job.pid())] {
        let shown = stage.run(&format!("top --once --json {flags}")).succeeded().stdout;
        let shown: Value = serde_json::from_str(&shown).unwrap();
        let [process] = &shown["processes"].as_array().unwrap()[..] else { panic!("{shown:#}") };
        assert_eq!(process["pids"][0], job.pid());
        assert!(process["launches_per_second"].as_f64() > Some(0.0), "{shown:#}");
    }
}

#[test]
fn hang_and_a_debugger_see_through_the_wrappers() {
    let stage = stage();
    let mut tracer = Running::start(
        &mut stage.tracer("--hip-trace --hsa-trace --kernel-trace -f rpb -o it -- @hangs"),
    );
    tracer.wait_for_stdout("waiting");
    let seen: Value = serde_json::from_str(&stage.run("hang --json").succeeded().stdout).unwrap();
    let [process] = &seen["processes"].as_array().unwrap()[..] else { panic!("{seen:#}") };
    let thread = &process["threads"][0];
    assert_eq!(thread["call"], "hipDeviceSynchronize", "{seen:#}");
    let stack = thread["stack"].to_string();
    assert!(stack.contains("hangs.cpp:11)") && !stack.contains("hook"), "{stack}");
    assert_eq!(process["queues"][0]["unfinished"], "void model::gemm<double, 64>(job)");

    let mut gdb = stage.command("gdb");
    gdb.args(["-batch", "-ex", "backtrace", "-p", &process["pid"].to_string()]);
    let backtrace = Running::start(&mut gdb).finish().succeeded().stdout;
    assert!(backtrace.contains("hangs.cpp:11"), "{backtrace}");
    tracer.signal(rustix::process::Signal::TERM);
    tracer.finish();
}

#[test]
fn what_needs_root_is_refused_in_one_line() {
    let stage = stage();
    let job = Running::paused_at(&mut stage.workload("@calls 1"), "ready");
    let own = format!("--pid {}", job.pid());
    for (line, status, words) in [
        ("--all-processes".into(), 1, "tracing the whole host needs root"),
        (
            "--calls uprobes -- @hello".into(),
            1,
            "--calls uprobes needs root (sudo is not installed)",
        ),
        ("--max-overhead 5% -- @hello".into(), 1, "--max-overhead needs root"),
        ("--calls in-process --max-overhead 5% -- @hello".into(), 2, "needs uprobes"),
        ("--calls probes -- @hello".into(), 2, "give auto, in-process or uprobes"),
        (format!("{own} --inject"), 1, "--inject needs root"),
        (format!("{own} --hip-trace"), 1, "the calls of a running process needs root"),
        (own, 1, "it has no shim"),
        (format!("--pid {} --attach-children false", std::process::id()), 1, "it is not yours"),
    ] {
        stage.run(&line).refused(status, words);
    }
}

fn is_not_wrapped(gaps: &[GapReason], words: &str) -> bool {
    matches!(gaps, [GapReason::NotWrapped { reason, .. }] if reason.contains(words))
}

/// It ran once, and has its calls and its kernel.
#[track_caller]
fn assert_has_hello(stage: &Stage, way: &str) {
    let trace = stage.recording("it").complete();
    assert_eq!((trace.calls_to("hipLaunchKernel").len(), trace.dispatches.len()), (1, 1), "{way}");
}

#[test]
fn a_child_is_traced_however_it_is_started_and_whatever_variables_it_is_given() {
    let stage = stage();
    // These replace LD_PRELOAD too. With so many, the hook needs more room than its stack has.
    let device =
        stage.device_variables().into_iter().map(|(name, value)| format!("{name}={value}"));
    let device = Vec::from_iter(device);
    let many = Vec::from_iter((0..2000).map(|number| format!("V{number}=")));
    let launch = |wrapper: &str, variables: &[String], last: &str| {
        let mut launch = stage.tracer(&format!("-f rpb -o it -- {wrapper}"));
        Running::start(launch.args(variables).args(stage.words(last))).finish().succeeded();
        assert_has_hello(&stage, wrapper);
    };
    launch("/usr/bin/env", &device, "@hello");
    launch("/usr/bin/env -i", &[device.clone(), many].concat(), "@hello");
    let ways = "execve execv execvp execvpe execl execlp execle fexecve execveat posix_spawn \
        posix_spawnp system popen";
    for way in ways.split_whitespace() {
        launch(&format!("@starts {way} @hello"), &device, "");
    }
}

#[test]
fn a_job_that_may_make_no_large_file_is_traced_or_else_says_what_it_lacks() {
    let stage = stage();
    stage.run("-f rpb -o it -- /usr/bin/prlimit --fsize=10000000 @hello").succeeded();
    assert_has_hello(&stage, "10 MB");
    // ROCm itself cannot start under this limit, traced or not.
    let limited = "/usr/bin/prlimit --fsize=3000000 @hello";
    let plain = Running::start(&mut stage.workload(limited)).finish();
    assert_eq!(stage.run(&format!("-f rpb -o it -- {limited}")).status, plain.status);
    let trace = stage.recording("it");
    assert!(is_not_wrapped(&trace.gaps, "ulimit -f"), "{:?}", trace.gaps);
}

#[test]
fn a_set_user_id_program_needs_uprobes() {
    let stage = stage();
    std::fs::copy("/bin/true", stage.path("raised")).unwrap();
    std::fs::set_permissions(stage.path("raised"), std::fs::Permissions::from_mode(0o4755))
        .unwrap();
    stage.run("-- ./raised").refused(1, "set-user-ID or privileged program needs root");
}

#[test]
fn a_launch_inside_a_launch_has_the_calls_and_the_outer_one_says_so() {
    let stage = stage();
    let inner = format!("{} -f rpb -o inner -- @calls 9", paths::product().display());
    let mut outer = stage.tracer(&format!("--log-level info -f rpb -o outer -- {inner}"));
    let mut outer = Running::paused_at(&mut outer, "ready");
    outer.wait_for_stderr("info: process");
    let outer = outer.finish().succeeded();
    assert!(outer.stderr.contains("calls of process"), "{outer:?}");
    assert!(!stage.recording("inner").complete().calls.is_empty());
}

#[test]
fn a_child_that_cannot_reach_the_collector_runs_on_and_is_marked() {
    let stage = Stage::new(Rocm::main());
    let mut tracer = stage.tracer("--log-level info -f rpb -o it -- unshare --net @calls 9");
    let mut tracer = Running::paused_at(&mut tracer, "ready");
    tracer.wait_for_stderr("info: process");
    tracer.finish().succeeded();
    let gaps = stage.recording("it").gaps;
    assert!(is_not_wrapped(&gaps, "network namespace"), "{gaps:?}");
}

#[test]
fn a_child_in_namespaces_of_its_own_is_traced_exactly() {
    let stage = Stage::new(Rocm::main());
    let apart = "unshare --pid --fork --time --boottime 100000";
    stage.run(&format!("-f rpb -o it -- {apart} @calls 50 3")).succeeded();
    let trace = stage.recording("it").complete();
    let calls = trace.calls_to("hipSetDevice");
    let Some(Event::End(end)) = trace.others.last() else { panic!("it has no end") };
    assert_eq!(calls.iter().filter(|call| call.span.end() < *end).count(), 150);
    let process = trace.definitions.processes.values().next().unwrap();
    assert!(process.pid.inner == 1 && process.pid.host > 1, "{process:?}");
}

#[test]
fn a_job_runs_to_its_end_when_its_collector_is_killed() {
    let stage = stage();
    let tracer = Running::paused_at(&mut stage.tracer("-f rpb -o it -- @streams 3"), "ready");
    let collector = rustix::process::Pid::from_raw(end_to_end::collector_of(tracer.pid()) as i32);
    rustix::process::kill_process(collector.unwrap(), rustix::process::Signal::KILL).unwrap();
    let traced = tracer.finish();
    let untraced = Running::paused_at(&mut stage.workload("@streams 3"), "ready").finish();
    assert_eq!(traced.stdout, untraced.succeeded().stdout);
    assert!(traced.stderr.contains("the collector was killed"), "{traced:?}");
}

#[test]
fn root_that_chooses_the_shim_alone_is_not_told_to_become_root() {
    let stage = Stage::new(Rocm::main());
    let job = Running::paused_at(&mut stage.workload_with_shim("@streams 1"), "ready");
    let tracer =
        stage.start_tracing(&format!("--pid {} --calls in-process -f rpb -o it", job.pid()));
    job.finish().succeeded();
    tracer.finish().succeeded();
    assert_eq!(stage.recording("it").gaps, [GapReason::ShimAlone]);
}
