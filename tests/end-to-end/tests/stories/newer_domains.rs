//! Graph launches, events, rocSHMEM, OpenMP and Kokkos. None of them needs root.

use std::collections::BTreeMap;

use end_to_end::{Rocm, Running, Stage, counts, device_log, on_each_rocm, readers};
use rocprof_bpf_model::{CommandKind, Ending, Event};
use serde_json::{Value, json};
use testbed::applications;

on_each_rocm!(an_event_has_the_devices_times_and_an_arrow_to_the_kernel_that_waited);

fn records(stage: &Stage, array: &str) -> Vec<Value> {
    readers::json(stage, "out")[0]["buffer_records"][array].as_array().unwrap().clone()
}

#[test]
fn a_graph_launch_counts_its_kernels_whether_or_not_they_are_traced() {
    let stage = Stage::new(Rocm::main()).unprivileged();
    let run = stage.run("--hip-graph-trace -f json -o out -- @graph 7 3").succeeded();
    assert_eq!(run.stdout, "tags 84\n");
    let summary =
        |launch: &Value| json!([launch["graph_exec_id"], launch["kernel_dispatch_count"]]);
    let launches = records(&stage, "hip_graph");
    assert_eq!(Vec::from_iter(launches.iter().map(summary)), vec![json!([{"handle": 1}, 7]); 3]);
    assert_eq!(
        (records(&stage, "kernel_dispatch").len(), records(&stage, "hip_api").len()),
        (0, 0)
    );

    let flags = "--dialect 2026 --hip-trace --kernel-trace -f json csv otf2";
    stage.run(&format!("{flags} -o out -- @graph 7 3")).succeeded();
    let calls = readers::csv(&stage, "out_hip_api_trace.csv");
    let calls = calls.iter().filter(|row| row["Function"] == "hipGraphLaunch");
    let id_and_start =
        |row: &readers::Row| [row["Correlation_Id"].clone(), row["Start_Timestamp"].clone()];
    let launches = readers::csv(&stage, "out_hip_graph_trace.csv");
    assert_eq!(
        Vec::from_iter(launches.iter().map(id_and_start)),
        Vec::from_iter(calls.map(id_and_start))
    );
    let kernels = records(&stage, "kernel_dispatch");
    assert_eq!(kernels.iter().filter(|kernel| kernel["graph_exec_id"]["handle"] == 1).count(), 21);
}

fn an_event_has_the_devices_times_and_an_arrow_to_the_kernel_that_waited(stage: Stage) {
    let stage = stage.awkward().unprivileged();
    let flags = "--hip-event-trace --hip-runtime-trace --kernel-trace -f json pftrace rocpd rpb";
    let run = stage.run(&format!("{flags} -o out -- @hands_over")).succeeded();
    let event: u64 = run.stdout.split(' ').next().unwrap().parse().unwrap();
    let trace = stage.recording("out").complete();
    let pid = trace.only_pid();
    device_log::assert_equals(&stage, &trace, pid);

    let barriers = device_log::barriers(&stage, pid);
    let mut causes = Vec::new();
    for other in &trace.others {
        let Event::Command(command) = other else { continue };
        assert!(barriers.iter().any(|barrier| barrier.ran_at(command.timing)), "{command:?}");
        let is_wait = matches!(command.kind, CommandKind::EventWait { .. });
        assert_eq!(command.source_queue() != command.queue, is_wait);
        let function = &trace.definitions.functions[&command.origin.cause.unwrap().function];
        causes.push((is_wait, &function.name[..], command.origin.stream));
    }
    let expected = [(false, "hipEventRecord", Some(1)), (true, "hipStreamWaitEvent", Some(2))];
    assert_eq!(counts(causes), expected.map(|cause| (cause, 3)).into());
    assert!(records(&stage, "hip_event").iter().all(|record| record["hip_event_handle"] == event));
    let waits = "select count(*) as n from hip_events where name like '%WAIT' and queue_id != source_queue_id";
    assert_eq!(readers::sqlite(&stage, "out", waits), [json!({"n": 3})]);

    // Perfetto is slow to start, so it reads only the trace of the main ROCm.
    if stage.rocm != end_to_end::Rocm::main() {
        return;
    }
    let arrows = "select extract_arg(waiter.arg_set_id, 'debug.grid') from flow \
        join slice record on record.id = slice_out join slice waiter on waiter.id = slice_in \
        where record.name = 'HIP_EVENT_RECORD' and waiter.name like '%softmax%' order by record.ts";
    let grids = json!([["1x1x1"], ["2x1x1"], ["3x1x1"]]);
    assert_eq!(readers::perfetto(&stage, "out", [arrows])[0], grids);
}

#[test]
fn what_only_a_launch_can_trace_is_refused_for_a_running_process() {
    let stage = Stage::new(Rocm::main());
    for flag in ["--hip-event-trace", "--ompt-trace", "--kokkos-trace"] {
        stage.run(&format!("--pid 1 {flag}")).refused(2, "needs an application to launch");
    }
    let mut beside_another = stage.tracer("--ompt-trace -- true");
    beside_another.env("OMP_TOOL_LIBRARIES", "libarcher.so");
    Running::start(&mut beside_another).finish().refused(2, "the tool in OMP_TOOL_LIBRARIES");
}

#[test]
fn rocshmems_calls_on_a_stream_lead_to_their_kernels() {
    let stage = Stage::new(Rocm::main());
    for calls in ["in-process", "uprobes"] {
        let flags = format!("--calls {calls} --rocshmem-trace --kernel-trace -f rpb csv");
        stage.run(&format!("{flags} -o out -- @hands_over")).succeeded();
        let trace = stage.recording("out").complete();
        let [call] = &trace.calls[..] else { panic!("{:?}", trace.calls) };
        let arguments = ["nelems", "pe"].map(|name| trace.argument(call, name));
        assert_eq!(
            (trace.name(call), arguments),
            ("putmem_on_stream", ["8", "3"].map(String::from))
        );
        let kernel = trace.dispatches.iter().find(|it| it.origin.cause.is_some()).unwrap();
        assert_eq!(trace.kernel_name(kernel), "putmem_kernel(job)");
        assert_eq!(readers::csv(&stage, "out_rocshmem_api_trace.csv")[0]["Domain"], "ROCSHMEM_API");
    }
}

#[test]
fn openmps_regions_are_calls_of_the_threads_that_ran_them() {
    let program = applications::shares_work_with_openmp().unwrap().display().to_string();
    let root = Stage::new(Rocm::main());
    let user = Stage::new(Rocm::main()).unprivileged();
    for (stage, calls) in [(&user, "in-process"), (&root, "uprobes")] {
        let flags = format!("--calls {calls} --ompt-trace -f rpb pftrace otf2");
        assert_eq!(stage.run(&format!("{flags} -o out -- {program}")).succeeded().stdout, "4011\n");
        let trace = stage.recording("out").complete();
        let loops = trace.calls_to("omp_work");
        assert_eq!(counts(loops.iter().map(|call| call.thread)).len(), 3);
        for call in loops {
            assert_eq!(
                (trace.argument(call, "count"), call.ending),
                ("90".into(), Ending::Returned(0))
            );
            let tasks = trace.calls_to("omp_implicit_task");
            let holds_it = |task: &&_| {
                let rocprof_bpf_model::Call { thread, span, .. } = **task;
                thread == call.thread && span.hull(call.span) == span
            };
            assert!(call.span.nanoseconds > 0 && tasks.iter().any(holds_it));
        }
        let parallel = trace.calls_to("omp_parallel_begin");
        assert_eq!(trace.argument(parallel[0], "requested_parallelism"), "3");
        let number_of = |name| trace.calls_to(name).len();
        assert_eq!(["omp_task_create", "omp_mutex_acquired"].map(number_of), [3, 3]);
    }
    user.run(&format!("--dialect 2026 --ompt-trace task mutex -o some -- {program}")).succeeded();
    let names = "select distinct name from regions_and_samples where category = 'OMPT' order by 1";
    let expected =
        ["mutex_acquire", "mutex_acquired", "mutex_released", "task_create", "task_schedule"];
    let expected = expected.map(|name| json!({"name": format!("omp_{name}")}));
    assert_eq!(readers::sqlite(&user, "some", names), expected);
}

#[test]
fn kokkos_names_its_regions_and_the_kernels_inside_them() {
    let stage = Stage::new(Rocm::V7_2).unprivileged();
    let program = applications::uses_kokkos().unwrap();
    let line = format!("--kokkos-trace --kernel-trace -f csv -o out -- {}", program.display());
    assert_eq!(stage.run(&line).succeeded().stdout, "45\n");
    let markers = readers::csv(&stage, "out_marker_api_trace.csv");
    let span = |row: &readers::Row| {
        ["Start_Timestamp", "End_Timestamp"].map(|it| row[it].parse::<u64>().unwrap())
    };
    let spans: BTreeMap<_, _> =
        markers.iter().map(|row| (&row["Function"][..], span(row))).collect();
    let in_order = [
        spans["Kokkos::Initialization Complete"][0],
        spans["solver"][0],
        spans["step"][0],
        spans["exchange"][0],
        spans["exchange"][1],
        spans["norm"][1],
        spans["step"][1],
        spans["settle"][0],
        spans["solver"][1],
    ];
    assert!(in_order.is_sorted(), "{spans:?}");
    let kernels = readers::csv(&stage, "out_kernel_trace.csv");
    assert_eq!(Vec::from_iter(kernels.iter().map(|row| &row["Kernel_Name"])), ["exchange"]);
}
