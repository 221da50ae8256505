//! Command lines hold secrets, and a recording may be private.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use end_to_end::{Agent, Rocm, Running, Stage};
use rocprof_bpf_model::Event;

const SECRET: &str = "tulip-4711";
const FORMATS: &str = "-f rpb csv json pftrace otf2 rocpd folded pprof";

/// A recording's own bytes, past the reader that would mask them.
fn unpacked(path: &Path) -> Vec<u8> {
    let bytes = fs::read(path).unwrap();
    let is_frame =
        |start: &usize| bytes[*start..].starts_with(&zstd::zstd_safe::MAGICNUMBER.to_le_bytes());
    let mut all = bytes.clone();
    for start in (0..bytes.len()).filter(is_frame) {
        let mut frame = zstd::Decoder::new(&bytes[start..]).unwrap().single_frame();
        let _ = std::io::copy(&mut frame, &mut all);
    }
    all
}

fn files_in(folder: &Path) -> Vec<std::path::PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn holders(stage: &Stage, folder: &str, text: &str) -> Vec<String> {
    let holds = |path: &&std::path::PathBuf| {
        path.is_file() && unpacked(path).windows(text.len()).any(|part| part == text.as_bytes())
    };
    let files = files_in(&stage.path(folder));
    files.iter().filter(holds).map(|path| path.file_name().unwrap().display().to_string()).collect()
}

#[test]
fn a_launch_masks_them_unless_whole_command_lines_are_asked_for() {
    let stage = Stage::new(Rocm::main());
    let job = format!("@mishaps none --batch 4242 --api-key {SECRET}");
    stage.run(&format!("{FORMATS} -d masked -o run -- {job}")).succeeded();
    stage.run("report masked/run_results.rpb --html masked/page.html").succeeded();
    assert_eq!(holders(&stage, "masked", SECRET), [""; 0]);
    assert!(holders(&stage, "masked", "4242").contains(&"run_results.rpb".into()));

    stage.run(&format!("--whole-command-lines -f rpb json -d whole -o run -- {job}")).succeeded();
    assert_eq!(holders(&stage, "whole", SECRET).len(), 2);
}

#[test]
fn of_a_process_that_it_did_not_launch_only_the_program_is_kept() {
    let stage = Stage::new(Rocm::main());
    let mut job = stage.workload_with_shim(&format!("@streams 2 0 1000 {SECRET}"));
    let job = Running::paused_at(&mut job, "ready");
    let tracer = stage.start_tracing(&format!("--all-processes {FORMATS} -d out -o host"));
    let mut agent = Agent::start(&stage, "node", "");
    agent.wait_for("processes", |count| count == 1.0);
    job.finish().succeeded();
    tracer.interrupt();
    stage.run("dump --state-dir node -f rpb json -d out -o dump").succeeded();
    agent.stop();
    assert_eq!([holders(&stage, "out", SECRET), holders(&stage, "node", SECRET)], [[""; 0]; 2]);
    let recorded = holders(&stage, "out", &stage.program("streams"));
    assert!(["host", "dump"].iter().all(|it| recorded.contains(&format!("{it}_results.rpb"))));
}

#[test]
fn an_older_recording_is_masked_as_it_is_read() {
    let stage = Stage::new(Rocm::main());
    stage.run("-f rpb -o new -- @hello").succeeded();
    stage.rewrite("new_results.rpb", "old_results.rpb", |event| {
        if let Event::Process(process) = event {
            process.command.extend(["--api-key".into(), SECRET.into()]);
        }
    });
    stage.run(&format!("convert old_results.rpb {FORMATS} -d masked")).succeeded();
    assert_eq!(holders(&stage, "masked", SECRET), [""; 0]);
    stage.run("convert old_results.rpb --whole-command-lines -f json -d whole").succeeded();
    assert_eq!(holders(&stage, "whole", SECRET), ["old_results.json"]);
}

#[test]
fn no_file_is_more_readable_than_its_recording() {
    let stage = Stage::new(Rocm::main());
    stage.run(&format!("{FORMATS} -d out -o run -- @hello")).succeeded();
    stage.run(&format!("convert out/run_results.rpb {FORMATS} -d out/converted")).succeeded();
    stage.run("report out/run_results.rpb --html out/page.html").succeeded();
    stage.run("diff out/run_results.rpb out/run_results.rpb --html out/diff.html").succeeded();
    for file in files_in(&stage.path("out")) {
        let mode = file.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, 0o600, "{}", file.display());
    }
}
