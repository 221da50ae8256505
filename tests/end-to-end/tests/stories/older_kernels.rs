//! For `cargo xtask test-kernels`. Under emulation a browser is too slow, so these read recordings.

use std::{io, os::unix::process::CommandExt, process::Command};

use end_to_end::{Rocm, Running, Stage};
use rocprof_bpf_model::Ending;
use testbed::python;

use crate::{host_wide, stacks};

#[test]
fn the_main_job_runs_every_probe() {
    let stage = Stage::new(Rocm::main());
    let lines = [
        format!("@streams {}", host_wide::STEPS),
        "@call_paths".into(),
        stage.python_line(&python::interpreter("3.12")),
    ];
    let mut jobs = lines.map(|it| Running::paused_at(&mut stage.workload_with_shim(&it), "ready"));
    let has_stacks = linux_version() >= (6, 0);
    if !has_stacks {
        stage.run("--all-processes --stacks").refused(1, "Linux 6.0");
    }
    let stacks_flag = if has_stacks { "--stacks" } else { "" };
    let tracer = stage
        .start_tracing(&format!("--all-processes {stacks_flag} --max-overhead off -o host -f rpb"));
    // Python pauses again at its end.
    jobs[2].resume();
    let [streams, ..] = jobs.map(|mut it| {
        it.resume();
        it.finish().succeeded().pid
    });
    tracer.interrupt();
    let trace = stage.recording("host").complete();
    host_wide::compare_with_device(&stage, &trace, streams);
    if has_stacks {
        stacks::assert_native_paths(&trace);
        let path = ["launch", "forward", "train forward"];
        assert_eq!(stacks::kernels_through(&trace, "trains.py", &path), 100);
    }
}

/// A verifier follows only the branches that the settings leave, and these differ in a container.
#[test]
fn the_cpu_is_followed_on_the_host_and_in_a_pid_namespace() {
    let on_host = Stage::new(Rocm::main());
    let contained = Stage::new(Rocm::main()).through("unshare --pid --fork --mount-proc");
    for stage in [on_host, contained] {
        stage.run("--cpu -f rpb -o it -- @mishaps loses_workers 20").succeeded();
        let trace = stage.recording("it");
        crate::idle_gpus::assert_turns_are_apart(&trace);
        let has_workers = trace.definitions.processes.values().any(|process| process.is_worker());
        assert_eq!(has_workers, linux_version() >= (6, 0));
    }
}

fn linux_version() -> (u32, u32) {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

#[test]
fn threads_that_call_at_once_never_share_a_correlation_id() {
    let stage = Stage::new(Rocm::main());
    let job = Running::paused_at(&mut stage.workload("@calls 3000 4"), "ready");
    let tracer =
        stage.start_tracing(&format!("--pid {} --hip-runtime-trace -f rpb -o it", job.pid()));
    job.finish().succeeded();
    tracer.finish().succeeded();
    let trace = stage.recording("it").complete();
    assert!(
        end_to_end::counts(trace.calls.iter().map(|call| call.correlation.0))
            .into_keys()
            .eq(1..=12_000)
    );
}

#[test]
fn probes_are_refused_in_one_line_only_under_lockdown() {
    let stage = Stage::new(Rocm::main());
    let lockdown = std::fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    let host_wide = stage.run("--all-processes --memory-allocation-trace --duration 1ms -f rpb");
    match lockdown.contains("[confidentiality]") {
        true => host_wide.refused(1, "is in lockdown"),
        false => drop(host_wide.succeeded()),
    }
    stage.run("-f rpb -o launched -- @hello").succeeded();
    assert_eq!(stage.recording("launched").complete().dispatches.len(), 1);
}

const SYS_URETPROBE: u32 = 335;

/// As the filters of container engines did, when the kernel began to make that call for a process.
fn rejecting_uretprobe(mut command: Command) -> Command {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, SYS_URETPROBE),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    // SAFETY: the child makes one system call, on memory that it owns.
    unsafe {
        command.pre_exec(move || {
            let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
            match libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        })
    };
    command
}

#[test]
fn calls_have_durations_under_a_filter_that_the_kernels_return_probes_would_trip() {
    let stage = Stage::new(Rocm::main());
    let mut job = Running::paused_at(&mut rejecting_uretprobe(stage.workload("@calls 9")), "ready");
    let tracer =
        stage.start_tracing(&format!("--pid {} --hip-runtime-trace -f rpb -o it", job.pid()));
    job.resume();
    job.finish().succeeded();
    tracer.finish().succeeded();
    let trace = stage.recording("it").complete();
    let endings = trace.calls_to("hipSetDevice").into_iter().map(|it| it.ending);
    assert_eq!(Vec::from_iter(endings), [Ending::Returned(0); 9]);
}
