//! The agent's file and flags become its configuration, and the collector's.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use rocprof_bpf_agent::config::{Config, Detail};
use rocprof_bpf_collector as collector;
use rocprof_bpf_model::Domain;
use rocprof_bpf_records::windows::LONG_PERIOD_NS;

use super::{
    collect::{CollectRequest, budget, count_operators},
    domains,
    folders::folders_to_probe,
};
use crate::{
    embedded,
    flags::{Key, TraceFlags, table},
    invoker::Invoker,
    text_file,
    usage::UsageError,
};

const USUAL_FILE: &str = "/etc/rocprof-bpf/agent.toml";
/// With those that choose domains.
const TRACE_FLAGS: [Key; 13] = [
    Key::Operators,
    Key::NoOperators,
    Key::Stacks,
    Key::GpuState,
    Key::Cpu,
    Key::Container,
    Key::Pod,
    Key::Cgroup,
    Key::User,
    Key::Comm,
    Key::SlurmJob,
    Key::MaxOverhead,
    Key::RocmRoot,
];

#[derive(Args)]
pub struct ConfigFile {
    /// The agent's TOML file [default: /etc/rocprof-bpf/agent.toml, if it is there]
    #[arg(long = "config", id = "config", value_name = "FILE", global = true)]
    path: Option<PathBuf>,
}

impl ConfigFile {
    pub fn read(&self) -> Result<Config, UsageError> {
        let usual = Some(Path::new(USUAL_FILE)).filter(|path| path.exists());
        let Some(path) = self.path.as_deref().or(usual) else { return Ok(Config::default()) };
        let unusable = |error| UsageError(format!("{}: {error:#}", path.display()));
        let config = Config::parse(&text_file::read(path, 1)?).map_err(unusable)?;
        config.check().map_err(unusable)?;
        Ok(config)
    }
}

#[derive(Args)]
pub struct StateDir {
    /// Where the agent keeps its files [default: /var/lib/rocprof-bpf]
    #[arg(long = "state-dir", id = "state-dir", value_name = "DIR")]
    pub given: Option<PathBuf>,
    #[command(flatten)]
    pub config: ConfigFile,
}

impl StateDir {
    pub fn path(&self) -> Result<PathBuf, UsageError> {
        match &self.given {
            Some(given) => Ok(given.clone()),
            None => Ok(self.config.read()?.state_dir),
        }
    }
}

pub fn tracing(
    config: &Config,
    invoker: &Invoker,
    only_checks: bool,
) -> Result<collector::Config, UsageError> {
    let complain = |words: &str| UsageError(format!("trace_flags: {words}"));
    let words =
        ["--all-processes"].into_iter().chain(config.trace_flags.iter().map(String::as_str));
    let given = TraceFlags::parse(words).map_err(|error| {
        complain(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
    })?;
    let settings = given.settings()?;
    let is_allowed =
        |key: Key| key == Key::AllProcesses || TRACE_FLAGS.contains(&key) || domains::is_flag(key);
    if let Some(refused) = settings.0.keys().find(|key| !is_allowed(**key)) {
        let name = table::name_of(*refused);
        return Err(complain(&format!(
            "the agent takes no --{name}: only domains, selections, --cpu, --stacks, --operators, --gpu-state, --max-overhead and --rocm-root"
        )));
    }
    let mut tracing = CollectRequest::new(&settings, false, invoker)?.config;
    count_operators(&mut tracing, &settings, Duration::from_nanos(LONG_PERIOD_NS));
    // Many fleets have AMD's own exporter for this.
    if tracing.gpu_state == collector::Mode::Auto {
        tracing.gpu_state = collector::Mode::Off;
    }
    if config.metrics.only {
        Domain::MARKERS.into_iter().for_each(|domain| tracing.domains.set(domain, false));
    }
    if config.detail == Detail::Windows {
        tracing.max_overhead = budget(&settings)?;
        tracing.has_windows = tracing.max_overhead.is_some();
    }
    let mut library_folders =
        if only_checks { Vec::new() } else { folders_to_probe(invoker, &settings) };
    library_folders.push(embedded::folder_for_pods(&config.state_dir));
    Ok(collector::Config { reports_status: true, library_folders, ..tracing })
}
