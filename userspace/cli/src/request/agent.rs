//! The agent's file and flags become its configuration, and the collector's.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ArgMatches;
use rocprof_bpf_agent::config::Config;
use rocprof_bpf_collector as collector;
use rocprof_bpf_model::Domain;

use super::{
    CollectRequest, UsageError, domains, flags, folders_to_probe, settings::Settings, text_file,
};
use crate::invoker::Invoker;

pub const USUAL_FILE: &str = "/etc/rocprof-bpf/agent.toml";
/// With those that choose domains.
const TRACE_FLAGS: [&str; 8] =
    ["container", "pod", "cgroup", "user", "comm", "slurm-job", "max-overhead", "rocm-root"];

fn unusable(path: &Path) -> impl Fn(anyhow::Error) -> UsageError {
    move |error| UsageError(format!("{}: {error:#}", path.display()))
}

/// The file that `--config` names, or the usual one if it is there.
pub fn file(matches: &ArgMatches) -> Result<Config, UsageError> {
    let usual = Some(Path::new(USUAL_FILE)).filter(|it| it.exists());
    let Some(path) = matches.get_one::<PathBuf>("config").map(PathBuf::as_path).or(usual) else {
        return Ok(Config::default());
    };
    let config = Config::parse(&text_file::read(path, 1)?).map_err(unusable(path))?;
    config.check().map_err(unusable(path)).map(|()| config)
}

pub fn config(matches: &ArgMatches) -> Result<Config, UsageError> {
    let mut config = file(matches)?;
    config.listen = matches.get_one("listen").cloned().unwrap_or(config.listen);
    config.state_dir = matches.get_one("state-dir").cloned().unwrap_or(config.state_dir);
    config.host_name = matches.get_one("host-name").cloned().or(config.host_name);
    config.metrics.only |= matches.get_flag("metrics-only");
    config.check().map_err(|error| UsageError(error.to_string())).map(|()| config)
}

pub fn tracing(
    config: &Config,
    invoker: &Invoker,
    only_checks: bool,
) -> Result<collector::Config, UsageError> {
    let complain = |words: &str| UsageError(format!("trace_flags: {words}"));
    let line = ["rocprof-bpf", "--all-processes"]
        .into_iter()
        .chain(config.trace_flags.iter().map(String::as_str));
    let matches = flags::command().try_get_matches_from(line);
    let matches = matches.map_err(|error| {
        complain(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
    })?;
    let settings = Settings::from_command_line(&matches)?;
    let is_allowed = |name: &str| {
        name == "all-processes" || TRACE_FLAGS.contains(&name) || domains::is_flag(name)
    };
    if let Some(name) = settings.0.keys().find(|name| !is_allowed(name)) {
        return Err(complain(&format!(
            "the agent takes no --{name}: only domains, selections, --max-overhead and --rocm-root"
        )));
    }
    let mut tracing = CollectRequest::new(&settings, false, invoker)?.config;
    if tracing.omits_chatty_calls {
        tracing.domains.set(Domain::Rccl, settings.switch("rccl-trace") != Some(false));
    }
    if config.metrics.only {
        Domain::MARKERS.into_iter().for_each(|domain| tracing.domains.set(domain, false));
        tracing.max_overhead = None;
    }
    let library_folders =
        if only_checks { Vec::new() } else { folders_to_probe(invoker, &settings) };
    Ok(collector::Config {
        reports_status: true,
        only_counts_calls: config.metrics.only,
        library_folders,
        ..tracing
    })
}
