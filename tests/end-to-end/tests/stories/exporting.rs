//! Writing files: each appears whole or not at all, whatever interrupts it.

use std::{ffi::OsStr, fs, os::unix::process::CommandExt, process::Command};

use end_to_end::{Rocm, Running, Stage, readers};
use rocprof_bpf_model::GapReason;
use rustix::process::Signal;
use stream_builder::{Stream, US};
use testbed::paths;

fn write_recording(stage: &Stage, name: &str, calls: u64) {
    let mut stream = Stream::on("node");
    let job = stream.process("job", 1, &[]);
    for start in (0..calls).map(|index| index * US) {
        stream.call(job, "hipSetDevice", start..start + US);
    }
    let bytes = stream_builder::recorded(stream.ended_at(calls * US)).unwrap();
    fs::write(stage.path(name), bytes).unwrap();
}

/// The name and the bytes of each file in a folder.
fn contents(stage: &Stage, folder: &str) -> Vec<(String, Vec<u8>)> {
    let read = |name: String| {
        let bytes = fs::read(stage.path(folder).join(&name)).unwrap();
        (name, bytes)
    };
    stage.list(folder).into_iter().map(read).collect()
}

/// A shell starts its background jobs with Ctrl-C ignored, and the tests may be one of those.
fn heeding_ctrl_c(stage: &Stage, program: impl AsRef<OsStr>) -> Command {
    let mut command = stage.command("env");
    command.arg("--default-signal=INT").arg(program);
    command
}

#[test]
fn ctrl_c_during_convert_leaves_the_earlier_files() {
    let stage = Stage::new(Rocm::main());
    write_recording(&stage, "short.rpb", 10);
    write_recording(&stage, "long.rpb", 500_000);
    let flags = "-d out -o job -f csv json rocpd";
    stage.run(&format!("convert short.rpb {flags}")).succeeded();
    let earlier = contents(&stage, "out");

    let mut command = heeding_ctrl_c(&stage, paths::product());
    let mut convert =
        Running::start(command.args(stage.words(&format!("convert long.rpb {flags}"))));
    convert.wait_until("a draft", |_| stage.list("out").len() > earlier.len());
    convert.signal(Signal::INT);
    let said = convert.finish();
    assert_eq!(said.status.code(), Some(130), "{said:?}");
    assert!(said.stderr.contains("interrupted, and no file was written"), "{}", said.stderr);
    assert!(contents(&stage, "out") == earlier);
}

#[test]
fn a_full_disk_during_convert_leaves_the_earlier_files() {
    let stage = Stage::new(Rocm::main());
    write_recording(&stage, "short.rpb", 10);
    write_recording(&stage, "long.rpb", 100_000);
    fs::create_dir(stage.path("small")).unwrap();
    for format in ["csv", "json", "rocpd", "pftrace", "otf2"] {
        let convert = format!("{} convert -f {format} -d small -o job", paths::product().display());
        let script = format!(
            "mount -t tmpfs -o size=700k none small; rm -rf before; {convert} short.rpb && \
             cp -r small before; {convert} long.rpb; echo $?; diff -r small before"
        );
        let mut command = stage.command("unshare");
        let said = Running::start(command.args(["-m", "sh", "-c", &script])).finish().succeeded();
        assert_eq!(said.stdout, "1\n", "{format}: {}", said.stderr);
        let names_the_cause = ["No space left", "disk is full"].map(|it| said.stderr.contains(it));
        assert!(names_the_cause.contains(&true), "{format}: {}", said.stderr);
    }
}

#[test]
fn a_long_export_shows_its_progress_and_ctrl_c_keeps_the_recording() {
    let stage = Stage::new(Rocm::main());
    let launch = format!(
        "exec {} --hip-runtime-trace -f rocpd json -d out -o job -- {} 400000",
        paths::product().display(),
        stage.program("calls")
    );
    let mut command = heeding_ctrl_c(&stage, "script");
    command.args(["-qefc", &launch, "/dev/null"]).env("TERM", "xterm");
    let mut terminal = Running::start(command.envs(stage.device_variables()));
    terminal.wait_until("the bar", |terminal| terminal.stdout().contains("Ctrl-C stops it"));
    terminal.type_in("\x03");
    terminal.wait_until("its end", Running::has_ended);
    let said = terminal.finish();
    assert_eq!(said.status.code(), Some(130), "{said:?}");
    let [kept] = &stage.list("out")[..] else { panic!("{:?}", stage.list("out")) };
    assert!(said.stdout.contains(&format!("rocprof-bpf convert out/{kept}")), "{}", said.stdout);
    let trace = end_to_end::Recording::read(&stage.path("out").join(kept));
    assert_eq!(trace.calls_to("hipSetDevice").len() as u64 + trace.lost, 400_000);
}

#[test]
fn a_reader_that_has_seen_enough_ends_the_text_trace_quietly() {
    let stage = Stage::new(Rocm::main());
    let script = format!(
        "set -o pipefail; {} --hip-api -d out -- {} 20000 | head -1",
        paths::product().display(),
        stage.program("calls")
    );
    let mut command = stage.command("bash");
    command.args(["-c", &script]).envs(stage.device_variables());
    let said = Running::start(&mut command).finish().succeeded();
    assert_eq!(said.stdout.lines().count(), 1);
    assert!(!said.stderr.contains("Broken pipe"), "{}", said.stderr);
    let left = Running::start(stage.command("find").args([".", "-name", "*.rpb"])).finish();
    assert_eq!(left.stdout, "");
}

#[test]
fn a_percent_sign_in_a_folders_name_stays_and_a_likely_typo_is_named() {
    let stage = Stage::new(Rocm::main());
    write_recording(&stage, "short.rpb", 10);
    stage.run("convert short.rpb -d 50%_vs_75% -o job").succeeded();
    assert_eq!(stage.list("50%_vs_75%"), ["job_results.pftrace"]);
    stage.run("convert short.rpb -d p/%pid").refused(2, "%pid%");
}

#[test]
fn one_flipped_bit_costs_one_chunk_and_is_called_damage() {
    const CALLS: u64 = 400_000;
    let stage = Stage::new(Rocm::main());
    write_recording(&stage, "long.rpb", CALLS);
    let mut bytes = fs::read(stage.path("long.rpb")).unwrap();
    let place = bytes.len() / 20;
    bytes[place] ^= 4;
    fs::write(stage.path("long.rpb"), bytes).unwrap();
    let said = stage.run("convert long.rpb --process job -f rpb -o saved").succeeded().stderr;
    assert!(said.contains("damaged") && !said.contains("cut short"), "{said}");
    let saved = stage.recording("saved");
    assert!((CALLS * 3 / 4..CALLS).contains(&(saved.calls.len() as u64)), "{}", saved.calls.len());
    assert_eq!(saved.gaps, [GapReason::Damaged, GapReason::FilteredOut]);
}

/// As Lustre answers when it is mounted without `flock`.
fn refuse_locks() -> std::io::Result<()> {
    let step = |code: u32, k: u32, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    let skip =
        |value, if_equal, if_not| step(libc::BPF_JMP | libc::BPF_JEQ, value, if_equal, if_not);
    let mut filter = [
        load(0),
        skip(libc::SYS_flock as u32, 4, 0),
        skip(libc::SYS_fcntl as u32, 0, 4),
        // The second argument.
        load(24),
        skip(libc::F_SETLK as u32, 1, 0),
        skip(libc::F_GETLK as u32, 0, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOLCK as u32, 0, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program is valid, and the kernel copies it.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

#[test]
fn a_database_is_written_on_a_file_system_without_locks() {
    let stage = Stage::new(Rocm::main());
    let mut launch = stage.tracer("-f rocpd -o run -- @hello");
    // SAFETY: it makes one system call, and allocates nothing.
    unsafe { launch.pre_exec(refuse_locks) };
    Running::start(&mut launch).finish().succeeded();
    assert_eq!(readers::sqlite(&stage, "run", "select name from kernels").len(), 1);
}

#[test]
fn recordings_are_read_with_little_address_space() {
    let stage = Stage::new(Rocm::main());
    stage.run("-f rpb -o run -- @faults steps").succeeded();
    let stage = stage.through("prlimit --as=150000000");
    stage.run("report run_results.rpb --html page.html").succeeded();
    // Whether a thread's heap finds room depends on where things happen to be mapped.
    for _ in 0..10 {
        stage.run("convert run_results.rpb -f csv json pftrace rocpd").succeeded();
    }
}
