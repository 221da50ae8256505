//! What scripts written for rocprofv3 and rocprofv2 check.

use end_to_end::{Rocm, Stage, counts, readers};
use serde_json::{Value, json};

fn number(row: &readers::Row, column: &str) -> u64 {
    row[column].parse().unwrap()
}

pub fn csv_of_a_transpose(stage: Stage) {
    stage.run("--hsa-trace --kernel-trace --memory-copy-trace --marker-trace -f csv -o a -- @transpose").succeeded();
    let calls = readers::csv(&stage, "a_hsa_api_trace.csv");
    let ids = counts(calls.iter().map(|row| number(row, "Correlation_Id")));
    assert_eq!((ids.len(), ids.keys().next()), (calls.len(), Some(&2)));
    // ROCm 5.2 has no such copy, and makes no HSA call after `main` to take an id after the pop's.
    if stage.rocm != Rocm::V5_2 {
        assert_eq!(ids.keys().last(), Some(&(calls.len() as u64 + 7)));
        assert!(calls.iter().any(|row| row["Function"] == "hsa_amd_memory_async_copy_on_engine"));
    }

    let [kernel] = &readers::csv(&stage, "a_kernel_trace.csv")[..] else {
        panic!("{}", stage.read("a_kernel_trace.csv"))
    };
    assert_eq!(kernel["Kernel_Name"], "matrixTranspose(float*, float*, int)");
    let sizes = |kind| ["X", "Y", "Z"].map(|axis| number(kernel, &format!("{kind}_Size_{axis}")));
    assert_eq!((sizes("Workgroup"), sizes("Grid")), ([4, 4, 1], [1024, 1024, 1]));
    assert!(
        ["Agent_Id", "Queue_Id", "Kernel_Id", "Correlation_Id", "VGPR_Count"]
            .iter()
            .all(|it| number(kernel, it) > 0)
    );

    let agents = readers::csv(&stage, "a_agent_info.csv");
    let kind = |node: &String| {
        agents.iter().find(|row| row["Node_Id"] == *node).unwrap()["Agent_Type"].as_str()
    };
    let copies = readers::csv(&stage, "a_memory_copy_trace.csv");
    let copies: Vec<_> = copies
        .iter()
        .map(|row| {
            (
                &row["Direction"][..],
                kind(&row["Source_Agent_Id"]),
                kind(&row["Destination_Agent_Id"]),
            )
        })
        .collect();
    assert_eq!(copies, [("HOST_TO_DEVICE", "CPU", "GPU"), ("DEVICE_TO_HOST", "GPU", "CPU")]);

    let markers: Vec<_> = readers::csv(&stage, "a_marker_api_trace.csv")
        .iter()
        .map(|row| row["Function"].clone())
        .collect();
    assert_eq!(
        markers,
        [
            "main",
            "roctxGetThreadId",
            "roctxProfilerPause",
            "roctxProfilerResume",
            "before the launch",
            "after the launch"
        ]
    );
}

/// Perfetto and OTF2 hold what JSON does, but for the marks, which OTF2 lacks.
fn formats_agree(stage: &Stage, name: &str, process: &Value) {
    let mut expected = readers::json_slices(process);
    let [slices] = readers::perfetto(stage, name, [readers::PERFETTO_SLICES]);
    assert!(readers::sorted_slices(slices) == expected);
    expected.retain(|(category, _, start, end)| category != "marker_api" || start != end);
    assert!(readers::otf2(stage, name) == expected);
}

pub fn markers_through_the_old_library(stage: Stage) {
    let pid = stage
        .run("--marker-trace --memory-copy-trace -f json pftrace otf2 -o b -- @old_markers")
        .succeeded();
    let [process] = &readers::json(&stage, "b")[..] else { panic!("{pid:?}") };
    let messages = process["strings"]["marker_api"].as_array().unwrap();
    let message = |record: &Value| {
        messages.iter().find(|it| it["key"] == record["correlation_id"]["internal"]).unwrap()["value"].as_str().unwrap()
    };
    let records = process["buffer_records"]["marker_api"].as_array().unwrap();
    let threads = counts(records.iter().map(|record| record["thread_id"].as_u64()));
    let of_thread = |thread| {
        counts(
            records
                .iter()
                .filter(|it| it["thread_id"].as_u64() == thread)
                .map(|it| message(it).to_owned()),
        )
    };
    let worker = |index| {
        let mark = |word| (format!("run/rank-0/thread-{index}/device-0/{word}"), 1);
        [
            ("run".into(), 1),
            ("run/iteration".into(), 500),
            ("run/iteration/sync".into(), 50),
            mark("begin"),
            mark("end"),
        ]
        .into()
    };
    let expected = counts([[("roctracer/roctx v4.1".into(), 1)].into(), worker(0), worker(1)]);
    assert_eq!(counts(threads.into_keys().map(of_thread)), expected);
    assert_eq!(process["buffer_records"]["memory_copy"].as_array().unwrap().len(), 2);
    formats_agree(&stage, "b", process);
}

pub fn rocjpeg_in_every_format(stage: Stage) {
    stage.run("--rocjpeg-trace -f csv json pftrace otf2 -o c -- @decode").succeeded();
    let process = &readers::json(&stage, "c")[0];
    let kind = process["strings"]["buffer_records"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["kind"] == "ROCJPEG_API");
    let rocjpeg =
        |names: &str| names.split(' ').map(|name| format!("rocJpeg{name}")).collect::<Vec<_>>();
    let all = rocjpeg(
        "StreamCreate StreamParse StreamDestroy Create Destroy GetImageInfo Decode DecodeBatched GetErrorName",
    );
    assert_eq!(kind.unwrap()["operations"], json!(all));
    let records = process["buffer_records"]["rocjpeg_api"].as_array().unwrap();
    assert!(records.iter().all(|it| it["size"].as_u64() > Some(0)
        && it["end_timestamp"].as_u64() > it["start_timestamp"].as_u64()));
    let made: Vec<_> = readers::csv(&stage, "c_rocjpeg_api_trace.csv")
        .iter()
        .map(|row| row["Function"].clone())
        .collect();
    assert_eq!(
        made,
        rocjpeg("Create StreamCreate StreamParse GetImageInfo Decode StreamDestroy Destroy")
    );
    formats_agree(&stage, "c", process);
}

pub fn a_decode_is_tied_to_its_gpu_work(stage: Stage) {
    stage
        .run("--runtime-trace --scratch-memory-trace false --kfd-trace false -f rpb -o more -- @decode more")
        .succeeded();
    let trace = stage.recording("more").complete();
    let arguments = |function, names: &[&str]| {
        names
            .iter()
            .map(|it| trace.argument(trace.calls_to(function).last().unwrap(), it))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        arguments("rocJpegGetImageInfo", &["widths", "heights", "subsampling"]),
        ["640", "480", "ROCJPEG_CSS_420"]
    );
    assert_eq!(arguments("rocJpegDecodeBatched", &["batch_size"]), ["2"]);
    assert_eq!(arguments("rocJpegStreamParse", &["return"]), ["ROCJPEG_STATUS_BAD_JPEG"]);
    assert_eq!(arguments("rocDecDecodeFrame", &["return"]), ["ROCDEC_SUCCESS"]);
    assert_eq!(trace.calls_to("rocJpegDecode").len(), 1);
    let origins = trace
        .dispatches
        .iter()
        .map(|it| &it.origin)
        .chain(trace.copies.iter().map(|it| &it.origin));
    let outermost = origins
        .map(|it| trace.definitions.functions[&it.root_cause.unwrap().function].name.as_str());
    assert_eq!(counts(outermost), [("rocJpegDecode", 2), ("rocJpegDecodeBatched", 4)].into());
}

fn field<'a>(line: &'a str, name: &str) -> &'a str {
    line.split_once(&format!("{name}(")).map_or("", |(_, rest)| rest.split_once(')').unwrap().0)
}

pub fn legacy_text_of_hip_calls(stage: Stage) {
    let text = stage.run("--hip-api -- @hello").succeeded().stdout;
    let expected = "hipGetDeviceProperties hipMalloc hipMalloc hipMemcpy __hipPushCallConfiguration \
        __hipPopCallConfiguration hipLaunchKernel hipMemcpy hipFree hipFree";
    assert!(text.lines().map(|line| field(line, "Function")).eq(expected.split(' ')), "{text}");
    let second = text.lines().nth(1).unwrap();
    let (start, end) = (field(second, "Start_Timestamp"), field(second, "End_Timestamp"));
    let line = format!(
        "Record(1), Domain(HIP_API_DOMAIN), Function(hipMalloc), Start_Timestamp({start}), End_Timestamp({end}), Correlation_ID(2)"
    );
    assert_eq!(second, line);
    assert_eq!(stage.list("."), ["cache", "device"]);
}

pub fn legacy_text_of_hsa_copies(stage: Stage) {
    let mut tracer = stage.tracer("--hsa-api -- @plain_hsa");
    let text = end_to_end::Running::start(tracer.env("ROCPROFILER_HSA_ACTIVITY_TRACE", "1"))
        .finish()
        .succeeded()
        .stdout;
    let lines: Vec<_> = text.lines().filter(|line| line.starts_with("Record(")).collect();
    assert_eq!(counts(lines.iter().map(|line| field(line, "Record"))).len(), lines.len());
    let copies: Vec<_> = lines
        .iter()
        .filter(|line| field(line, "Function").starts_with("hsa_amd_memory_async_copy"))
        .collect();
    assert_eq!(copies.len(), 5);
    for copy in copies {
        let others = lines.iter().filter(|line| {
            *line != copy && field(line, "Correlation_ID") == field(copy, "Correlation_ID")
        });
        let others: Vec<_> =
            others.map(|line| (field(line, "Domain"), field(line, "Operation_Name"))).collect();
        assert_eq!(others, [("HSA_OPS_DOMAIN", "COPY")]);
    }
}
