//! One run of the tracer. A job file asks for several.

use std::path::Path;

use anyhow::Result;
use rocprof_bpf_collector::Scope;

use super::{collect::CollectRequest, dialect, output::OutputRequest, ranks};
use crate::{
    flags::{Key, Setting, Settings, TraceFlags, jobs, table},
    invoker::Invoker,
    logging,
};

pub struct Job {
    pub collect: CollectRequest,
    pub output: OutputRequest,
    pub settings: Settings,
    /// False for a rank that `--profile-mpi-ranks` leaves out.
    pub is_chosen_rank: bool,
}

/// A job for each `--pmc`, if the flags ask for that.
fn counter_passes(settings: &Settings, groups: &[Vec<String>]) -> Result<Option<Vec<Settings>>> {
    let mode = settings.one(Key::ReplayMode, |mode| match mode.to_ascii_lowercase().as_str() {
        "application" => Ok(()),
        "kernel" => Err(table::NO_REPLAY),
        _ => Err("the only mode that works is 'application'"),
    })?;
    if groups.len() < 2 || settings.text(Key::Input).is_some() {
        return Ok(None);
    }
    if mode.is_none() && !dialect::in_force(settings)?.replays_for_counters {
        log::warn!("all --pmc are read in one run; for a run each, add --replay-mode application");
        return Ok(None);
    }
    let pass = |counters: &Vec<String>| {
        Settings([(Key::Pmc, Setting { values: counters.clone(), source: "--pmc".into() })].into())
    };
    Ok(Some(groups.iter().map(pass).collect()))
}

/// Each is checked before any is run.
pub fn all_jobs(flags: &TraceFlags, launches: bool, invoker: &Invoker) -> Result<Vec<Job>> {
    let mut given = flags.settings()?;
    let passes = counter_passes(&given.clone().with_variables(invoker)?, &flags.counter_groups)?;
    if passes.is_some() {
        given.0.remove(&Key::Pmc);
    }
    let from_file = given.text(Key::Input).map(|path| jobs::read(Path::new(path))).transpose()?;
    let each = from_file.or(passes).unwrap_or_else(|| vec![Settings::default()]);
    let are_several = each.len() > 1;
    let pass =
        if given.text(Key::Input).is_some_and(jobs::is_counter_list) { "pmc" } else { "pass" };
    let job = |(number, job): (u32, Settings)| {
        let settings = given.clone().with_job(job)?.with_variables(invoker)?;
        logging::apply_level(&settings)?;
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
        let is_chosen_rank = ranks::is_chosen(&settings, launches, invoker)?;
        Ok(Job { collect, output, settings, is_chosen_rank })
    };
    (1..).zip(each).map(job).collect()
}
