//! Flags, job files, refusals and `doctor`.

use end_to_end::{Rocm, Running, Stage, readers};
use rocprof_bpf_model::{Event, GapReason, Time};

#[test]
fn a_request_that_cannot_work_gets_one_line_before_anything_starts() {
    let stage = Stage::new(Rocm::main());
    std::fs::write(
        stage.path("job.yaml"),
        "\u{feff}jobs:\r\n  - hip_trace: true\r\n    kernel_trase: true\r\n",
    )
    .unwrap();
    std::fs::write(stage.path("fine.json"), r#"{"jobs": [{"hip_trace": true}]}"#).unwrap();
    std::fs::write(stage.path("counters.txt"), "pmc: SQ_WAVES\n").unwrap();
    for (line, status, words) in [
        ("", 2, "nothing to trace"),
        ("--pid 4194303", 1, "there is no process 4194303"),
        ("--all-processes -d /proc/nowhere", 1, "cannot write /proc/nowhere"),
        ("-d /proc -o x -- touch started", 1, "cannot write in /proc"),
        ("--all-processes --duration soon", 2, "--duration cannot be 'soon'"),
        ("--all-processes -- touch started", 2, "only one of"),
        ("--hip-trace ./app", 2, "put -- before the application"),
        ("-f xml -- touch started", 2, "choose from pftrace, csv"),
        ("--pmc SQ_WAVES -- touch started", 2, "counter_defs.yaml was not found"),
        ("--spm SQ_WAVES -- touch started", 2, "--spm is refused"),
        ("-i counters.txt -- touch started", 2, "counter_defs.yaml was not found"),
        ("-i job.yaml -- touch started", 2, "job.yaml line 3: unknown key 'kernel_trase'"),
        ("-i fine.json --hip-trace false -- touch started", 2, "but --hip-trace says false"),
        ("-- no-such-program", 127, "command not found"),
        ("convert job.yaml", 1, "not a recording"),
    ] {
        stage.run(line).refused(status, words);
    }
    assert_eq!(
        stage.run("--echo -s --perfetto-buffer-size 9 -- touch started").succeeded().stdout,
        "command: touch started\n"
    );
    assert_eq!(stage.list("."), ["cache", "counters.txt", "device", "fine.json", "job.yaml"]);
}

#[test]
fn a_trace_of_nothing_says_why() {
    let stage = Stage::new(Rocm::main());
    for (line, why) in [
        ("--all-processes --duration 100ms", "no process made a traced call"),
        ("-- true", "the application made no traced"),
    ] {
        let said = stage.run(line).succeeded().stderr;
        assert!(
            said.starts_with("tracing") && said.contains(&format!("nothing was traced: {why}")),
            "{said}"
        );
    }
}

#[test]
fn each_job_of_a_file_is_a_pass_and_its_settings_can_be_run_again() {
    let stage = Stage::new(Rocm::main());
    let jobs = "jobs:\n  - kernel_trace: true\n    output_config: true\n  - hip_runtime_trace: yes\n    output_format: [csv]\n";
    std::fs::write(stage.path("jobs.yml"), jobs).unwrap();
    let mut tracer = stage.tracer("-i jobs.yml -f csv -o out -- @hello");
    Running::start(tracer.env("ROCPROF_OUTPUT_PATH", "%tag%")).finish().succeeded();
    assert_eq!(
        stage.list("hello/pass_1"),
        ["out_agent_info.csv", "out_config.json", "out_kernel_trace.csv"]
    );
    assert_eq!(readers::csv(&stage, "hello/pass_2/out_hip_api_trace.csv").len(), 8);
    stage.run("-i hello/pass_1/out_config.json -- @hello").succeeded();
    assert_eq!(readers::csv(&stage, "hello/out_kernel_trace.csv").len(), 1);
}

#[test]
fn nothing_is_collected_outside_the_periods() {
    let stage = Stage::new(Rocm::main());
    let mut workload =
        Running::paused_at(&mut stage.workload_with_shim("@streams 100000"), "ready");
    workload.resume();
    stage.run("--all-processes --duration 1500ms -P 200:300:2 --collection-period-unit msec -f rpb -o some").succeeded();
    let trace = stage.recording("some");
    assert_eq!(trace.gaps, vec![GapReason::OutsidePeriod; 3]);
    let gaps: Vec<_> = trace
        .others
        .iter()
        .filter_map(|it| if let Event::Gap(gap) = it { Some(gap.span) } else { None })
        .collect();
    let times: Vec<_> = trace
        .dispatches
        .iter()
        .map(|it| it.origin.submitted)
        .chain(trace.calls.iter().map(|it| it.span.start))
        .collect();
    assert!(!trace.dispatches.is_empty() && !trace.calls.is_empty());
    // A call can enter while the probes are being told to stop.
    let is_in_gap = |time: &Time| {
        gaps.iter().any(|gap| gap.contains(*time) && gap.contains(time.minus(100_000_000)))
    };
    assert!(!times.iter().any(is_in_gap));
}

#[test]
fn doctor_finds_the_libraries_and_who_lacks_the_shim() {
    let stage = Stage::new(Rocm::main());
    let workload = Running::paused_at(&mut stage.workload("@calls"), "ready");
    let said = stage.run("doctor").succeeded().stdout;
    for words in [
        "accepts the probes",
        &format!("{}/libamdhip64.so", stage.rocm.libraries().canonicalize().unwrap().display()),
        &format!("calls (pid {}) maps ROCm {}", workload.pid(), &stage.rocm.to_string()[..2]),
        "its trace will lack GPU times and copies, since it has no shim",
        &format!("not loaded in pid {}", workload.pid()),
    ] {
        assert!(said.contains(words), "{words} in {said}");
    }
}

#[test]
fn a_terminal_gets_a_live_status_line() {
    let stage = Stage::new(Rocm::main());
    let tracer = format!("{} --all-processes --duration 50ms", testbed::paths::product().display());
    let shown = Running::start(stage.command("script").args(["-qec", &tracer, "/dev/null"]))
        .finish()
        .succeeded()
        .stdout;
    assert!(shown.contains("0 processes  0 calls"), "{shown}");
}

#[test]
fn the_program_needs_no_library_but_libc() {
    let stage = Stage::new(Rocm::main());
    let listing = Running::start(stage.command("readelf").arg("-d").arg(testbed::paths::product()))
        .finish()
        .succeeded()
        .stdout;
    let needed: Vec<_> = listing
        .lines()
        .filter_map(|line| line.split_once("Shared library: [")?.1.split('.').next())
        .collect();
    assert!(
        needed.contains(&"libc")
            && needed.iter().all(|it| ["libc", "libm", "ld-linux-x86-64"].contains(it)),
        "{needed:?}"
    );
}

#[test]
fn the_self_test_passes_on_a_device_and_fails_without_one() {
    for rocm in Rocm::ALL {
        let stage = Stage::new(rocm);
        let mut doctor = stage.command(stage.adapted(testbed::paths::product()));
        doctor.args(["doctor", "--self-test"]).env("HIP_VISIBLE_DEVICES", "99");
        doctor.env("ROCM_PATH", rocm.prefix());
        if rocm.own_loader().is_none() {
            doctor.env("LD_LIBRARY_PATH", rocm.libraries());
        }
        let said = Running::start(&mut doctor).finish();
        assert!(
            said.status.code() == Some(1) && said.stdout.contains("FAIL  self-test"),
            "{said:?}"
        );
        doctor.envs(stage.device_variables()).env_remove("HIP_VISIBLE_DEVICES");
        let said = Running::start(&mut doctor).finish().succeeded().stdout;
        for check in ["40 of 40 kernels", "80 of 80 copies", "40 of 40 graphs"] {
            assert!(said.contains(&format!("ok    self-test   {check}")), "{said}");
        }
    }
}
