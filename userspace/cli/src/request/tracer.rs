//! How calls are to be traced: `--calls`.

use rocprof_bpf_collector::{Config, Scope, Tracer};
use rocprof_bpf_model::Domain;

use crate::{
    flags::{Key, Settings},
    usage::UsageError,
};

/// `None` is `auto`.
fn named(text: &str) -> Result<Option<Tracer>, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(None),
        "in-process" => Ok(Some(Tracer::InProcess)),
        "uprobes" => Ok(Some(Tracer::Uprobes)),
        _ => Err("give auto, in-process or uprobes"),
    }
}

/// What `config` asks for that only uprobes can give.
pub fn needs_uprobes(config: &Config) -> Option<&'static str> {
    let launches = matches!(config.scope, Scope::LaunchedBy(_));
    if config.shim_to_inject.is_some() {
        Some("--inject")
    } else if launches {
        config.max_overhead.map(|_| "--max-overhead")
    } else if config.records_stacks {
        Some("--stacks on a running process")
    } else if !config.domains.contains_any(&Domain::GPU) {
        Some("tracing the calls of a running process")
    } else {
        None
    }
}

/// As the flag says, or `None` for `auto`.
pub fn asked(settings: &Settings, config: &Config) -> Result<Option<Tracer>, UsageError> {
    let asked = settings.one(Key::Calls, named)?.flatten();
    let launches = matches!(config.scope, Scope::LaunchedBy(_));
    let may_probe = !launches || asked == Some(Tracer::Uprobes) || needs_uprobes(config).is_some();
    if config.nests_regions && may_probe {
        return Err(UsageError(
            "--selected-regions-ref-count needs calls traced in-process: use it with -- APP, and without --calls uprobes or --max-overhead".into(),
        ));
    }
    // Without this, a program that refuses preloads would get probes, which do not count regions.
    let asked = asked.or(config.nests_regions.then_some(Tracer::InProcess));
    match needs_uprobes(config).filter(|_| asked == Some(Tracer::InProcess)) {
        Some(what) => Err(UsageError(format!("{what} needs uprobes: remove --calls in-process"))),
        None => Ok(asked),
    }
}

/// For running processes: uprobes, unless those may not be had and something is left without them.
pub fn for_running(
    asked: Option<Tracer>,
    config: &Config,
    may_probe: bool,
) -> anyhow::Result<Tracer> {
    // `top` says that it shows only the user's own processes. A trace would seem to be the host's.
    let is_whole_host = config.scope == Scope::Host && !config.reports_status;
    match (asked, needs_uprobes(config)) {
        _ if is_whole_host && !may_probe => {
            anyhow::bail!("tracing the whole host needs root: run this with sudo")
        }
        _ if config.cpu_hertz.is_some() && !may_probe => {
            anyhow::bail!(
                "--cpu on a running process needs root: run this with sudo, or launch the job"
            )
        }
        (Some(Tracer::InProcess), _) => Ok(Tracer::InProcess),
        _ if may_probe => Ok(Tracer::Uprobes),
        (Some(Tracer::Uprobes), _) => {
            anyhow::bail!("--calls uprobes needs root: run this with sudo")
        }
        (None, Some(what)) => anyhow::bail!("{what} needs root: run this with sudo"),
        (None, None) => Ok(Tracer::InProcess),
    }
}
