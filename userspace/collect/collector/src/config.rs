//! What to trace.

use std::{path::PathBuf, time::Duration};

use rocprof_bpf_inspect::Plan;
use rocprof_bpf_model::{Domain, Domains};
use rocprof_bpf_records::regions::Regions;
use serde::{Deserialize, Serialize};

use crate::{Error, Period, Selection, host::process};

/// So that a flood of records cannot keep the loop from its timers and signals.
pub(crate) const RECORDS_PER_TURN: usize = 1 << 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Config {
    pub scope: Scope,
    pub tracer: Tracer,
    /// Narrows [`Scope::Host`].
    pub selection: Selection,
    pub domains: Domains,
    pub records_stacks: bool,
    /// How often each core is sampled. With `None`, threads are not followed at all.
    pub cpu_hertz: Option<u32>,
    /// The share of a thread's time that following it may take.
    pub cpu_budget: Option<f64>,
    pub gpu_state: Mode,
    /// The sink is told a status before each flush.
    pub reports_status: bool,
    /// Without their domain, operators are counted for the status, for a second once in so long.
    pub operator_period: Option<Duration>,
    /// Not for [`Scope::Host`].
    pub inspection: Option<Plan>,
    /// The share of a thread's time that probes may take.
    pub max_overhead: Option<f64>,
    /// That share is for the shims' work too, and what costs more is traced in windows.
    pub has_windows: bool,
    /// The shim to load into running processes that lack one.
    #[serde(skip)]
    pub shim_to_inject: Option<&'static [u8]>,
    pub omits_chatty_calls: bool,
    pub keeps_whole_commands: bool,
    /// Leave out `__hipRegister*` and its undoing, as rocprofv2 did.
    pub omits_registration: bool,
    /// Note the ROCTx range around each kernel even if markers are not traced.
    pub needs_ranges: bool,
    /// Each process is paused until it calls `roctxProfilerResume`.
    pub starts_paused: bool,
    /// A pause undoes only one resume. Only for [`Tracer::InProcess`].
    pub nests_regions: bool,
    /// The call that ends a range takes no correlation id.
    pub hides_range_ends: bool,
    /// Empty for all the time.
    pub periods: Vec<Period>,
    /// Host-wide, libraries in these folders are probed before any process maps them.
    pub library_folders: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    #[default]
    Host,
    Processes(Vec<u32>),
    /// The descendants of this process. They announce themselves through the loader hook.
    LaunchedBy(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tracer {
    #[default]
    Uprobes,
    /// It needs no root. Of a process that it did not launch, it gets only what the shim sees.
    InProcess,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Off,
    /// It is read where the driver has it, and its lack is no gap.
    Auto,
    On,
}

impl Config {
    /// As each process begins.
    pub(crate) fn regions(&self) -> Regions {
        Regions::new(self.starts_paused, self.nests_regions)
    }

    pub(crate) fn wants_operators(&self) -> bool {
        self.domains.contains(Domain::Operator) || self.operator_period.is_some()
    }

    /// `None` unless there are windows.
    pub(crate) fn budget_of_windows(&self) -> Option<f64> {
        self.max_overhead.filter(|_| self.has_windows)
    }

    /// Whether the calls of processes are recorded by the hook.
    pub(crate) fn has_hook(&self) -> bool {
        matches!(self.scope, Scope::LaunchedBy(_)) && self.tracer == Tracer::InProcess
    }

    /// Whether a process with no shim needs its kernels named.
    pub(crate) fn names_launches(&self) -> bool {
        self.domains.contains(Domain::Kernel)
    }
}

impl Scope {
    /// Fails unless each process that it names exists.
    pub fn check(&self) -> Result<(), Error> {
        let Self::Processes(pids) = self else { return Ok(()) };
        pids.iter().try_for_each(|&pid| {
            match process::start_ticks(pid).and_then(|_| process::status(pid, "Tgid")) {
                None => Err(Error::NoSuchProcess(pid)),
                Some(owner) if owner != pid => Err(Error::NotAProcess(pid, owner)),
                Some(_) => Ok(()),
            }
        })
    }
}
