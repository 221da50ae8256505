//! Running an application as its user, beside a collector that is root.
//!
//! This process is the user's: it starts the application, and writes the files. The collector is
//! a [`helper`] process that is handed an open recording, and touches no path of the user's.

mod application;
pub mod helper;

use std::{
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
};

use anyhow::Result;
use rocprof_bpf_export::Files;

use crate::{
    embedded,
    invoker::Invoker,
    output::{
        place::{self, Place},
        write::Writer,
    },
    request::Job,
    say,
};
use application::Application;
use helper::Helper;

const WHY_EMPTY: &str =
    "the application made no traced ROCm call; does it use the GPU, and link ROCm dynamically?";

/// The application's status, and whether its trace was written.
fn run_job(
    mut job: Job,
    application: &Application,
    helper: &mut Option<Helper>,
    invoker: &Invoker,
) -> Result<(ExitStatus, Result<()>)> {
    let files = Files::default();
    let libraries = embedded::unpack(invoker)?;
    let place = Place::prepare(
        &mut job.output,
        &place::run_as_process(std::process::id(), application.words()),
        &files,
        invoker,
    )?;
    let helper = match helper {
        Some(helper) => helper,
        None => helper.insert(Helper::start().inspect_err(|_| place.discard())?),
    };
    let started = helper.begin(&job.collect, &place.file).and_then(|session| {
        say!("tracing {}", application.title());
        let environment =
            application::environment(invoker, &libraries, &session.hook_name, &job.settings);
        Ok((application.run(&environment)?, session))
    });
    let ((pid, status), session) = started.inspect_err(|_| place.discard())?;
    let collected = session.end();
    let run = place::run_as_process(pid, application.words());
    let written = Writer { request: &job.output, files: &files, invoker, run: &run }
        .finish(&place, WHY_EMPTY);
    Ok((status, collected.and(written)))
}

/// Stops at the first job that fails.
pub fn run(
    jobs: Vec<Job>,
    words: &[OsString],
    mut helper: Option<Helper>,
    invoker: &Invoker,
) -> Result<ExitCode> {
    let application = match Application::find(words, invoker) {
        Ok(application) => application,
        Err((status, message)) => {
            say!("rocprof-bpf: {message}");
            return Ok(status.into());
        }
    };
    for job in jobs {
        let (status, traced) = run_job(job, &application, &mut helper, invoker)?;
        if status.success() {
            traced?;
            continue;
        }
        if let Err(error) = traced {
            log::error!("{error:#}");
        }
        if let Some(signal) = status.signal() {
            application::die_of(signal);
        }
        return Ok(ExitCode::from(
            status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8,
        ));
    }
    Ok(ExitCode::SUCCESS)
}
