//! What the newest HIP does. Rings in GPU memory are real, and a stand-in has the other habits.

use end_to_end::{Finished, Recording, Rocm, Running, Stage, device_log, llama};
use rocprof_bpf_model::{GapReason, Mismatch, Timing};
use testbed::{applications::LLAMA_ROCM, programs};

const RINGS_IN_GPU_MEMORY: (&str, &str) = ("HSA_ALLOCATE_QUEUE_DEV_MEM", "1");
const HABITS: [&str; 5] = ["swaps", "hints", "plain", "clusters", "reads"];

/// The stand-ins load before the shim and after it.
fn launch(stage: &Stage, flags: &str, workload: &str, variables: &[(&str, &str)]) -> Finished {
    let [below, above] = ["newer-table", "newest-hip"]
        .map(|name| programs::stand_in(stage.rocm, name).unwrap().display().to_string());
    let script = format!("HSA_TOOLS_LIB=\"{below} $HSA_TOOLS_LIB {above}\" exec \"$@\"");
    let mut tracer = stage.tracer(&format!("{flags} -f rpb -o new -- sh -c"));
    tracer.args([&script, "sh"]).args(stage.words(workload)).envs(variables.iter().copied());
    Running::start(&mut tracer).finish().succeeded()
}

#[track_caller]
fn assert_is_the_truth(stage: &Stage, name: &str) -> usize {
    let trace = stage.recording(name).complete();
    device_log::assert_equals(stage, &trace, trace.only_pid()).0
}

#[test]
fn each_seeded_program_is_timed_whole_with_each_habit_and_with_all() {
    let all = HABITS.join(" ");
    for seed in crate::random_jobs::seeds(0..2) {
        let job = format!("@random_job {seed}");
        let plain = Stage::new(Rocm::main());
        let result = Running::start(&mut plain.workload(&job)).finish().succeeded().stdout;
        for habits in HABITS.into_iter().chain(["", &all]) {
            println!("seed {seed}, with {habits:?}");
            let mut stage = Stage::new(Rocm::main()).awkward();
            let mut variables = vec![("NEWEST_HIP", habits)];
            if !HABITS.contains(&habits) {
                stage = stage.with_posted_writes();
                variables.push(RINGS_IN_GPU_MEMORY);
            }
            assert_eq!(launch(&stage, "", &job, &variables).stdout, result);
            assert_is_the_truth(&stage, "new");
        }
    }
}

#[test]
fn kernels_are_timed_though_their_signal_has_hints_and_is_armed_by_plain_stores() {
    let stage = Stage::new(Rocm::main());
    let code = programs::bare_code_object().unwrap();
    let run = stage.run(&format!("-f rpb -o chain -- @hsa_kernels {} 1000 1 200", code.display()));
    run.succeeded();
    let mut trace = stage.recording("chain").complete();
    let logged = device_log::kernels(&stage, trace.only_pid());
    trace.dispatches.sort_by_key(|kernel| kernel.origin.submitted);
    // The shim may or may not have read the times of the chain's last kernel before they were wiped.
    let wiped = trace.dispatches.remove(12 + 199);
    assert!(!matches!(wiped.timing, Timing::Unfinished(_)), "{wiped:?}");
    assert_eq!(trace.dispatches.len(), 12 + 199 + 2);
    for kernel in &trace.dispatches {
        assert!(logged.iter().any(|truth| truth.ran_at(kernel.timing)), "{kernel:?}");
    }
}

#[test]
fn rings_in_gpu_memory_are_timed_across_the_host_and_after_an_injection() {
    for injects in [false, true] {
        let stage = Stage::new(Rocm::main()).with_posted_writes();
        let (mut command, flags) = match injects {
            false => (stage.workload_with_shim("@streams 5"), "--all-processes"),
            true => (stage.workload("@streams 5"), "--all-processes --inject"),
        };
        let job = Running::paused_at(command.envs([RINGS_IN_GPU_MEMORY]), "ready");
        let tracer = stage.start_tracing(&format!("{flags} --max-overhead 99% -f rpb -o host"));
        job.finish().succeeded();
        tracer.interrupt();
        assert!(assert_is_the_truth(&stage, "host") >= 80);
    }
}

#[test]
fn llama_is_timed_with_its_rings_in_gpu_memory() {
    let stage = Stage::new(LLAMA_ROCM).with_posted_writes();
    llama::bench(&stage, "-f rpb -o llama", "-p 8 -n 8 -r 1", &[RINGS_IN_GPU_MEMORY]);
    assert!(assert_is_the_truth(&stage, "llama") > 1000);
}

#[test]
fn copies_on_hips_own_rings_are_counted_as_lost() {
    let stage = Stage::new(Rocm::main());
    stage.run("-f rpb -o usual -- @old_markers").succeeded();
    let copies = stage.recording("usual").copies.len() as u64;
    launch(&stage, "", "@old_markers", &[("NEWEST_HIP", "rings")]);
    let trace = stage.recording("new");
    assert_eq!((&trace.gaps[..], trace.lost), (&[GapReason::CopyRings][..], copies));
    assert!(copies > 0);
}

fn mismatches(trace: &Recording) -> Vec<(Mismatch, &str)> {
    let each = trace.gaps.iter().map(|gap| match gap {
        GapReason::Mismatch { what, rocm, .. } => (*what, rocm.as_str()),
        other => panic!("{other}"),
    });
    each.collect()
}

#[test]
fn work_that_the_shim_cannot_see_is_a_gap_that_names_the_rocm() {
    let stage = Stage::new(Rocm::main());
    for tracer in ["in-process", "uprobes"] {
        let flags = format!("--calls {tracer}");
        let run = launch(&stage, &flags, "@faults pageable_copies", &[("NEWEST_HIP", "hides")]);
        assert!(run.stderr.contains("40 launches led to no kernel"), "{run:?}");
        let expected = [Mismatch::Launches, Mismatch::Copies].map(|what| (what, "ROCm 7.2"));
        assert_eq!(mismatches(&stage.recording("new")), expected);
    }
}
