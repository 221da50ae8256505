//! Real applications, each compared with the device's log.

use end_to_end::{Running, Stage, device_log, llama::LlamaServer, readers};
use serde_json::{Value, json};
use testbed::applications::{self, LLAMA_ROCM, TINYGRAD_ROCM};

const BENCH: &str = "-p 32 -n 16 -r 2";

#[test]
fn llama_bench_is_traced_exactly_and_all_its_copies_count_as_copies() {
    let stage = Stage::new(LLAMA_ROCM).awkward();
    let bench = applications::llama("llama-bench").unwrap();
    let mut tracer = stage.launcher("-f rpb pftrace csv -o llama", &bench, BENCH);
    let run = Running::start(&mut tracer).finish().succeeded();
    assert!(run.stdout.contains("tg16"), "{run:?}");
    let trace = stage.recording("llama").complete();
    let (kernels, copies) = device_log::assert_equals(&stage, &trace, trace.only_pid());
    assert!(kernels > 3000 && !trace.calls_to("hipGraphLaunch").is_empty(), "{kernels}");

    let by_kernels: Vec<_> = trace.dispatches.iter().filter_map(|it| it.copy.as_deref()).collect();
    assert!(by_kernels.len() > copies);
    let bytes_of_kernels: u64 = by_kernels.iter().map(|copy| copy.bytes).sum();
    let report = stage.run("report llama_results.rpb --json").succeeded().stdout;
    let report: Value = serde_json::from_str(&report).unwrap();
    let rows = report["copies"].as_array().unwrap();
    let sum = |field: &str| rows.iter().map(|row| row[field].as_u64().unwrap()).sum::<u64>();
    assert_eq!(sum("count") as usize, copies + by_kernels.len());
    assert_eq!(
        sum("bytes"),
        bytes_of_kernels + trace.copies.iter().map(|it| it.bytes).sum::<u64>()
    );
    assert!(!report["kernels"].to_string().contains("copyBuffer"));

    assert_eq!(readers::csv(&stage, "llama_kernel_trace.csv").len(), kernels);
    let query = "select count(extract_arg(arg_set_id, 'debug.direction')), \
        sum(extract_arg(arg_set_id, 'debug.bytes')) from slice where category = 'kernel_dispatch'";
    let [slices] = readers::perfetto(&stage, "llama", [query]);
    assert_eq!(slices, json!([[by_kernels.len(), bytes_of_kernels]]));
}

#[test]
fn a_running_llama_server_without_the_shim_is_traced_exactly() {
    let stage = Stage::new(LLAMA_ROCM);
    let mut server = LlamaServer::start(&stage, |command| command.env_remove("HSA_TOOLS_LIB"));
    server.complete(8);
    let flags = format!("--pid {} --inject --max-overhead 99% -f rpb -o served", server.pid());
    let tracer = stage.start_tracing(&flags);
    for _ in 0..3 {
        server.complete(16);
    }
    tracer.interrupt();
    let trace = stage.recording("served").complete();
    let (kernels, _) = device_log::assert_equals(&stage, &trace, server.pid());
    assert!(kernels > 3 * 16 * 50, "{kernels}");
}

#[test]
fn llama_and_tinygrad_are_traced_exactly_at_once_across_the_host() {
    let stages = [Stage::new(LLAMA_ROCM), Stage::new(TINYGRAD_ROCM).awkward()];
    let mut tracer = stages[0].tracer("--all-processes --max-overhead 99% -f rpb -o host");
    // Or each job's first calls would race with the probing of a ROCm that it has never seen.
    tracer.env("ROCM_PATH", LLAMA_ROCM.prefix());
    tracer.arg("--rocm-root").arg(TINYGRAD_ROCM.prefix());
    let mut tracer = Running::start(&mut tracer);
    tracer.wait_for_stderr("tracing");
    let bench = applications::llama("llama-bench").unwrap();
    let shim = stages[0].workload_with_shim("true");
    let shim = shim.get_envs().filter(|(name, _)| *name == "HSA_TOOLS_LIB");
    let mut tinygrad = stages[1].application(&applications::tinygrad().unwrap(), "5");
    tinygrad.envs(shim.map(|(name, value)| (name, value.unwrap())));
    let jobs =
        [Running::start(&mut stages[0].application(&bench, BENCH)), Running::start(&mut tinygrad)];
    let runs = jobs.map(|job| job.finish().succeeded());
    tracer.interrupt();

    assert_eq!(runs[1].stdout, "trained\n");
    let trace = stages[0].recording("host").complete();
    for (stage, run) in stages.iter().zip(&runs) {
        let (kernels, _) = device_log::assert_equals(stage, &trace, run.pid);
        assert!(kernels > 20, "{kernels}");
    }
}
