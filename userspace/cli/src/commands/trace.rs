//! Tracing: checks every job, then runs each.

use std::{ffi::OsString, path::Path, process::ExitCode};

use anyhow::Result;
use clap::ArgMatches;
use rocprof_bpf_collector::Scope;

use super::{attach, list_counters};
use crate::{
    invoker::Invoker,
    launch::{self, helper::Helper},
    request::{self, CollectRequest, OutputRequest, flags, jobs, settings::Settings},
};

pub struct Job {
    pub collect: CollectRequest,
    pub output: OutputRequest,
    pub settings: Settings,
}

fn jobs(given: Settings, launches: bool, invoker: &Invoker) -> Result<Vec<Job>> {
    let from_file = given.text("input").map(|path| jobs::read(Path::new(path))).transpose()?;
    let from_file = from_file.unwrap_or_else(|| vec![Settings::default()]);
    let are_several = from_file.len() > 1;
    let pass = if given.text("input").is_some_and(jobs::is_counter_list) { "pmc" } else { "pass" };
    let job = |(number, job): (u32, Settings)| {
        let settings = given.clone().with_job(job)?.with_variables(invoker)?;
        request::apply_log_level(&settings)?;
        settings.check_support()?;
        let collect = CollectRequest::new(&settings, launches, invoker)?;
        let default_name = match collect.config.scope {
            Scope::Host => format!("%hostname%_{}", jiff::Zoned::now().strftime("%Y%m%d-%H%M%S")),
            _ => "%hostname%/%pid%".into(),
        };
        let output = OutputRequest::new(
            &settings,
            &default_name,
            are_several.then(|| format!("{pass}_{number}")),
            invoker,
        )?;
        Ok(Job { collect, output, settings })
    };
    (1..).zip(from_file).map(job).collect()
}

pub fn run(matches: &ArgMatches, mut invoker: Invoker) -> Result<ExitCode> {
    let application: Vec<OsString> =
        matches.get_many(flags::APPLICATION).into_iter().flatten().cloned().collect();
    let (given, launches) = (Settings::from_command_line(matches)?, !application.is_empty());
    if given.is_on("list-avail") {
        return list_counters::run(&given.with_variables(&invoker)?, &invoker);
    }
    // Root is given up before anything that the user named is read or written.
    let helper = (launches && invoker.through_sudo.is_some()).then(Helper::start).transpose()?;
    if launches {
        invoker.become_user()?;
    }
    let jobs = jobs(given, launches, &invoker)?;
    if jobs.iter().any(|job| job.settings.is_on("echo")) {
        let words: Vec<_> = application.iter().map(|word| word.to_string_lossy()).collect();
        jobs.iter().for_each(|_| println!("command: {}", words.join(" ")));
        return Ok(ExitCode::SUCCESS);
    }
    if launches {
        return launch::run(jobs, &application, helper, &invoker);
    }
    jobs.into_iter().try_for_each(|job| attach::run(job, &invoker))?;
    Ok(ExitCode::SUCCESS)
}
