//! `--all-processes` and `--pid`.

use std::collections::HashMap;

use end_to_end::{Recording, Rocm, Running, Stage, counts, device_log, on_each_rocm, readers};
use rocprof_bpf_model::{Call, Direction, Ending, FlowId, GapReason, Origin, Timing};
use rustix::process::Signal;
use serde_json::json;
use testbed::{Gpus, programs};

on_each_rocm!(
    four_processes_are_traced_exactly,
    a_call_that_never_returns_is_unfinished,
    a_second_tracer_gets_kernel_names_too,
    a_library_never_seen_before_says_when_it_was_covered,
    only_the_chosen_process_is_traced,
);

pub const STEPS: usize = 25;
const LANES: usize = 8;

/// Each kernel and copy in the device's log is in the trace once, with a flow from its own call.
pub fn compare_with_device(stage: &Stage, trace: &Recording, pid: u32) {
    let sources: HashMap<FlowId, &Call> = trace
        .calls
        .iter()
        .flat_map(|call| call.flows.iter().map(move |flow| (*flow, call)))
        .collect();
    let source = |origin: &Origin| {
        let call = sources[&origin.flow.expect("no flow")];
        assert_eq!(
            (call.thread, call.correlation),
            (origin.thread, origin.cause.unwrap().correlation)
        );
        call
    };
    let (_, copies) = device_log::assert_equals(stage, trace, pid);
    assert_eq!(copies, 2 * STEPS * LANES);
    for dispatch in trace.dispatches.iter().filter(|it| trace.pid(it.origin.thread) == pid) {
        let blocks = [0, 1, 2]
            .map(|axis| (dispatch.grid[axis] / u32::from(dispatch.workgroup[axis])).to_string());
        assert_eq!(trace.argument(source(&dispatch.origin), "numBlocks"), blocks.join("x"));
    }

    let logged = testbed::device::is_open_to_tests().then(|| device_log::copies(stage, pid));
    for copy in trace.copies.iter().filter(|it| trace.pid(it.origin.thread) == pid) {
        let call = source(&copy.origin);
        assert_eq!(trace.argument(call, "sizeBytes"), copy.bytes.to_string());
        let (direction, gpu) = match trace.argument(call, "kind").as_str() {
            "hipMemcpyHostToDevice" => (Direction::HostToDevice, copy.destination),
            _ => (Direction::DeviceToHost, copy.source),
        };
        assert_eq!(copy.direction, direction);
        if let Some(logged) = &logged {
            assert_eq!(device_log::gpu_number(trace, gpu), logged[0].gpu);
        }
    }
}

#[test]
fn the_partitions_of_an_mi300x_stay_apart() {
    let mut stage = Stage::new(Rocm::V7_2).awkward();
    stage.gpus = Gpus::PartitionedMi300x;
    let program = programs::for_mi300x("streams").unwrap();
    let jobs = [0, 5, 7].map(|partition| {
        let line = format!("{} {STEPS} {partition}", program.display());
        Running::paused_at(&mut stage.workload_with_shim(&line), "ready")
    });
    let tracer = stage.start_tracing("--all-processes --max-overhead 90% -o node -f rpb");
    let pids = jobs.map(|job| job.finish().succeeded().pid);
    tracer.interrupt();

    let trace = stage.recording("node").complete();
    for pid in pids {
        assert!(device_log::assert_equals(&stage, &trace, pid).0 >= 2 * STEPS * LANES);
    }
    let gpus = trace.dispatches.iter().map(|it| &trace.definitions.agents[&it.agent.unwrap()]);
    let names = counts(gpus.map(|gpu| format!("{} {}", gpu.name, gpu.pci.unwrap())));
    assert!(names.keys().eq(&[0, 5, 7].map(|it| format!("gfx942 0000:43:00.{it}"))), "{names:?}");
}

fn four_processes_are_traced_exactly(stage: Stage) {
    let gpus = if testbed::device::is_open_to_tests() { 2 } else { 1 };
    let workload =
        |index: usize| stage.workload_with_shim(&format!("@streams {STEPS} {}", index % gpus));
    let mut workloads: Vec<_> =
        (0..2).map(|index| Running::paused_at(&mut workload(index), "ready")).collect();
    let tracer = stage.start_tracing("--all-processes --max-overhead 90% -o host -f rpb pftrace");
    workloads.iter_mut().for_each(Running::resume);
    workloads.extend((2..4).map(|index| Running::start(&mut workload(index))));
    let pids: Vec<_> = workloads.into_iter().map(|it| it.finish().succeeded().pid).collect();
    let said = tracer.interrupt().stderr;

    let trace = stage.recording("host").complete();
    for (index, &pid) in pids.iter().enumerate() {
        let (set_up, steps) = (usize::from(index >= 2), STEPS * LANES);
        let expected = [
            ("hipDeviceSynchronize", set_up),
            ("hipHostMalloc", set_up * 3 * LANES),
            ("hipLaunchKernel", 2 * steps + set_up),
            ("hipMalloc", set_up * LANES),
            ("hipMemcpyAsync", 2 * steps),
            ("hipSetDevice", 4 + set_up),
            ("hipStreamCreateWithFlags", set_up * LANES),
            ("hipStreamSynchronize", steps),
        ];
        let own = || trace.calls.iter().filter(|call| trace.pid(call.thread) == pid);
        assert_eq!(
            counts(own().map(|call| trace.name(call))),
            expected.into_iter().filter(|it| it.1 > 0).collect()
        );
        assert!(own().all(|call| trace.argument(call, "return") == "hipSuccess"));
        let ids = counts(own().map(|call| call.correlation.0));
        assert!(ids.into_iter().eq((1..=own().count() as u64).map(|id| (id, 1))));
        let row = format!(
            "{pid} streams {} {} {} 0 GPU times",
            own().count(),
            2 * steps + set_up,
            2 * steps
        );
        assert!(
            said.lines().any(|line| line.split_whitespace().eq(row.split(' '))),
            "{row} in {said}"
        );
        compare_with_device(&stage, &trace, pid);
    }

    let arrows = "select a.name, b.category, count(*) from flow join slice a on a.id = slice_out \
        join slice b on b.id = slice_in where b.ts >= a.ts \
        and extract_arg(a.arg_set_id, 'debug.corr_id') = extract_arg(b.arg_set_id, 'debug.corr_id') group by 1, 2";
    let by_process = "select pid, count(*), max(depth) from slice join process_track t on t.id = track_id \
        join process using (upid) where category = 'memory_copy' group by pid order by pid";
    let [arrows, by_process, calls] = readers::perfetto(
        &stage,
        "host",
        [arrows, by_process, "select count(*) from slice where category = 'hip_api'"],
    );
    assert_eq!(
        arrows,
        json!([
            ["hipLaunchKernel", "kernel_dispatch", trace.dispatches.len()],
            ["hipMemcpyAsync", "memory_copy", trace.copies.len()]
        ])
    );
    assert_eq!(
        by_process,
        counts(pids)
            .keys()
            .map(|pid| json!([pid, 2 * STEPS * LANES, 0]))
            .collect::<serde_json::Value>()
    );
    assert_eq!(calls, json!([[trace.calls.len()]]));
}

fn is_asleep_in_wait(workload: &mut Running) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", workload.pid())).unwrap().contains(") S ")
}

fn a_call_that_never_returns_is_unfinished(stage: Stage) {
    let mut workload = Running::paused_at(&mut stage.workload_with_shim("@hangs"), "ready");
    let tracer = stage.start_tracing("--all-processes -o hang -f rpb");
    workload.resume();
    workload.wait_for_stdout("waiting");
    // ROCm 5.2 spins instead of sleeping.
    let since = std::time::Instant::now();
    workload.wait_until("it wait", |it| is_asleep_in_wait(it) || since.elapsed().as_secs() >= 1);
    tracer.signal(Signal::TERM);
    let said = tracer.finish().succeeded().stderr;

    let trace = stage.recording("hang").complete();
    assert_eq!(trace.calls_to("hipDeviceSynchronize")[0].ending, Ending::Unfinished);
    let [kernel] = &trace.dispatches[..] else { panic!("{:?}", trace.dispatches) };
    assert!(matches!(kernel.timing, Timing::Unfinished(_)));
    assert_eq!(trace.kernel_name(kernel), "void model::gemm<double, 64>(job)");
    assert!(
        said.contains("1 calls had not returned")
            && said.contains("1 kernels or copies had not finished"),
        "{said}"
    );
    if stage.rocm == end_to_end::Rocm::main() {
        stage.run("convert hang_results.rpb").succeeded();
        let [open] = readers::perfetto(&stage, "hang", ["select name from slice where dur = -1"]);
        assert_eq!(open, json!([["hipDeviceSynchronize"]]));
    }
}

fn a_second_tracer_gets_kernel_names_too(stage: Stage) {
    let first = stage.start_tracing(&format!(
        "--all-processes -o first -f rpb --rocm-root {}",
        stage.rocm.prefix().display()
    ));
    let mut workload = Running::paused_at(&mut stage.workload_with_shim("@streams 2"), "ready");
    let second = stage.start_tracing("--all-processes -o second -f rpb");
    workload.resume();
    workload.finish().succeeded();
    for (tracer, name, softmaxes) in [(second, "second", 16), (first, "first", 17)] {
        tracer.interrupt();
        let trace = stage.recording(name).complete();
        let expected = [
            ("model::softmax(job, float)".into(), softmaxes),
            ("void model::gemm<float, 128>(job)".into(), 16),
        ];
        assert_eq!(
            counts(trace.dispatches.iter().map(|it| trace.kernel_name(it))),
            expected.into()
        );
    }
}

fn a_library_never_seen_before_says_when_it_was_covered(stage: Stage) {
    let copy = stage.path("libamdhip64-1a2b3c.so");
    std::fs::copy(stage.rocm.libraries().join("libamdhip64.so"), &copy).unwrap();
    let mut tracer =
        stage.start_tracing("--all-processes --hip-runtime-trace -o new -f rpb --log-level info");
    let mut workload = Running::paused_at(
        &mut stage.workload(&format!("@loads_late {}", copy.display())),
        "loaded",
    );
    tracer.wait_for_stderr(&format!("info: probed {}", copy.display()));
    workload.resume();
    let pid = workload.finish().succeeded().pid;
    tracer.interrupt();

    let trace = stage.recording("new");
    assert_eq!(trace.gaps, [GapReason::NewLibrary { path: copy.display().to_string(), pid }]);
    let codes = counts(trace.calls.iter().map(|call| trace.argument(call, "hip_error")));
    assert_eq!((codes["hipErrorInvalidValue"], codes["hipErrorOutOfMemory"]), (1, 1));
}

fn only_the_chosen_process_is_traced(stage: Stage) {
    let [mut chosen, mut other] =
        [(); 2].map(|()| Running::paused_at(&mut stage.workload("@calls 1000 2"), "ready"));
    let tracer = stage.start_tracing(&format!("--pid {} -o one -f rpb", chosen.pid()));
    other.resume();
    other.finish().succeeded();
    chosen.resume();
    let pid = chosen.finish().succeeded().pid;
    let said = tracer.finish().succeeded().stderr;

    let trace = stage.recording("one");
    assert_eq!(
        counts(trace.calls.iter().map(|call| (trace.pid(call.thread), trace.name(call)))),
        [((pid, "hipSetDevice"), 2000)].into()
    );
    assert_eq!(trace.gaps, [GapReason::NoShim]);
    assert!(said.contains("rocprof-bpf shim-env"), "{said}");
}
