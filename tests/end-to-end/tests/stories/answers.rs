//! `report`, `diff`, `query`, `open` and the agent, on real applications.

use end_to_end::{
    Agent, Rocm, Running, Stage,
    llama::{LlamaServer, bench},
    readers, servers,
};
use serde_json::{Value, json};
use testbed::{
    applications::{self, LLAMA_ROCM, TINYGRAD_ROCM},
    paths, promises,
};

const TOKENS: &str = "-p 0 -n 48 -r 4";

fn query(stage: &Stage, flags: &str, sql: &str) -> end_to_end::Finished {
    Running::start(stage.tracer(&format!("query {flags}")).arg(sql)).finish()
}

fn kinds(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap()).collect()
}

#[test]
fn llama_benchs_tokens_are_its_steps_and_the_advice_fits_a_job_of_graphs() {
    let stage = Stage::new(LLAMA_ROCM);
    bench(&stage, "-o run", TOKENS, &[]);
    let report = stage.answer("report run_results.rpb");
    let launches = stage.recording("run").calls_to("hipGraphLaunch").len();
    // Its layers are split between the two GPUs.
    let [first, second] = &report["graphs"].as_array().unwrap()[..] else { panic!("{report:#}") };
    let of_both = |key: &str| first[key].as_u64().unwrap() + second[key].as_u64().unwrap();
    assert_eq!(of_both("launches"), launches as u64);
    assert!(first["busy_ns"].as_u64() < first["span"]["total_ns"].as_u64());
    let steps = &report["found_steps"][0];
    let counted = ["count", "warm_up_steps", "pause_count"].map(|it| steps[it].as_u64().unwrap());
    // One token warms the model up, and the last step has no time.
    assert_eq!(counted.iter().sum::<u64>(), 48 * 4, "{steps:#}");
    let usual = &steps["contents"];
    assert_eq!([&usual["graph_launches"], &usual["kernels"]], [2, of_both("kernels")]);
    assert!(usual["copies"].as_u64() > Some(0) && usual["waits"].as_u64() > Some(0));
    let fields = |key: &str| readers::fields(&json!({key: report[key]}));
    let promised = [fields("graphs"), fields("found_steps")].concat().into_iter();
    promises::keep(
        "report-steps",
        promised.filter(|it| !it.contains("outliers[]") && !it.contains("pauses[]")),
    );

    let settled = stage.answer("report run_results.rpb --step 10..");
    assert!(
        settled["accounts"][0]["length_ns"].as_u64() < report["accounts"][0]["length_ns"].as_u64()
    );
    assert!(
        !kinds(&settled).contains(&"launch_bound") && !kinds(&settled).contains(&"ignored_errors")
    );

    let text = stage.run("report run_results.rpb").succeeded().stdout;
    assert!(
        text.contains(&format!("A usual step: 2 graphs of {} kernels", of_both("kernels"))),
        "{text}"
    );
    assert!(
        text.contains("  rms_norm_f32\n") && text.contains("more, which --all lists"),
        "{text}"
    );
    let whole = stage.run("report run_results.rpb --all --whole-names").succeeded().stdout;
    assert!(whole.contains("void rms_norm_f32<") && !whole.contains("which --all"), "{whole}");
}

#[test]
fn the_pages_tables_sort_and_filter_and_its_timeline_zooms() {
    let stage = Stage::new(LLAMA_ROCM);
    bench(&stage, "-f rpb -o run", "-p 0 -n 32 -r 2", &[]);
    stage.run("report run_results.rpb --html page.html").succeeded();
    let seen = Running::start(&mut readers::python(&stage, "page_controls.py", "page.html"));
    let seen: Value = serde_json::from_str(&seen.finish().succeeded().stdout).unwrap();
    let cells =
        |key: &str| serde_json::from_value::<Vec<String>>(seen["kernels"][key].clone()).unwrap();
    let counts = |key| cells(key).iter().map(|count| count.parse().unwrap()).collect::<Vec<u64>>();
    assert!(counts("counts_up").is_sorted() && counts("counts_down").iter().rev().is_sorted());
    assert!(counts("counts_up")[0] < counts("counts_down")[0]);
    let filtered = cells("filtered");
    assert!(!filtered.is_empty() && filtered.iter().all(|name| name.starts_with("rope")), "{seen}");

    let zooms = &seen["zooms"];
    let seconds = |state: usize, end: usize| -> f64 {
        zooms[state][end].as_str().unwrap().trim_end_matches(" s").parse().unwrap()
    };
    let shares = [0, 1].map(|end| (100.0 * seconds(1, end) / seconds(0, 1)).round());
    assert!((shares[0] - 50.0).abs() < 2.0 && (shares[1] - 75.0).abs() < 2.0, "{shares:?}");
    assert!(zooms[1][2] != zooms[0][2] && zooms[2] == zooms[0]);
    assert_eq!(seen["problems"], json!([]));
}

#[test]
fn tinygrads_iterations_are_its_steps_and_compiling_is_its_warm_up() {
    let stage = Stage::new(TINYGRAD_ROCM);
    let mut command = stage.launcher("-f rpb -o run", &applications::tinygrad().unwrap(), "12");
    Running::start(&mut command).finish().succeeded();
    let report = stage.answer("report run_results.rpb");
    let steps = &report["found_steps"][0];
    let warm_up = steps["warm_up_steps"].as_u64().unwrap();
    assert_eq!(steps["count"].as_u64().unwrap() + warm_up, 11, "{steps:#}");
    assert!(kinds(&report).contains(&"warm_up"), "{:#}", report["findings"]);
}

#[test]
fn diff_fails_on_llama_without_flash_attention_with_twice_the_work_and_with_no_gpu_times() {
    let mut stage = Stage::new(LLAMA_ROCM).without_log();
    stage.gpus = testbed::Gpus::Mi60(1);
    let gate = |before: &str, after: &str| {
        stage.run(&format!("diff {before}_results.rpb {after}_results.rpb --fail-over 5%"))
    };
    bench(&stage, "-f rpb -o 0", &format!("{TOKENS} -fa 1"), &[]);
    bench(&stage, "-f rpb -o plain", &format!("{TOKENS} -fa 0"), &[]);
    let said = gate("0", "plain");
    assert!(said.stdout.contains("gone") && said.stdout.contains("soft_max_f32"), "{said:?}");
    said.refused(3, "GPU time of a step");
    stage.run("diff 0_results.rpb plain_results.rpb --html diff.html").succeeded();
    assert!(stage.read("diff.html").contains("flash_attn_combine_results"));

    bench(&stage, "-f rpb -o twice", "-p 0 -n 48 -r 8 -fa 1", &[]);
    gate("0", "twice").refused(3, "GPU time of the run");
    bench(&stage, "--hip-runtime-trace -f rpb -o blind", &format!("{TOKENS} -fa 1"), &[]);
    gate("0", "blind").refused(1, "the second run has no GPU times");
}

#[test]
fn the_agent_names_what_it_drops_of_llama_server_and_counts_its_steps() {
    let stage = Stage::new(LLAMA_ROCM).without_log();
    let mut server = LlamaServer::start(&stage, |command| command);
    let mut agent =
        Agent::start(&stage, "node", "detail = 'full'\ntrace_flags = ['--max-overhead', '0.1%']");
    let dropped = "function_dropped{workload=\"llama-server\",function=\"hipStreamSynchronize\"}";
    servers::eventually(|| {
        server.complete(32);
        (agent.metric(dropped) == 1.0).then_some(()).ok_or_else(|| agent.page())
    });
    assert!(!agent.page().contains("sync_wait_seconds_total{"), "{}", agent.page());
    servers::Prometheus::start(&stage, &agent.address)
        .each_panel(|query| query.contains("function_dropped"));

    let steps_before = agent.metric("steps_total");
    let since = std::time::Instant::now();
    server.complete(100);
    agent.wait_for("steps_total", |steps| steps > steps_before + 90.0);
    let mean = agent.metric("step_seconds_total") / agent.metric("steps_total");
    // The kernels of one token take this long, whatever else the host does.
    assert!(mean > 0.0002, "{mean}");

    let last = since.elapsed().as_millis();
    stage
        .run(&format!(
            "dump --state-dir node --last {last}ms --process llama-server -f rpb -o dump"
        ))
        .succeeded();
    let report = stage.answer("report dump_results.rpb");
    let uses = &report["accounts"][0]["uses_ns"];
    assert!(uses["nothing_launched"] == 0 && uses["unseen"].as_u64() > Some(0), "{uses}");
    assert!(!kinds(&report).contains(&"host_elsewhere"));
    stage.run("dump --state-dir node --gpu 7").refused(1, "--gpu 7 matches nothing");
    agent.stop();
}

#[test]
fn each_query_of_the_manual_gives_rows() {
    let stage = Stage::new(Rocm::main());
    stage.run("--stacks -f rpb -o run -- @streams 8 1").succeeded();
    stage.run("--stacks -f rpb -o steps -- @faults steps").succeeded();
    let manual = std::fs::read_to_string(paths::root().join("docs/queries.md")).unwrap();
    let queries = manual.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let queries: Vec<_> = queries.collect();
    assert_eq!(queries.len(), 10);
    for sql in queries {
        let recording = if sql.contains("FROM steps") { "steps" } else { "run" };
        let rows =
            query(&stage, &format!("{recording}_results.rpb --json"), sql).succeeded().stdout;
        let rows: Vec<serde_json::Map<_, _>> = serde_json::from_str(&rows).unwrap();
        assert!(rows.iter().any(|row| !row.values().any(Value::is_null)), "{sql}: {rows:?}");
    }

    let counted = "SELECT name, count(*) AS n, '=1' AS f FROM kernels WHERE name LIKE '%gemm%'";
    let csv = query(&stage, "steps_results.rpb --csv", counted);
    let whole = "\"name\",\"n\",\"f\"\n\"void model::gemm<float, 64>(job)\",30,\"'=1\"\n";
    assert_eq!(csv.succeeded().stdout, whole);
    let mut of_one = stage.tracer("query steps_results.rpb --marker");
    let table = Running::start(of_one.args(["step 7", counted])).finish().succeeded().stdout;
    assert_eq!(table, "name  n  f\ngemm  1  =1\n");
    query(&stage, "steps_results.rpb", "DROP TABLE kernels").refused(2, "readonly");
    query(&stage, "steps_results.rpb", "SELECT * FROM kernel").refused(2, "no such table");
    query(&stage, "steps_results.rpb --marker x", counted).refused(1, "the recording has step #");

    stage.run("convert steps_results.rpb --step 3..7 -f rpb csv").succeeded();
    let names = readers::csv(&stage, "steps-part_kernel_trace.csv");
    assert_eq!(names.iter().filter(|row| row["Kernel_Name"].contains("gemm")).count(), 5);
    assert_eq!(stage.answer("report steps-part_results.rpb")["is_filtered"], true);
    assert_eq!(stage.answer("report steps_results.rpb")["is_filtered"], false);
}

#[test]
fn a_launch_through_a_shell_keeps_a_recording_that_open_shows_in_perfetto() {
    let stage = Stage::new(Rocm::main());
    let mut launch = stage.tracer("-o %tag% -- sh -c");
    Running::start(launch.arg(format!("env A=1 {}; true", stage.program("hello"))))
        .finish()
        .succeeded();
    let mut written = stage.list(".");
    written.retain(|name| name.contains("results"));
    assert_eq!(written, ["hello_results.pftrace", "hello_results.rpb"]);

    let mut open = Running::start(&mut stage.tracer("open hello_results.rpb --port 0"));
    open.wait_for_stdout("https://");
    let said = open.stderr();
    let port = said.split("-L 9001:127.0.0.1:").nth(1).unwrap().split(' ').next().unwrap();
    let mut browser = readers::python(&stage, "opened_trace.py", open.stdout().trim());
    let seen = Running::start(browser.arg(port)).finish().succeeded().stdout;
    assert_eq!(seen.trim(), format!("[[{}]]", stage.recording("hello").dispatches.len()));
    assert!(servers::get(&format!("http://127.0.0.1:{port}/trace.pftrace")).is_err());
    stage.run(&format!("open hello_results.rpb --port {port}")).refused(1, "give --port 0");
    open.interrupt();
}
