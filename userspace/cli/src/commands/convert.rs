//! `rocprof-bpf convert`

use std::{fs::File, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::ArgMatches;
use rocprof_bpf_export::Files;

use crate::{
    invoker::Invoker,
    output::{place, write::Writer},
    request::{self, OutputRequest, UsageError, flags, settings::Settings},
};

pub fn run(matches: &ArgMatches, invoker: &Invoker) -> Result<ExitCode> {
    let path: &PathBuf = matches.get_one(flags::RECORDING).context("no recording")?;
    let settings = Settings::from_command_line(matches)?.with_variables(invoker)?;
    request::apply_log_level(&settings)?;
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
    let (files, run) = (
        Files::new(invoker.through_sudo, false),
        place::run_as_process(std::process::id(), Vec::new()),
    );
    let writer = Writer { request: &request, files: &files, invoker, run: &run };
    writer
        .export(&recording, "the recording holds no process")
        .with_context(|| format!("cannot convert {}", path.display()))?;
    writer.name_files(None);
    Ok(ExitCode::SUCCESS)
}
