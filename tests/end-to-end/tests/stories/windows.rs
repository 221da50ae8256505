//! The agent's budget: what it times in windows, what it scales up, and what it keeps all the same.

use std::time::{Duration, SystemTime};

use end_to_end::{Agent, Bursts, Rocm, Stage, loads::Load, servers};
use rocprof_bpf_model::{Event, Extent, GapReason};
use rocprof_bpf_records::windows::PERIOD_NS;

/// A window is spent after fifty kernels.
const TINY_BUDGET: &str = "trace_flags = ['--max-overhead', '0.001%']";

fn start(stage: &Stage, load: &Load, config: &str) -> (Agent, Bursts) {
    let mut agent = Agent::start(stage, "node", config);
    let job = Bursts::start(&mut stage.workload_with_shim(load.write(stage)));
    agent.wait_for("processes{workload=\"replay\",coverage=\"gpu_times\"", |it| it == 1.0);
    (agent, job)
}

/// Returns in the first half of a period whose window is spent.
fn spend_window(agent: &Agent, job: &mut Bursts) {
    let into_period = || {
        Duration::from_nanos(
            SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64 % PERIOD_NS,
        )
    };
    servers::eventually(|| {
        job.measure("steps", 20);
        let is_early = (1..5).contains(&into_period().as_secs());
        (is_early && agent.metric("estimated_kernels_total") > 0.0)
            .then_some(())
            .ok_or("the window is open")
    });
}

#[test]
fn metrics_are_scaled_up_from_windows_and_a_dump_says_which_times_are_whole() {
    const STEPS: u64 = 250;
    let stage = Stage::new(Rocm::main()).without_log();
    let load = Load::decoding();
    let (mut agent, mut job) = start(&stage, &load, "");
    job.measure("steps", STEPS);
    let kernels = (STEPS * load.kernels) as f64;
    agent.wait_for("kernels_total", |count| count > 0.99 * kernels);
    agent.wait_for("steps_total", |count| count > 0.98 * STEPS as f64);
    assert!(agent.metric("estimated_kernels_total") > kernels / 3.0, "{}", agent.page());
    let seconds = (STEPS * load.kernel_ns) as f64 / 1e9;
    for (name, truth) in [
        ("kernels_total", kernels),
        ("kernel_seconds_total", seconds),
        ("gpu_busy_seconds_total", seconds),
        ("copies_total", 9.0 * STEPS as f64),
        ("steps_total", STEPS as f64),
    ] {
        let found = agent.metric(name);
        assert!((found / truth - 1.0).abs() < 0.02, "{name} is {found}, and not {truth}");
    }

    let said = stage.run("dump --state-dir node --last 20s -f rpb -o dump").succeeded().stderr;
    let (_, times) = said.split_once("which --time takes: ").expect(&said);
    assert!(stage.recording("dump").gaps.contains(&GapReason::BetweenWindows));
    let first = times.split([',', '\n']).next().unwrap();
    let report = stage.answer(&format!("report dump_results.rpb --time {first}"));
    assert!(!report["caveats"].to_string().contains("windows"), "{}", report["caveats"]);
    assert!(!report["caveats"].to_string().contains("far back"), "{}", report["caveats"]);
    assert!(report["found_steps"][0]["count"].as_u64() > Some(0), "{report}");
}

#[test]
fn a_trace_beside_the_agent_lacks_nothing_and_nor_does_an_agent_with_full_detail() {
    let stage = Stage::new(Rocm::main()).without_log();
    let load = Load::small_batches();
    let (mut agent, mut job) = start(&stage, &load, TINY_BUDGET);
    spend_window(&agent, &mut job);
    let tracer = stage.start_tracing(&format!("--pid {} -f rpb -o beside", job.pid()));
    job.measure("steps", 50);
    tracer.interrupt();
    assert_eq!(stage.recording("beside").complete().dispatches.len() as u64, 50 * load.kernels);

    std::fs::write(stage.path("node.toml"), format!("detail = 'full'\n{TINY_BUDGET}")).unwrap();
    agent.running.signal(rustix::process::Signal::HUP);
    agent.logged("tracing", 2);
    agent.wait_for("processes{workload=\"replay\",coverage=\"gpu_times\"", |it| it == 1.0);
    let [all, estimated] =
        ["kernels_total", "estimated_kernels_total"].map(|name| agent.metric(name));
    job.measure("steps", 50);
    agent.wait_for("kernels_total", |count| count >= all + (50 * load.kernels) as f64);
    assert_eq!(agent.metric("estimated_kernels_total"), estimated);
}

#[test]
fn a_kernel_that_hangs_between_windows_is_named_and_its_trigger_opens_one() {
    let stage = Stage::new(Rocm::main()).without_log();
    let config = format!("{TINY_BUDGET}\ntriggers.hang_after = '1s'");
    let (mut agent, mut job) = start(&stage, &Load::small_batches(), &config);
    spend_window(&agent, &mut job);
    job.measure("hang", 0);
    assert!(
        agent.logged("dumped the flight recorder", 1)["what"]
            .as_str()
            .unwrap()
            .contains("gemm<double, 8>"),
        "{}",
        agent.running.stderr()
    );
    assert!(agent.metric("oldest_unfinished_seconds") > 1.0);
    let log = agent.stop();
    let (_, after_drop) = log.split_once("dropped the probe on hipLaunchKernel").unwrap();
    assert!(after_drop.contains("restored the probe on hipLaunchKernel"), "{log}");
}

#[test]
fn a_kernel_that_faults_between_windows_is_named() {
    let stage = Stage::new(Rocm::main()).without_log().with_state();
    let (mut agent, mut job) = start(&stage, &Load::small_batches(), TINY_BUDGET);
    spend_window(&agent, &mut job);
    job.measure("fault", 0);
    let dump = agent.logged("dumped the flight recorder", 1)["path"].as_str().unwrap().to_owned();
    let crash = &stage.answer(&format!("crash {dump}"))["crashes"][0];
    assert!(crash["running"][0]["name"].to_string().contains("gemm<double, 8>"), "{crash}");
}

#[test]
fn a_thread_that_switches_too_often_is_left_for_a_while_and_the_trace_says_so() {
    let stage = Stage::new(Rocm::main()).without_log();
    let mut job = Bursts::start(&mut stage.workload_with_shim(Load::small_batches().write(&stage)));
    let mut unfollowed = |budget: &str| {
        let tracer = stage.start_tracing(&format!(
            "--pid {} --cpu --max-overhead {budget} -f rpb -o job",
            job.pid()
        ));
        job.measure("steps", 200);
        tracer.interrupt();
        let gaps = stage.recording("job").gaps.into_iter();
        Vec::from_iter(gaps.filter(|gap| matches!(gap, GapReason::CpuOverBudget { .. })))
    };
    let of_device = GapReason::CpuOverBudget { thread: "sim-device".into(), calls_rocm: false };
    assert!(unfollowed("0.001%").contains(&of_device));
    assert_eq!(unfollowed("off"), []);
}

#[test]
fn ranges_that_cost_too_much_are_left_to_windows_and_none_gets_the_end_of_another() {
    const RANGES: u64 = 3_000_000;
    let stage = Stage::new(Rocm::main()).without_log();
    let mut agent = Agent::start(&stage, "node", "");
    let mut job = Bursts::start(&mut stage.workload("@bursts"));
    job.measure("nested", RANGES);
    agent.wait_for("function_dropped{workload=\"bursts\",function=\"roctxRangePop", |it| it == 1.0);
    stage.run("dump --state-dir node --last 5m -f rpb -o dump").succeeded();
    let markers =
        Vec::from_iter(stage.recording("dump").others.into_iter().filter_map(|event| {
            if let Event::Marker(marker) = event { Some(marker) } else { None }
        }));
    assert!((100..RANGES).contains(&(markers.len() as u64)), "{}", markers.len());
    let (outer, inner): (Vec<_>, Vec<_>) = markers.iter().partition(|it| &*it.message == "all");
    assert_eq!(Vec::from_iter(outer.iter().map(|it| it.extent)), [Extent::EndUnseen]);
    let mut whole = Vec::from_iter(inner.iter().filter(|it| it.extent == Extent::Whole));
    whole.sort_by_key(|it| it.span.start);
    assert!(whole.is_sorted_by(|one, next| one.span.end() <= next.span.start));
}
