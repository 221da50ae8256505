//! The agent: its metrics, its configuration, its powers, and OTLP.

use std::fs;

use end_to_end::{
    Agent, Container, Image, Rocm, Running, Stage, device_log, readers,
    servers::{self, Prometheus},
};
use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::promises;

const STEPS: usize = 40;

/// Returns it at its last pause.
fn run_a_rank(stage: &Stage, agent: &mut Agent) -> Running {
    let mut rank = stage.start_rank(STEPS);
    agent.wait_for("processes{workload=\"77\",coverage=\"gpu_times\"", |it| it == 1.0);
    rank.resume();
    rank.wait_for_stdout("done");
    agent.wait_for("api_errors_total", |it| it == 1.0);
    agent.wait_for("kernels_total", |it| it >= 2.0 * STEPS as f64);
    rank
}

#[test]
fn prometheus_has_the_numbers_of_the_devices_log_and_the_dashboard_has_data() {
    let stage = Stage::new(Rocm::main());
    let mut agent = Agent::start(&stage, "node", "");
    let prometheus = Prometheus::start(&stage, &agent.address);
    let rank = run_a_rank(&stage, &mut agent);
    assert_eq!(servers::get(&format!("http://{}/healthz", agent.address)).unwrap(), "ok\n");
    assert!(agent.address.starts_with("127.0.0.1:"));

    fs::write(stage.path("page"), agent.page()).unwrap();
    let lint = format!("{} check metrics < page", servers::program("bin/promtool").display());
    Running::start(stage.command("sh").args(["-c", &lint])).finish().succeeded();

    let has = |series: &str, value: f64| {
        prometheus.number(&format!("sum(rocprof_bpf_{series}) == {value}"))
    };
    // The job was over between two scrapes or a few, and still none of its work is missed.
    has("api_errors_total", 1.0);
    prometheus.number("sum(increase(rocprof_bpf_api_errors_total[5m])) >= 1");
    let mut kernels = device_log::kernels(&stage, rank.pid());
    kernels.drain(..kernels.len() - 2 * STEPS);
    has("named_kernels_total{workload='77', kernel=~'.*gemm.*'}", STEPS as f64);
    let seconds = kernels.iter().map(|it| it.end - it.start).sum::<u64>() as f64 / 1e9;
    for series in ["gpu_busy", "workload_busy", "kernel"] {
        let measured = prometheus.number(&format!("sum(rocprof_bpf_{series}_seconds_total) > 0"));
        assert!((measured / seconds - 1.0).abs() < 0.01, "{series}: {measured}, not {seconds}");
    }
    let copies = device_log::copies(&stage, rank.pid());
    let copied = copies.iter().map(|it| it.bytes).filter(|it| *it == 1 << 20).sum::<u64>();
    has("copy_bytes_total{direction='host_to_device'}", copied as f64);
    has("api_errors_total{function='hipSetDevice'}", 1.0);
    has("api_call_duration_seconds_count{function='hipMemcpyAsync'}", STEPS as f64);
    has("lost_events_total", 0.0);
    prometheus.number("sum(rocprof_bpf_memory_in_use_bytes) >= 64 * 2^20");
    prometheus.number("sum(rocprof_bpf_sync_wait_seconds_total) > 0");

    promises::keep("metrics", agent.series());
    // These need another job, or another flag.
    let others = ["gpu_event", "idle_seconds", "function_dropped"];
    prometheus.each_panel(|query| !others.iter().any(|word| query.contains(word)));
    agent.stop();
}

#[test]
fn metrics_only_mode_counts_calls_and_records_nothing() {
    let stage = Stage::new(Rocm::main());
    let mut agent = Agent::start(&stage, "node", "metrics.only = true");
    let _rank = run_a_rank(&stage, &mut agent);
    let mut calls = Running::paused_at(&mut stage.workload("@calls 500 2"), "ready");
    agent.wait_for("processes{workload=\"calls\"", |it| it == 1.0);
    calls.resume();
    calls.finish().succeeded();
    let count = "api_call_duration_seconds_count{workload=\"calls\",function=\"hipSetDevice\"";
    agent.wait_for(count, |it| it == 1000.0);
    assert!(!stage.path("node/ring").exists());
    stage.run("dump --state-dir node").refused(1, "metrics-only");
}

#[test]
fn series_are_bounded_and_expire_and_a_reload_changes_all_or_nothing() {
    let stage = Stage::new(Rocm::main());
    let mut agent = Agent::start(&stage, "node", "metrics.max_series = 2");
    let rank = run_a_rank(&stage, &mut agent);
    assert_eq!(agent.page().matches("\nrocprof_bpf_api_errors_total{").count(), 3);
    rank.finish().succeeded();

    let reload = |agent: &mut Agent, text: &str, answer| {
        fs::write(stage.path("node.toml"), text).unwrap();
        agent.running.signal(Signal::HUP);
        agent.logged(answer, 1)
    };
    let refusal = reload(&mut agent, "\n[metrics]\nexpire = '1s'", "keeping the old configuration");
    assert!(
        refusal["error"].as_str().unwrap().contains("line 3: unknown field `expire`"),
        "{refusal}"
    );
    let as_saved =
        "\u{feff}trace_flags = ['--comm', 'calls']\r\n\r\n[metrics]\r\nexpire_after = '1s'\r\n";
    reload(&mut agent, as_saved, "reloaded");
    agent.logged("tracing", 2);
    agent.wait_for("kernels_total", |it| it == 0.0);
    stage.run("agent --listen 0 --state-dir node").refused(1, "another agent");
    agent.stop();
}

#[test]
fn with_five_capabilities_it_sends_a_pods_spans_over_tls_and_never_logs_a_token() {
    let (stage, port) = (Stage::new(Rocm::main()), servers::free_port());
    let certify = "req -x509 -newkey ed25519 -nodes -keyout server.key -out server.pem -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    Running::start(stage.command("openssl").args(certify.split_whitespace())).finish().succeeded();
    for (name, text) in [("expected-token", "hunter3"), ("token", "hunter2\n"), ("spans.json", "")]
    {
        fs::write(stage.path(name), text).unwrap();
    }
    let mut server =
        Running::start(&mut readers::python(&stage, "otlp_server.py", &port.to_string()));
    server.wait_for_stdout("listening");
    let image = Image::new(&stage, Rocm::main());
    let config = format!(
        "[otlp]\nurl = 'https://127.0.0.1:{port}'\nca_file = 'server.pem'\ncredentials_file = 'token'\ninterval = '1s'"
    );
    let mut agent = Agent::start(&stage, "node", &config);
    // Its first start has put the shim in the cache, and probed it before any process loads it.
    assert!(
        agent.running.stderr().contains("librocprof-bpf-shim.so"),
        "{}",
        agent.running.stderr()
    );
    let status = fs::read_to_string(format!("/proc/{}/status", agent.running.pid())).unwrap();
    let kept = status.lines().find_map(|it| it.strip_prefix("CapPrm:\t")).unwrap();
    let paranoia: i32 =
        fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse().unwrap();
    assert_eq!(u64::from_str_radix(kept, 16).unwrap().count_ones(), 5 + u32::from(paranoia > 2));

    let mut pod = Container::new(&stage, "runc", "first", &image, "@streams 2");
    pod.config["annotations"] = json!({
        "io.kubernetes.cri.container-name": "trainer", "io.kubernetes.cri.sandbox-name": "llm-0",
        "io.kubernetes.cri.sandbox-namespace": "ml", "io.kubernetes.cri.image-name": "rocm/vllm:v1",
    });
    pod.config["process"]["user"] = json!({"uid": 65534, "gid": 65534});
    let cgroup = format!(":/{}", pod.id);
    let mut pod = pod.start_paused();
    let mut marker = Running::paused_at(&mut stage.workload("@old_markers"), "ready");
    agent.wait_for("processes{workload=\"old_markers\"", |it| it == 1.0);
    agent.wait_for("processes{workload=\"ml/llm\",coverage=\"gpu_times\"", |it| it == 1.0);
    pod.resume();
    marker.resume();
    [pod, marker].into_iter().for_each(|it| drop(it.finish().succeeded()));
    assert!(agent.logged("cannot deliver: spooling", 1)["error"].as_str().unwrap().contains("401"));
    fs::write(stage.path("token"), "hunter3\r\n").unwrap();
    agent.logged("delivering again", 1);
    agent.wait_for("outlet_up", |it| it == 1.0);
    promises::keep(
        "outlet-metrics",
        agent.series().into_iter().filter(|it| it.ends_with("outlet")),
    );
    assert!(!agent.stop().contains("hunter"));

    let spans: Vec<Value> =
        stage.read("spans.json").lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    promises::keep(
        "otlp",
        readers::fields(&json!(spans))
            .into_iter()
            .filter(|it| !it.contains("argument") && !it.contains("caveat")),
    );
    let of_pod = spans.iter().filter(|it| it["k8s.pod.name"] == "llm-0");
    let kernels: Vec<_> =
        of_pod.filter(|it| it["name"].as_str().unwrap().contains("gemm")).collect();
    assert_eq!(kernels.len(), 16);
    for kernel in kernels {
        let call = spans.iter().find(|it| it["span_id"] == kernel["parent_span_id"]).unwrap();
        assert_eq!(
            [&call["name"], &call["trace_id"]],
            [&json!("hipLaunchKernel"), &kernel["trace_id"]]
        );
        let place =
            ["host.name", "k8s.namespace.name", "k8s.container.name"].map(|key| &kernel[key]);
        assert_eq!(place, ["node", "ml", "trainer"]);
        let keys = ["container.image.name", "container.image.tags", "process.executable.name"];
        assert_eq!(json!(keys.map(|key| &kernel[key])), json!(["rocm/vllm", ["v1"], "streams"]));
        let line = kernel["process.linux.cgroup"].as_str().unwrap();
        assert!(line.ends_with(&cgroup) && line.matches(':').count() == 2, "{line}");
        assert!(
            kernel["container.id"].is_string() && call["start"].as_u64() < kernel["start"].as_u64()
        );
    }
    assert!(spans.iter().any(|it| it["rocprof.kind"] == "marker"));
}
