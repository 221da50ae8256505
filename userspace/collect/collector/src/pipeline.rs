//! From records to events: correlation, stacks, their names, and the sink.

use std::{io, time::Duration};

use rocprof_bpf_correlate::{Correlator, Request, Source, TracedFunction};
use rocprof_bpf_model::{Event, GapReason, PciAddress, Start, Status, System, Time};

use crate::{
    Config, Error, Mode, Scope,
    code::{Namer, Spaces, StackOwners, Stacks, Walker},
    cpu::Cpu,
    gpu_state::{News, Sampler},
    host::{clock, describer::Procfs, libraries, process, topology},
    kernel::now,
    leases::Leases,
    look::EarlierKernels,
};

/// How often the GPUs' state is read: for a trace, and for what runs all day.
const GPU_STATE_PERIODS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

/// Where the events go.
pub trait Sink {
    fn write(&mut self, event: Event) -> io::Result<()>;
    /// Called about once a second, and at the end.
    fn flush(&mut self) -> io::Result<()>;
    /// See [`Config::reports_status`].
    fn status(&mut self, _: Status) {}
    /// Whether something has happened since it was last asked, that is worth a window at once.
    fn wants_window(&mut self) -> bool {
        false
    }
}

pub struct Pipeline<'a> {
    pub config: Config,
    pub correlator: Correlator<Procfs>,
    pub spaces: Spaces,
    pub sink: Box<dyn Sink + 'a>,
    pub last_tick: Time,
    /// Every record sent before this has been read.
    read_until: Time,
    stacks: Stacks,
    stack_owners: StackOwners,
    cpu: Option<Cpu>,
    namer: Namer,
    earlier_kernels: EarlierKernels,
    gpu_state: Option<Sampler>,
    pub leases: Option<Leases>,
}

fn start_event(config: &Config) -> Start {
    let names = rustix::system::uname();
    let text = |name: &std::ffi::CStr| name.to_string_lossy().into_owned();
    let system = System {
        machine_id: std::fs::read_to_string("/etc/machine-id").unwrap_or_default().trim().into(),
        release: text(names.release()),
        version: text(names.version()),
        hardware: text(names.machine()),
        domain: text(names.domainname()),
    };
    let (time, unix_nanoseconds) = clock::both();
    Start {
        time,
        unix_nanoseconds,
        hostname: text(names.nodename()),
        system,
        recorder_version: env!("CARGO_PKG_VERSION").into(),
        domains: config.domains,
        omits_chatty_calls: config.omits_chatty_calls,
        follows_cpu: config.cpu_hertz.is_some(),
    }
}

/// The processes that may have a shim at work as a trace begins.
fn running_in(scope: &Scope) -> Vec<u32> {
    match scope {
        Scope::Host => process::all().filter(|pid| libraries::has_shim(*pid)).collect(),
        Scope::Processes(pids) => pids.clone(),
        Scope::LaunchedBy(_) => Vec::new(),
    }
}

impl<'a> Pipeline<'a> {
    /// The trace starts just after `open_feed` has run, so that it has every call from its start.
    pub fn start(
        config: &Config,
        describer: Procfs,
        spaces: Spaces,
        sink: Box<dyn Sink + 'a>,
        open_feed: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let namer = Namer::start().map_err(Error::system("start a thread"))?;
        let cpu = config
            .cpu_hertz
            .map(|hertz| Cpu::start(hertz, config.cpu_budget, &config.scope))
            .transpose()?;
        let (cpu, cpu_lack) = cpu.unwrap_or_default();
        let mut agents = topology::read();
        let is_host_wide = matches!(config.scope, Scope::Host);
        // A job that was given some of a node's GPUs need not hear of the others.
        if let Some(complaint) = topology::complaint(&agents).filter(|_| is_host_wide) {
            log::warn!("{complaint}");
        }
        if !config.reports_status {
            agents.iter_mut().for_each(|agent| agent.parts = topology::parts_of(agent.node));
        }
        let addresses = agents.iter().filter_map(|agent| agent.pci);
        let mut gpus: Vec<_> = addresses.collect();
        gpus.dedup_by_key(|address| PciAddress::device(*address));
        let mut leases = Leases::new(config);
        if let Some(leases) = &mut leases {
            leases
                .wake(running_in(&config.scope).into_iter().filter(|pid| describer.may_want(*pid)));
        }
        open_feed()?;
        let start = start_event(config);
        let time = start.time;
        let mut correlator = Correlator::new(start, config.regions(), agents, describer);
        correlator.note(Event::WallClock(clock::quality()));
        if let Some(reason) = cpu_lack {
            correlator.shortfall(None, None, reason, time);
        }
        if config.reports_status {
            correlator.expect_statuses();
        }
        if config.operator_period.is_some() {
            correlator.only_count_operators();
        }
        if let Some(plan) = &config.inspection {
            correlator.set_plan(plan.clone());
        }
        let gpus =
            gpus.into_iter().filter_map(|address| Some((correlator.gpu_at(address)?, address)));
        let period = GPU_STATE_PERIODS[usize::from(config.reports_status)];
        let gpu_state =
            (config.gpu_state != Mode::Off).then(|| Sampler::start(gpus.collect(), period));
        Ok(Self {
            gpu_state: gpu_state.transpose().map_err(Error::system("start a thread"))?,
            config: config.clone(),
            correlator,
            spaces,
            sink,
            last_tick: time,
            read_until: time,
            stacks: Stacks::default(),
            stack_owners: StackOwners::default(),
            cpu,
            namer,
            leases,
            earlier_kernels: EarlierKernels::default(),
        })
    }

    #[inline]
    pub fn record(
        &mut self,
        record: &[u8],
        functions: &[TracedFunction],
        walker: &mut dyn Walker,
    ) -> Result<(), Error> {
        if !Stacks::takes(record) {
            self.correlator.record(record, functions);
        } else if let Some(stack) = self.stacks.record(record, &mut self.spaces, walker) {
            self.correlator.stack(stack.sent, stack.id, stack.lasts);
            if self.config.reports_status && stack.id.0 == stack.sent {
                self.stack_owners.add(stack.pid, stack.id);
            }
        }
        self.deliver()
    }

    pub fn deliver(&mut self) -> Result<(), Error> {
        let mut events = self.correlator.take_events();
        events.try_for_each(|event| self.sink.write(event)).map_err(Error::Output)
    }

    /// A gap that lasts as long as the process.
    pub fn shortfall(&mut self, pid: u32, reason: GapReason) {
        self.correlator.shortfall(Some(pid), None, reason, now());
    }

    /// The process's mappings may have changed.
    pub fn look_at(&mut self, pid: u32, walker: &mut dyn Walker) {
        let Some(news) = self.spaces.look_at(pid, walker) else { return };
        if news.is_remapped {
            self.correlator.remapped(pid);
        }
        if let Some(version) = news.unsupported_python {
            self.shortfall(pid, GapReason::UnsupportedPython { version });
        }
    }

    /// The process has ROCm loaded. Its first call may be its last.
    pub fn expect_calls(&mut self, pid: u32, walker: &mut dyn Walker) {
        self.correlator.source.preview(pid);
        if self.config.records_stacks && self.correlator.source.may_want(pid) {
            self.look_at(pid, walker);
        }
    }

    /// Does what correlating has asked. Returns the requests that only probes can fulfil.
    pub fn fulfil_requests(&mut self, walker: &mut dyn Walker) -> Vec<Request> {
        let mut for_probes = Vec::new();
        for request in self.correlator.take_requests() {
            match request {
                Request::Mappings { pid, has_shim } => {
                    if let Some(cpu) = &mut self.cpu {
                        cpu.follow(pid, &mut self.correlator);
                    }
                    if self.config.records_stacks || (!has_shim && self.config.names_launches()) {
                        self.look_at(pid, walker);
                    }
                    if has_shim
                        && self.config.reports_status
                        && self.correlator.is_older_than_trace(pid)
                    {
                        self.earlier_kernels.watch(pid);
                    }
                    for_probes.push(request);
                }
                Request::KernelName { pid, handle, is_compiled_in: false, kernel } => {
                    self.namer.name_module_kernel(kernel, pid, handle);
                }
                Request::KernelName { pid, handle, kernel, .. } => {
                    if !self.spaces.follows(pid) {
                        self.look_at(pid, walker);
                    }
                    if let Some(space) = self.spaces.find(pid, 0) {
                        self.namer.name_compiled_kernel(kernel, space, handle);
                    }
                }
                Request::HoldUnsentBatch { pid } => {
                    self.correlator.source.hold_unsent_batch(pid);
                    self.leases.as_mut().and_then(|leases| leases.take(pid));
                }
                Request::RepeatOperators { pid } => {
                    self.leases.iter_mut().for_each(|leases| leases.ask_for_repeat(pid))
                }
                Request::Ignore(..) | Request::Drop { .. } | Request::Shim { .. } => {
                    for_probes.push(request)
                }
            }
        }
        for_probes
    }

    fn take_gpu_state(&mut self) {
        for news in self.gpu_state.iter().flat_map(Sampler::news) {
            match news {
                News::State(state) => self.correlator.note(Event::GpuState(state)),
                News::Missing(why) if self.config.gpu_state == Mode::On => {
                    self.correlator.shortfall(
                        None,
                        None,
                        GapReason::NoGpuState { why },
                        self.last_tick,
                    );
                }
                News::Missing(_) => {}
            }
        }
    }

    /// A feed has read what was sent before `time`: all of it, if `is_complete`.
    pub fn caught_up(&mut self, time: Time, is_complete: bool) -> Result<(), Error> {
        self.stacks.pass_on(now(), &self.namer);
        self.take_gpu_state();
        if let Some(cpu) = &mut self.cpu {
            cpu.tick(&mut self.correlator, &self.namer);
        }
        // With a backlog, the batches that would explain the held calls are yet to be read.
        if is_complete {
            self.correlator.tick(time);
            self.read_until = time;
        }
        self.last_tick = time;
        self.leases.iter_mut().for_each(|leases| leases.renew(time));
        self.namer.answers().for_each(|event| self.correlator.note_named(event));
        self.deliver()
    }

    /// Nothing wakes the collector for threads' turns and samples, so they are polled.
    pub fn polls_cpu(&self) -> bool {
        self.cpu.is_some() && !self.correlator.is_idle()
    }

    pub fn drain_cpu(&mut self) -> Result<(), Error> {
        if let Some(cpu) = &mut self.cpu {
            cpu.drain(&mut self.correlator);
        }
        self.deliver()
    }

    /// Adds what is known from other sources than the feed.
    pub fn complete(&mut self, status: &mut Status) {
        for (pid, kernel) in self.earlier_kernels.still_running() {
            self.correlator.add_earlier_kernel(pid, &kernel, status);
        }
        if let Some(cpu) = &mut self.cpu {
            cpu.add_to_status(status, &mut self.correlator);
        }
        status.retired_stacks.extend(self.stack_owners.take_retired());
    }

    pub fn finish_cpu(&mut self, end: Time) -> Result<(), Error> {
        if let Some(cpu) = self.cpu.take() {
            cpu.finish(end, &mut self.correlator, &self.namer);
        }
        self.deliver()
    }

    pub fn tidy(&mut self, walker: &mut dyn Walker) {
        self.cpu.iter_mut().for_each(Cpu::tidy);
        self.leases.iter_mut().for_each(Leases::tidy);
        self.correlator.source.tidy(self.read_until);
        self.stack_owners.tidy(|pid| self.correlator.has_process(pid));
        self.stacks.forget_spaces(&self.spaces.tidy(self.read_until, walker));
    }

    /// Waits for the names of the last stacks and kernels.
    pub fn finish_naming(&mut self) -> Result<(), Error> {
        self.stacks.pass_on(Time(u64::MAX), &self.namer);
        self.namer.last_answers().for_each(|event| self.correlator.note_named(event));
        self.deliver()
    }
}
