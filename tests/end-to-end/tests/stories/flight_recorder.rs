//! The agent's ring on disk, and the dumps made of it.

use std::{os::unix::process::CommandExt, path::Path};

use end_to_end::{Agent, Recording, Rocm, Running, Stage, readers};
use rocprof_bpf_model::GapReason;
use rustix::process::Signal;

fn run_when_seen(stage: &Stage, agent: &mut Agent, line: &str) -> Running {
    agent.wait_for("processes", |it| it == 0.0);
    let mut workload = Running::paused_at(&mut stage.workload_with_shim(line), "ready");
    agent.wait_for("processes", |it| it == 1.0);
    workload.resume();
    workload
}

fn gemms(trace: &Recording) -> usize {
    trace.dispatches.iter().filter(|it| trace.kernel_name(it).contains("gemm")).count()
}

#[test]
fn a_dump_is_roots_alone_opens_in_every_format_and_outlives_a_killed_agent() {
    let stage = Stage::new(Rocm::main());
    let mut agent = Agent::start(&stage, "node", "");
    run_when_seen(&stage, &mut agent, "@streams 3").finish().succeeded();
    stage
        .run("dump --last 60s --state-dir node -o first -f rpb pftrace csv json otf2 rocpd")
        .succeeded();
    let first = stage.recording("first");
    assert_eq!((gemms(&first), first.lost), (24, 0));
    assert!(first.gaps.contains(&GapReason::OlderThanKept));
    let [slices] = readers::perfetto(&stage, "first", [readers::PERFETTO_SLICES]);
    let count =
        |slices: Vec<readers::Slice>| slices.iter().filter(|it| it.1.contains("gemm")).count();
    let json = readers::json(&stage, "first").iter().flat_map(readers::json_slices).collect();
    assert_eq!(
        [readers::sorted_slices(slices), readers::otf2(&stage, "first"), json].map(count),
        [24; 3]
    );
    assert_eq!(
        readers::sqlite(&stage, "first", "select 1 from kernels where name like '%gemm%'").len(),
        24
    );
    assert_eq!(readers::csv(&stage, "first_kernel_trace.csv").len(), first.dispatches.len());

    std::fs::copy(testbed::paths::product(), stage.path("copy")).unwrap();
    let mut stranger = stage.command(stage.path("copy"));
    stranger.args(["dump", "--state-dir", "node", "-d", "/tmp"]).uid(65534);
    Running::start(&mut stranger).finish().refused(1, "use sudo");

    drop(agent);
    stage.run("dump --state-dir node -o left -f rpb").succeeded();
    assert_eq!(gemms(&stage.recording("left")), 24);
    let mut agent = Agent::start(&stage, "node", "");
    run_when_seen(&stage, &mut agent, "@streams 1").finish().succeeded();
    stage.run("dump --last 5m --state-dir node -o both -f rpb").succeeded();
    let both = stage.recording("both");
    assert_eq!(gemms(&both), 32);
    assert!(both.gaps.contains(&GapReason::NotKept { host: "node".into() }), "{:?}", both.gaps);
}

#[test]
fn the_ring_stays_within_its_size() {
    let stage = Stage::new(Rocm::main());
    let mut agent = Agent::start(
        &stage,
        "node",
        "recorder.max_size = '256KiB'\ntrace_flags = ['--max-overhead', 'off']",
    );
    // Each burst fits in the probes' ring, so none is lost however slowly the agent reads.
    let calls = "api_call_duration_seconds_count{workload=\"calls\",function=\"hipSetDevice";
    for bursts in 1..=8 {
        run_when_seen(&stage, &mut agent, "@calls 50000").finish().succeeded();
        agent.wait_for(calls, |count| count == f64::from(bursts * 50_000));
    }
    agent.stop();
    let sizes =
        stage.path("node/ring").read_dir().unwrap().map(|it| it.unwrap().metadata().unwrap().len());
    assert!(sizes.sum::<u64>() <= 256 << 10);
}

#[test]
fn each_trigger_dumps_its_cause_and_the_limits_hold() {
    let stage = Stage::new(Rocm::main());
    let mut agent =
        Agent::start(&stage, "node", "[triggers]\nhang_after = '1s'\nmin_interval = '0s'");
    let (mut dumps, mut reloads) = (0, 0);
    let mut next_dump = |agent: &mut Agent, trigger: &str| {
        // One cause may fire twice.
        let entry = loop {
            dumps += 1;
            let entry = agent.logged("dumped the flight recorder", dumps);
            if entry["trigger"] == trigger {
                break entry;
            }
        };
        Recording::read(&stage.path(Path::new(entry["path"].as_str().unwrap())))
    };
    let mut reload = |agent: &mut Agent, triggers: &str| {
        std::fs::write(stage.path("node.toml"), format!("[triggers]\n{triggers}")).unwrap();
        agent.running.signal(Signal::HUP);
        reloads += 1;
        agent.logged("reloaded", reloads);
    };

    let hung = run_when_seen(&stage, &mut agent, "@hangs");
    let trace = next_dump(&mut agent, "hang");
    let stuck = trace.dispatches.iter().find(|it| it.timing.caveat().is_some()).unwrap();
    assert!(trace.kernel_name(stuck).contains("gemm<double, 64>"));
    hung.signal(Signal::KILL);
    assert_eq!(gemms(&next_dump(&mut agent, "crash")), 1);

    for (setting, trigger, line) in [
        ("kernel_over = '50ms'", "slow-kernel", "@streams 1 0 60000000"),
        ("call_over = '700ms'", "slow-call", "@streams 1 0 700000000"),
    ] {
        reload(&mut agent, &format!("{setting}\nmin_interval = '0s'"));
        let _workload = run_when_seen(&stage, &mut agent, line);
        assert!(gemms(&next_dump(&mut agent, trigger)) > 0);
        reload(&mut agent, "crash = false");
    }
    reload(&mut agent, "api_error = true\nmin_interval = '0s'");
    run_when_seen(&stage, &mut agent, "@ranks 0 1 1").finish().succeeded();
    let trace = next_dump(&mut agent, "api-error");
    assert_eq!(
        trace.argument(trace.calls_to("hipSetDevice").last().unwrap(), "return"),
        "hipErrorInvalidDevice"
    );

    reload(&mut agent, "api_error = true\nmin_interval = '1h'");
    let suppressed = agent.metric("dumps_suppressed_total");
    run_when_seen(&stage, &mut agent, "@ranks 0 1 1").finish().succeeded();
    agent.wait_for("dumps_suppressed_total", |it| it == suppressed + 1.0);

    let sizes = || {
        stage.path("node/dumps").read_dir().unwrap().map(|it| it.unwrap().metadata().unwrap().len())
    };
    let room = sizes().max().unwrap() * 2;
    reload(&mut agent, &format!("api_error = true\nmin_interval = '0s'\nmax_size = {room}"));
    run_when_seen(&stage, &mut agent, "@ranks 0 1 1").finish().succeeded();
    next_dump(&mut agent, "api-error");
    assert!(sizes().sum::<u64>() <= room);
}
