//! Flags, variables and job files become what to collect and what to write.

pub mod agent;
mod domains;
pub mod flags;
pub mod inspection;
pub mod jobs;
mod selection;
pub mod settings;
pub mod text_file;
pub mod window;

use std::{path::PathBuf, time::Duration};

use log::LevelFilter;
use regex::Regex;
use rocprof_bpf_collector::{Config, Period, Scope, host::libraries};
use rocprof_bpf_export::{
    AgentIndex, Destination, Dialect, Format, KernelNames, Legacy, Options, Summary, Unit,
};

use rocprof_bpf_model::Domain;

use crate::{embedded, invoker::Invoker, output::template::Template};
use settings::{Settings, among};

/// What was asked for makes no sense. The exit status is 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl std::fmt::Display for UsageError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

pub struct CollectRequest {
    pub config: Config,
    pub duration: Option<Duration>,
}

pub struct OutputRequest {
    pub options: Options,
    /// `DIR/NAME`
    pub template: Template,
    pub keeps_recording: bool,
    pub minimum_bytes: u64,
    /// What to write as `NAME_config.json`.
    pub settings: Option<Settings>,
}

fn unit(settings: &Settings, flag: &str) -> Result<Option<Unit>, UsageError> {
    settings.one(flag, among(&Unit::ALL.map(|unit| (unit.name, unit))))
}

fn period(text: &str, unit_ns: u64) -> Result<Period, &'static str> {
    const FORM: &str = "give DELAY:LENGTH:REPEAT, such as 10:5:3";
    let [delay, length, repeat] = text.split(':').collect::<Vec<_>>()[..] else { return Err(FORM) };
    let nanoseconds = |number: &str| {
        let value = number.parse::<f64>().ok().filter(|value| value.is_finite() && *value >= 0.0);
        value.map(|value| (value * unit_ns as f64) as u64).ok_or(FORM)
    };
    let period = Period {
        delay_ns: nanoseconds(delay)?,
        length_ns: nanoseconds(length)?,
        repeat: repeat.parse().map_err(|_| FORM)?,
    };
    if period.length_ns < 1_000_000 {
        Err("the shortest LENGTH is one millisecond")
    } else {
        Ok(period)
    }
}

/// As a share. `None` is off.
fn overhead(text: &str) -> Result<Option<f64>, &'static str> {
    let percent = text.strip_suffix('%').and_then(|it| it.trim().parse::<f64>().ok());
    match percent.filter(|it| *it > 0.0 && *it <= 100.0) {
        Some(percent) => Ok(Some(percent / 100.0)),
        None if text.eq_ignore_ascii_case("off") => Ok(None),
        None => Err("give a percentage such as 2%, or off"),
    }
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration =
        seconds.or_else(|| humantime::parse_duration(text).ok()).filter(|it| !it.is_zero());
    duration.ok_or("give a time such as 500ms, 10s or 2m")
}

pub fn apply_log_level(settings: &Settings) -> Result<(), UsageError> {
    use LevelFilter::{Error, Info, Trace, Warn};
    let levels = [
        ("fatal", Error),
        ("error", Error),
        ("warning", Warn),
        ("info", Info),
        ("trace", Trace),
        ("env", Info),
        ("config", Info),
    ];
    log::set_max_level(settings.one("log-level", among(&levels))?.unwrap_or(Warn));
    settings.0.iter().for_each(|(name, setting)| {
        log::info!("{name} = {} (from {})", setting.values.join(" "), setting.source)
    });
    Ok(())
}

/// Where to look for ROCm's libraries and the shim before any process has mapped them.
pub fn library_folders(invoker: &Invoker, rocm_root: Option<&str>) -> Vec<PathBuf> {
    let roots = rocm_root
        .into_iter()
        .chain(invoker.variable("ROCM_PATH"))
        .map(|root| PathBuf::from(root).join("lib"));
    let on_path = invoker.variable("LD_LIBRARY_PATH").into_iter().flat_map(std::env::split_paths);
    roots
        .chain(on_path)
        .chain(libraries::usual_folders())
        .chain(embedded::shim_folders(invoker))
        .collect()
}

/// The same with this release's shim among them, so that it is probed before a process loads it.
pub fn folders_to_probe(invoker: &Invoker, settings: &Settings) -> Vec<PathBuf> {
    if let Err(error) = embedded::unpack(invoker) {
        log::info!("{error:#}");
    }
    library_folders(invoker, settings.text("rocm-root"))
}

impl CollectRequest {
    pub fn new(settings: &Settings, launches: bool, invoker: &Invoker) -> Result<Self, UsageError> {
        let pids =
            settings.each("pid", |text| text.parse::<u32>().map_err(|_| "give a process id"))?;
        let selection = selection::chosen(settings)?;
        if !selection.is_empty() && (launches || !pids.is_empty()) {
            let flags = "--container, --pod, --cgroup, --user, --comm and --slurm-job";
            return Err(UsageError(format!(
                "{flags} choose among the host's processes: remove --pid or -- APP"
            )));
        }
        let is_host_wide = settings.is_on("all-processes") || !selection.is_empty();
        let scope = match (is_host_wide, pids.is_empty(), launches) {
            (true, true, false) => Scope::Host,
            (false, false, false) => Scope::Processes(pids),
            (false, true, true) => Scope::LaunchedBy(std::process::id()),
            (false, true, false) => {
                return Err(UsageError(
                    "nothing to trace: give --all-processes, --pid PID, or -- APP; see --help"
                        .into(),
                ));
            }
            _ => {
                return Err(UsageError(
                    "give only one of --all-processes, --pid and -- APP".into(),
                ));
            }
        };
        let inspection = inspection::plan(settings, &scope, invoker)?;
        let (domains, is_default) = domains::chosen(settings, inspection.is_some());
        if domains.is_empty() {
            return Err(UsageError(
                "every domain is switched off: add one, such as --kernel-trace".into(),
            ));
        }
        if !launches
            && !settings.list("preload").is_empty()
            && settings.0["preload"].source.starts_with("--")
        {
            return Err(UsageError("--preload needs an application to launch: add -- APP".into()));
        }
        let injects = settings.is_on("inject");
        if injects && (launches || !domains.contains_any(&[Domain::Kernel, Domain::Copy])) {
            let fix = "--inject times the kernels and copies of running processes: use it with --pid or --all-processes, and trace one of those";
            return Err(UsageError(fix.into()));
        }
        settings.one("rocm-root", |root| {
            if PathBuf::from(root).is_dir() { Ok(()) } else { Err("there is no such folder") }
        })?;
        let unit_ns = unit(settings, "collection-period-unit")?
            .map_or(1_000_000_000, |unit| unit.nanoseconds);
        let usual_overhead = (scope == Scope::Host && is_default).then_some(0.02);
        let config = Config {
            max_overhead: settings.one("max-overhead", overhead)?.unwrap_or(usual_overhead),
            scope,
            selection,
            domains,
            inspection,
            records_stacks: settings.is_on("stacks"),
            shim_to_inject: injects.then_some(embedded::SHIM),
            omits_chatty_calls: is_default,
            omits_registration: settings.is_on("hip-api")
                && !["sys-trace", "hip-trace", "hip-compiler-trace"]
                    .iter()
                    .any(|it| settings.is_on(it)),
            needs_ranges: settings.is_on("kernel-rename"),
            starts_paused: settings.is_on("selected-regions"),
            periods: settings.each("collection-period", |text| period(text, unit_ns))?,
            ..Config::default()
        };
        let in_milliseconds = settings.number("attach-duration-msec")?.map(Duration::from_millis);
        Ok(Self { config, duration: settings.one("duration", duration)?.or(in_milliseconds) })
    }
}

fn summary(settings: &Settings) -> Result<Summary, UsageError> {
    let whole_name = |pattern: &str| {
        Regex::new(&format!("^(?:{pattern})$")).map_err(|_| "it is not a regular expression")
    };
    Ok(Summary {
        overall: settings.is_on("summary"),
        per_domain: settings.is_on("summary-per-domain"),
        groups: settings.each("summary-groups", whole_name)?,
        unit: unit(settings, "summary-units")?.unwrap_or_default(),
        destination: match settings.text("summary-output-file") {
            None | Some("stderr" | "STDERR") => Destination::Stderr,
            Some("stdout" | "STDOUT") => Destination::Stdout,
            Some(name) => Destination::File(name.into()),
        },
    })
}

impl OutputRequest {
    /// `subfolder` goes between `DIR` and `NAME`.
    pub fn new(
        settings: &Settings,
        default_name: &str,
        subfolder: Option<String>,
        invoker: &Invoker,
    ) -> Result<Self, UsageError> {
        use {AgentIndex::*, Format::*};
        let legacy = Legacy {
            hip_calls: settings.is_on("hip-api"),
            hip_activity: settings.is_on("hip-activity"),
            hsa_calls: settings.is_on("hsa-api"),
            hsa_activity: settings.is_on("hsa-activity"),
            markers: settings.is_on("roctx-trace"),
        };
        let indices =
            [("absolute", Absolute), ("relative", Relative), ("type-relative", TypeRelative)];
        let agent_index = settings.one("agent-index", among(&indices))?;
        let named_dialect =
            settings.one("dialect", among(&Dialect::ALL.map(|it| (it.name, it))))?;
        let dialect = named_dialect.or(agent_index.map(|_| Dialect::V7_0));
        if agent_index.is_some() && dialect.is_some_and(|dialect| !dialect.labels_agents) {
            return Err(UsageError(
                "--agent-index is part of --dialect 7.0: remove one of the two".into(),
            ));
        }
        let names = [
            ("pftrace", Some(Perfetto)),
            ("csv", Some(Csv)),
            ("json", Some(Json)),
            ("otf2", Some(Otf2)),
            ("rocpd", Some(Rocpd)),
            ("folded", Some(Folded)),
            ("pprof", Some(Pprof)),
            ("rpb", None),
        ];
        let mut formats = settings.each("output-format", among(&names))?;
        if formats.is_empty() && !legacy.is_wanted() {
            formats.push(Some(dialect.map_or(Perfetto, |dialect| dialect.format)));
        }
        let options = Options {
            formats: formats.iter().flatten().copied().collect(),
            dialect: dialect.unwrap_or_default(),
            agent_index: agent_index.unwrap_or_default(),
            kernel_names: match (
                settings.is_on("truncate-kernels"),
                settings.is_on("mangled-kernels"),
            ) {
                (true, _) => KernelNames::Truncated,
                (_, true) => KernelNames::Mangled,
                _ => KernelNames::Demangled,
            },
            renames_kernels: settings.is_on("kernel-rename"),
            groups_by_stream: settings.switch("group-by-queue") == Some(false),
            statistics: settings.is_on("stats"),
            summary: summary(settings)?,
            legacy,
            tools: inspection::tools::find(settings, invoker)?,
        };
        let mut path = PathBuf::from(settings.text("output-directory").unwrap_or(""));
        path.extend(subfolder);
        path.push(
            settings.text("output-file").filter(|name| !name.is_empty()).unwrap_or(default_name),
        );
        Ok(Self {
            options,
            template: Template::parse(&path.to_string_lossy())?,
            keeps_recording: formats.contains(&None),
            minimum_bytes: settings
                .number::<u64>("minimum-output-data")?
                .unwrap_or(0)
                .saturating_mul(1024),
            settings: settings.is_on("output-config").then(|| settings.clone()),
        })
    }
}
