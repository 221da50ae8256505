//! A job cannot tell from its signals, its limits or what it inherits that it is being traced.

use std::{
    os::unix::process::{CommandExt, ExitStatusExt},
    process::Command,
};

use end_to_end::{Rocm, Running, Stage, counts};
use rocprof_bpf_collector::host::process;
use rustix::process::Signal;

/// The variables that a launch sets or adds to.
const OWN_VARIABLES: [&str; 4] = ["ROCPROF_BPF_", "LD_PRELOAD", "HSA_TOOLS_", "ASAN_OPTIONS"];

/// In a session of its own, with little left as a process usually has it.
fn oddly_started(mut command: Command) -> Running {
    // SAFETY: the child makes only system calls, on memory that it owns.
    unsafe {
        command.pre_exec(|| {
            libc::setsid();
            for signal in [libc::SIGCHLD, libc::SIGPIPE, libc::SIGHUP, libc::SIGRTMIN()] {
                libc::signal(signal, libc::SIG_IGN);
            }
            let mut blocked = std::mem::zeroed();
            libc::sigaddset(&mut blocked, libc::SIGUSR2);
            libc::sigaddset(&mut blocked, libc::SIGTERM);
            libc::sigprocmask(libc::SIG_SETMASK, &blocked, std::ptr::null_mut());
            libc::umask(0o027);
            libc::nice(3);
            libc::alarm(5 * 3600 + 1800);
            libc::dup2(1, 17);
            libc::close(0);
            Ok(())
        })
    };
    Running::start(&mut command)
}

/// Gives the job every signal that can be caught: through its own id, through its group, and
/// through each of its processes in turn, as a scheduler does.
fn all_that_it_sees(command: Command) -> Vec<String> {
    let mut job = oddly_started(command);
    let pid = job.pid() as i32;
    // A stopping signal discards SIGCONT if that is pending, and libc keeps two for itself.
    let left_out = [libc::SIGKILL, libc::SIGSTOP, libc::SIGCONT, 32, 33];
    for round in 0..3 {
        job.wait_for_stdout(&format!("round {round}"));
        let targets = match round {
            0 => vec![pid],
            1 => vec![-pid],
            _ => [pid as u32]
                .into_iter()
                .chain(process::descendants(pid as u32))
                .map(|it| it as i32)
                .collect(),
        };
        for signal in (1..libc::SIGRTMAX()).filter(|signal| !left_out.contains(signal)) {
            // SAFETY: the processes are the test's own. The last is signalled first, so that the
            // outcome does not depend on how soon this thread gets to the next.
            targets
                .iter()
                .rev()
                .for_each(|target| assert_eq!(unsafe { libc::kill(*target, signal) }, 0));
        }
        // SAFETY: the process is the test's own, and the value is no address.
        unsafe { libc::sigqueue(pid, libc::SIGRTMAX(), libc::sigval { sival_ptr: 7 as *mut _ }) };
    }
    let said = job.finish().succeeded().stdout;
    let is_own =
        |line: &&str| OWN_VARIABLES.iter().any(|it| line.starts_with(&format!("variable {it}")));
    said.lines().filter(|line| !is_own(line)).map(String::from).collect()
}

#[test]
fn a_launched_job_inherits_and_receives_what_it_would_have() {
    let stage = Stage::new(Rocm::main());
    let plain = all_that_it_sees(stage.workload("@inherits a b"));
    assert!(plain.iter().any(|line| line.starts_with("alarm in 5 hours")), "{plain:#?}");
    assert_eq!(plain.iter().filter(|line| line.starts_with("111111110111111110")).count(), 3);
    for way in ["in-process", "uprobes"] {
        let launch = stage.tracer(&format!("--calls {way} -f rpb -o {way} -- @inherits a b"));
        assert_eq!(all_that_it_sees(launch), plain);
        assert_eq!(stage.recording(way).complete().dispatches.len(), 10);
    }
}

fn is_stopped(pid: u32) -> bool {
    process::status_word(pid, "State").as_deref() == Some("T")
}

#[test]
fn a_launched_job_stops_and_goes_on_when_its_launcher_is_told_to() {
    let stage = Stage::new(Rocm::main());
    let mut launch = stage.tracer("-f rpb -o it -- @calls 5");
    let mut launch = Running::paused_at(launch.process_group(0), "ready");
    let job = process::children(launch.pid())[0];
    launch.signal(Signal::TSTP);
    launch.wait_until("both stop", |launch| is_stopped(launch.pid()) && is_stopped(job));
    launch.signal(Signal::CONT);
    launch.finish().succeeded();
    assert_eq!(stage.recording("it").complete().calls_to("hipSetDevice").len(), 5);
}

#[test]
fn a_signal_that_kills_the_job_does_not_kill_its_tracer() {
    let stage = Stage::new(Rocm::main());
    for signal in [Signal::ALARM, Signal::XCPU, Signal::PROF] {
        let mut launch = Running::start(&mut stage.tracer("-f csv -o ended -- @hangs"));
        launch.wait_for_stdout("waiting");
        launch.signal(signal);
        assert_eq!(launch.finish().status.signal(), Some(signal.as_raw()));
        assert!(stage.read("ended_hip_api_trace.csv").contains("hipLaunchKernel"));
        std::fs::remove_file(stage.path("ended_hip_api_trace.csv")).unwrap();
    }
}

#[test]
fn a_program_that_was_built_with_a_sanitizer_runs() {
    let stage = Stage::new(Rocm::main());
    std::fs::write(stage.path("main.c"), "int puts(const char *); int main() { puts(\"ran\"); }")
        .unwrap();
    for sanitizer in ["address", "undefined", "leak"] {
        let mut compiler = stage.command("gcc");
        compiler.args(["main.c", &format!("-fsanitize={sanitizer}")]);
        Running::start(&mut compiler).finish().succeeded();
        for wrapper in ["", "env -i", "env ASAN_OPTIONS=detect_leaks=0"] {
            let launch = stage.run(&format!("-f rpb -o it -- {wrapper} ./a.out"));
            assert_eq!(launch.succeeded().stdout, "ran\n");
        }
    }
}

/// Descriptors, mebibytes of addresses, and threads.
fn spare(job: Running) -> [u64; 3] {
    let said = job.finish().succeeded().stdout;
    let numbers = said.lines().last().unwrap().split(' ').map(|number| number.parse().unwrap());
    Vec::from_iter(numbers).try_into().unwrap()
}

/// Beside the untraced job's, `check` sees what a launched one has to spare, and one with the shim
/// that root attaches to.
fn under_limit(limit: &str, check: impl Fn([u64; 3], [u64; 3])) -> Stage {
    let stage =
        Stage::new(Rocm::main()).unprivileged().through(&format!("/usr/bin/prlimit {limit}"));
    let untraced = spare(Running::start(&mut stage.workload("@inherits spare")));
    let job = Running::paused_at(&mut stage.workload_with_shim("@inherits spare"), "ready");
    let as_root = Stage::new(Rocm::main());
    let tracer = as_root.start_tracing(&format!("--pid {} -f rpb -o it", job.pid()));
    check(untraced, spare(job));
    tracer.finish().succeeded();
    assert_eq!(as_root.recording("it").complete().dispatches.len(), 10);
    check(untraced, spare(Running::start(&mut stage.tracer("-f rpb -o it -- @inherits spare"))));
    stage
}

#[test]
fn a_traced_job_has_every_descriptor_that_it_would_have_had() {
    let stage = under_limit("--nofile=64", |[untraced, ..], [traced, ..]| {
        assert!(untraced < 64);
        assert_eq!(traced, untraced);
    });
    assert_eq!(stage.recording("it").complete().dispatches.len(), 10);
}

#[test]
fn a_job_with_limited_addresses_gives_few_of_them_to_its_trace() {
    let stage = under_limit("--as=64000000000", |[_, untraced, _], [_, traced, _]| {
        assert!(untraced < 64_000 && traced + 12 > untraced, "{traced} MiB, and not {untraced}");
    });
    assert_eq!(stage.recording("it").complete().dispatches.len(), 10);
}

#[test]
fn a_job_with_few_threads_to_spare_keeps_them_all() {
    let is_nobodys = |pid: &u32| process::status(*pid, "Uid") == Some(65534);
    let others: u32 =
        process::all().filter(is_nobodys).filter_map(|it| process::status(it, "Threads")).sum();
    under_limit(&format!("--nproc={}", others + 24), |[.., untraced], [.., traced]| {
        assert!(untraced < 24);
        assert_eq!(traced, untraced);
    });
}

#[test]
fn a_job_does_not_grow_once_its_collector_has_been_killed() {
    let stage = Stage::new(Rocm::main());
    let mut launch = stage.tracer("--hip-runtime-trace -f rpb -o it -- @calls 3000000");
    let mut launch = Running::paused_at(launch.env("WORKLOAD_PAUSE_AT_END", "1"), "ready");
    let job = process::children(launch.pid())[0];
    let collector = end_to_end::collector_of(launch.pid());
    // SAFETY: the collector is that of the test's own launch.
    unsafe { libc::kill(collector as i32, libc::SIGKILL) };
    launch.wait_until("its collector's end", |_| process::start_ticks(collector).is_none());
    let before = process::status(job, "RssShmem").unwrap();
    launch.resume();
    launch.wait_for_stdout("done");
    let kibibytes = process::status(job, "RssShmem").unwrap() - before;
    assert!(kibibytes < 3 << 10, "it has grown by {kibibytes} KiB");
    assert!(launch.finish().stderr.contains("the collector was killed"));
}

#[test]
fn threads_that_come_and_go_lose_no_call_even_while_the_collector_stands_still() {
    let stage = Stage::new(Rocm::main());
    let flags = "--hip-runtime-trace -f rpb -o it";
    let mut launch = stage.tracer(&format!("{flags} -- @mishaps starts_threads_one_by_one 70000"));
    let mut launch = Running::paused_at(&mut launch, ".ready");
    let collector = end_to_end::collector_of(launch.pid()) as i32;
    // SAFETY: the collector is that of the test's own launch.
    unsafe { libc::kill(collector, libc::SIGSTOP) };
    launch.resume();
    launch.wait_until("most of its threads", |launch| launch.stdout().len() > 60_000);
    // SAFETY: as above.
    unsafe { libc::kill(collector, libc::SIGCONT) };
    launch.finish().succeeded();
    let trace = stage.recording("it").complete();
    let calls = trace.calls_to("hipGetErrorName");
    assert_eq!(calls.len(), 70_002);
    // Linux may use a thread's id again.
    assert!(counts(calls.iter().map(|call| call.thread)).len() > 20_000);
}
