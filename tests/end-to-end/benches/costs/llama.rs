//! What llama.cpp keeps of its speed. Its kernels take 2 µs here, so it is bound by launching them.

use std::time::{Duration, Instant};

use end_to_end::{Agent, Running, Stage, llama::LlamaServer};
use serde_json::Value;
use testbed::applications::{self, Application, LLAMA_ROCM};

use crate::{samples::interleave, table::Table};

const ROUNDS: usize = 15;
const TOKENS: u64 = 100;
pub const ARGUMENTS: &str = "-p 0 -n 64 -r 9 -o json";

#[derive(Clone, Copy)]
enum Way {
    Untraced,
    Launched,
    HostWide,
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
    }
}

/// Its budget is spent by the minute, so the job must run for one without a pause. The mean counts the windows.
fn under_agent(stage: &Stage, bench: &Application) -> f64 {
    let run_for = |seconds: u64, is_traced: bool| {
        let mut server = LlamaServer::start(stage, |command| {
            command.envs(bench.variables.clone());
            if !is_traced {
                command.env_remove("HSA_TOOLS_LIB");
            }
            command
        });
        let mut rate_for = |length| {
            let began = Instant::now();
            let requests =
                std::iter::from_fn(|| (began.elapsed() < length).then(|| server.complete(TOKENS)))
                    .count();
            requests as f64 / began.elapsed().as_secs_f64()
        };
        rate_for(Duration::from_secs(3));
        rate_for(Duration::from_secs(seconds))
    };
    let before = run_for(15, false);
    let agent = Agent::start(stage, "node", "");
    let traced = run_for(60, true);
    agent.stop();
    100.0 * traced / before.midpoint(run_for(15, false))
}

pub fn run(_: &Stage, table: &mut Table) {
    let stage = Stage::new(LLAMA_ROCM).without_log();
    let ways = [Way::Untraced, Way::Launched, Way::HostWide];
    for (kind, variable) in [("with graphs", None), ("without", Some("GGML_CUDA_DISABLE_GRAPHS"))] {
        let mut bench = applications::llama("llama-bench").unwrap();
        bench.variables.extend(variable.map(|name| (name, "1".into())));
        let rates = interleave(ROUNDS, ways.len(), |index| measure(&stage, &bench, ways[index]));
        table.row(&format!("llama.cpp {kind}, untraced"), "tokens/s", rates[0].clone());
        let targets = [("launched", 90.0), ("under `--all-processes`", 85.0)];
        for (traced, (how, target)) in rates[1..].iter().zip(targets) {
            let share = traced.over(&rates[0]).map(|ratio| 100.0 * ratio);
            table.row(&format!("of that, {how}"), "%", share).at_least(target);
        }
        table
            .row("`llama-server` under the agent, of untraced", "%", under_agent(&stage, &bench))
            .at_least(98.0);
    }
}
