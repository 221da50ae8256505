//! Which rank holds a job up: real `torchrun` jobs, on the real RCCL and on gloo.

use end_to_end::{
    Running, pytorch,
    ranks::{self, Job, RANKS},
    readers,
};
use serde_json::json;
use testbed::pytorch::{interpreter, prefix, sources};

const STEPS: usize = 25;

#[test]
fn a_launch_matches_every_kind_of_collective_and_follows_lateness_back_along_a_pipeline() {
    let stage = ranks::stage();
    ranks::order(&stage, "stage", 1);
    let job = testbed::pytorch::ranks(RANKS).unwrap();
    Running::start(&mut stage.launcher("-f rpb -o job", &job, &format!("pipeline {STEPS}")))
        .finish()
        .succeeded();

    let matched = "SELECT name, bytes, ranks, count(*), count(DISTINCT communicator), min(ranks_seen), count(waiting_ns)
        FROM collectives WHERE gpu_ns > 0 GROUP BY 1, 2, 3";
    let row = |name, bytes: u64, ranks, each_step, communicators| {
        json!([name, bytes, ranks, each_step * STEPS, communicators, ranks, each_step * STEPS])
    };
    let expected = [
        row("allgather", 16_000, 4, 4, 1),
        row("allreduce", 1 << 20, 2, 8, 2),
        row("allreduce", 2 << 20, 2, 4, 2),
        row("recv", 1 << 20, 2, 3, 3),
        row("send", 1 << 20, 2, 3, 3),
    ];
    assert_eq!(stage.rows("job_results.rpb", matched), json!(expected));
    let peers = "SELECT DISTINCT a.bytes >> 20, a.rank, b.rank FROM collectives a JOIN collectives b USING (communicator, sequence)
        WHERE a.name = 'allreduce' AND a.rank < b.rank ORDER BY 1, 2";
    assert_eq!(
        stage.rows("job_results.rpb", peers),
        json!([[1, 0, 1], [1, 2, 3], [2, 0, 2], [2, 1, 3]])
    );
    for table in
        ["kernels", "regions", "regions_and_samples", "steps", "kernel_symbols", "coverage"]
    {
        let count = format!("SELECT count(DISTINCT rank) FROM {table}");
        assert_eq!(stage.rows("job_results.rpb", &count), json!([[RANKS]]), "{table}");
    }

    let report = stage.answer("report job_results.rpb");
    let job = &report["jobs"][0];
    assert_eq!(ranks::blamed(job).map(|(rank, _)| rank), Some(1), "{job:#}");
    assert_eq!(job["late_count"], 1, "{job:#}");
    let parts = json!({"jobs": report["jobs"], "collectives": report["collectives"]});
    testbed::promises::keep(
        "ranks",
        readers::fields(&parts)
            .into_iter()
            .filter(|it| !it.contains("caveats") && !it.contains("passed_on_to[]")),
    );
    let text = stage.run("report job_results.rpb --html job.html").succeeded().stdout;
    assert!(
        text.contains("rank 1 on ") && text.contains("because it runs more or larger kernels"),
        "{text}"
    );
    assert!(stage.read("job.html").contains("Lateness by rank and step"));
}

#[test]
fn each_planted_fault_is_named_in_a_job_that_was_running_already() {
    let stage = ranks::stage();
    let mut job = Job::start(&stage);
    for (run, fault) in ranks::FAULTS.into_iter().enumerate() {
        let verdict = job.judge(fault, run % RANKS, 30);
        assert_eq!(ranks::blamed(&verdict), Some((run % RANKS, fault)), "{verdict:#}");
    }
}

#[test]
fn a_rank_that_waits_in_gloo_waits_for_a_peer() {
    let stage = pytorch::stage().secluded();
    let job = format!(
        "-m torch.distributed.run --nproc-per-node 2 {} distributed plain 15",
        sources().join("job.py").display()
    );
    let mut tracer = stage.launcher("--cpu -f rpb -o job", &interpreter(&prefix()).unwrap(), &job);
    Running::start(tracer.env("GLOO_SOCKET_IFNAME", "lo").env("SLEEPY_RANK", "1"))
        .finish()
        .succeeded();
    let report = stage.answer("report job_results.rpb");
    assert_eq!(ranks::blamed(&report["jobs"][0]), Some((1, "sleeping")), "{:#}", report["jobs"]);
    let accounts = report["accounts"].as_array().unwrap();
    let waiting = &accounts
        .iter()
        .find(|it| it["process"].as_str().unwrap().ends_with("rank 0"))
        .unwrap()["idle_ns"];
    assert!(waiting["peer"].as_u64() > Some(15 * 25_000_000), "{waiting}");
    assert!(waiting["requests"].as_u64() < Some(25_000_000), "{waiting}");
}
