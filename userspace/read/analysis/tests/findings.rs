//! Each fault is found in a job that has it, and costs what it should.

use rocprof_bpf_analysis::{
    Profile,
    report::{Kind, Report},
};
use rocprof_bpf_model::{Ending, GapReason};
use stream_builder::{Actor, MS, Stream, US, time};

const STEPS: u64 = 50;
const STEP: u64 = 2 * MS;
const HOST_TO_DEVICE: u64 = 1;

/// Each step has two kernels in its first half. `pause` fills the second, from the given time.
fn report_of(mut pause: impl FnMut(&mut Stream, Actor, u64)) -> Report {
    let mut stream = Stream::on("node");
    let gpu = stream.gpu();
    let job = stream.process("job", 1, &[]);
    for start in (0..STEPS).map(|step| step * STEP) {
        stream.kernel(job, gpu, "gemm", start..start + MS / 2);
        stream.kernel(job, gpu, "gemm", start + MS / 2..start + MS).origin.submitted = time(start);
        pause(&mut stream, job, start + MS);
    }
    report(stream)
}

fn report(stream: Stream) -> Report {
    let mut profile = Profile::default();
    stream.ended_at(STEPS * STEP).iter().for_each(|event| profile.observe(event));
    Report::of(profile)
}

fn kinds(report: &Report) -> Vec<Kind> {
    report.findings.iter().map(|finding| finding.kind).collect()
}

fn copy(stream: &mut Stream, job: Actor, start: u64, bytes: u64) {
    let call = stream.call(job, "hipMemcpy", start..start + MS);
    call.arguments.extend([0x1000_0000, 0x2000_0000, bytes, HOST_TO_DEVICE]);
}

#[test]
fn a_job_that_only_computes_on_the_host_between_kernels_is_told_to_follow_the_cpu() {
    let report = report_of(|_, _, _| {});
    assert_eq!(kinds(&report), [Kind::HostElsewhere]);
    assert_eq!(report.findings[0].cost_ns, (STEPS - 1) * MS);
    assert_eq!(report.gpus[0].busy_ns, STEPS * MS);
}

#[test]
fn copies_cost_the_time_that_the_gpu_waited_for_them() {
    for (bytes, kind) in [(64, Kind::TinyCopies), (1 << 20, Kind::PageableCopies)] {
        let report = report_of(|stream, job, start| copy(stream, job, start, bytes));
        assert_eq!(kinds(&report), [kind]);
        // No kernel follows the last copy.
        assert_eq!(report.findings[0].cost_ns, (STEPS - 1) * MS);
        assert_eq!(report.findings[0].bytes, STEPS * bytes);
    }
}

#[test]
fn nothing_is_blamed_for_time_that_was_not_traced() {
    let report = report_of(|stream, job, start| {
        copy(stream, job, start, 64);
        stream.gap(job, GapReason::Paused, start..start + MS);
    });
    assert_eq!(kinds(&report), []);
    assert!(report.caveats.gpu.iter().any(|caveat| caveat.contains("paused")));
}

#[test]
fn memory_that_is_freed_in_the_loop_is_slow_and_memory_that_is_not_leaks() {
    let allocate = |stream: &mut Stream, job, start, length| {
        stream.call(job, "hipMalloc", start..start + length).arguments.extend([start, 256]);
    };
    let slow = report_of(|stream, job, start| {
        allocate(stream, job, start, MS / 2);
        stream.call(job, "hipFree", start + MS / 2..start + MS).arguments.push(start);
    });
    assert_eq!(kinds(&slow), [Kind::AllocationInLoop]);
    let leaking = report_of(|stream, job, start| allocate(stream, job, start, US));
    assert_eq!(kinds(&leaking), [Kind::HostElsewhere, Kind::NeverFreed]);
}

#[test]
fn a_harmless_result_is_no_ignored_error() {
    let returning = |result| {
        report_of(|stream, job, start| {
            stream.call(job, "hipStreamQuery", start..start + US).ending = Ending::Returned(result);
        })
    };
    assert_eq!(kinds(&returning(600)), [Kind::HostElsewhere]);
    let evidence = &returning(2).findings[1].evidence;
    assert_eq!(evidence, "hipStreamQuery returned hipErrorOutOfMemory, 49 times.");
}

#[test]
fn a_test_for_a_feature_is_no_error_and_no_error_is_counted_again_as_the_last() {
    let evidence = |function, result| {
        let report = report_of(|stream, job, start| {
            for (name, begins) in [(function, start), ("hipGetLastError", start + 2 * US)] {
                stream.call(job, name, begins..begins + US).ending = Ending::Returned(result);
            }
        });
        report.findings.get(1).map(|finding| finding.evidence.clone())
    };
    let tests = [("hipPointerGetAttributes", 1), ("hipModuleLoad", 301), ("hipStreamQuery", 801)];
    assert_eq!(tests.map(|(function, result)| evidence(function, result)), [None, None, None]);
    let once = "hipStreamQuery returned hipErrorOutOfMemory, 49 times.";
    assert_eq!(evidence("hipStreamQuery", 2).unwrap(), once);
    // A kernel's fault may show nowhere else.
    assert!(evidence("hipGetLastError", 700).is_some());
}

#[test]
fn short_kernels_with_waits_between_them_are_bound_by_launching() {
    let mut stream = Stream::on("node");
    let gpu = stream.gpu();
    let job = stream.process("job", 1, &[]);
    for start in (0..STEPS).map(|step| step * 20 * US) {
        stream.call(job, "hipLaunchKernel", start..start + 15 * US);
        stream.kernel(job, gpu, "add", start + 15 * US..start + 20 * US);
    }
    assert_eq!(kinds(&report(stream)), [Kind::LaunchBound]);
}
