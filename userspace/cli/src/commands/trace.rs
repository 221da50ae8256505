//! Tracing: checks every job, then runs each.

use std::{ffi::OsString, process::ExitCode};

use anyhow::Result;

use super::{attach, list_counters};
use crate::{
    flags::{Key, TraceFlags},
    invoker::Invoker,
    launch::{self, helper::Helper},
    output::stdout,
    request,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The application to run and trace
    #[arg(value_name = "APP", last = true)]
    pub application: Vec<OsString>,
    #[command(flatten)]
    pub flags: TraceFlags,
}

pub fn run(Arguments { application, flags }: &Arguments, mut invoker: Invoker) -> Result<ExitCode> {
    let given = flags.settings()?;
    let launches = !application.is_empty();
    if given.is_on(Key::ListAvail) {
        return list_counters::run(&given.with_variables(&invoker)?, &invoker);
    }
    // Root is given up before anything that the user named is read or written.
    let helper =
        (launches && invoker.through_sudo.is_some()).then(|| Helper::start(None)).transpose()?;
    if launches {
        invoker.become_user()?;
    }
    let jobs = request::all_jobs(flags, launches, &invoker)?;
    if jobs.iter().any(|job| job.settings.is_on(Key::Echo)) {
        let words: Vec<_> = application.iter().map(|word| word.to_string_lossy()).collect();
        jobs.iter().try_for_each(|_| stdout::print(&format!("command: {}", words.join(" "))))?;
        return Ok(ExitCode::SUCCESS);
    }
    if launches {
        return launch::run(jobs, application, helper, &invoker);
    }
    jobs.into_iter().try_for_each(|job| attach::run(job, &invoker))?;
    Ok(ExitCode::SUCCESS)
}
