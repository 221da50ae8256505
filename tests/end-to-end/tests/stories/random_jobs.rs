//! Programs that a seed makes up end the same however they are traced, and each trace is the truth.

use std::ops::Range;

use end_to_end::{Rocm, Running, Stage, device_log};

fn check_trace(stage: &Stage, name: &str) {
    let trace = stage.recording(name).complete();
    device_log::assert_equals(stage, &trace, trace.only_pid());
}

/// Odd seeds get the awkward device. Of each four, two have the shim injected halfway.
fn run_every_way(rocm: Rocm, seed: u64) {
    let stage = if seed % 2 == 1 { Stage::new(rocm).awkward() } else { Stage::new(rocm) };
    let line = format!("@random_job {seed}");
    let untraced = Running::start(&mut stage.workload(&line)).finish();
    assert!(untraced.status.success(), "it fails untraced: {untraced:?}");

    let dormant = Running::start(&mut stage.workload_with_shim(&line)).finish().succeeded();
    assert_eq!(dormant.stdout, untraced.stdout);

    let launched = stage.run(&format!("-f rpb -o launched -- {line}")).succeeded();
    assert_eq!(launched.stdout, untraced.stdout);
    check_trace(&stage, "launched");

    let (mut command, flag) = match seed % 4 {
        0 | 1 => (stage.workload_with_shim(&line), ""),
        _ => (stage.workload(&line), "--inject"),
    };
    let job = Running::paused_at(&mut command, "halfway");
    let flags = format!("--pid {} {flag} --max-overhead 99% -f rpb -o late", job.pid());
    let tracer = stage.start_tracing(&flags);
    assert_eq!(job.finish().succeeded().stdout, format!("halfway\n{}", untraced.stdout));
    tracer.finish().succeeded();
    check_trace(&stage, "late");
}

/// `TEST_SEEDS=FIRST..END` chooses others than the `usual` ones.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("TEST_SEEDS") else { return usual };
    let (first, end) = seeds.split_once("..").expect("TEST_SEEDS is such as 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn each_seeded_program_ends_the_same_and_its_trace_equals_the_devices_log() {
    let mut failed = Vec::new();
    for seed in seeds(0..12) {
        if std::panic::catch_unwind(|| run_every_way(Rocm::main(), seed)).is_err() {
            eprintln!("seed {seed} failed");
            failed.push(seed);
        }
    }
    assert_eq!(failed, [0; 0], "these seeds failed on ROCm {}", Rocm::main());
}
