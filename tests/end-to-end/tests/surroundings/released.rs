//! What the first release stored works with this one, and its shim is never woken.

use std::{path::PathBuf, process::Command};

use end_to_end::{
    Agent, Recording, Rocm, Running, Stage, readers,
    servers::{self, ClickHouse},
};
use rocprof_bpf_model::GapReason;
use testbed::paths;

/// Its shim can crash a job on ROCm 7.1 and later.
const ROCM: Rocm = Rocm::V6_3;

fn released() -> PathBuf {
    paths::tools().join("released/target/release/rocprof-bpf")
}

fn run_released(stage: &Stage, line: &str) -> String {
    let mut command = stage.command(released());
    command.args(stage.words(line)).envs(stage.device_variables());
    Running::start(&mut command).finish().succeeded().stdout
}

fn with_released_shim(stage: &Stage, line: &str) -> Command {
    let mut command = stage.workload(line);
    let variables = run_released(stage, "shim-env");
    command.envs(variables.lines().map(|line| line.split_once('=').unwrap()));
    command
}

fn gemms(trace: &Recording) -> usize {
    trace.dispatches.iter().filter(|kernel| trace.kernel_name(kernel).contains("gemm")).count()
}

#[test]
fn its_recording_gives_the_same_files() {
    let stage = Stage::new(ROCM);
    run_released(&stage, "--sys-trace --stacks -f rpb -o old -- @streams 3");
    assert!(std::fs::read(stage.path("old_results.rpb")).unwrap().starts_with(b"RPBREC\x01\x00"));
    let trace = stage.recording("old").complete();
    assert_eq!(gemms(&trace), 24);

    let convert = "convert old_results.rpb --stats -o job -f csv json pftrace folded -d";
    run_released(&stage, &format!("{convert} then"));
    stage.run(&format!("{convert} now")).succeeded();
    assert_eq!(stage.list("now"), stage.list("then"));
    // In JSON a function is a place in the file's own table, which has grown with the catalogue.
    let slices = |prefix| readers::json_slices(&readers::json(&stage, prefix)[0]);
    assert_eq!(slices("now/job"), slices("then/job"));
    for name in stage.list("then").into_iter().filter(|name| !name.ends_with(".json")) {
        let read = |folder| std::fs::read(stage.path(folder).join(&name)).unwrap();
        assert!(read("now") == read("then"), "{name} differs");
    }
    stage.run("report old_results.rpb").succeeded();
}

#[test]
fn its_shim_is_left_asleep_and_the_trace_says_so() {
    let stage = Stage::new(ROCM);
    let job = Running::paused_at(&mut with_released_shim(&stage, "@streams 5"), "ready");
    let tracer = stage.start_tracing(&format!("--pid {} -f rpb -o mixed", job.pid()));
    job.finish().succeeded();
    assert!(tracer.finish().succeeded().stderr.contains("restart"));
    let trace = stage.recording("mixed");
    assert_eq!((&trace.gaps[..], gemms(&trace)), (&[GapReason::OutdatedShim][..], 0));
    assert_eq!(trace.calls_to("hipLaunchKernel").len(), 80);
}

fn run_a_rank(stage: &Stage, agent: &mut Agent, steps: usize) {
    let mut rank = stage.start_rank(steps);
    agent.wait_for("processes{workload=\"77\",coverage=\"gpu_times\"", |count| count == 1.0);
    rank.resume();
    rank.finish().succeeded();
    agent.wait_for("processes", |count| count == 0.0);
}

#[test]
fn its_state_folder_and_its_tables_are_carried_on() {
    let stage = Stage::new(ROCM);
    let port = servers::free_port();
    let server = ClickHouse::start(&stage, port);
    let config = format!("[clickhouse]\nurl = '{}'\ninterval = '1s'", server.url);
    let stored = "SELECT count() FROM rocprof.events WHERE kind = 'kernel' AND name LIKE '%gemm%'";

    // The old agent leaves rows in the tables, parts in its ring, and batches in its spool.
    let mut old = Agent::start_program(&stage, &released(), "node", &config, &[]);
    run_a_rank(&stage, &mut old, 10);
    server.wait_for(stored, "10");
    drop(server);
    run_a_rank(&stage, &mut old, 20);
    old.stop();

    let server = ClickHouse::start(&stage, port);
    let mut new = Agent::start(&stage, "node", &config);
    run_a_rank(&stage, &mut new, 40);
    server.wait_for(stored, "70");
    stage.run("dump --last 10m --state-dir node -o ring -f rpb").succeeded();
    assert_eq!(gemms(&stage.recording("ring")), 70);
    new.stop();
    stage.run(&format!("fleet trace --job 77 --url {} -o all -f rpb", server.url)).succeeded();
    assert_eq!(gemms(&stage.recording("all")), 70);
}
