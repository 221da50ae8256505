//! Whatever the application does, it ends as it would untraced, and its trace is whole or says why not.

use end_to_end::{Finished, Recording, Rocm, Running, Stage, Witness, counts};
use rocprof_bpf_model::{Ending, Event, Timing, WhyUntimed};
use testbed::programs;

/// Runs it untraced, launched, and under a host-wide trace. `check` sees each trace, and the output.
fn survives(line: &str, check: impl Fn(&Recording, &str)) {
    survives_on(Rocm::main(), line, check);
}

fn survives_on(rocm: Rocm, line: &str, check: impl Fn(&Recording, &str)) {
    let stage = Stage::new(rocm);
    let outcome = |it: Finished| {
        if !it.status.success() && !it.stderr.is_empty() {
            println!("{}: {}", it.status, it.stderr);
        }
        (it.status.to_string().replace(" (core dumped)", ""), it.stdout)
    };
    let untraced = outcome(Running::start(&mut stage.workload(line)).finish());
    assert!(!untraced.0.contains("100"), "{untraced:?}");
    assert_eq!(outcome(stage.run(&format!("-s -f rpb -o launched -- {line}"))), untraced);

    let (witness, mut workload) = (Witness::start(&stage), stage.workload_with_shim(line));
    let mut tracer = stage.tracer("--all-processes -s -f rpb -o host");
    tracer.env("LD_LIBRARY_PATH", programs::folder(stage.rocm));
    tracer.env("ROCM_PATH", stage.rocm.roctx().ancestors().nth(2).unwrap());
    let mut tracer = Running::start(&mut tracer);
    tracer.wait_for_stderr("tracing");
    assert_eq!(outcome(Running::start(&mut workload).finish()), untraced);
    assert!(witness.has_probes());
    tracer.interrupt();
    assert!(!witness.has_probes());
    for trace in ["launched", "host"].map(|it| stage.recording(it)) {
        let dots = untraced.1.matches('.').count();
        assert_eq!((trace.calls_to("hipGetErrorName").len(), trace.lost), (dots, 0));
        let launches = trace.calls_to("hipLaunchKernel").len();
        assert!(trace.dispatches.len() >= launches, "{:?}", trace.gaps);
        check(&trace, &untraced.1);
    }
}

fn processes_that_called(trace: &Recording) -> Vec<u32> {
    let owners = trace
        .calls_to("hipGetErrorName")
        .into_iter()
        .map(|it| (trace.definitions.process_of(it.thread), trace.pid(it.thread)));
    counts(owners).into_keys().map(|it| it.1).collect()
}

fn ends_with(trace: &Recording, status: u16) {
    assert!(
        trace
            .others
            .iter()
            .any(|it| matches!(it, Event::ProcessEnd(end) if end.wait_status & !0x80 == status))
    );
}

#[test]
fn it_crashes() {
    survives("@mishaps crashes", |trace, _| ends_with(trace, 11));
}

#[test]
fn it_exits_without_cleaning_up() {
    survives("@mishaps exits", |trace, _| ends_with(trace, 3 << 8));
}

#[test]
fn it_forks() {
    survives("@mishaps forks", |trace, _| assert_eq!(processes_that_called(trace).len(), 2));
}

#[test]
fn it_execs() {
    survives("@mishaps execs", |trace, _| assert_eq!(trace.calls_to("hipLaunchKernel").len(), 2));
}

#[test]
fn it_unloads_a_library_and_loads_it_again() {
    let library = Rocm::main().roctx();
    survives(&format!("@mishaps reloads {}", library.display()), |trace, _| {
        assert_eq!(trace.others.iter().filter(|it| matches!(it, Event::Marker(_))).count(), 3);
    });
}

#[test]
fn it_unmaps_what_an_argument_pointed_to() {
    survives("@mishaps unmaps_an_argument", |trace, _| {
        let given = trace.argument(trace.calls_to("hipMalloc")[0], "ptr");
        let is_it = |it: &Event| matches!(it, Event::Allocation(it) if format!("{:#x}", it.address) == given);
        assert!(trace.others.iter().any(is_it), "{given}");
    });
}

#[test]
fn it_jumps_out_of_a_call() {
    survives("@mishaps jumps", |trace, _| {
        let abandoned = trace.calls.iter().filter(|it| it.ending == Ending::Abandoned);
        assert_eq!(
            Vec::from_iter(abandoned.map(|it| trace.name(it))),
            ["hsa_signal_wait_scacquire"]
        );
    });
}

#[test]
fn it_cancels_a_thread_that_waits_in_hip() {
    survives("@mishaps cancels", |_, output| assert_eq!(output, "..."));
}

#[test]
fn it_cancels_a_thread_inside_a_call() {
    survives("@mishaps cancels_inside_a_call", |trace, output| {
        assert_eq!(output, "...");
        let [load] = trace.calls_to("hipModuleLoad")[..] else { panic!("it is called once") };
        assert!(matches!(load.ending, Ending::Abandoned | Ending::Unfinished), "{load:?}");
    });
}

#[test]
fn it_catches_an_exception_that_hip_throws() {
    survives("@mishaps catches_bad_alloc", |trace, output| {
        assert_eq!(output, "...");
        let endings =
            counts(trace.calls_to("hipGraphCreate").iter().map(|call| match call.ending {
                Ending::Returned(status) => Some(status as u32),
                _ => None,
            }));
        assert_eq!((endings[&None], endings.len()), (1, 2), "{endings:?}");
    });
}

#[test]
fn it_is_under_a_strict_seccomp_filter() {
    survives("@mishaps confined", |trace, _| {
        assert_eq!(trace.calls_to("hipLaunchKernel").len(), 1001)
    });
}

#[test]
fn it_has_a_thousand_threads() {
    survives("@mishaps crowds", |trace, _| {
        assert_eq!(counts(trace.dispatches.iter().map(|it| it.origin.thread)).len(), 1001)
    });
}

#[test]
fn its_process_id_is_used_again() {
    survives("@mishaps reuses_an_id", |trace, _| {
        let pids = processes_that_called(trace);
        assert_eq!((pids.len(), pids[1]), (3, pids[2]));
    });
}

#[test]
fn it_shuts_hsa_down_and_starts_it_again() {
    let code = programs::bare_code_object().unwrap();
    // Even untraced, ROCr 6.4 and later do not start a second time on the simulated device.
    survives_on(Rocm::V6_3, &format!("@hsa_kernels {} 1000 2", code.display()), |trace, _| {
        let timed = trace.dispatches.iter().filter(|it| matches!(it.timing, Timing::Ran(_)));
        assert_eq!(
            Vec::from_iter(counts(timed.map(|it| trace.kernel_name(it))).into_values()),
            [8, 16]
        );
    });
}

#[test]
fn it_destroys_queues_with_work_in_flight() {
    let code = programs::bare_code_object().unwrap();
    survives(&format!("@hsa_kernels {} 3600000000000 0", code.display()), |trace, _| {
        assert_eq!(
            Vec::from_iter(trace.dispatches.iter().map(|it| it.timing)),
            [Timing::Untimed(WhyUntimed::Destroyed); 12]
        );
    });
}

#[test]
fn a_debugger_stops_it_and_steps_over_a_traced_call() {
    let stage = Stage::new(Rocm::main());
    let mut workload = Running::paused_at(&mut stage.workload_with_shim("@ranks 0 1 3"), "ready");
    let tracer = stage.start_tracing(&format!("--pid {} -r -f rpb -o debugged", workload.pid()));
    let source = std::fs::read_to_string(programs::workload_sources().join("ranks.cpp")).unwrap();
    let line = source.lines().position(|it| it.contains("hipMalloc(")).unwrap() + 1;
    let stop = format!("tbreak ranks.cpp:{line}");
    let steps = [&stop, "echo attached\\n", "continue", "next", "next", "next", "detach"];
    let mut gdb = stage.command("gdb");
    gdb.args(["-batch", "-nx", "-p", &workload.pid().to_string()])
        .args(steps.iter().flat_map(|it| ["-ex", it]));
    let mut gdb = Running::start(&mut gdb);
    gdb.wait_for_stdout("attached");
    workload.resume();
    let said = gdb.finish().succeeded().stdout;
    assert!(said.contains("Temporary breakpoint 1,"), "{said}");
    workload.finish().succeeded();
    tracer.finish().succeeded();
    let trace = stage.recording("debugged").complete();
    assert_eq!((trace.calls_to("hipMemcpyAsync").len(), trace.dispatches.len()), (3, 6));
}
