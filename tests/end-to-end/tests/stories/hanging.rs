//! `hang`: on a job that nobody was tracing, on a recording, and with the agent.

use end_to_end::{Agent, Rocm, Running, Stage, on_each_rocm, servers};
use serde_json::{Value, json};

on_each_rocm!(names_the_call_its_line_and_the_kernel_of_a_job_that_was_not_traced);

fn hang(stage: &Stage, flags: &str) -> Value {
    stage.answer(&format!("hang {flags}"))
}

fn hung(command: &mut std::process::Command) -> Running {
    let mut job = Running::start(command);
    job.wait_for_stdout("waiting");
    job
}

fn names_the_call_its_line_and_the_kernel_of_a_job_that_was_not_traced(stage: Stage) {
    let mut jobs =
        [stage.workload_with_shim("@hangs"), stage.workload("@hangs")].map(|mut it| hung(&mut it));
    let seen = hang(&stage, &format!("--pid {},{}", jobs[0].pid(), jobs[1].pid()));
    for process in seen["processes"].as_array().unwrap() {
        let [thread] = &process["threads"].as_array().unwrap()[..] else { panic!("{process:#}") };
        assert_eq!(
            [&thread["call"], &thread["is_still"]],
            [&json!("hipDeviceSynchronize"), &json!(true)]
        );
        assert!(thread["stack"].to_string().contains("hangs.cpp:11)"), "{thread:#}");
    }
    let queue = json!({
        "gpu": stage.first_gpu(), "queue": 1, "unfinished": "void model::gemm<double, 64>(job)",
        "operator": null, "module": null, "behind": 0, "for_ns": null, "is_still": true,
    });
    assert_eq!(seen["processes"][0]["queues"], json!([queue]), "{seen:#}");
    assert!(seen["processes"][1]["notes"][0].as_str().unwrap().contains("shim"));
    assert!(!jobs.iter_mut().any(Running::has_ended));
}

#[test]
fn shows_pythons_frames() {
    let stage = Stage::new(Rocm::main());
    for interpreter in ["3.10", "3.11", "3.12", "3.13"].map(testbed::python::interpreter) {
        let mut job =
            Running::paused_at(&mut stage.workload(&stage.python_line(&interpreter)), "ready");
        let seen = hang(&stage, &format!("--pid {}", job.pid()));
        let stack = seen["processes"][0]["threads"][0]["stack"].to_string();
        assert!(stack.contains("<module> (") && stack.contains("trains.py:"), "{stack}");
        job.resume();
        job.resume();
        job.finish().succeeded();
    }
}

#[test]
fn says_which_rank_has_not_reached_a_collective_and_for_how_long_the_others_have_waited() {
    let mut stage = Stage::new(Rocm::main());
    // From the fifth step, one rank stays away and another asks for twice as much.
    let mut ranks = stage.start_ranks([("9", 1), ("9 4", 1), ("9 4 2000", 1)]);
    let mut agent = Agent::start(&stage, "node", "");
    agent.wait_for("processes{workload=\"77\",coverage=\"gpu", |it| it == 3.0);
    ranks.iter_mut().for_each(Running::resume);
    ranks[1].wait_for_stdout("absent");
    servers::eventually(|| {
        (agent.metric("oldest_unfinished_seconds") > 1.0).then_some(()).ok_or("no wait")
    });
    stage.run("dump --state-dir node -f rpb -o dump").succeeded();
    for flags in ["--state-dir node", "dump_results.rpb"] {
        let seen = hang(&stage, flags);
        let pids = |list: &str| {
            json!(
                seen["collectives"][0][list]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| &it["pid"])
                    .collect::<Vec<_>>()
            )
        };
        testbed::promises::keep(
            "hang",
            end_to_end::readers::fields(&seen).into_iter().filter(|it| !it.ends_with("[]")),
        );
        let reached = [ranks[0].pid(), ranks[2].pid()];
        assert!(
            pids("reached") == json!(reached) || pids("reached") == json!([reached[1], reached[0]]),
            "{seen:#}"
        );
        assert_eq!(pids("missing"), json!([ranks[1].pid()]));
        let first = seen["processes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["pid"] == ranks[0].pid())
            .unwrap();
        let (thread, queue) = (&first["threads"][0], &first["queues"][0]);
        assert_eq!(thread["call"], "hipDeviceSynchronize");
        assert!(queue["unfinished"].as_str().unwrap().starts_with("ncclDevKernel"), "{queue}");
        let stuck = &seen["collectives"][0];
        let states = [0, 1].map(|place| &stuck["reached"][place]["state"]);
        assert_eq!(
            states,
            ["in allreduce of 4000 bytes", "in allreduce of 8000 bytes"],
            "{stuck:#}"
        );
        assert_eq!([&stuck["sequence"], &stuck["disagree"]], [&json!(5), &json!(true)]);
        assert!(
            [thread, queue].iter().all(|it| it["for_ns"].as_u64() > Some(1_000_000_000)),
            "{first:#}"
        );
    }
    let text = stage.run("hang --state-dir node").succeeded().stdout;
    assert!(text.contains("MISSING  node/rank1 rank 1") && text.contains("stay_away"), "{text}");
    // Its wait was not disturbed.
    let [_, absent, _] = ranks;
    absent.finish().succeeded();
    stage.run("hang --pid 4194303").refused(1, "4194303");
}

#[test]
fn a_gpu_that_was_stuck_before_the_agent_and_top_began_is_busy() {
    let stage = Stage::new(Rocm::main());
    let _job = hung(&mut stage.workload_with_shim("@hangs"));
    let mut agent = Agent::start(&stage, "node", "");
    agent.wait_for("gpu_busy_seconds_total", |seconds| seconds > 1.5);
    let process = &stage.answer("top --once")["processes"][0];
    assert_eq!(
        [&process["busy"], &process["kernels"][0]["short_name"]],
        [&json!(1.0), &json!("gemm")]
    );
    agent.stop();
}

#[test]
fn under_the_agent_a_stuck_job_is_busy_and_its_stack_is_whole() {
    let stage = Stage::new(Rocm::main());
    let mut agent = Agent::start(&stage, "node", "");
    let _job = hung(&mut stage.workload_with_shim("@hangs"));
    agent.wait_for("workload_busy_seconds_total", |seconds| seconds > 1.0);
    let seen = hang(&stage, "--state-dir node --comm hangs");
    let thread = &seen["processes"][0]["threads"][0];
    assert!(thread["for_ns"].as_u64() > Some(1_000_000_000), "{thread:#}");
    assert!(thread["stack"].to_string().contains("hangs.cpp:11)"), "{thread:#}");
    assert_eq!(hang(&stage, "--state-dir node --comm other")["processes"], json!([]));
    agent.stop();
}

#[test]
fn a_watchdog_learns_from_the_exit_status_whether_a_job_is_stuck() {
    let stage = Stage::new(Rocm::main());
    let judge = |job: &Running| stage.run(&format!("hang --fail-after 300ms --pid {}", job.pid()));
    assert_eq!(judge(&hung(&mut stage.workload_with_shim("@hangs"))).status.code(), Some(3));
    judge(&hung(&mut stage.workload("@hangs"))).refused(1, "cannot tell");

    let healthy = Running::paused_at(&mut stage.workload_with_shim("@steady"), "running");
    judge(&healthy).succeeded();
    healthy.signal(rustix::process::Signal::STOP);
    let stopped = judge(&healthy);
    assert!(
        stopped.status.code() == Some(3) && stopped.stdout.contains("it is stopped"),
        "{stopped:?}"
    );
    healthy.signal(rustix::process::Signal::CONT);
    judge(&healthy).succeeded();
}
