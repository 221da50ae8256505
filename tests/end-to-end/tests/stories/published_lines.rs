//! Runs each line of `published_lines.txt` on ROCm 7.2, as an ordinary user.

use std::fs;

use end_to_end::{Running, Stage};
use testbed::applications;

use crate::inside_kernels;

fn run(stage: &Stage, flags: &str, application: &str) {
    let tracer = |line: &str| {
        let mut command = stage.tracer(line);
        inside_kernels::equipped(stage, &mut command);
        command.env("ROCPROF_BPF_DIALECT", "2026").env("ROCPROF_ATT_LIBRARY_PATH", "tools");
        command.env("OMPI_COMM_WORLD_RANK", "0").env("OMPI_COMM_WORLD_SIZE", "16");
        Running::start(&mut command)
    };
    if !flags.contains("PID") {
        tracer(&format!("{flags} -- {application}")).finish().succeeded();
        return;
    }
    let mut job = Running::paused_at(&mut stage.workload_with_shim(application), "running");
    let mut attached = tracer(&flags.replace("PID", &job.pid().to_string()));
    attached.wait_for_stderr("tracing");
    if !flags.contains("--attach-duration-msec") {
        end_to_end::device_log::wait_for_more(stage, &mut job, 100);
        attached.type_in("\n");
    }
    attached.finish().succeeded();
    job.finish().succeeded();
}

#[test]
fn published_command_lines_run_with_only_the_name_changed() {
    let rows = include_str!("published_lines.txt").lines().filter(|line| !line.starts_with('#'));
    let openmp = applications::shares_work_with_openmp().unwrap();
    let kokkos = applications::uses_kokkos().unwrap();
    for row in rows {
        let [_, flags, application, expected] = row.split(" | ").collect::<Vec<_>>()[..] else {
            panic!("{row}");
        };
        let application = application
            .replace("OPENMP", &openmp.to_string_lossy())
            .replace("KOKKOS", &kokkos.to_string_lossy());
        let stage = inside_kernels::stage().unprivileged();
        run(&stage, flags, &application);

        let found = stage.command("find").args([".", "-type", "f"]).output().unwrap().stdout;
        let files = String::from_utf8(found).unwrap();
        let Some((ending, text)) = expected.split_once(' ') else {
            assert!(!files.contains("results"), "{row}: {files}");
            continue;
        };
        let file = files.lines().find(|name| name.ends_with(ending));
        let bytes = fs::read(stage.path(file.unwrap_or_else(|| panic!("{row}: {files}")))).unwrap();
        assert!(String::from_utf8_lossy(&bytes).contains(text), "{row}");
    }
}
