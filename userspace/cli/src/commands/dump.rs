//! `rocprof-bpf dump`

use std::process::ExitCode;

use anyhow::Result;
use rocprof_bpf_agent::flight;

use crate::{
    flags::OutputFlags,
    invoker::Invoker,
    output::made,
    recordings,
    request::{agent::StateDir, filter::FilterFlags, window::Window},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    window: Window,
    #[command(flatten)]
    state_dir: StateDir,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

pub fn run(arguments: &Arguments, invoker: &Invoker) -> Result<ExitCode> {
    let state_dir = arguments.state_dir.path()?;
    let request = arguments.window.request()?;
    let name = jiff::Timestamp::from_nanosecond(request.to.into())?.strftime("dump-%Y%m%dT%H%M%SZ");
    made::write(arguments.output.settings()?, invoker, &name.to_string(), |file| {
        let filter = arguments.filters.filter();
        if filter.is_empty() {
            return flight::fetch(&state_dir, &request, file);
        }
        let whole = tempfile::tempfile()?;
        flight::fetch(&state_dir, &request, &whole)?;
        recordings::write_filtered(&whole, &filter, file)
    })
}
