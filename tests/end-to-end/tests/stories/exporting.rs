//! Writing files: each appears whole or not at all, whatever interrupts it.

use std::{ffi::OsStr, fs, process::Command};

use end_to_end::{Rocm, Running, Stage};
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
