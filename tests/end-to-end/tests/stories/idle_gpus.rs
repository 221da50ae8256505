//! `--cpu`: what the CPU was doing while the GPU waited.

use std::{process::Command, time::Duration};

use anyhow::{Result, ensure};
use end_to_end::{
    Agent, CpuLimit, Recording, Rocm, Running, Stage, llama::LlamaServer, readers,
    servers::Prometheus,
};
use rocprof_bpf_model::Event;
use serde_json::{Value, json};
use testbed::applications::{self, LLAMA_ROCM, TINYGRAD_ROCM};

use crate::stacks::marked;

const FIVE: &str = "sleeping=35 file=55 loader=80 gil=115 computing=160";

fn report(stage: &Stage, name: &str) -> Value {
    stage.answer(&format!("report {name}_results.rpb"))
}

/// What the job says that each stall cost.
fn planted_by(mut command: Command) -> Value {
    serde_json::from_str(&Running::start(&mut command).finish().succeeded().stdout).unwrap()
}

fn launcher(stage: &Stage, flags: &str, arguments: &str) -> Command {
    stage.tracer(&format!("{flags} -- {}", stage.stalls_line("3.11", arguments)))
}

fn kinds(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap()).collect()
}

fn ensure_costs(finding: &Value, planted: &Value) -> Result<()> {
    let ratio = finding["cost_ns"].as_f64().unwrap() / planted.as_f64().unwrap();
    ensure!((ratio - 1.0).abs() < 0.1, "{planted} was planted: {finding:#}");
    println!("{}: {ratio:.3} of what was planted", finding["kind"]);
    Ok(())
}

/// Places are ranked by time, too.
fn ensure_is_in(finding: &Value, function: &str) -> Result<()> {
    let place = &finding["places"][0];
    let found = format!("{}:{}", place["function"].as_str().unwrap_or_default(), place["line"]);
    ensure!(found == marked("stalls.py", function), "{finding:#}");
    assert!(place["file"].as_str().unwrap().ends_with("/stalls.py"));
    Ok(())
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

fn comes_first_and_not_in_its_twin(stall: &str, function: &str, evidence: &str) -> Result<()> {
    let stage = Stage::new(Rocm::main());
    let limit = (stall == "throttled").then(|| CpuLimit::new(8_000, 40_000));
    // The limit makes its stall five times as long.
    let milliseconds = if limit.is_some() { 20 } else { 80 };
    let mut bad = launcher(&stage, "--cpu -f rpb -o bad", &format!("{stall}={milliseconds}"));
    bad.envs(limit.iter().map(|limit| ("STALLS_CGROUP", &limit.0)));
    let planted = planted_by(bad);
    assert_turns_are_apart(&stage.recording("bad").complete());
    let found = report(&stage, "bad");
    let first = &found["findings"][0];
    ensure!(first["kind"] == stall, "{:#}\n{:#}", found["findings"], found["accounts"]);
    ensure_costs(first, &planted[stall])?;
    ensure_is_in(first, function)?;
    // On a busy host, another process can be the last to hold the core.
    ensure!(first["evidence"].as_str().unwrap().contains(evidence), "{first:#}");
    testbed::promises::keep("causes", readers::fields(first));

    planted_by(launcher(&stage, "--cpu -f rpb -o good", &format!("repaired {stall}=15")));
    crate::reporting::ensure_no_fault(&stage, &report(&stage, "good"))
}

macro_rules! planted {
    ($($stall:ident in $function:literal saying $evidence:literal;)*) => {$(
        #[test]
        fn $stall() {
            end_to_end::despite_noise(|| {
                comes_first_and_not_in_its_twin(stringify!($stall), $function, $evidence)
            });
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
    core in "prepare_batch" saying "a core, which neighbour (pid";
    throttled in "augment" saying "CPU limit";
}

#[test]
fn five_stalls_at_once_are_ranked_and_shown_in_every_form() {
    end_to_end::despite_noise(|| {
        let stage = Stage::new(Rocm::main());
        let flags = "--cpu -f rpb pftrace folded pprof json -o five";
        let planted =
            planted_by(stage.tracer(&format!("{flags} -- {}", stage.stalls_line("3.14", FIVE))));
        assert_turns_are_apart(&stage.recording("five").complete());
        let found = report(&stage, "five");
        let mut by_cost = ["loader", "gil", "file", "sleeping", "computing"];
        by_cost.sort_by_key(|stall| std::cmp::Reverse(planted[stall].as_u64()));
        ensure!(kinds(&found) == by_cost, "{:#}", found["findings"]);
        for finding in found["findings"].as_array().unwrap() {
            ensure_costs(finding, &planted[finding["kind"].as_str().unwrap()])?;
        }
        let account = &found["accounts"][0];
        let idle = account["idle_ns"].as_object().unwrap().values().map(|it| it.as_u64().unwrap());
        let idle: u64 = idle.sum();
        assert_eq!(account["length_ns"], idle + account["uses_ns"]["running"].as_u64().unwrap());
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
        ensure_costs(&json!({"kind": "slices", "cost_ns": waits[0][0]}), &planted["sleeping"])?;

        stage.run("report five_results.rpb --html page.html").succeeded();
        let page = stage.read("page.html");
        assert!(
            page.contains("GPU idle time by stack") && page.contains("log_metrics (stalls.py:")
        );
        Ok(())
    });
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
    end_to_end::despite_noise(|| {
        let stage = Stage::new(Rocm::main());
        for (stall, kind) in [("computing", "host_elsewhere"), ("compiling", "compiling")] {
            let planted = planted_by(launcher(&stage, "-f rpb -o plain", &format!("{stall}=30")));
            let found = report(&stage, "plain");
            ensure!(kinds(&found) == [kind], "{:#}", found["findings"]);
            ensure_costs(&found["findings"][0], &planted[stall])?;
            assert!(stage.run("report plain_results.rpb").succeeded().stdout.contains("--cpu"));
        }
        Ok(())
    });
}

#[test]
fn a_launch_without_root_gets_states_and_native_samples_and_says_what_it_lacks() {
    end_to_end::despite_noise(|| {
        let stage = Stage::new(Rocm::main()).unprivileged();
        let mut command = launcher(&stage, "--cpu -f rpb -o own", "computing=30 sleeping=50");
        let run = Running::start(&mut command).finish().succeeded();
        assert!(
            run.stderr.contains("--cpu has no Python frames") && run.stderr.contains("sudo"),
            "{run:?}"
        );
        let planted: Value = serde_json::from_str(&run.stdout).unwrap();
        let found = report(&stage, "own");
        ensure!(kinds(&found) == ["blocked", "computing"], "{found:#}");
        ensure_costs(&found["findings"][0], &planted["sleeping"])?;
        ensure_costs(&found["findings"][1], &planted["computing"])?;
        let trace = stage.recording("own");
        assert_turns_are_apart(&trace);
        let stacks = trace.definitions.stacks;
        let is_whole = |text: String| {
            text.contains("_PyEval_EvalFrameDefault") && text.contains("Py_BytesMain")
        };
        assert!(stacks.values().map(ToString::to_string).any(is_whole));

        let job = Running::paused_at(&mut stage.workload_with_shim("@calls 1"), "ready");
        stage
            .run(&format!("--cpu --pid {}", job.pid()))
            .refused(1, "--cpu on a running process needs root");
        stage.run("--cpu 5000 -- @hello").refused(2, "from 1 to 1000");
        Ok(())
    });
}

#[test]
fn across_the_host_only_traced_processes_and_their_workers_are_recorded() {
    end_to_end::despite_noise(|| {
        let stage = Stage::new(Rocm::main());
        let _bystander =
            Running::start(stage.command("sh").args(["-c", "while :; do sleep 0.01; done"]));
        let line = stage.stalls_line("3.10", "loader=40 gil=25");
        let mut job = Running::paused_at(&mut stage.workload_with_shim(&line), "ready");
        let tracer = stage.start_tracing("--all-processes --cpu -f rpb -o host");
        job.resume();
        let planted = job.finish().succeeded().stdout;
        tracer.interrupt();
        let planted: Value = serde_json::from_str(planted.trim_start_matches("ready")).unwrap();
        let found = report(&stage, "host");
        ensure!(kinds(&found).starts_with(&["loader", "gil"]), "{found:#}");
        ensure_is_in(&found["findings"][0], "decode_sample")?;
        ensure_is_in(&found["findings"][1], "log_metrics")?;
        // The first step may be under way before the collector has met the process.
        let seen =
            found["findings"][0]["cost_ns"].as_f64().unwrap() / planted["loader"].as_f64().unwrap();
        ensure!((0.7..1.1).contains(&seen), "{seen}");
        let processes = stage.recording("host").complete().definitions.processes;
        let met: Vec<_> = processes.values().map(|it| (it.name.as_str(), it.is_worker())).collect();
        assert_eq!(met, [("python3.10", false), ("python3.10", true)]);
        Ok(())
    });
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
    assert!(line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() > 1.5, "{page}");
    stage.run("dump --state-dir node -f rpb -o dumped").succeeded();
    ensure_is_in(&report(&stage, "dumped")["findings"][0], "poll_for_batch").unwrap();
    agent.stop();
}

#[test]
fn tinygrads_first_steps_are_put_down_to_compiling() {
    let stage = Stage::new(TINYGRAD_ROCM);
    let mut command =
        stage.launcher("--cpu -f rpb -o first", &applications::tinygrad().unwrap(), "2");
    Running::start(&mut command).finish().succeeded();
    let found = report(&stage, "first");
    assert_eq!(kinds(&found)[0], "compiling", "{:#}", found["findings"]);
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
    let waited = json!({"kind": "requests", "cost_ns": waited, "among": found["accounts"]});
    ensure_costs(&waited, &json!(3 * PAUSE.as_nanos() as u64)).unwrap();
    let is_small = |finding: &Value| finding["cost_ns"].as_u64() < Some(PAUSE.as_nanos() as u64);
    assert!(found["findings"].as_array().unwrap().iter().all(is_small), "{:#}", found["findings"]);
}
