//! What to trace.

use std::{path::PathBuf, time::Duration};

use rocprof_bpf_collector::{Config, Mode, Period, Scope, Selection, Tracer};
use rocprof_bpf_model::{Domain, command_lines};
use rocprof_bpf_records::windows;

use super::{
    cooperation::Cooperation,
    dialect, domains, inspection, selection, tracer,
    values::{duration, renames_kernels, unit},
};
use crate::{
    embedded,
    flags::{Key, Settings},
    invoker::Invoker,
    usage::UsageError,
};

/// The share of a thread's time that a trace of the whole host may take, if no flag says.
const USUAL_OVERHEAD: f64 = 0.02;

/// It is no round number, so that samples do not keep step with a job's own timers.
const USUAL_HERTZ: u32 = 99;
const MAX_HERTZ: u32 = 1000;

pub struct CollectRequest {
    /// Its tracer is yet to be chosen.
    pub config: Config,
    pub cooperation: Cooperation,
    /// `None` for `auto`.
    pub asked_tracer: Option<Tracer>,
    pub duration: Option<Duration>,
    /// `None` if neither a flag nor the dialect says.
    pub attaches_children: Option<bool>,
    /// Enter detaches even if the input is no terminal.
    pub detaches_on_any_input: bool,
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
    let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    match percent.filter(|percent| *percent > 0.0 && *percent <= 100.0) {
        Some(percent) => Ok(Some(percent / 100.0)),
        None if text.eq_ignore_ascii_case("off") => Ok(None),
        None => Err("give a percentage such as 2%, or off"),
    }
}

/// For what is kept within its budget by windows. `None` is off.
pub fn budget(settings: &Settings) -> Result<Option<f64>, UsageError> {
    Ok(settings.one(Key::MaxOverhead, overhead)?.unwrap_or(Some(windows::USUAL_BUDGET)))
}

/// `None` is off.
fn hertz(text: &str) -> Result<Option<u32>, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "on" => Ok(Some(USUAL_HERTZ)),
        "false" | "off" => Ok(None),
        number => match number.trim_end_matches("hz").parse() {
            Ok(hertz @ 1..=MAX_HERTZ) => Ok(Some(hertz)),
            _ => {
                Err("give samples a second, from 1 to 1000, or off; put -- before the application")
            }
        },
    }
}

fn scope(settings: &Settings, selection: &Selection, launches: bool) -> Result<Scope, UsageError> {
    let pids =
        settings.each(Key::Pid, |text| text.parse::<u32>().map_err(|_| "give a process id"))?;
    if !selection.is_empty() && (launches || !pids.is_empty()) {
        let flags = "--container, --pod, --cgroup, --user, --comm and --slurm-job";
        return Err(UsageError(format!(
            "{flags} choose among the host's processes: remove --pid or -- APP"
        )));
    }
    let is_host_wide = settings.is_on(Key::AllProcesses) || !selection.is_empty();
    match (is_host_wide, !pids.is_empty(), launches) {
        (true, false, false) => Ok(Scope::Host),
        (false, true, false) => Ok(Scope::Processes(pids)),
        (false, false, true) => Ok(Scope::LaunchedBy(std::process::id())),
        (false, false, false) => Err(UsageError(
            "nothing to trace: give --all-processes, --pid PID, or -- APP; see --help".into(),
        )),
        _ => Err(UsageError("give only one of --all-processes, --pid and -- APP".into())),
    }
}

/// For `top` and the agent: unless a flag says otherwise, operators are only counted, in windows of a second.
pub fn count_operators(config: &mut Config, settings: &Settings, period: Duration) {
    if domains::asks_for_operators(settings).is_none() && config.domains.contains(Domain::Kernel) {
        config.domains.set(Domain::Operator, false);
        config.operator_period = Some(period);
    }
}

impl CollectRequest {
    pub fn new(settings: &Settings, launches: bool, invoker: &Invoker) -> Result<Self, UsageError> {
        let selection = selection::chosen(settings)?;
        let scope = scope(settings, &selection, launches)?;
        let inspection = inspection::plan(settings, &scope, invoker)?;
        let dialect = dialect::in_force(settings)?;
        let (mut domains, is_default) = domains::chosen(settings, inspection.is_some(), dialect);
        let has_operators_by_default = is_default && scope != Scope::Host;
        domains.set(
            Domain::Operator,
            domains::asks_for_operators(settings).unwrap_or(has_operators_by_default),
        );
        let cooperation = Cooperation::new(settings, &mut domains, launches, invoker)?;
        if domains.is_empty() {
            return Err(UsageError(
                "every domain is switched off: add one, such as --kernel-trace".into(),
            ));
        }
        if !launches
            && !settings.list(Key::Preload).is_empty()
            && settings.0[&Key::Preload].source.starts_with("--")
        {
            return Err(UsageError("--preload needs an application to launch: add -- APP".into()));
        }
        let injects = settings.is_on(Key::Inject);
        if injects && (launches || !domains.contains_any(&[Domain::Kernel, Domain::Copy])) {
            let fix = "--inject times the kernels and copies of running processes: use it with --pid or --all-processes, and trace one of those";
            return Err(UsageError(fix.into()));
        }
        settings.one(Key::RocmRoot, |root| {
            if PathBuf::from(root).is_dir() { Ok(()) } else { Err("there is no such folder") }
        })?;
        let unit_ns = unit(settings, Key::CollectionPeriodUnit)?
            .map_or(1_000_000_000, |unit| unit.nanoseconds);
        let usual_overhead = (scope == Scope::Host && is_default).then_some(USUAL_OVERHEAD);
        let starts_paused = settings.is_on(Key::SelectedRegions);
        let nests_regions = settings.is_on(Key::SelectedRegionsRefCount);
        if nests_regions && !starts_paused {
            log::warn!("--selected-regions-ref-count has no effect without --selected-regions");
        }
        let config = Config {
            max_overhead: settings.one(Key::MaxOverhead, overhead)?.unwrap_or(usual_overhead),
            scope,
            selection,
            domains,
            inspection,
            records_stacks: settings.is_on(Key::Stacks),
            cpu_hertz: settings.one(Key::Cpu, hertz)?.flatten(),
            cpu_budget: budget(settings)?,
            gpu_state: match settings.switch(Key::GpuState) {
                Some(true) => Mode::On,
                None if is_default => Mode::Auto,
                _ => Mode::Off,
            },
            shim_to_inject: injects.then_some(embedded::SHIM),
            keeps_whole_commands: command_lines::are_wanted_whole(),
            omits_chatty_calls: is_default,
            omits_registration: settings.is_on(Key::HipApi)
                && ![Key::SysTrace, Key::HipTrace, Key::HipCompilerTrace]
                    .iter()
                    .any(|flag| settings.is_on(*flag)),
            needs_ranges: renames_kernels(settings),
            starts_paused,
            nests_regions: nests_regions && starts_paused,
            // In a running process, the end of a range may be all that is seen of it.
            hides_range_ends: launches && !dialect.numbers_range_ends,
            periods: settings.each(Key::CollectionPeriod, |text| period(text, unit_ns))?,
            ..Config::default()
        };
        let in_milliseconds = settings.number(Key::AttachDurationMsec)?.map(Duration::from_millis);
        let duration = settings.one(Key::Duration, duration)?.or(in_milliseconds);
        let usual_children = dialect.attaches_as_rocprofv3.then_some(true);
        Ok(Self {
            asked_tracer: tracer::asked(settings, &config)?,
            config,
            cooperation,
            duration,
            attaches_children: settings.switch(Key::AttachChildren).or(usual_children),
            detaches_on_any_input: dialect.attaches_as_rocprofv3,
        })
    }
}
