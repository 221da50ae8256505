//! Many hosts: ClickHouse, the questions to it, and `merge`.

use std::{collections::BTreeSet, ops::Range, time::Duration};

use end_to_end::{
    Agent, Recording, Rocm, Running, Stage, counts, readers,
    servers::{self, ClickHouse},
};
use rocprof_bpf_model::{Event, GapReason, Span, Time, label};
use rustix::process::Signal;
use serde_json::{Value, json};

const STEPS: usize = 20;

fn config(server: &ClickHouse, comm: &str) -> String {
    let flags = format!("trace_flags = ['--comm', '{comm}', '--max-overhead', 'off']");
    format!("{flags}\n[clickhouse]\nurl = '{}'\ninterval = '1s'", server.url)
}

fn hosts_of_gemms(trace: &Recording) -> Vec<usize> {
    let gemms = trace.dispatches.iter().filter(|it| trace.kernel_name(it).contains("gemm"));
    let process = |thread| &trace.definitions.processes[&trace.definitions.threads[thread].process];
    counts(gemms.map(|it| process(&it.origin.thread).label(label::HOST))).into_values().collect()
}

fn four_hosts_one_with_a_slow_gpu(start: fn(&Stage, u16) -> ClickHouse) {
    let mut stage = Stage::new(Rocm::main());
    let steps = STEPS.to_string();
    let mut ranks = stage.start_ranks([1, 1, 3, 1].map(|slowdown| (&steps[..], slowdown)));
    let server = start(&stage, servers::free_port());
    // The straggler's host, and one other, send only summaries.
    let mut agents = [0, 1, 2, 3].map(|it| {
        let config = format!("{}\nevents = {}", config(&server, &format!("rank{it}")), it < 2);
        Agent::start(&stage, &format!("node{it}"), &config)
    });
    agents
        .iter_mut()
        .for_each(|it| it.wait_for("processes{workload=\"77\",coverage=\"gpu", |it| it == 1.0));
    ranks.iter_mut().for_each(Running::resume);
    ranks.into_iter().for_each(|it| drop(it.finish().succeeded()));
    server.wait_for("SELECT uniqExact(host) FROM rocprof.events WHERE kind = 'exit'", "4");
    server.wait_for("SELECT sum(collectives) FROM rocprof.summaries", &(4 * STEPS).to_string());

    let fleet = |question: &str| {
        stage.run(&format!("fleet {question} --url {}", server.url)).succeeded().stdout
    };
    let ask = |question: &str| {
        serde_json::from_str::<Value>(&fleet(&format!("{question} --json"))).unwrap()
    };
    let (job, top) = (&ask("jobs")["jobs"][0], &ask("kernels")["kernels"]);
    assert_eq!(
        [&job["job"], &job["hosts"], &job["kernels"]],
        [&json!("77"), &json!(4), &json!(8 * STEPS)]
    );
    assert!(
        top.as_array().unwrap().iter().all(|it| it["count"] == 2 * STEPS) && top[1].is_object()
    );
    let answers = json!({"jobs": ask("jobs"), "kernels": ask("kernels"), "straggler": ask("straggler --job 77")});
    testbed::promises::keep(
        "fleet",
        readers::fields(&answers).into_iter().filter(|it| !it.contains("missing[]")),
    );
    let columns = server
        .try_query("SELECT table, name, type FROM system.columns WHERE database = 'rocprof'")
        .unwrap();
    testbed::promises::keep("clickhouse", columns.lines().map(String::from));
    let verdict = fleet("straggler --job 77");
    assert!(verdict.starts_with("The straggler is rank 2 on node2"), "{verdict}");
    assert!(verdict.lines().next().unwrap().contains("gemm<float, 32>"), "{verdict}");
    assert_eq!(answers["kernels"]["missing"].as_array().unwrap().len(), 2, "{answers:#}");

    for command in answers["straggler"]["commands"].as_array().unwrap() {
        let (host, dump) = command.as_str().unwrap().split_once(" sudo rocprof-bpf ").unwrap();
        stage
            .run(&format!("{dump} -d dumps --state-dir {}", host.trim_start_matches("ssh -- ")))
            .succeeded();
    }
    agents.into_iter().for_each(|it| drop(it.stop()));
    let late = &stage.answer("report dumps")["jobs"][0]["late"][0];
    assert_eq!(
        [&late["rank"], &late["differences"][0]["cause"]],
        [&json!(2), &json!("slower_kernels")],
        "{late:#}"
    );
    stage.run(&format!("fleet straggler --job it's --url {}", server.url)).refused(1, "0 ranks");

    fleet("trace --job 77 --last 5m -o all -f rpb pftrace");
    let trace = stage.recording("all");
    assert_eq!(hosts_of_gemms(&trace), [STEPS; 2]);
    assert!(trace.gaps.contains(&GapReason::NotKept { host: "node2".into() }));
    let [gemms] =
        readers::perfetto(&stage, "all", ["select count() from slice where name like '%gemm%'"]);
    assert_eq!(gemms, json!([[2 * STEPS]]));
}

#[test]
fn the_straggler_is_named_by_clickhouse_18() {
    four_hosts_one_with_a_slow_gpu(ClickHouse::start);
}

#[test]
fn the_straggler_is_named_by_the_current_engine() {
    four_hosts_one_with_a_slow_gpu(ClickHouse::start_current);
}

#[test]
fn a_lost_answer_and_a_replica_that_lags_double_nothing() {
    let stage = Stage::new(Rocm::main());
    let server = ClickHouse::start_current(&stage, servers::free_port());
    for mishap in ["lose-answer", "lag"] {
        std::fs::write(stage.path(mishap), "").unwrap();
    }
    let mut calls = Running::paused_at(&mut stage.workload("@calls 1000"), "ready");
    let mut agent = Agent::start(&stage, "node", &config(&server, "calls"));
    calls.resume();
    calls.finish().succeeded();
    agent.logged("delivering again", 1);
    server.wait_for("SELECT count() FROM rocprof.events WHERE kind = 'exit'", "1");
    agent.stop();
    assert!(!stage.path("lag").exists());
    let counts = "SELECT count() - uniqExact(batch, number), countIf(name = 'hipSetDevice') FROM rocprof.events";
    assert_eq!(server.try_query(counts).unwrap(), "0\t1000");

    let requests = stage.read("settings.json");
    let requests = requests.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let about_batches: Vec<_> = requests.filter(|it| it["query_id"].is_string()).collect();
    assert!(about_batches.len() > 4);
    for request in about_batches {
        assert_eq!(
            [&request["async_insert"], &request["select_sequential_consistency"]],
            ["0", "1"]
        );
    }
}

#[test]
fn killing_clickhouse_and_then_the_agent_doubles_nothing_and_hides_no_gap() {
    const CALLS: &str = "FROM rocprof.events WHERE name = 'hipSetDevice'";
    let (stage, port) = (Stage::new(Rocm::main()), servers::free_port());
    let server = ClickHouse::start(&stage, port);
    let config = config(&server, "calls");
    let start_calls = |agent: &mut Agent, count: u32| {
        agent.wait_for("processes", |it| it == 0.0);
        let mut calls =
            Running::paused_at(&mut stage.workload(&format!("@calls {count}")), "ready");
        agent.wait_for("processes", |it| it == 1.0);
        calls.resume();
        calls
    };
    let mut agent = Agent::start(&stage, "node", &config);
    // The job is held still while the first rows arrive, so that the kill comes in mid-stream.
    let hold_until_stored = |server: &ClickHouse, calls: &mut Running, range: Range<u32>| {
        std::thread::sleep(Duration::from_millis(100));
        calls.signal(Signal::STOP);
        server.wait_for(&format!("SELECT count() > {} {CALLS}", range.start), "1");
        let stored = server.try_query(&format!("SELECT count() {CALLS}")).unwrap();
        assert!(range.contains(&stored.parse().unwrap()) && !calls.has_ended(), "{stored}");
        calls.signal(Signal::CONT);
    };
    let mut calls = start_calls(&mut agent, 500_000);
    hold_until_stored(&server, &mut calls, 0..500_000);
    drop(server);
    calls.finish().succeeded();
    start_calls(&mut agent, 1000).finish().succeeded();
    agent.wait_for("outlet_up", |it| it == 0.0);
    let server = ClickHouse::start(&stage, port);
    server.wait_for("SELECT count() FROM rocprof.events WHERE kind = 'exit'", "2");
    let both_counts = format!("SELECT count(), uniqExact(pid, start_ns) {CALLS}");
    let stored = 501_000 - agent.metric("lost_events_total") as u32;
    server.wait_for(&both_counts, &format!("{stored}\t{stored}"));

    let mut calls = start_calls(&mut agent, 700_000);
    hold_until_stored(&server, &mut calls, stored..stored + 700_000);
    drop(agent);
    let mut agent = Agent::start(&stage, "node", &config);
    server.wait_for(
        "SELECT count() FROM rocprof.events WHERE name LIKE 'nothing was kept of node%'",
        "1",
    );
    agent.wait_for("spool_bytes", |it| it == 0.0);
    agent.stop();
    server.wait_for(&format!("SELECT count() = uniqExact(pid, start_ns) {CALLS}"), "1");
    let said = stage.run(&format!("fleet jobs --url {}", server.url)).succeeded().stderr;
    assert!(said.contains("node: nothing was kept of node"), "{said}");
}

/// As if it were made on another host, whose wall clock is ahead.
fn move_to_host(stage: &Stage, rank: u64, ahead: u64) {
    stage.rewrite(
        &format!("rank{rank}_results.rpb"),
        &format!("{rank}.rpb"),
        |event| match event {
            Event::Start(it) => {
                (it.hostname, it.unix_nanoseconds) =
                    (format!("node{rank}"), it.unix_nanoseconds + ahead)
            }
            Event::WallClock(it) => it.max_error_nanoseconds = Some(1_000_000_000),
            _ => {}
        },
    );
}

#[test]
fn merge_corrects_a_clock_by_collectives_within_the_uncertainty_that_it_states() {
    let mut stage = Stage::new(Rocm::main());
    let mut ranks = stage.start_ranks([(&STEPS.to_string()[..], 1); 2]);
    let tracers = [0, 1]
        .map(|it| stage.start_tracing(&format!("--pid {} -f rpb -o rank{it}", ranks[it].pid())));
    ranks.iter_mut().for_each(Running::resume);
    ranks.into_iter().for_each(|it| drop(it.finish().succeeded()));
    tracers.into_iter().for_each(|it| drop(it.finish().succeeded()));
    move_to_host(&stage, 0, 0);
    move_to_host(&stage, 1, 750_000_000);

    let said =
        stage.run("merge 0.rpb 1.rpb -o all -f rpb pftrace csv json otf2 rocpd").succeeded().stdout;
    assert!(said.contains(&format!("{STEPS} collectives")), "{said}");
    let (all, own) =
        (stage.recording("all"), [0, 1].map(|it| stage.recording(&format!("rank{it}"))));
    assert_eq!(hosts_of_gemms(&all), [STEPS; 2]);
    let reduce = own[0].calls_to("ncclAllReduce")[0];
    assert_eq!(["op", "bytes"].map(|it| own[0].argument(reduce, it)), ["ncclSum", "4000"]);
    let stated = all
        .definitions
        .processes
        .values()
        .filter_map(|it| it.label(label::CLOCK_UNCERTAINTY)?.parse::<u64>().ok());
    let stated = stated.max().unwrap();
    assert!(stated < 50_000_000, "{said}");
    // Both were made on one clock, so the truth is known.
    let first_gemms = |trace: &Recording| -> Vec<Span> {
        let mut seen = BTreeSet::new();
        let gemms = trace.dispatches.iter().filter(|it| trace.kernel_name(it).contains("gemm"));
        gemms
            .filter(|it| seen.insert(it.origin.thread))
            .map(|it| it.timing.span_or(Time(0)))
            .collect()
    };
    let apart = |spans: Vec<Span>| spans[1].start.0 as i64 - spans[0].start.0 as i64;
    assert!(
        apart(first_gemms(&all)).abs_diff(apart(own.iter().flat_map(first_gemms).collect()))
            <= stated + 10_000
    );

    let [slices] = readers::perfetto(&stage, "all", [readers::PERFETTO_SLICES]);
    let json = readers::json(&stage, "all").iter().flat_map(readers::json_slices).collect();
    let count =
        |slices: Vec<readers::Slice>| slices.iter().filter(|it| it.1.contains("gemm")).count();
    assert_eq!(
        [readers::sorted_slices(slices), readers::otf2(&stage, "all"), json].map(count),
        [2 * STEPS; 3]
    );
    assert_eq!(
        readers::sqlite(&stage, "all", "select 1 from kernels where name like '%gemm%'").len(),
        2 * STEPS
    );
    stage.run("merge 0.rpb 0.rpb").refused(2, "the same recording");
}
