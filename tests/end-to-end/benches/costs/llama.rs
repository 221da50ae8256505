//! What llama.cpp keeps of its speed. Its kernels take 2 µs here, so it is bound by launching them.

use end_to_end::{Agent, Running, Stage};
use serde_json::Value;
use testbed::applications::{self, Application, LLAMA_ROCM};

use crate::{samples::interleave, table::Table};

const ROUNDS: usize = 15;
pub const ARGUMENTS: &str = "-p 0 -n 64 -r 9 -o json";

#[derive(Clone, Copy)]
enum Way {
    Untraced,
    Launched,
    HostWide,
    UnderAgent,
}

/// The median of its repetitions.
pub fn tokens_a_second(mut command: std::process::Command) -> f64 {
    let run = Running::start(&mut command).finish().succeeded();
    let results: Value = serde_json::from_str(&run.stdout).unwrap();
    let rates = results[0]["samples_ts"].as_array().unwrap().iter().filter_map(Value::as_f64);
    crate::samples::Samples(rates.collect()).quartiles()[1]
}

fn measure(stage: &Stage, bench: &Application, way: Way) -> f64 {
    let mut with_shim = stage.application(bench, ARGUMENTS);
    match way {
        Way::Untraced => {
            with_shim.env_remove("HSA_TOOLS_LIB");
            tokens_a_second(with_shim)
        }
        Way::Launched => tokens_a_second(stage.launcher("-f rpb -o launched", bench, ARGUMENTS)),
        Way::HostWide => {
            let root = LLAMA_ROCM.prefix();
            let tracer = stage.start_tracing(&format!(
                "--all-processes -f rpb -o host --rocm-root {}",
                root.display()
            ));
            let rate = tokens_a_second(with_shim);
            tracer.interrupt();
            rate
        }
        Way::UnderAgent => {
            let _agent = Agent::start(stage, "node", "");
            tokens_a_second(with_shim)
        }
    }
}

pub fn run(_: &Stage, table: &mut Table) {
    let stage = Stage::new(LLAMA_ROCM).without_log();
    let ways = [Way::Untraced, Way::Launched, Way::HostWide, Way::UnderAgent];
    for (kind, variable) in [("with graphs", None), ("without", Some("GGML_CUDA_DISABLE_GRAPHS"))] {
        let mut bench = applications::llama("llama-bench").unwrap();
        bench.variables.extend(variable.map(|name| (name, "1".into())));
        let rates = interleave(ROUNDS, ways.len(), |index| measure(&stage, &bench, ways[index]));
        table.row(&format!("llama.cpp {kind}, untraced"), "tokens/s", rates[0].clone());
        let targets =
            [("launched", 95.0), ("under `--all-processes`", 85.0), ("under the agent", 85.0)];
        for (traced, (how, target)) in rates[1..].iter().zip(targets) {
            let share = traced.over(&rates[0]).map(|ratio| 100.0 * ratio);
            table.row(&format!("of that, {how}"), "%", share).at_least(target);
        }
    }
}
