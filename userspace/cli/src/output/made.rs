//! Writes a recording that a command makes out of others, in the formats asked for.

use std::{fs::File, process::ExitCode};

use anyhow::Result;
use rocprof_bpf_export::Files;

use super::{
    place::{self, Place},
    write::Writer,
};
use crate::{flags::Settings, invoker::Invoker, logging, request::OutputRequest};

pub fn write(
    given: Settings,
    invoker: &Invoker,
    default_name: &str,
    make: impl FnOnce(&File) -> Result<()>,
) -> Result<ExitCode> {
    let settings = given.with_variables(invoker)?;
    logging::apply_level(&settings)?;
    let mut request = OutputRequest::new(&settings, default_name, None, invoker)?;
    let files = Files::new(invoker.through_sudo, true);
    let run = place::run_as_process(std::process::id(), Vec::new());
    let place = Place::prepare_aside(&mut request, &run, &files, invoker)?;
    make(&place.file).inspect_err(|_| place.discard())?;
    Writer { request: &request, files: &files, invoker, run: &run }
        .finish(&place, "no such process made a traced call in that time")?;
    Ok(ExitCode::SUCCESS)
}
