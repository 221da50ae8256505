//! `rocprof-bpf -- app`

use std::os::unix::{fs::MetadataExt, process::ExitStatusExt};

use end_to_end::{Rocm, Running, Stage, counts, on_each_rocm, readers};
use rocprof_bpf_collector::host::process;
use rocprof_bpf_model::GapReason;
use rustix::process::Signal;

on_each_rocm!(
    a_library_from_a_new_path_and_a_fork_lose_no_call,
    a_killed_application_leaves_every_call
);

fn a_library_from_a_new_path_and_a_fork_lose_no_call(stage: Stage) {
    let copy = stage.path("libamdhip64.so.99");
    std::fs::copy(stage.rocm.libraries().join("libamdhip64.so"), &copy).unwrap();
    let script = format!("{} {}; exec true", stage.program("loads_late"), copy.display());
    for way in ["in-process", "uprobes"] {
        let mut tracer =
            stage.tracer(&format!("--calls {way} --hip-trace -f rpb -o {way} -- sh -c"));
        Running::start(tracer.arg(&script)).finish().succeeded();
        let trace = stage.recording(way).complete();
        let by_process =
            counts(trace.calls_to("hipGetErrorName").iter().map(|call| trace.pid(call.thread)));
        assert_eq!(counts(by_process.into_values()), [(1, 1), (2, 1)].into());
    }
}

fn a_killed_application_leaves_every_call(stage: Stage) {
    for signal in [Signal::KILL, Signal::SEGV].map(Signal::as_raw) {
        let run = stage.run(&format!("-f rpb -o dead -- @hello {signal}"));
        assert_eq!(run.status.signal(), Some(signal));
        assert_eq!(stage.recording("dead").complete().calls.len(), 8);
    }
}

#[test]
fn children_get_files_of_their_own_by_default() {
    let stage = Stage::new(Rocm::main());
    let script = "import multiprocessing as m, os, sys\n\
        children = [m.Process(target=os.execv, args=(sys.argv[1], ['hello'])) for _ in range(3)]\n\
        [child.start() for child in children]; print(*[child.pid for child in children])";
    let mut tracer = stage.tracer("--kernel-trace -f csv -d out -- /usr/bin/python3 -c");
    let run = Running::start(tracer.args([script, &stage.program("hello")])).finish().succeeded();
    let host = &stage.list("out")[0];
    assert_eq!(stage.list(&format!("out/{host}")).len(), 2 * 3);
    for pid in run.stdout.split_whitespace() {
        assert_eq!(readers::csv(&stage, &format!("out/{host}/{pid}_kernel_trace.csv")).len(), 1);
    }
}

#[test]
fn copies_that_run_at_once_under_one_name_each_keep_their_files() {
    let stage = Stage::new(Rocm::main());
    let rank = |rank: u32| {
        let mut tracer = stage
            .tracer(&format!("--hip-runtime-trace -f csv -d out -o job -- @calls {}", 100 + rank));
        Running::paused_at(tracer.env("OMPI_COMM_WORLD_RANK", rank.to_string()), "ready")
    };
    let copies = Vec::from_iter((0..8).map(rank));
    copies.into_iter().for_each(|copy| drop(copy.finish().succeeded()));
    let calls = ["", "_1", "_2", "_3", "_4", "_5", "_6", "_7"]
        .map(|it| readers::csv(&stage, &format!("out/job{it}_hip_api_trace.csv")).len());
    assert_eq!((calls.to_vec(), stage.list("out").len()), (Vec::from_iter(101..109), 16));
}

#[test]
fn a_signal_to_the_tracer_reaches_the_application_and_the_trace_is_written() {
    let stage = Stage::new(Rocm::main());
    let mut tracer = Running::start(&mut stage.tracer("-f csv -o ended -- @hangs"));
    tracer.wait_for_stdout("waiting");
    tracer.signal(Signal::TERM);
    assert_eq!(tracer.finish().status.signal(), Some(Signal::TERM.as_raw()));
    assert!(stage.read("ended_hip_api_trace.csv").contains("hipLaunchKernel"));
}

/// The script has ended, with status 3, and its worker has yet to make its calls.
fn with_a_worker_left(stage: &Stage, start: &str) -> Running {
    let worker = stage.program("calls");
    let mut launch = stage.tracer("--hip-runtime-trace -f rpb -o it -- sh -c");
    launch.arg(format!("exec 3<&0; {}; exit 3", start.replace("WORKER", &format!("{worker} 50"))));
    let mut launch = Running::start(launch.env("WORKLOAD_PAUSE", "1"));
    launch.wait_for_stderr("waiting for the rest of the job");
    launch
}

#[test]
fn a_worker_that_outlives_the_launched_script_is_followed_to_its_end() {
    let stage = Stage::new(Rocm::main());
    let starts_late = "(read line; WORKER) <&3 & true";
    for start in ["WORKER <&3 & true", "setsid --fork WORKER", starts_late] {
        let mut launch = with_a_worker_left(&stage, start);
        launch.resume();
        assert_eq!(launch.finish().status.code(), Some(3));
        assert_eq!(stage.recording("it").complete().calls_to("hipSetDevice").len(), 50, "{start}");
    }
}

#[test]
fn ctrl_c_ends_the_wait_for_a_worker_and_leaves_it_running() {
    let stage = Stage::new(Rocm::main());
    let mut launch = with_a_worker_left(&stage, "setsid --fork WORKER");
    launch.wait_for_stdout("ready");
    let [worker] = process::children(launch.pid())[..] else { panic!("it has one child") };
    launch.signal(Signal::INT);
    launch.wait_until("its end", Running::has_ended);
    assert!(process::start_ticks(worker).is_some());
    let said = launch.finish().stderr;
    assert!(
        said.contains(&format!("still runs (pid {worker})")) && said.contains("wrote"),
        "{said}"
    );
}

#[test]
fn with_uprobes_a_child_that_drops_the_hook_is_still_traced_and_marked() {
    let stage = Stage::new(Rocm::main());
    let mut tracer = stage
        .tracer("--calls uprobes --hip-runtime-trace -f rpb -o bare --log-level info -- env -u ROCPROF_BPF_HOOK ROCPROF_BPF_KEEP= @calls 50");
    let mut tracer = Running::paused_at(&mut tracer, "ready");
    tracer.wait_for_stderr("info: probed");
    tracer.finish().succeeded();
    let trace = stage.recording("bare");
    assert_eq!(trace.calls_to("hipSetDevice").len(), 50);
    assert!(matches!(trace.gaps[..], [GapReason::NewLibrary { .. }]), "{:?}", trace.gaps);
}

/// Runs `script` as nobody, who may use the real sudo: a mount namespace has rules of its own.
fn as_a_user_with_sudo(stage: &Stage, script: &str) -> end_to_end::Finished {
    std::fs::write(stage.path("sudoers"), "Defaults env_reset, !syslog, !pam_session, secure_path=/usr/bin\nnobody ALL=(ALL) NOPASSWD: ALL\n").unwrap();
    std::fs::copy(testbed::paths::product(), stage.path("rocprof-bpf")).unwrap();
    std::os::unix::fs::chown(stage.path("."), Some(65534), None).unwrap();
    let enter = "mount --bind sudoers /etc/sudoers && exec setpriv --reuid 65534 --regid 65534 --clear-groups sh -c \"$0\"";
    let mut command = stage.command("unshare");
    command
        .args(["--mount", "sh", "-c", enter, script])
        .env("LIBRARY", "/usr/lib/x86_64-linux-gnu/libamdhip64.so");
    Running::start(&mut command).finish()
}

#[test]
fn the_application_is_the_users_own_with_sudo_or_without() {
    for (sudo, way) in [("sudo", "auto"), ("sudo", "uprobes"), ("", "uprobes")] {
        let stage = Stage::new(Rocm::V5_2);
        std::fs::copy(stage.program("loads_late"), stage.path("loads_late")).unwrap();
        let application =
            "read word; echo $(id -u) $LD_LIBRARY_PATH $word; loads_late $LIBRARY; exit 3";
        let script = format!(
            "echo typed | PATH=$PWD:$PATH LD_LIBRARY_PATH=/mine {sudo} ./rocprof-bpf --calls {way} --hip-trace -f csv -d out -o mine -- sh -c '{application}'"
        );
        let run = as_a_user_with_sudo(&stage, &script);
        assert_eq!(
            (run.status.code(), run.stdout.as_str()),
            (Some(3), "65534 /mine typed\n"),
            "{}",
            run.stderr
        );
        assert_eq!(readers::csv(&stage, "out/mine_hip_api_trace.csv").len(), 3);
        assert_eq!(stage.path("out/mine_hip_api_trace.csv").metadata().unwrap().uid(), 65534);
    }
}

#[test]
fn a_host_wide_trace_belongs_to_the_user_who_asked() {
    let stage = Stage::new(Rocm::V5_2);
    as_a_user_with_sudo(&stage, "./rocprof-bpf --all-processes").refused(1, "run this with sudo");
    as_a_user_with_sudo(
        &stage,
        "sudo ./rocprof-bpf --all-processes --duration 50ms -d out -o host",
    )
    .succeeded();
    assert_eq!(
        ["out", "out/host_results.pftrace"].map(|it| stage.path(it).metadata().unwrap().uid()),
        [65534; 2]
    );
}
