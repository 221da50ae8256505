//! Planted faults, explained from a launch without root and from the agent's dump.

use std::os::unix::process::ExitStatusExt;

use end_to_end::{Agent, Finished, Rocm, Running, Stage, readers};
use serde_json::{Value, json};
use testbed::promises;

const MIB: u64 = 1 << 20;
const MISTAKES: [&str; 8] =
    ["freed", "pooled", "unmapped", "overrun", "wild", "graph", "streams", "aperture"];

fn has_frame(place: &Value, function: &str) -> bool {
    place["stack"]
        .as_array()
        .unwrap()
        .iter()
        .any(|it| it["function"].as_str().unwrap().contains(function))
}

fn names(suspects: &Value) -> Vec<&str> {
    suspects.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}

fn check_memory(how: &str, crash: &Value) {
    let memory = &crash["memory"][0];
    let (allocator, releaser) = match how {
        "wild" | "streams" => {
            assert_eq!(
                [&crash["address"], &crash["knows_all_memory"]],
                [&json!(0x1234_5678_9000u64), &json!(true)]
            );
            return assert_eq!(crash["memory"], json!([]));
        }
        "aperture" => return,
        "pooled" => ("hipMallocAsync", "hipFreeAsync"),
        "unmapped" => ("hipMemMap", "hipMemUnmap"),
        _ => ("hipMalloc", "hipFree"),
    };
    let allocated = &memory["allocated"];
    assert_eq!(
        [&memory["bytes"], &allocated["call"], &allocated["marker"]],
        [&json!(6 * MIB), &json!(allocator), &json!("load")],
        "{crash:#}"
    );
    assert!(has_frame(allocated, "make_weights"), "{crash:#}");
    let found = json!([
        memory["relation"],
        memory["offset"],
        memory["freed"]["call"],
        memory["freed"]["marker"]
    ]);
    if how == "overrun" {
        return assert_eq!(found, json!(["past_end", 0, null, null]));
    }
    // The driver gives the page, and a pool's memory need not begin at one.
    let offset = 8192 - memory["address"].as_u64().unwrap() % 4096;
    assert_eq!(found, json!(["inside", offset, releaser, "unload"]));
    assert!(has_frame(&memory["freed"], "drop_weights"), "{crash:#}");
}

fn check_fault(how: &str, crash: &Value) {
    let cause = if how == "aperture" { "queue_error" } else { "memory_fault" };
    assert_eq!([&crash["cause"], &crash["gpu"]], [cause, "0000:43:00.0"], "{crash:#}");
    check_memory(how, crash);
    let (running, queued): (&[_], _) = match how {
        "streams" => (&["model::softmax(job, float)", "culprit(job)"], 4),
        _ => (&["culprit(job)"], 3),
    };
    assert_eq!(
        (&names(&crash["running"])[..], &crash["queued_count"]),
        (running, &json!(queued)),
        "{crash:#}"
    );
    let culprit = &crash["running"][running.len() - 1];
    assert_eq!(culprit["marker"], "forward");
    assert!(has_frame(culprit, if how == "graph" { "replay" } else { "step" }), "{crash:#}");
    let graph = &culprit["graph"];
    let expected = if how == "graph" { json!([3, 3, 6]) } else { json!([null, null, null]) };
    assert_eq!(json!([graph["launch"], graph["node"], graph["nodes"]]), expected);
}

fn check_exhaustion(crash: &Value, neighbour: u32) {
    let lack = &crash["out_of_memory"];
    let asked = json!([
        crash["cause"],
        lack["asked_bytes"],
        lack["asked"]["call"],
        lack["asked"]["marker"],
        lack["total_bytes"]
    ]);
    assert_eq!(
        asked,
        json!(["out_of_memory", 512 * MIB, "hipMalloc", "batch", 1024 * MIB]),
        "{crash:#}"
    );
    let held = |index: usize| {
        json!([
            lack["held"][index]["marker"],
            lack["held"][index]["count"],
            lack["held"][index]["bytes"]
        ])
    };
    let cache = (0..4).find(|index| held(*index) == json!(["cache", 4, 128 * MIB]));
    assert!(
        cache.is_some() && (0..4).any(|index| held(index) == json!(["load", 1, 6 * MIB])),
        "{crash:#}"
    );
    let [other] = &lack["neighbours"].as_array().unwrap()[..] else { panic!("{crash:#}") };
    assert_eq!(json!([other["pid"], other["name"]]), json!([neighbour, "crashes"]));
    assert!(other["bytes"].as_u64().unwrap() >= 600 * MIB);
}

/// How it ended, and what ROCm and the job said, without the addresses.
fn ending(run: &Finished) -> impl PartialEq + std::fmt::Debug {
    let says = |words| run.stderr.contains(words);
    (
        run.status.code(),
        run.status.signal(),
        run.stdout.lines().count(),
        run.stdout.lines().last().map(String::from),
        says("Memory access fault by GPU"),
        says("aborting with error"),
    )
}

fn only_crash(stage: &Stage, path: &str) -> Value {
    let answer = stage.answer(&format!("crash {path}"));
    let [crash] = &answer["crashes"].as_array().unwrap()[..] else { panic!("{answer:#}") };
    crash.clone()
}

/// The device keeps the files of processes that have ended, and the driver does not.
fn forget_processes(stage: &Stage) {
    for entry in stage.path("state/sys/class/kfd/kfd/proc").read_dir().unwrap() {
        std::fs::remove_dir_all(entry.unwrap().path()).unwrap();
    }
}

fn in_launches(rocm: Rocm) {
    let stage = Stage::new(rocm).with_state().unprivileged().through("/usr/bin/prlimit --core=0");
    let mut all = Vec::new();
    for how in MISTAKES {
        let alone = Running::start(&mut stage.workload(&format!("@crashes {how}"))).finish();
        let traced = stage.run(&format!("--stacks -o {how} -- @crashes {how}"));
        assert_eq!(ending(&traced), ending(&alone), "{traced:?}");
        assert!(!alone.status.success(), "{alone:?}");
        let path = format!("{how}_results.rpb");
        let text = stage.run(&format!("crash {path}")).succeeded().stdout;
        assert!(traced.stderr.contains(&text) && text.contains("culprit(job)"), "{traced:?}");
        check_fault(how, all.push_mut(only_crash(&stage, &path)));
    }
    forget_processes(&stage);
    let neighbour = Running::paused_at(&mut stage.workload("@crashes hold"), "ready");
    let full = stage.run("--stacks -o full -- @crashes full");
    assert!(
        full.status.code() == Some(3) && full.stderr.contains("It asked for 512 MiB"),
        "{full:?}"
    );
    check_exhaustion(all.push_mut(only_crash(&stage, "full_results.rpb")), neighbour.pid());
    let copes = stage.run("-o copes -- @crashes copes").succeeded();
    assert!(
        copes.stdout.contains("returned 2") && !copes.stderr.contains("asked for"),
        "{copes:?}"
    );
    if rocm == Rocm::main() {
        let fields = readers::fields(&json!(all)).into_iter();
        promises::keep(
            "crash",
            fields.filter(|field| !field.contains("stack") && !field.contains("threads")),
        );
    }
}

fn in_dumps(rocm: Rocm) {
    let stage = Stage::new(rocm).with_state().through("prlimit --core=0");
    let config = "trace_flags = ['--stacks']\n[triggers]\nmin_interval = '0s'\nlast = '500ms'";
    let mut agent = Agent::start(&stage, "node", config);
    let mut dumps = 0;
    let mut explained = |how: &str, trigger: &str, agent: &mut Agent| {
        let mut job =
            Running::paused_at(&mut stage.workload_with_shim(&format!("@crashes {how}")), "ready");
        agent.wait_for("processes{workload=\"crashes\",coverage=\"gpu_times\"", |it| it == 1.0);
        job.resume();
        job.wait_for_stdout("loaded");
        if how == "freed" {
            // The allocation is then older than all that the dump holds.
            std::thread::sleep(std::time::Duration::from_secs(2));
        }
        job.finish();
        dumps += 1;
        let dump = agent.logged("dumped the flight recorder", dumps);
        let path = dump["path"].as_str().unwrap();
        let text = stage.read(&path.replace(".rpb", ".txt"));
        let logged = agent.logged("explained a crash", dumps)["explanation"].clone();
        assert!(logged.as_str().unwrap().split(" | ").eq(text.lines().map(str::trim)), "{logged}");
        assert_eq!(dump["trigger"], trigger);
        if how == "freed" {
            assert!(
                end_to_end::Recording::read(&stage.path(path)).calls_to("hipMalloc").is_empty()
            );
        }
        agent.wait_for("processes{workload=\"crashes\",coverage=\"gpu_times\"", |it| it == 0.0);
        only_crash(&stage, path)
    };
    for how in ["freed", "overrun", "wild", "graph"] {
        check_fault(how, &explained(how, "fault", &mut agent));
    }
    forget_processes(&stage);
    let neighbour = Running::paused_at(&mut stage.workload("@crashes hold"), "ready");
    check_exhaustion(&explained("full", "out-of-memory", &mut agent), neighbour.pid());
    assert_eq!(
        agent.metric("gpu_events_total{gpu=\"0000:43:00.0\",workload=\"crashes\",event=\"fault\""),
        4.0
    );
    assert_eq!(agent.metric("dumps_suppressed_total"), 0.0);
}

#[test]
fn launches_on_the_main_rocm() {
    in_launches(Rocm::main());
}

#[test]
fn launches_on_rocm_6_3() {
    in_launches(Rocm::V6_3);
}

#[test]
fn dumps_on_the_main_rocm() {
    in_dumps(Rocm::main());
}

#[test]
fn dumps_on_rocm_6_3() {
    in_dumps(Rocm::V6_3);
}

#[test]
fn a_signal_gives_the_last_calls_and_a_polite_one_is_not_called_a_crash() {
    let stage = Stage::new(Rocm::main()).through("prlimit --core=0");
    let run = stage.run("-o segv -- @dies 11");
    assert!(run.stderr.contains("ended by signal 11"), "{run:?}");
    let crash = only_crash(&stage, "segv_results.rpb");
    let calls = crash["threads"][0]["calls"].as_array().unwrap();
    let last = json!([crash["cause"], calls[3]["name"], calls[4]["name"]]);
    assert_eq!(last, json!(["signal", "hipLaunchKernel", "hipMemcpyAsync"]));
    assert_eq!(
        (names(&crash["running"]), &crash["queued_count"]),
        (vec!["model::softmax(job, float)"], &json!(21))
    );

    assert!(!stage.run("-o term -- @dies 15").stderr.contains("ended by"));
    assert_eq!(only_crash(&stage, "term_results.rpb")["cause"], "exit");
    stage.run("-o fine -- @hello").succeeded();
    assert!(stage.run("crash fine_results.rpb").succeeded().stdout.starts_with("No process"));
}
