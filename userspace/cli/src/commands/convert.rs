//! `rocprof-bpf convert`

use std::{fs::File, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use rocprof_bpf_export::Files;

use crate::{
    flags::OutputFlags,
    invoker::Invoker,
    logging,
    output::{place, write::Writer},
    request::OutputRequest,
    usage::UsageError,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// An .rpb file
    #[arg(value_name = "REC")]
    recording: PathBuf,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn run(arguments: &Arguments, invoker: &Invoker) -> Result<ExitCode> {
    let path = &arguments.recording;
    let settings = arguments.output.settings()?.with_variables(invoker)?;
    logging::apply_level(&settings)?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().replace('%', "_");
    let request = OutputRequest::new(
        &settings,
        stem.strip_suffix("_results").unwrap_or(&stem),
        None,
        invoker,
    )?;
    if request.keeps_recording && request.options.formats.is_empty() {
        return Err(
            UsageError("it is a recording already: choose another --output-format".into()).into()
        );
    }
    let recording = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let files = Files::new(invoker.through_sudo, false);
    let run = place::run_as_process(std::process::id(), Vec::new());
    let writer = Writer { request: &request, files: &files, invoker, run: &run };
    writer
        .export(&recording, "the recording holds no process")
        .with_context(|| format!("cannot convert {}", path.display()))?;
    Ok(ExitCode::SUCCESS)
}
