//! `--cpu`: what the CPU was doing while the GPU waited. Ranks and costs depend on what else the host
//! does, so `cargo xtask bench findings` measures those.

use std::{process::Command, time::Duration};

use end_to_end::{
    Agent, CpuLimit, Recording, Rocm, Running, Stage, llama::LlamaServer, readers,
    servers::Prometheus,
};
use rocprof_bpf_model::Event;
use serde_json::{Value, json};
use testbed::applications::{self, LLAMA_ROCM, TINYGRAD_ROCM};

use crate::{reporting::finding, stacks::marked};

const FIVE: &str = "sleeping=35 file=55 loader=80 gil=115 computing=160";

fn report(stage: &Stage, name: &str) -> Value {
    stage.answer(&format!("report {name}_results.rpb"))
}

fn run(mut command: Command) {
    Running::start(&mut command).finish().succeeded();
}

fn launcher(stage: &Stage, flags: &str, arguments: &str) -> Command {
    stage.tracer(&format!("{flags} -- {}", stage.stalls_line("3.11", arguments)))
}

#[track_caller]
fn found<'a>(report: &'a Value, kind: &str) -> &'a Value {
    finding(report, kind).unwrap_or_else(|| panic!("no {kind} in {:#}", report["findings"]))
}

fn assert_is_in(finding: &Value, function: &str) {
    let is_it = |place: &&Value| {
        let line = format!("{}:{}", place["function"].as_str().unwrap_or_default(), place["line"]);
        line == marked("stalls.py", function)
    };
    let place = finding["places"].as_array().unwrap().iter().find(is_it);
    let place = place.unwrap_or_else(|| panic!("{finding:#}"));
    assert!(place["file"].as_str().unwrap().ends_with("/stalls.py"));
}

/// No core runs two threads at once, and no thread is in two states.
pub fn assert_turns_are_apart(trace: &Recording) {
    let turns = trace.others.iter().filter_map(|event| match event {
        Event::Turn(turn) => Some(turn),
        _ => None,
    });
    let mut turns: Vec<_> = turns.collect();
    turns.sort_by_key(|turn| (turn.thread, turn.ran.start));
    for pair in turns.windows(2).filter(|pair| pair[0].thread == pair[1].thread) {
        assert!(pair[0].span().end() <= pair[1].ran.start, "{pair:#?}");
    }
    turns.retain(|turn| turn.ran.nanoseconds > 0);
    turns.sort_by_key(|turn| (turn.core, turn.ran.start));
    for pair in turns.windows(2).filter(|pair| pair[0].core == pair[1].core) {
        assert!(pair[0].ran.end() <= pair[1].ran.start, "{pair:#?}");
    }
    assert!(turns.len() > 20);
}

fn is_found_where_it_was_planted(stall: &str, function: &str, evidence: &str) {
    let stage = Stage::new(Rocm::main());
    let limit = (stall == "throttled").then(|| CpuLimit::new(8_000, 40_000));
    // The limit makes its stall five times as long.
    let milliseconds = if limit.is_some() { 20 } else { 80 };
    let mut bad = launcher(&stage, "--cpu -f rpb -o bad", &format!("{stall}={milliseconds}"));
    bad.envs(limit.iter().map(|limit| ("STALLS_CGROUP", &limit.0)));
    run(bad);
    assert_turns_are_apart(&stage.recording("bad").complete());
    let report = report(&stage, "bad");
    let planted = found(&report, stall);
    assert_is_in(planted, function);
    assert!(planted["evidence"].as_str().unwrap().contains(evidence), "{planted:#}");
    testbed::promises::keep("causes", readers::fields(planted));
}

macro_rules! planted {
    ($($stall:ident in $function:literal saying $evidence:literal;)*) => {$(
        #[test]
        fn $stall() {
            is_found_where_it_was_planted(stringify!($stall), $function, $evidence);
        }
    )*};
}

planted! {
    computing in "augment" saying "computing";
    gil in "log_metrics" saying "the GIL, which thread python3.11 (";
    loader in "decode_sample" saying "It waited in loading.<locals>.next_batch";
    file in "read_shard" saying "reading";
    network in "download" saying "network";
    sleeping in "poll_for_batch" saying "asleep";
    compiling in "Gpu.load" saying "loading kernels";
    core in "prepare_batch" saying "a core, which ";
    throttled in "augment" saying "CPU limit";
}

#[test]
fn five_stalls_at_once_are_shown_in_every_form() {
    let stage = Stage::new(Rocm::main());
    let flags = "--cpu -f rpb pftrace folded pprof json -o five";
    run(stage.tracer(&format!("{flags} -- {}", stage.stalls_line("3.14", FIVE))));
    assert_turns_are_apart(&stage.recording("five").complete());
    let found = report(&stage, "five");
    for stall in ["loader", "gil", "file", "sleeping", "computing"] {
        assert!(found["accounts"][0]["idle_ns"][stall].as_u64() > Some(0), "{found:#}");
    }
    let account = &found["accounts"][0];
    let idle = account["idle_ns"].as_object().unwrap().values().map(|it| it.as_u64().unwrap());
    let idle: u64 = idle.sum();
    assert_eq!(account["length_ns"], idle + account["uses_ns"]["running"].as_u64().unwrap());
    let sum_of = |sql| stage.rows("five_results.rpb", sql)[0][0].clone();
    assert_eq!(sum_of("SELECT sum(duration) FROM idle_time"), idle);
    let in_loader = "SELECT function FROM idle_time WHERE cause = 'loader' GROUP BY 1 ORDER BY sum(duration) DESC";
    assert_eq!(sum_of(in_loader), "decode_sample");
    assert!(
        sum_of("SELECT count(*) FROM cpu_samples WHERE function = 'augment'").as_u64() > Some(0)
    );
    // The worker is in no table of traced processes.
    assert_eq!((&found["processes"], readers::json(&stage, "five").len()), (&json!(1), 1));

    let folded = stage.read("five_idle.folded");
    let weights =
        folded.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap());
    assert_eq!(weights.sum::<u64>(), idle);
    let order =
        ["waiting for another process;", "next_batch", ";→ python3.14 (pid", "decode_sample"];
    let is_in_order =
        |line: &str| order.map(|part| line.find(part)).is_sorted() && line.contains(order[0]);
    assert!(folded.lines().any(is_in_order), "{folded}");
    let profile = readers::pprof_in(&stage, "five_idle.pprof");
    assert!(profile.contains("\"gpu_idle_time\"") && profile.contains("\"log_metrics\""));

    let [states, samples, waits] = readers::perfetto(
        &stage,
        "five",
        [
            "select distinct state from thread_state join thread using (utid) join process using (upid) \
                where tid = pid and state in ('Running', 'R', 'S') order by 1",
            "select count(distinct upid) from perf_sample join thread using (utid) \
                join stack_profile_callsite c on c.id = callsite_id \
                join stack_profile_frame f on f.id = c.frame_id \
                where f.name like 'decode_sample (stalls.py:%' or f.name like 'augment (stalls.py:%'",
            "select sum(dur) from slice where category = 'thread_wait' and name = 'asleep' \
                and extract_arg(arg_set_id, 'debug.stack') like '%poll_for_batch%'",
        ],
    );
    assert_eq!([states, samples], [json!([["R"], ["Running"], ["S"]]), json!([[2]])]);
    // The slices also hold the part of a sleep in which the GPU had work.
    assert!(waits[0][0].as_u64() >= account["idle_ns"]["sleeping"].as_u64().map(|it| it / 2));

    stage.run("report five_results.rpb --html page.html").succeeded();
    let page = stage.read("page.html");
    assert!(page.contains("GPU idle time by stack") && page.contains("log_metrics (stalls.py:"));
}

#[test]
fn threads_of_exiting_workers_never_share_a_core() {
    let stage = Stage::new(Rocm::main());
    stage.run("--cpu -f rpb -o exits -- @mishaps loses_workers 300").succeeded();
    let trace = stage.recording("exits");
    assert!(trace.definitions.processes.values().any(|process| process.is_worker()));
    assert_turns_are_apart(&trace);
}

#[test]
fn without_the_flag_an_idle_gpu_and_loading_in_the_loop_are_still_findings() {
    let stage = Stage::new(Rocm::main());
    for (stall, kind) in [("computing", "host_elsewhere"), ("compiling", "compiling")] {
        run(launcher(&stage, "-f rpb -o plain", &format!("{stall}=30")));
        found(&report(&stage, "plain"), kind);
        assert!(stage.run("report plain_results.rpb").succeeded().stdout.contains("--cpu"));
    }
}

#[test]
fn a_launch_without_root_gets_states_and_native_samples_and_says_what_it_lacks() {
    let stage = Stage::new(Rocm::main()).unprivileged();
    let mut command = launcher(&stage, "--cpu -f rpb -o own", "computing=30 sleeping=50");
    let run = Running::start(&mut command).finish().succeeded();
    assert!(
        run.stderr.contains("--cpu has no Python frames") && run.stderr.contains("sudo"),
        "{run:?}"
    );
    let report = report(&stage, "own");
    assert!(["blocked", "computing"].iter().all(|it| finding(&report, it).is_some()), "{report:#}");
    let trace = stage.recording("own");
    assert_turns_are_apart(&trace);
    let stacks = trace.definitions.stacks;
    let is_whole =
        |text: String| text.contains("_PyEval_EvalFrameDefault") && text.contains("Py_BytesMain");
    assert!(stacks.values().map(ToString::to_string).any(is_whole));

    let job = Running::paused_at(&mut stage.workload_with_shim("@calls 1"), "ready");
    stage
        .run(&format!("--cpu --pid {}", job.pid()))
        .refused(1, "--cpu on a running process needs root");
    stage.run("--cpu 5000 -- @hello").refused(2, "from 1 to 1000");
}

#[test]
fn across_the_host_only_traced_processes_and_their_workers_are_recorded() {
    let stage = Stage::new(Rocm::main());
    let _bystander =
        Running::start(stage.command("sh").args(["-c", "while :; do sleep 0.01; done"]));
    let line = stage.stalls_line("3.10", "loader=40 gil=25");
    let mut job = Running::paused_at(&mut stage.workload_with_shim(&line), "ready");
    let tracer = stage.start_tracing("--all-processes --cpu -f rpb -o host");
    job.resume();
    job.finish().succeeded();
    tracer.interrupt();
    let report = report(&stage, "host");
    assert_is_in(found(&report, "loader"), "decode_sample");
    assert_is_in(found(&report, "gil"), "log_metrics");
    let processes = stage.recording("host").complete().definitions.processes;
    let met: Vec<_> = processes.values().map(|it| (it.name.as_str(), it.is_worker())).collect();
    assert_eq!(met, [("python3.10", false), ("python3.10", true)]);
}

#[test]
fn top_and_the_agent_say_why_a_job_idles() {
    let stage = Stage::new(Rocm::main());
    let mut job = stage.workload_with_shim(&stage.stalls_line("3.12", "sleeping=40"));
    let mut job = Running::paused_at(job.env("STALLS_STEPS", "100000"), "ready");
    job.resume();
    let shown = stage.run("top --once").succeeded().stdout;
    assert!(shown.contains("IDLE BECAUSE") && shown.contains("asleep: poll_for_batch"), "{shown}");
    let snapshot = stage.run("top --once --json").succeeded().stdout;
    let snapshot: Value = serde_json::from_str(&snapshot).unwrap();
    let reason = json!({"cause": "sleeping", "function": "poll_for_batch"});
    assert_eq!(snapshot["processes"][0]["idle_reason"], reason);

    let mut agent = Agent::start(&stage, "node", "trace_flags = ['--cpu']");
    let prometheus = Prometheus::start(&stage, &agent.address);
    agent.wait_for("workload_idle_seconds_total", |seconds| seconds > 2.0);
    prometheus.each_panel(|query| query.contains("idle_seconds"));
    let page = agent.page();
    let is_sleeping =
        |line: &&str| line.contains("idle_seconds") && line.contains("cause=\"sleeping\"");
    let line = page.lines().find(is_sleeping).expect(&page);
    assert!(line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() > 0.0, "{page}");
    stage.run("dump --state-dir node -f rpb -o dumped").succeeded();
    assert_is_in(found(&report(&stage, "dumped"), "sleeping"), "poll_for_batch");
    agent.stop();
}

#[test]
fn tinygrads_first_steps_are_put_down_to_compiling() {
    let stage = Stage::new(TINYGRAD_ROCM);
    let mut command =
        stage.launcher("--cpu -f rpb -o first", &applications::tinygrad().unwrap(), "2");
    Running::start(&mut command).finish().succeeded();
    found(&report(&stage, "first"), "compiling_once");
}

#[test]
fn llama_servers_pauses_are_put_down_to_waiting_for_requests() {
    const PAUSE: Duration = Duration::from_millis(700);
    let stage = Stage::new(LLAMA_ROCM);
    let mut server = LlamaServer::start(&stage, |command| command);
    server.complete(8);
    let tracer = stage.start_tracing(&format!("--pid {} --cpu -f rpb -o served", server.pid()));
    server.complete(8);
    for _ in 0..3 {
        std::thread::sleep(PAUSE);
        server.complete(8);
    }
    tracer.interrupt();
    let found = report(&stage, "served");
    let waited = found["accounts"][0]["idle_ns"]["requests"].as_u64().unwrap_or(0);
    // A pause lasts at least so long, and a busy host can only add to it.
    assert!(waited > 2 * PAUSE.as_nanos() as u64, "{:#}", found["accounts"]);
}
