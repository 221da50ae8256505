//! One run of the tracer. A job file asks for several.

use std::path::Path;

use anyhow::Result;
use rocprof_bpf_collector::Scope;

use super::{collect::CollectRequest, output::OutputRequest};
use crate::{
    flags::{Key, Settings, jobs},
    invoker::Invoker,
    logging,
};

pub struct Job {
    pub collect: CollectRequest,
    pub output: OutputRequest,
    pub settings: Settings,
}

/// Each is checked before any is run.
pub fn all_jobs(given: Settings, launches: bool, invoker: &Invoker) -> Result<Vec<Job>> {
    let from_file = given.text(Key::Input).map(|path| jobs::read(Path::new(path))).transpose()?;
    let from_file = from_file.unwrap_or_else(|| vec![Settings::default()]);
    let are_several = from_file.len() > 1;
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
        Ok(Job { collect, output, settings })
    };
    (1..).zip(from_file).map(job).collect()
}
