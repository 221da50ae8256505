//! `--stacks`, and the flame graphs made from them.

use std::{fs, path::Path};

use end_to_end::{Recording, Rocm, Running, Stage, counts, readers};
use rocprof_bpf_model::{Origin, StackId};
use serde_json::json;
use testbed::{programs, python};

/// `function:line` of each frame in this source file, innermost first.
fn own_frames(trace: &Recording, stack: Option<StackId>, source: &str) -> Vec<String> {
    let stack = &trace.definitions.stacks[&stack.expect("no stack")];
    assert!(!stack.is_cut, "{stack}");
    let own = stack.frames.iter().filter(|frame| frame.file.ends_with(source));
    own.map(|it| format!("{}:{}", it.function.split('(').next().unwrap(), it.line.unwrap()))
        .collect()
}

/// `function:line`, for the line of a workload that ends with the comment `at <mark>`.
pub fn marked(source: &str, mark: &str) -> String {
    let text = fs::read_to_string(programs::workload_sources().join(source)).unwrap();
    let line = text.lines().position(|line| line.ends_with(&format!(" at {mark}"))).unwrap() + 1;
    format!("{}:{line}", mark.split(' ').next().unwrap())
}

pub fn kernels_through(trace: &Recording, source: &str, marks: &[&str]) -> usize {
    let path: Vec<_> = marks.iter().map(|mark| marked(source, mark)).collect();
    let is_through = |origin: &&Origin| own_frames(trace, origin.stack, source).starts_with(&path);
    trace.dispatches.iter().map(|it| &it.origin).filter(is_through).count()
}

pub fn assert_native_paths(trace: &Recording) {
    let through = |marks: &[&str]| kernels_through(trace, "call_paths.cpp", marks);
    assert_eq!(through(&["inlined_launch", "forward", "main"]), 10);
    assert_eq!(through(&["inlined_launch", "backward"]), 10);
}

#[test]
fn native_frames_have_their_inlined_calls_and_lines_and_make_a_flame_graph() {
    let stage = Stage::new(Rocm::main());
    stage.run("--stacks -o paths -f rpb pftrace folded pprof -- @call_paths 2000 100").succeeded();
    let trace = stage.recording("paths").complete();
    assert_native_paths(&trace);
    let frees = counts(trace.calls_to("hipFree").iter().map(|call| call.stack));
    let [(stack, 2000)] = frees.into_iter().collect::<Vec<_>>()[..] else {
        panic!("not one stack")
    };
    assert_eq!(own_frames(&trace, stack, "call_paths.cpp").len(), 101);
    assert!(trace.calls_to("hipStreamSynchronize").iter().all(|call| call.stack.is_some()));

    let gpu_time: u64 =
        trace.dispatches.iter().map(|it| it.timing.span_or(it.origin.submitted).nanoseconds).sum();
    let folded = stage.read("paths_results.folded");
    let lines: Vec<_> = folded.lines().map(|line| line.rsplit_once(' ').unwrap()).collect();
    assert_eq!(
        lines.iter().map(|(_, weight)| weight.parse::<u64>().unwrap()).sum::<u64>(),
        gpu_time
    );
    let is_whole = |stack: &str| {
        stack.starts_with("call_paths;_start") && stack.ends_with(";model::softmax(job, float)")
    };
    assert!(lines.len() == 2 && lines.iter().all(|(stack, _)| is_whole(stack)), "{folded}");

    let profile = readers::pprof(&stage, "paths");
    let values: Vec<u64> =
        profile.lines().filter_map(|it| it.trim().strip_prefix("value: ")?.parse().ok()).collect();
    assert_eq!((values[0], values[2], values[1] + values[3]), (10, 10, gpu_time), "{profile}");
    assert!(profile.contains("\"gpu_time\"") && profile.contains("\"inlined_launch"), "{profile}");

    let query = "select category, count(*) from slice where extract_arg(arg_set_id, 'debug.stack') \
        like 'inlined_launch%forward%call_paths.cpp%' group by 1 order by 1";
    assert_eq!(
        readers::perfetto(&stage, "paths", [query]),
        [json!([["hip_api", 10], ["kernel_dispatch", 10]])]
    );
}

#[test]
fn a_stripped_program_in_a_container_is_named_from_the_debug_file_there() {
    let stage = Stage::new(Rocm::main());
    let image = end_to_end::Image::new(&stage, Rocm::main());
    let folder = image.layer.join("app/.debug");
    fs::create_dir_all(&folder).unwrap();
    let (program, debug) =
        (stage.program("call_paths"), folder.join("app.debug").display().to_string());
    let stripped = image.layer.join("app/app").display().to_string();
    for line in [
        format!("--only-keep-debug {program} {debug}"),
        format!("-S --add-gnu-debuglink={debug} {program} {stripped}"),
    ] {
        Running::start(stage.command("objcopy").args(line.split(' '))).finish().succeeded();
    }
    let mut container = end_to_end::Container::new(&stage, "runc", "app", &image, "/app/app 1");
    let mut workload = container.start_paused();
    let tracer =
        stage.start_tracing(&format!("--container {} --stacks -o boxed -f rpb", container.id));
    workload.resume();
    workload.finish().succeeded();
    drop(container);
    tracer.interrupt();
    assert_native_paths(&stage.recording("boxed").complete());
}

#[test]
fn python_shows_its_own_functions_and_lines_above_each_kernel() {
    let stage = Stage::new(Rocm::main());
    for version in ["3.10", "3.11", "3.12", "3.13", "3.14"] {
        let program = stage.python_line(&python::interpreter(version));
        stage.run(&format!("--stacks --kernel-trace -o {version} -f rpb -- {program}")).succeeded();
        let trace = stage.recording(version).complete();
        let through = |marks: &[&str]| kernels_through(&trace, "trains.py", marks);
        assert_eq!(through(&["launch", "forward", "train forward"]), 100, "{version}");
        assert_eq!(through(&["launch", "rückwärts", "train rückwärts"]), 100, "{version}");
        // Native frames lie inside Python's, and outside them.
        let stack = &trace.definitions.stacks[&trace.dispatches[0].origin.stack.unwrap()];
        let is_python: Vec<_> = stack
            .frames
            .iter()
            .map(|it| Path::new(&it.file).extension() == Some("py".as_ref()))
            .collect();
        assert_eq!(
            is_python.chunk_by(|a, b| a == b).map(|run| run[0]).collect::<Vec<_>>(),
            [false, true, false],
            "{stack}"
        );
    }
}

#[test]
fn a_stack_says_when_its_python_is_not_known() {
    let stage = Stage::new(Rocm::main());
    let program = stage.python_line(&python::interpreter("3.9"));
    let run = stage.run(&format!("--stacks --kernel-trace -o old -f rpb -- {program}")).succeeded();
    assert!(run.stderr.contains("no Python frames: CPython is 3.9 or older"), "{run:?}");
    let trace = stage.recording("old");
    let stack = &trace.definitions.stacks[&trace.dispatches[0].origin.stack.unwrap()];
    assert!(stack.to_string().contains("(the frames of CPython 3.9 or older cannot be read)"));
}
