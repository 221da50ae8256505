//! The fields of rocprofv3's files that describe the host, the program and its code.

use std::fs;

use end_to_end::{Rocm, Stage, device_log, readers};
use serde_json::{Value, json};
use testbed::programs;

fn stage() -> Stage {
    Stage::new(Rocm::main()).unprivileged()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn json_describes_the_host_the_run_and_the_code_as_the_program_has_them() {
    let stage = stage();
    let flags = "--dialect 2026 --kernel-trace --hip-runtime-trace -T -u usec -f json rocpd";
    let run = stage.run(&format!("{flags} -d files -o out -- @hands_over")).succeeded();
    let process = &readers::json(&stage, "files/out")[0];

    let node = &process["metadata"]["node"];
    for (key, file) in [("release", "osrelease"), ("version", "version"), ("hostname", "hostname")]
    {
        assert_eq!(
            node[key],
            fs::read_to_string(format!("/proc/sys/kernel/{file}")).unwrap().trim()
        );
    }
    let config = &process["metadata"]["config"];
    let keys = [
        "kernel_trace",
        "hip_event_trace",
        "marker_api_trace",
        "truncate",
        "summary_unit",
        "raw_output_path",
    ];
    assert_eq!(
        json!(keys.map(|key| &config[key])),
        json!([true, true, false, true, "usec", "files"])
    );

    let functions = process["host_functions"].as_array().unwrap();
    let gemm = functions.iter().find(|it| it["truncated_host_function_name"] == "gemm").unwrap();
    assert_eq!(
        gemm["host_function"]["handle"].to_string(),
        run.stdout.split_whitespace().nth(1).unwrap()
    );
    let kernel = &process["kernel_symbols"][number(&gemm["kernel_id"]) as usize];
    let logged = device_log::kernels(&stage, number(&process["metadata"]["pid"]) as u32);
    assert!(logged.iter().any(|work| gemm["device_function"] == work.shape.symbol));
    assert_eq!(kernel["kernel_name"], format!("{}.kd", gemm["device_function"].as_str().unwrap()));

    // The URI names the bytes of the program that are the code object.
    let code = &process["code_objects"][number(&kernel["code_object_id"]) as usize];
    let (path, place) = code["uri"].as_str().unwrap().split_once("#offset=").unwrap();
    let (offset, size) = place.split_once("&size=").unwrap();
    assert_eq!(path, format!("file://{}", stage.program("hands_over")));
    assert_eq!(code["memory_size"].to_string(), size);
    let program = fs::read(stage.program("hands_over")).unwrap();
    let bytes = &program[offset.parse::<usize>().unwrap()..][..size.parse().unwrap()];
    fs::write(stage.path("code"), bytes).unwrap();
    let symbols = stage.command("nm").args(["--dynamic", "code"]).output().unwrap().stdout;
    let address_of = |name: &Value| {
        let lines = String::from_utf8_lossy(&symbols);
        let line = lines.lines().find(|line| line.ends_with(name.as_str().unwrap())).unwrap();
        u64::from_str_radix(&line[..16], 16).unwrap() + number(&code["load_delta"])
    };
    assert_eq!(kernel["kernel_object"], address_of(&kernel["kernel_name"]));
    assert_eq!(kernel["kernel_address"]["handle"], address_of(&gemm["device_function"]));
    assert_eq!(kernel["kernarg_segment_alignment"], 16);
    let dispatch = &process["buffer_records"]["kernel_dispatch"][0]["dispatch_info"];
    assert_eq!(code["agent_id"], dispatch["agent_id"]);

    let ask = |sql: &str| readers::sqlite(&stage, "files/out", sql);
    let uri = "select uri from code_objects c join kernel_symbols s on s.code_object_id = c.id \
        where s.truncated_kernel_name = 'gemm'";
    assert_eq!(ask(uri), [json!({"uri": code["uri"]})]);
    let waiters = "select distinct stream_name from stream_args s join regions r on r.event_id = s.event_id \
        where r.name = 'hipStreamWaitEvent'";
    assert_eq!(ask(waiters), [json!({"stream_name": "stream 2"})]);
}

#[test]
fn a_gpus_memory_caches_and_links_are_the_drivers() {
    let stage = stage();
    stage.run("--kernel-trace -f json -o out -- @hello").succeeded();
    let gpu = &readers::json(&stage, "out")[0]["agents"][1];
    assert_eq!(gpu["mem_banks"][0]["size_in_bytes"], 16u64 << 30);
    assert_eq!(
        gpu["caches"][0]["type"],
        json!({"Data": 1, "Instruction": 0, "CPU": 0, "HSACU": 1})
    );
    assert_eq!([&gpu["io_links"][0]["node_from"], &gpu["io_links_count"]], [1, 1]);
}

#[test]
fn every_copy_has_both_its_agents() {
    let stage = stage();
    let python = stage.python_line(&testbed::python::interpreter("3.11"));
    let plain = format!("@hsa_kernels {}", programs::bare_code_object().unwrap().display());
    let mut copies = 0;
    for job in ["@hello", "@plain_hsa", "@streams 2", "@random_job 1", &plain, &python] {
        stage
            .run(&format!("--memory-copy-trace --kernel-trace -f rpb -o out -- {job}"))
            .succeeded();
        for copy in stage.recording("out").copies {
            assert!(copy.source.is_some() && copy.destination.is_some(), "{job}: {copy:?}");
            copies += 1;
        }
    }
    assert!(copies > 4);
}

#[test]
fn the_log_of_periods_holds_every_kernel_that_was_traced() {
    let stage = stage();
    let flags = "-P 10:40:0 --collection-period-unit msec --kernel-trace -f csv rpb";
    stage.run(&format!("{flags} -o out -- @events")).succeeded();
    let log = stage.read("out_collection_periods.log");
    let periods = log.lines().filter_map(|line| line.strip_prefix("duration:")?.split_once(':'));
    let periods: Vec<_> =
        periods.map(|(start, end)| start.parse::<u64>().unwrap()..=end.parse().unwrap()).collect();
    assert_eq!(log.matches("--\ndelay:").count(), periods.len());
    let kernels = stage.recording("out").dispatches;
    assert!(periods.len() > 2 && !kernels.is_empty());
    for kernel in kernels {
        assert!(
            periods.iter().any(|period| period.contains(&kernel.origin.submitted.0)),
            "{kernel:?} {log}"
        );
    }
}
