//! `--list-avail`

use std::{io::Write, process::ExitCode};

use anyhow::{Result, ensure};
use rocprof_bpf_collector::host::topology;
use rocprof_bpf_inspect::counters::Definition;
use rocprof_bpf_model::{Agent, names::printable};

use crate::{flags::Settings, invoker::Invoker, request::inspection};

pub fn run(settings: &Settings, invoker: &Invoker) -> Result<ExitCode> {
    let counters = inspection::defined_counters(settings, invoker)?;
    let mut text = String::new();
    let mut field = |name: &str, value: &str, end: &str| {
        text += &format!("{name:<20}:\t{}\n{end}", printable(value))
    };
    for (index, gpu) in topology::read().into_iter().filter(Agent::is_gpu).enumerate() {
        field("GPU", &index.to_string(), "");
        field("Name", &gpu.name, "\n");
        for (name, counter) in &counters {
            let Some(definition) = counter.by_target.get(&gpu.name) else { continue };
            field("Counter_Name", name, "");
            field("Description", &counter.description, "");
            match definition {
                Definition::Basic { block, .. } => field("Block", block, "\n"),
                Definition::Derived(expression) => field("Expression", expression, "\n"),
            }
        }
    }
    ensure!(!text.is_empty(), "this host has no AMD GPU, or the amdgpu driver is not loaded");
    // A pager that has quit is no failure.
    let _ = std::io::stdout().write_all(text.as_bytes());
    Ok(ExitCode::SUCCESS)
}
