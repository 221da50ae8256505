//! The formats hold the same events, and follow the output flags.

use std::os::unix::{fs::PermissionsExt, process::CommandExt};

use end_to_end::{Rocm, Running, Stage, counts, readers};
use rocprof_bpf_model::Event;
use serde_json::json;

/// Two processes, traced host-wide into `host_results.rpb`.
fn record_two_processes() -> Stage {
    let stage = Stage::new(Rocm::main());
    let tracer = stage.start_tracing(&format!(
        "--all-processes -s -o host -f rpb --rocm-root {}",
        stage.rocm.prefix().display()
    ));
    let workloads =
        ["@streams 3", "@hello"].map(|line| Running::start(&mut stage.workload_with_shim(line)));
    workloads.into_iter().for_each(|workload| drop(workload.finish().succeeded()));
    tracer.interrupt();
    stage
}

#[test]
fn any_user_converts_a_recording_and_every_format_has_the_same_events() {
    let stage = record_two_processes();
    assert_eq!(
        stage.path("host_results.rpb").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    std::fs::copy(testbed::paths::product(), stage.path("rocprof-bpf")).unwrap();
    [".", "host_results.rpb"]
        .iter()
        .for_each(|it| std::os::unix::fs::chown(stage.path(it), Some(65534), None).unwrap());
    let mut convert = stage.command("./rocprof-bpf");
    convert
        .args(
            "convert host_results.rpb --output-format csv json pftrace otf2 rocpd parquet"
                .split(' '),
        )
        .uid(65534);
    Running::start(&mut convert).finish().succeeded();

    let headings = stage.list(".").into_iter().filter(|it| it.ends_with(".csv")).flat_map(|name| {
        let first = stage.read(&name).lines().next().unwrap().replace('"', "");
        (1..)
            .zip(first.split(','))
            .map(|(place, it)| format!("{name} {place:02} {it}"))
            .collect::<Vec<_>>()
    });
    testbed::promises::keep("csv", headings);
    testbed::promises::keep("json", readers::fields(&json!(readers::json(&stage, "host"))));
    let columns = "select m.name || ' ' || c.name as it from sqlite_master m, pragma_table_info(m.name) c where m.type = 'view'";
    testbed::promises::keep(
        "rocpd",
        readers::sqlite(&stage, "host", columns)
            .iter()
            .map(|row| row["it"].as_str().unwrap().into()),
    );

    let mut expected: Vec<_> =
        readers::json(&stage, "host").iter().flat_map(readers::json_slices).collect();
    expected.sort();
    let categories = counts(expected.iter().map(|it| it.0.as_str()));
    assert!(categories.keys().eq(&[
        "hip_api",
        "hsa_api",
        "kernel_dispatch",
        "memory_allocation",
        "memory_copy"
    ]));
    let [slices] = readers::perfetto(&stage, "host", [readers::PERFETTO_SLICES]);
    assert!(readers::sorted_slices(slices) == expected);
    assert!(readers::otf2(&stage, "host") == expected);

    let without_category =
        counts(expected.iter().map(|(_, name, start, end)| (name.clone(), *start, *end)));
    let rows = stage
        .list(".")
        .into_iter()
        .filter(|it| it.ends_with("_trace.csv"))
        .flat_map(|it| readers::csv(&stage, &it));
    let in_csv = rows.map(|row| {
        let name = ["Function", "Kernel_Name", "Direction", "Operation"]
            .iter()
            .find_map(|column| row.get(*column));
        assert!(row.contains_key("Process_Id"));
        (
            name.unwrap().clone(),
            row["Start_Timestamp"].parse().unwrap(),
            row["End_Timestamp"].parse().unwrap(),
        )
    });
    assert!(counts(in_csv) == without_category);
    let query = "select name, start, end from regions_and_samples union all select name, start, end from kernels \
        union all select name, start, end from memory_copies union all select \
        iif(type = 'FREE', 'MEMORY_ALLOCATION_FREE', 'MEMORY_ALLOCATION_ALLOCATE'), start, end from memory_allocations";
    let rows = readers::sqlite(&stage, "host", query);
    assert!(
        counts(rows.iter().map(|it| (
            it["name"].as_str().unwrap().into(),
            it["start"].as_u64().unwrap(),
            it["end"].as_u64().unwrap()
        ))) == without_category
    );

    let query = "select name, start_ns, start_ns + coalesce(duration_ns, 0) from (select name, start_ns, duration_ns \
        from calls union all select name, start_ns, duration_ns from kernels union all select direction, start_ns, \
        duration_ns from copies union all select name, start_ns, duration_ns from allocations)";
    let rows: Vec<(String, u64, u64)> =
        serde_json::from_value(readers::parquet(&stage, "host", query)).unwrap();
    assert!(counts(rows) == without_category);
    let columns = "select table_name || ' ' || column_name || ' ' || data_type from information_schema.columns";
    let columns: Vec<[String; 1]> =
        serde_json::from_value(readers::parquet(&stage, "host", columns)).unwrap();
    testbed::promises::keep("parquet", columns.into_iter().flatten());

    let top = readers::sqlite(&stage, "host", "select name, total_calls from top_kernels limit 1");
    assert_eq!(top, [json!({"name": "void model::gemm<float, 128>(job)", "total_calls": 24})]);
    for view in
        readers::sqlite(&stage, "host", "select name from sqlite_schema where type = 'view'")
    {
        assert_eq!(
            readers::sqlite(&stage, "host", &format!("select count(*) from {}", view["name"]))
                .len(),
            1
        );
    }
}

#[test]
fn flags_choose_dialect_names_files_and_statistics() {
    let stage = record_two_processes();
    let convert = |flags: &str| stage.run(&format!("convert host_results.rpb {flags}")).succeeded();
    let column = |file: &str, column: &str| {
        counts(readers::csv(&stage, file).into_iter().map(|row| row[column].clone()))
            .into_keys()
            .collect::<Vec<_>>()
    };

    convert("--dialect 6.2 -T -o old");
    assert_eq!(column("old_kernel_trace.csv", "Kernel_Name"), ["gemm", "softmax"]);
    assert_eq!(
        column("old_memory_copy_trace.csv", "Direction"),
        ["DEVICE_TO_HOST", "HOST_TO_DEVICE"]
    );
    convert("-A type-relative -M -f csv -o new");
    assert_eq!(column("new_kernel_trace.csv", "Agent_Id"), ["GPU 0"]);
    assert!(
        column("new_kernel_trace.csv", "Kernel_Name")
            .contains(&"_ZN5model4gemmIfLi128EEEv3job.kd".into())
    );
    assert_eq!(column("new_memory_copy_trace.csv", "Direction")[0], "MEMORY_COPY_DEVICE_TO_HOST");
    convert("--dialect 7.0 -d each -o %tag%");
    assert_eq!(stage.list("each"), ["hello_results.db", "streams_results.db"]);
    convert("--minimum-output-data 100000 -d none -o %tag%");
    assert!(!stage.path("none").exists());

    let printed = convert("-f csv --stats -S --summary-groups KERNEL.*|MEMORY_COPY -u usec --summary-output-file stdout -o all").stdout;
    let gemm = |file| {
        readers::csv(&stage, file)
            .into_iter()
            .filter(|row| row.values().any(|it| it.contains("gemm")))
            .collect::<Vec<_>>()
    };
    let time = |row: &readers::Row, column: &str| row[column].parse::<u64>().unwrap();
    let total: u64 = gemm("all_kernel_trace.csv")
        .iter()
        .map(|row| time(row, "End_Timestamp") - time(row, "Start_Timestamp"))
        .sum();
    let statistics = &gemm("all_kernel_stats.csv")[0];
    assert_eq!((time(statistics, "Calls"), time(statistics, "TotalDurationNs")), (24, total));
    assert_eq!(
        column("all_domain_stats.csv", "Name"),
        ["HIP_API", "HSA_API", "KERNEL_DISPATCH", "MEMORY_ALLOCATION", "MEMORY_COPY"]
    );
    let titles: Vec<_> = printed.lines().filter(|line| line.starts_with("ROCPROFV3")).collect();
    assert_eq!(titles, ["ROCPROFV3 KERNEL_DISPATCH + MEMORY_COPY SUMMARY:", "ROCPROFV3 SUMMARY:"]);
    assert!(printed.contains(&format!(" {:.6} |", total as f64 / 1000.0)), "{printed}");
}

#[test]
fn query_has_the_rows_of_the_rocpd_file_and_the_manuals_parquet_example_runs() {
    let stage = Stage::new(Rocm::main());
    stage.run("-s --stacks --cpu -f rpb rocpd parquet -o run -- @transpose").succeeded();
    stage.run("-s -f rpb rocpd parquet -o copies -- @streams 3").succeeded();
    let mut filled = std::collections::BTreeSet::new();
    for name in ["run", "copies"] {
        for view in
            ["regions", "region_args", "samples", "kernels", "memory_copies", "memory_allocations"]
        {
            let sql = format!("SELECT * FROM {view}");
            let asked =
                Running::start(stage.tracer(&format!("query --json {name}_results.rpb")).arg(&sql));
            let asked = serde_json::from_str(&asked.finish().succeeded().stdout).unwrap();
            // The two number their rows in different orders.
            let [asked, of_file] = [asked, readers::sqlite(&stage, name, &sql)].map(|rows| {
                counts(rows.into_iter().map(|mut row| {
                    row.as_object_mut().unwrap().remove("rank");
                    for id in ["id", "event_id", "queue_id", "stream_id"] {
                        row[id] = row[id].is_null().into();
                    }
                    row.to_string()
                }))
            });
            assert_eq!(asked, of_file, "{view} of {name}");
            filled.extend((!asked.is_empty()).then_some(view));
        }
    }
    assert_eq!(filled.len(), 6, "{filled:?}");

    let counted = "select (select count(*) from markers), (select count(*) > 0 from turns)";
    let markers = stage
        .recording("run")
        .others
        .iter()
        .filter(|event| matches!(event, Event::Marker(_)))
        .count();
    assert_eq!(readers::parquet(&stage, "run", counted), json!([[markers, true]]));
    let manual = std::fs::read_to_string(testbed::paths::root().join("docs/parquet.md")).unwrap();
    let example = manual.split("```python\n").nth(1).unwrap().split("```").next().unwrap();
    let printed = Running::start(stage.command(testbed::paths::python()).args(["-c", example]));
    assert!(printed.finish().succeeded().stdout.contains("gemm"));
}
