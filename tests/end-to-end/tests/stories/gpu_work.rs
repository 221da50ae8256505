//! Kernels, copies and memory, as the shim sees them.

use end_to_end::{Rocm, Running, Stage, counts, on_each_rocm, readers};
use rocprof_bpf_model::{Direction, Event, GapReason, Timing, WhyUntimed};
use serde_json::json;

on_each_rocm!(
    rocminfo_lists_the_gpus,
    a_graph_of_1000_kernels_replayed_300_times_gives_300_000,
    each_kind_of_hsa_copy_is_traced,
    hip_events_still_time_kernels_that_are_traced,
    probes_behind_hsas_stubs_see_what_probes_on_them_would,
);

fn rocminfo_lists_the_gpus(stage: Stage) {
    let listing = Running::start(&mut stage.workload(&stage.adapted("/usr/bin/rocminfo")))
        .finish()
        .succeeded()
        .stdout;
    let gpus = listing
        .lines()
        .filter(|line| line.split_whitespace().eq(["Device", "Type:", "GPU"]))
        .count();
    assert!(gpus == 2 || (gpus > 0 && !testbed::device::is_open_to_tests()), "{listing}");
}

fn a_graph_of_1000_kernels_replayed_300_times_gives_300_000(stage: Stage) {
    let run = stage.run("-o graph -f rpb -- @graph 1000 300").succeeded();
    assert_eq!(run.stdout, format!("tags {}\n", 300 * 500_500));
    let trace = stage.recording("graph").complete();
    let own: Vec<_> = trace
        .dispatches
        .iter()
        .filter(|it| it.workgroup[0] == 64 && it.grid[0] <= 64_000)
        .collect();
    assert_eq!(
        counts(own.iter().map(|it| it.grid[0] / 64)),
        (1..=1000).map(|blocks| (blocks, 300)).collect()
    );
    assert!(own.iter().all(|it| matches!(it.timing, Timing::Ran(_))));
    let launches = trace.calls_to("hipGraphLaunch");
    assert_eq!(
        counts(own.iter().map(|it| it.origin.cause.unwrap().correlation)),
        launches.iter().map(|it| (it.correlation, 1000)).collect()
    );
}

fn each_kind_of_hsa_copy_is_traced(stage: Stage) {
    assert_eq!(
        stage
            .run("--hsa-amd-trace --memory-copy-trace -o hsa -f rpb -- @plain_hsa")
            .succeeded()
            .stdout,
        "same\n"
    );
    let mut trace = stage.recording("hsa").complete();
    trace.copies.sort_by_key(|copy| copy.origin.submitted);
    let found = trace.copies.iter().map(|copy| {
        let function = &trace.definitions.functions[&copy.origin.cause.unwrap().function].name;
        let untimed = if let Timing::Untimed(why) = copy.timing { Some(why) } else { None };
        (function.trim_start_matches("hsa_amd_memory_async_"), copy.direction, copy.bytes, untimed)
    });
    let out = if stage.rocm == Rocm::V5_2 { "copy" } else { "copy_on_engine" };
    let expected = [
        ("copy", Direction::HostToDevice, 65536, None),
        (out, Direction::DeviceToHost, 65536, None),
        ("copy_rect", Direction::HostToDevice, 1280, None),
        ("copy", Direction::HostToDevice, 100, Some(WhyUntimed::SharedSignal)),
        ("copy", Direction::HostToDevice, 200, Some(WhyUntimed::SharedSignal)),
    ];
    assert_eq!(found.collect::<Vec<_>>(), expected);
}

/// Neither ROCr's calls to itself nor the shim's may show.
fn probes_behind_hsas_stubs_see_what_probes_on_them_would(stage: Stage) {
    let mut workload = end_to_end::Bursts::start(&mut stage.workload_with_shim("@bursts"));
    let tracer = stage.start_tracing(&format!(
        "--pid {} --hsa-trace --kernel-trace -f rpb -o hsa",
        workload.pid()
    ));
    workload.nanoseconds("hsa", 5000);
    workload.nanoseconds("stub", 10);
    workload.nanoseconds("launch", 100);
    tracer.interrupt();
    let trace = stage.recording("hsa").complete();
    assert!(
        trace.calls.iter().all(|it| trace.definitions.threads[&it.thread].name != "rocprof-bpf")
    );
    let calls = counts(trace.calls.iter().map(|it| trace.name(it)));
    let near =
        |name, count: usize| assert!((count..count + 20).contains(&calls[name]), "{calls:?}");
    near("hsa_signal_load_scacquire", 5000);
    near("hsa_system_get_info", 10);
    near("hsa_queue_add_write_index_screlease", 100);
    near("hsa_signal_store_screlease", 100);
}

fn hip_events_still_time_kernels_that_are_traced(stage: Stage) {
    assert_eq!(
        stage.run("--runtime-trace -o timed -f rpb pftrace -- @events").succeeded().stdout,
        "timed\n"
    );
    let trace = stage.recording("timed");
    let named = |prefix| {
        trace
            .dispatches
            .iter()
            .filter(|it| trace.kernel_name(it).starts_with(prefix))
            .collect::<Vec<_>>()
    };
    let lasts_a_millisecond = |it: &&rocprof_bpf_model::Dispatch| matches!(it.timing, Timing::Ran(span) if span.nanoseconds >= 999_000);
    assert_eq!(named("model::softmax").into_iter().filter(lasts_a_millisecond).count(), 100);
    assert!(named("spills")[0].scratch_bytes >= 8192);
    let scratch = trace
        .others
        .iter()
        .filter(|event| matches!(event, Event::Scratch(it) if it.bytes > 0 && it.queue > 0));
    let expected =
        if stage.rocm == Rocm::V5_2 { (0, vec![GapReason::NoScratchEvents]) } else { (1, vec![]) };
    // ROCm 5.2 does not say what the driver calls a GPU, so the shim cannot ask for its events.
    let (no_events, other_gaps): (Vec<_>, Vec<_>) =
        trace.gaps.iter().cloned().partition(|gap| matches!(gap, GapReason::NoDriverEvents { .. }));
    assert_eq!((scratch.count(), other_gaps), expected);
    assert_eq!(no_events.len(), usize::from(stage.rocm == Rocm::V5_2));

    // Perfetto is slow to start, so it reads only the trace of the main ROCm.
    if stage.rocm != end_to_end::Rocm::main() {
        return;
    }
    let lanes = "select count(distinct track_id), max(depth) from slice where name like '%gemm%'";
    let last_change = "select max(value) - (select value from counter order by ts desc limit 1) >= 64 * 1024 * 1024 \
        from counter join process_counter_track t on t.id = track_id where t.name like 'GPU 0 memory in use%'";
    assert_eq!(
        readers::perfetto(&stage, "timed", [lanes, last_change]),
        [json!([[2, 0]]), json!([[1]])]
    );
}
