//! The flags and files of rocprofv3 in 2026, with no root wherever rocprofv3 needs none.

use std::fs;

use end_to_end::{Rocm, Running, Stage, readers};
use rocprof_bpf_collector::host::process;
use serde_json::{Value, json};

fn stage() -> Stage {
    Stage::new(Rocm::main()).unprivileged()
}

#[test]
fn what_is_not_done_is_refused_by_name_and_its_false_is_accepted() {
    let stage = stage();
    for (flag, reason) in [
        ("--replay-mode kernel", "running a kernel twice"),
        ("--kernel-replay-beta-enabled", "running a kernel twice"),
        ("--spm SQ_WAVES", "--spm is refused"),
        ("--att-no-intercept", "--att-no-intercept is refused"),
        ("--ompt-trace loops", "choose from thread, parallel"),
        ("--pmc A --pmc-groups B", "remove one"),
        ("--profile-mpi-ranks 3-1", "give ranks such as 0-3,8"),
        ("--mpi-world-rank-variable UNSET", "that variable is not set"),
        ("--selected-regions --selected-regions-ref-count --calls uprobes", "needs calls traced"),
    ] {
        stage.run(&format!("{flag} -- true")).refused(2, reason);
    }
    let unknown = stage.run("--quantum-trace -- true");
    assert_eq!(unknown.status.code(), Some(2));
    assert!(unknown.stderr.contains("If --quantum-trace is a flag of rocprofv3"), "{unknown:?}");
    let off = "--spm-beta-enabled false --att-no-intercept 0 --att-consecutive-kernels 0";
    stage.run(&format!("{off} --att-resource-mode hsa --echo -- true")).succeeded();
}

#[test]
fn selected_regions_nest_only_when_they_are_counted() {
    let stage = stage();
    for (flag, steps) in [("", &[2][..]), ("--selected-regions-ref-count", &[2, 3])] {
        let flags = format!("--selected-regions {flag} --hipfile-trace --kernel-trace");
        stage.run(&format!("{flags} -f rpb -o out -- @regions")).succeeded();
        let trace = stage.recording("out");
        let reads = trace.calls_to("hipFileRead");
        let sizes = reads.iter().map(|call| trace.argument(call, "size").parse::<u32>().unwrap());
        assert_eq!(Vec::from_iter(sizes), steps);
        assert_eq!(Vec::from_iter(trace.dispatches.iter().map(|it| it.grid[0] / 32)), steps);
    }
}

#[test]
fn a_range_takes_one_id_from_7_0_and_a_renamed_kernel_leads_to_its_name() {
    let stage = stage();
    for (dialect, next_id) in [("6.2", "7"), ("7.0", "6")] {
        let flags = "--marker-trace --hipfile-trace --kernel-trace --kernel-rename -f json csv";
        stage.run(&format!("--dialect {dialect} {flags} -o out -- @regions")).succeeded();
        let rows = readers::csv(&stage, "out_marker_api_trace.csv");
        let ids = |name: &str| -> Vec<_> {
            let named = rows.iter().filter(|row| row["Function"] == name);
            named.map(|row| &row["Correlation_Id"][..]).collect()
        };
        // Three switches come before the range, one read is inside it, and a pause follows it.
        assert_eq!((ids("early"), ids("roctxProfilerPause")[1]), (vec!["4"], next_id));
    }
    let process = &readers::json(&stage, "out")[0];
    let kernel = &process["buffer_records"]["kernel_dispatch"][0];
    let name = json!({"key": kernel["correlation_id"]["external"], "value": "early"});
    assert_eq!(process["strings"]["correlation_id"]["external"], json!([name]));
    assert_eq!(process["metadata"]["config"]["kernel_rename"], true);
    assert_eq!(process["strings"]["callback_records"][12]["kind"], "KERNEL_DISPATCH");
}

#[test]
fn only_the_chosen_ranks_write_and_none_exits_before_the_last_has() {
    let stage = stage();
    let flags = "--profile-mpi-ranks 1-2 --mpi-world-rank-variable ME --mpi-world-size-variable ALL \
        --process-sync --kernel-trace -f csv -o %rank%_of_%size%";
    let rank = |rank: &str, job: &str| {
        let mut command = stage.tracer(&format!("{flags} -- {job}"));
        command.env("ME", rank).env("ALL", "3");
        command
    };
    let mut last = Running::paused_at(&mut rank("2", "@calls 1 1"), "ready");
    let mut others = ["0", "1"].map(|number| Running::start(&mut rank(number, "@hello")));
    others[1].wait_for_stderr("wrote");
    assert!(!others[1].has_ended() && !others[0].has_ended());
    assert_eq!(readers::csv(&stage, "1_of_3_kernel_trace.csv").len(), 1);
    last.resume();
    last.finish().succeeded();
    let [untraced, _] = others.map(|rank| rank.finish().succeeded());
    assert!(!untraced.stderr.contains("tracing"), "{untraced:?}");
    assert!(!stage.list(".").iter().any(|name| name.starts_with("0_")));

    Running::start(rank("0", "true").env("ALL", "2")).finish().refused(2, "the job has 2 ranks");
}

#[test]
fn attaching_takes_in_the_children_and_enter_detaches() {
    let stage = Stage::new(Rocm::main());
    fs::write(stage.path("server.sh"), format!("{} 1000 1; true", stage.program("calls"))).unwrap();
    let mut server = Running::paused_at(&mut stage.workload("sh server.sh"), "ready");
    let worker = process::descendants(server.pid())[0];
    let attach = format!("--attach {} --hip-trace --attach-sync-output -f rpb", server.pid());

    let said = stage.run(&format!("{attach} --attach-duration-msec 10")).succeeded().stderr;
    assert!(said.contains(&format!("its children use ROCm too ({worker})")), "{said}");

    let mut early = stage.start_tracing(&format!("{attach} --dialect 2026 -o early"));
    early.type_in("\n");
    early.finish().succeeded();

    let tracer = stage.start_tracing(&format!("{attach} --attach-children -o all"));
    server.resume();
    server.finish().succeeded();
    tracer.finish().succeeded();
    let trace = stage.recording("all");
    let calls = trace.calls_to("hipSetDevice");
    assert_eq!((calls.len(), trace.pid(calls[0].thread)), (1000, worker));
}

#[test]
fn the_2026_dialect_writes_json_and_rocpd_as_amds_readers_want_them() {
    testbed::device::needs("the simulated GPU's model");
    let stage = stage();
    stage.run("--dialect 2026 -r -f json rocpd rpb -o out -- @hello").succeeded();
    let process = &readers::json(&stage, "out")[0];
    let memory = process["buffer_records"]["memory_allocation"].as_array().unwrap();
    let trace = stage.recording("out");
    let freed = trace.argument(trace.calls_to("hipFree")[0], "ptr");
    let freed = format!("0x{:0>16}", freed.trim_start_matches("0x"));
    let of_it = memory.iter().filter(|record| record["address"] == freed);
    let described = of_it.map(|it| [it["agent_id"]["handle"] != 0, it["allocation_size"] != 0]);
    assert_eq!(Vec::from_iter(described), [[true; 2], [false; 2]]);

    let ask = |sql: &str| readers::sqlite(&stage, "out", sql);
    let gpu = &ask("select extdata from rocpd_info_agent where type = 'GPU'")[0]["extdata"];
    let gpu: Value = serde_json::from_str(gpu.as_str().unwrap()).unwrap();
    assert_eq!((&gpu["name"], &gpu["capability"]["DoorbellType"]), (&json!("gfx906"), &json!(2)));
    let version = ask("select value from rocpd_metadata where tag = 'schema_version'");
    assert_eq!(version, [json!({"value": "3.0.0"})]);
    let ours = "select count(*) as n from sqlite_master where name in ('thread_ids', 'event_details') \
        or (type = 'table' and name not like 'rocpd%')";
    assert_eq!(ask(ours), [json!({"n": 0})]);
    assert_eq!(ask("select count(*) as n from pragma_foreign_key_check"), [json!({"n": 0})]);
    let kernels = ask("select grid_x, workgroup_x from kernels where name like '%softmax%'");
    assert_eq!(kernels, [json!({"grid_x": 64, "workgroup_x": 32})]);
    assert_ne!(ask("select count(*) as n from rocpd_metadata where tag = 'coverage'")[0]["n"], 0);
}

#[test]
fn work_on_an_unknown_gpu_keeps_its_rows_in_a_strict_rocpd() {
    let stage = stage();
    stage.run("--dialect 2026 -r -o out -- /usr/bin/env -u HSA_TOOLS_LIB @hello").succeeded();
    let joined = "select s.display_name as name from rocpd_kernel_dispatch k \
        join rocpd_info_agent a on a.id = k.agent_id join rocpd_info_stream m on m.id = k.stream_id \
        join rocpd_info_kernel_symbol s on s.id = k.kernel_id";
    let rows = readers::sqlite(&stage, "out", joined);
    assert!(rows.len() == 1 && rows[0]["name"].as_str().unwrap().contains("softmax"), "{rows:?}");
}
