//! Running an application as its user, beside a collector that may be root.
//!
//! This process is the user's: it starts the application, and writes the files. The collector is
//! a [`helper`] process that is handed an open recording, and touches no path of the user's.
//!
//! - `application` and its `environment`: what is started. `orphans`: what outlives it.
//! - `apptainer`: what a container that it starts is given.
//! - `relay`, [`witness`] and `signals`: giving it each signal once.
//! - `peers`: the other ranks' copies of this program.

mod application;
mod apptainer;
mod environment;
pub mod helper;
mod orphans;
mod peers;
mod relay;
mod signals;
pub mod witness;

use std::{
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
};

use anyhow::Result;
use rocprof_bpf_collector::Tracer;
use rocprof_bpf_export::Files;

use crate::{
    embedded,
    flags::Key,
    invoker::Invoker,
    output::{
        place::{self, Place},
        write::Writer,
    },
    request::{CollectRequest, Job, tracer},
    say,
};
use application::Application;
use helper::Helper;
use peers::Peers;

const WHY_EMPTY: &str =
    "the application made no traced ROCm call; does it use the GPU, and link ROCm dynamically?";

/// For this program's other processes. The job's pipes and locks are to close when the job closes them.
fn close_inherited_descriptors() {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > libc::STDERR_FILENO) {
        // SAFETY: the process has only just started, so nothing in it owns a descriptor.
        unsafe { libc::close(descriptor) };
    }
}

/// What the launch needs uprobes for, if it does.
fn needs_probes(request: &CollectRequest, application: &Application) -> Option<&'static str> {
    match request.asked_tracer {
        Some(Tracer::Uprobes) => Some("--calls uprobes"),
        Some(Tracer::InProcess) => None,
        None if application.refuses_preloads() => {
            Some("tracing a set-user-ID or privileged program")
        }
        None => tracer::needs_uprobes(&request.config),
    }
}

/// The application's status, and whether its trace was written.
fn run_job(
    mut job: Job,
    application: &Application,
    helper: &mut Option<Helper>,
    invoker: &Invoker,
) -> Result<(ExitStatus, Result<()>)> {
    if !job.is_chosen_rank {
        return Ok((application.run_untraced(&invoker.environment)?, Ok(())));
    }
    // Nothing that is made from a recording is more readable than that, and it is its owner's alone.
    let files = Files::new(None, job.output.keeps_recording);
    let libraries = embedded::unpack(invoker)?;
    let place = Place::prepare(
        &mut job.output,
        &place::run_as_process(std::process::id(), application.words()),
        &files,
        invoker,
    )?;
    let needs_probes = needs_probes(&job.collect, application);
    job.collect.config.tracer =
        if needs_probes.is_some() { Tracer::Uprobes } else { Tracer::InProcess };
    helper.take_if(|helper| needs_probes.is_some() && !helper.may_probe);
    let helper = match helper {
        Some(helper) => helper,
        None => helper.insert(Helper::start(needs_probes).inspect_err(|_| place.discard())?),
    };
    let started = helper.begin(&job.collect, &place.file).and_then(|session| {
        say!("tracing {}", application.title());
        let collector = (job.collect.config.tracer, session.hook_name.as_str());
        let environment = environment::for_application(
            invoker,
            &libraries,
            collector,
            &job,
            application.container(),
        )?;
        Ok((application.run_traced(&environment, job.collect.duration)?, session))
    });
    let (mut child, session) = started.inspect_err(|_| place.discard())?;
    let collected = session.end();
    let status = child.wait()?;
    let run = place::run_as_process(child.id(), application.words());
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
    if let Some(spare) = rocprof_bpf_limits::scarce_tasks() {
        drop(helper);
        log::warn!(
            "the job runs untraced, since it may start only {spare} more threads and tracing would take some: raise `ulimit -u` or pids.max"
        );
        return Err(application.take_over(&invoker.environment));
    }
    let syncs = jobs.iter().any(|job| job.settings.is_on(Key::ProcessSync));
    let peers = syncs.then(Peers::join).transpose()?;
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
            signals::die_of(signal);
        }
        return Ok(ExitCode::from(
            status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8,
        ));
    }
    // A rank that failed waits for nobody: its exit is what tells the launcher to end the job.
    peers.map(Peers::wait).transpose()?;
    Ok(ExitCode::SUCCESS)
}
