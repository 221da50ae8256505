//! What `diff --fail-over` lets pass.

use rocprof_bpf_analysis::{
    Profile,
    diff::{Diff, Gate},
};
use rocprof_bpf_model::{Timing, WhyUntimed};
use stream_builder::{MS, Stream, US};

#[derive(Clone, Copy)]
struct Job {
    steps: u64,
    kernels: u64,
    on_host: u64,
    has_times: bool,
    exits: bool,
}

const USUAL: Job = Job { steps: 50, kernels: 4, on_host: 100 * US, has_times: true, exits: true };

fn profile(job: Job) -> Profile {
    let mut stream = Stream::on("node");
    let gpu = stream.gpu();
    let process = stream.process("job", 1, &[]);
    let mut now = 0;
    for _ in 0..job.steps {
        for _ in 0..job.kernels {
            let kernel = stream.kernel(process, gpu, "gemm", now..now + MS);
            if !job.has_times {
                kernel.timing = Timing::Untimed(WhyUntimed::NoShim);
            }
            now += MS;
        }
        stream.call(process, "hipDeviceSynchronize", now - US..now);
        now += job.on_host;
    }
    if job.exits {
        stream.exit(process, 0, now);
    }
    let mut profile = Profile::default();
    stream.ended_at(now).iter().for_each(|event| profile.observe(event));
    profile
}

fn gate(before: Job, after: Job) -> Gate {
    Diff::of([before, after].map(profile)).gate(0.05)
}

fn is_slower_in(gate: &Gate, total: &str) -> bool {
    matches!(gate, Gate::Slower(totals, _) if totals.iter().any(|it| it == total))
}

#[test]
fn more_of_the_same_kernel_is_slower() {
    assert_eq!(gate(USUAL, USUAL), Gate::Passed);
    assert!(is_slower_in(&gate(USUAL, Job { kernels: 8, ..USUAL }), "GPU time of a step"));
    assert!(is_slower_in(&gate(USUAL, Job { steps: 100, ..USUAL }), "GPU time of the run"));
    assert_eq!(gate(Job { kernels: 8, ..USUAL }, USUAL), Gate::Passed);
}

#[test]
fn parts_of_longer_runs_are_compared_only_by_step() {
    let part = Job { exits: false, ..USUAL };
    assert_eq!(gate(part, Job { steps: 100, ..part }), Gate::Passed);
    assert!(is_slower_in(&gate(part, Job { on_host: MS, ..part }), "wall time of a quick step"));
}

#[test]
fn a_small_change_in_a_job_that_the_host_holds_back_is_too_noisy_to_judge() {
    let slow_host = Job { on_host: 10 * MS, ..USUAL };
    let gate = gate(slow_host, Job { on_host: 11 * MS, ..USUAL });
    assert_eq!(gate, Gate::TooNoisy(vec!["wall time of a step".into()]));
}

#[test]
fn a_host_that_is_two_fifths_slower_is_noise_and_one_twice_as_slow_is_not() {
    let before = Job { on_host: 10 * MS, ..USUAL };
    assert!(matches!(gate(before, Job { on_host: 14 * MS, ..USUAL }), Gate::TooNoisy(_)));
    let twice = gate(before, Job { on_host: 20 * MS, ..USUAL });
    assert!(is_slower_in(&twice, "wall time of a quick step"));
}

#[test]
fn a_run_with_no_gpu_times_cannot_pass() {
    let gate = gate(USUAL, Job { has_times: false, ..USUAL });
    assert!(matches!(&gate, Gate::CannotJudge(why) if why.contains("second run has no GPU times")));
}
