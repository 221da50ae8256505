//! Traces of real models on real GPUs, beside TraceLens's results for them.

use std::{collections::BTreeMap, path::PathBuf};

use end_to_end::{Rocm, Stage, readers};
use serde_json::Value;

const TOLERANCE: f64 = 0.005;

fn folder() -> PathBuf {
    std::env::var_os("HARDWARE_SAMPLES").expect("run cargo xtask test-samples FOLDER").into()
}

fn sample(name: &str) -> String {
    folder().join(name).display().to_string()
}

fn with_results() -> Vec<String> {
    let folders = folder().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let found: Vec<_> = folders
        .filter(|path| path.join("ops_summary.csv").exists())
        .map(|path| path.display().to_string())
        .collect();
    assert!(!found.is_empty());
    found
}

fn is_near(own: f64, theirs: f64) -> bool {
    (own - theirs).abs() <= TOLERANCE * theirs
}

fn check_operators(stage: &Stage, sample: &str, recording: &str) {
    let mut theirs = BTreeMap::<String, f64>::new();
    for row in readers::csv(stage, &format!("{sample}/ops_summary.csv")) {
        *theirs.entry(row["name"].clone()).or_default() +=
            row["total_direct_kernel_time_sum"].parse::<f64>().unwrap();
    }
    // TraceLens leaves out collectives, and the fills to which a trace has no arrow.
    let sql = "SELECT name, sum(gpu_ns) / 1e3,
        (SELECT total(duration) / 1e3 FROM operator_work w WHERE w.operator = o.name AND w.name LIKE 'Memset%')
        FROM operators o WHERE collective IS NULL GROUP BY name HAVING sum(gpu_ns) > 0";
    let own: Vec<(String, f64, f64)> = serde_json::from_value(stage.rows(recording, sql)).unwrap();
    assert!(own.iter().map(|(name, ..)| name).eq(theirs.keys()), "{sample}: {own:?}");
    for (name, time, in_fills) in own {
        assert!(
            is_near(time, theirs[&name]) || is_near(time - in_fills, theirs[&name]),
            "{sample} {name}: {time}"
        );
    }
}

fn check_gemms(stage: &Stage, sample: &str, recording: &str) {
    // By name and FLOPs, the sum of the calls' TFLOP/s. A wrapper's row only repeats its GEMM's.
    let mut theirs = BTreeMap::<_, f64>::new();
    for row in readers::csv(stage, &format!("{sample}/GEMM.csv"))
        .iter()
        .filter(|row| row["name"].starts_with("aten::"))
    {
        let number = |column: &str| row[column].parse::<f64>().unwrap();
        let sum = theirs
            .entry((row["name"].clone(), (number("GFLOPS_first") * 1e9).round() as u64))
            .or_default();
        *sum += number("name_count") * number("TFLOPS/s_mean");
    }
    let sql = "SELECT name, flops, sum(flops / 1e3 / gpu_ns) FROM operators WHERE name LIKE '%mm' AND gpu_ns > 0 GROUP BY 1, 2";
    let own: Vec<(String, u64, f64)> = serde_json::from_value(stage.rows(recording, sql)).unwrap();
    assert_eq!(own.len(), theirs.len(), "{sample}");
    for (name, flops, sum) in own {
        assert!(is_near(sum, theirs[&(name, flops)]), "{sample} {flops}");
    }
}

#[test]
fn operators_and_gemms_agree_with_tracelens() {
    let stage = Stage::new(Rocm::main());
    for sample in with_results() {
        stage.run(&format!("convert {sample} -f rpb -o sample")).succeeded();
        check_operators(&stage, &sample, "sample_results.rpb");
        check_gemms(&stage, &sample, "sample_results.rpb");
    }
}

#[test]
fn each_has_its_own_steps_and_its_known_finding() {
    let stage = Stage::new(Rocm::main());
    for (name, steps, finding) in [
        ("qwen-mi300x", 1..=1, "elementwise_runs"),
        ("qwen-h100", 1..=1, "elementwise_runs"),
        ("vllm-decode", 1..=1, "hot_kernels"),
        ("resnet-ddp-mi300x", 3..=3, "layout_changes"),
        ("training-mi350x", 48..=50, "exposed_collectives"),
    ] {
        let report = stage.answer(&format!("report {}", sample(name)));
        let [found] = &report["found_steps"].as_array().unwrap()[..] else { panic!("{name}") };
        assert!(steps.contains(&found["count"].as_u64().unwrap()), "{name}: {}", found["count"]);
        let findings = report["findings"].as_array().unwrap();
        assert!(findings.iter().any(|found| found["kind"] == finding), "{name}");
        assert!(
            findings.iter().filter_map(|found| found["share"].as_f64()).sum::<f64>() <= 1.0,
            "{name}"
        );
        assert!(!report["caveats"].to_string().contains("could not be read"), "{name}");
    }
}

#[test]
fn a_slow_all_reduce_is_called_poor_and_one_rank_is_said_not_to_tell_why() {
    let report = Stage::new(Rocm::main())
        .run(&format!("report {}", sample("resnet-ddp-mi300x")))
        .succeeded()
        .stdout;
    assert!(report.contains("The allreduce of 16.8 MiB is poor"), "{report}");
    assert!(report.contains("cannot tell waiting for a peer from a slow link"), "{report}");
}

#[test]
fn two_kinds_of_gpu_are_compared_by_operator() {
    let diff = Stage::new(Rocm::main()).answer(&format!(
        "diff {} {}",
        sample("qwen-h100"),
        sample("qwen-mi300x")
    ));
    let is_slower = |name: &str| {
        let row: &Value =
            diff["operators"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
        row["after_ns"].as_u64() > row["before_ns"].as_u64()
    };
    assert_eq!(["aten::mm", "aten::mul"].map(is_slower), [true, false]);
}
