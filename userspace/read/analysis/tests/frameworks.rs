//! The habits of OpenMM, JAX and rocBLAS, on built traces.

use rocprof_bpf_analysis::{
    Profile,
    report::{Kind, Report, idle_rows},
};
use stream_builder::{Actor, MS, SECOND, Stream, US, time};

const STEPS: u64 = 100;

/// Steps of three kernels in a millisecond, with a wait after every twentieth.
fn profile(
    names: [&str; 3],
    step_start: Option<&str>,
    mut in_step: impl FnMut(&mut Stream, Actor, u64),
) -> Profile {
    let mut stream = Stream::on("node");
    let gpu = stream.gpu();
    let job = stream.process("job", 1, &[]);
    for start in (1..=STEPS).map(|step| step * MS) {
        for (name, begins) in names.into_iter().zip([start, start + 100 * US, start + 200 * US]) {
            stream.kernel(job, gpu, name, begins..begins + 100 * US);
        }
        if start % (20 * MS) == 0 {
            stream.call(job, "hipStreamSynchronize", start + 250 * US..start + 300 * US);
        }
        in_step(&mut stream, job, start);
    }
    let mut profile = Profile::new(step_start.map(String::from));
    stream.ended_at(SECOND).iter().for_each(|event| profile.observe(event));
    profile
}

const LAYER: [&str; 3] = ["force_a", "force_b", "advance"];

fn kernels_in_a_step(profile: Profile) -> u64 {
    profile.check_step_start().unwrap();
    Report::of(profile).found_steps[0].steps.contents.kernels
}

#[test]
fn steps_that_pass_for_layers_are_told_by_openmms_kernel_or_by_the_user() {
    assert_eq!(kernels_in_a_step(profile(LAYER, None, |_, _, _| {})), 60);
    let of_openmm = ["computeNonbonded", "integrateVerletPart1", "integrateVerletPart2"];
    assert_eq!(kernels_in_a_step(profile(of_openmm, None, |_, _, _| {})), 3);
    assert_eq!(kernels_in_a_step(profile(LAYER, Some("adv"), |_, _, _| {})), 3);
    let every_other = |stream: &mut Stream, job, start: u64| {
        if start.is_multiple_of(2 * MS) {
            stream.range(job, &format!("frame {start}"), start - 2 * US..start - US);
        }
    };
    assert_eq!(kernels_in_a_step(profile(LAYER, Some("frame #"), every_other)), 6);
}

#[test]
fn a_step_start_that_is_missing_or_ambiguous_is_refused() {
    let error = |given| {
        profile(LAYER, Some(given), |_, _, _| {}).check_step_start().unwrap_err().to_string()
    };
    assert!(error("gemm").ends_with("the recording has advance, force_a, force_b"));
    assert!(error("force").contains("several kernels, such as force_a and force_b"));
}

#[test]
fn a_host_function_is_a_wait_if_nothing_is_launched_until_the_gpu_has_run_dry() {
    let waits = |kernel_ns: u64| {
        let mut stream = Stream::on("node");
        let gpu = stream.gpu();
        let job = stream.process("job", 1, &[]);
        for step in 0..STEPS {
            let start = step * kernel_ns.max(MS);
            stream.kernel(job, gpu, "gemm", start..start + kernel_ns).origin.submitted =
                time(step * MS);
            stream.call(job, "hipLaunchHostFunc", step * MS + US..step * MS + 2 * US);
        }
        let mut profile = Profile::default();
        stream.ended_at(SECOND).iter().for_each(|event| profile.observe(event));
        Report::of(profile).found_steps[0].steps.contents.waits
    };
    assert_eq!([MS / 2, 2 * MS].map(waits), [Some(1), Some(0)]);
}

#[test]
fn loading_is_in_the_loop_only_if_it_recurs() {
    let kind = |every: u64| {
        let mut stream = Stream::on("node");
        let gpu = stream.gpu();
        let job = stream.process("job", 1, &[]);
        let mut start = 0;
        for step in 1..=STEPS {
            stream.kernel(job, gpu, "gemm", start..start + MS);
            start += MS;
            if step % every == 0 {
                stream.call(job, "hiprtcCompileProgram", start..start + 50 * MS);
                start += 50 * MS;
            }
        }
        let mut profile = Profile::default();
        stream.ended_at(start).iter().for_each(|event| profile.observe(event));
        Report::of(profile).findings[0].kind
    };
    assert_eq!([60, 10].map(kind), [Kind::CompilingOnce, Kind::Compiling]);
}

#[test]
fn rocblas_log_keeps_its_sizes_loses_its_addresses_and_gives_no_steps() {
    let log = |stream: &mut Stream, job, start: u64| {
        stream.range(
            job,
            &format!("rocblas_sgemm,N,T,512,0x7f{start:x},64"),
            start - US..start + US,
        );
    };
    let report = Report::of(profile(LAYER, None, log));
    assert_eq!(
        (&report.markers[0].name[..], report.markers[0].count),
        ("rocblas_sgemm,N,T,512,#,64", STEPS)
    );
    assert!(report.steps.is_empty());
}

#[test]
fn the_rows_of_idle_time_and_of_streams_add_up() {
    let rows = idle_rows(profile(LAYER, None, |_, _, _| {}));
    assert_eq!(rows.iter().map(|row| row.nanoseconds).sum::<u64>(), (STEPS - 1) * 700 * US);
    let streams = Report::of(profile(LAYER, None, |_, _, _| {})).streams;
    assert_eq!((streams[0].count, streams[0].gpu_ns), (3 * STEPS, STEPS * 300 * US));
}
