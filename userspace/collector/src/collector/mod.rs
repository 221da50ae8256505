//! The loop that drives attaching, the ring buffer and correlation.

mod processes;
mod waiting;

use std::{
    io,
    os::{fd::AsFd, unix::net::UnixListener},
    pin::pin,
    time::Duration,
};

use aya::maps::{MapData, RingBuf};
use rocprof_bpf_correlate::{Budget, Correlator, Source};
use rocprof_bpf_model::{Event, Span, Start, Status, Time};
use rocprof_bpf_records::maps::counter;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::time::sleep;

use crate::{
    Config, Error, Scope,
    attach::{Attacher, Shortfall, links},
    code::{Namer, Spaces, Stacks},
    host::{
        self, clock,
        describer::{self, Procfs},
        libraries, topology,
    },
    inject::Injector,
    kernel::{Capabilities, MappingWatch, Probes, now, trap_cost, uprobes::Attaching},
    periods,
};
use waiting::{announcement, any_readable, watch};

const TICK: Duration = Duration::from_millis(100);
/// While no process is traced. A new one wakes the loop by itself.
const IDLE_TICK: Duration = Duration::from_millis(500);
const FLUSH_NS: u64 = 1_000_000_000;
const TIDY_NS: u64 = 2_000_000_000;
/// What the real programs cost, in empty ones, and with a stack, in those without.
const OVER_EMPTY_PROBES: f64 = 1.25;
const WITH_STACK: f64 = 2.5;
/// So that a flood of records cannot keep the loop from its timers and signals.
const RECORDS_PER_TURN: usize = 1 << 16;
/// How long the end of a trace waits for the shims' last batches.
const LAST_WAIT_NS: u64 = 800_000_000;

/// Where the events go.
pub trait Sink {
    fn write(&mut self, event: Event) -> io::Result<()>;
    /// Called about once a second, and at the end.
    fn flush(&mut self) -> io::Result<()>;
    /// See [`Config::reports_status`].
    fn status(&mut self, _: Status) {}
}

pub struct Collector<S> {
    // Before the probes, so that the links go first.
    attacher: Attacher,
    probes: Probes,
    ring: RingBuf<MapData>,
    mappings: MappingWatch,
    config: Config,
    correlator: Correlator<Procfs>,
    spaces: Spaces,
    stacks: Stacks,
    namer: Namer,
    injector: Option<Injector>,
    sink: S,
    /// The times at which collecting is next resumed, suspended, resumed, and so on.
    period_edges: std::iter::Peekable<Box<dyn Iterator<Item = Time>>>,
    is_suspended: bool,
    losses_seen: u64,
    last_tick: Time,
    /// Every record sent before this has been read.
    read_until: Time,
    last_flush: Time,
    last_tidy: Time,
}

fn start_event(config: &Config) -> Start {
    let (time, unix_nanoseconds) = clock::both();
    Start {
        time,
        unix_nanoseconds,
        hostname: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        recorder_version: env!("CARGO_PKG_VERSION").into(),
        domains: config.domains,
        omits_chatty_calls: config.omits_chatty_calls,
    }
}

fn lacks_shim(pid: u32) -> bool {
    let has_rocr = libraries::mapped_by(pid).iter().any(|found| found.library.is_rocr());
    has_rocr && describer::shim_of(pid).is_none()
}

fn budget(share: f64, config: &Config) -> Result<Budget, Error> {
    let ([emulated, stepped], links) =
        trap_cost::measure(Capabilities::detect().attaching(&config.scope))
            .map_err(Error::system("measure what a probe costs"))?;
    links::close_meanwhile(links);
    let call_ns = emulated * OVER_EMPTY_PROBES;
    let stack_factor = if config.records_stacks { WITH_STACK } else { 1.0 };
    log::info!("a traced call costs about {call_ns:.0} ns here");
    Ok(Budget { share, call_ns, stepped_call_ns: stepped - emulated + call_ns, stack_factor })
}

impl<S: Sink> Collector<S> {
    /// When this returns, the probes are attached and the trace has begun.
    pub fn start(config: &Config, sink: S) -> Result<Self, Error> {
        let capabilities = Capabilities::detect();
        capabilities.check()?;
        if capabilities.attaching(&config.scope) == Attaching::OneByOne {
            log::warn!(
                "this kernel takes probes one by one, so ending the trace may take a minute: Linux 6.10 is quick"
            );
        }
        config.scope.check()?;
        let mut attacher = Attacher::new(config, capabilities);
        // There is a descriptor for each core, and a few for each library of each process.
        let mut descriptors = getrlimit(Resource::Nofile);
        descriptors.current = descriptors.maximum;
        let _ = setrlimit(Resource::Nofile, descriptors);

        let (mut probes, ring) = Probes::load(config)?;
        host::see_cgroups_as_the_host_does();
        let budget = config.max_overhead.map(|share| budget(share, config)).transpose()?;
        let mut describer = Procfs::new(config.selection.clone());
        // First, so that these shims are found and probed like any other.
        let injector = config.shim_to_inject.map(|shim| {
            let mut pids = attacher.processes_in_scope();
            pids.retain(|pid| lacks_shim(*pid) && describer.may_want(*pid));
            Injector::start(shim, &pids)
        });
        let mappings = MappingWatch::start().map_err(Error::system("watch for new libraries"))?;
        // Libraries are attached one by one, and the trace begins for all at once.
        probes.suspend(true).map_err(Error::system("set up the probes"))?;
        let running = attacher.scan(&mut probes);
        let mut spaces = Spaces::new(config.records_stacks);
        for pid in running {
            describer.preview(pid);
            if config.records_stacks && describer.may_want(pid) {
                spaces.look_at(pid, &mut probes);
            }
        }
        if config.scope == Scope::Host {
            config
                .library_folders
                .iter()
                .for_each(|folder| attacher.cover_folder(folder, &mut probes));
        }
        let is_suspended = !config.periods.is_empty();
        let start = start_event(config);
        probes.suspend(is_suspended).map_err(Error::system("set up the probes"))?;

        let windows = periods::windows(config.periods.clone(), start.time);
        let edges: Box<dyn Iterator<Item = Time>> =
            Box::new(windows.flat_map(|window| [window.start, window.end()]));
        let last_tick = start.time;
        let mut correlator =
            Correlator::new(start, config.starts_paused, topology::read(), describer);
        correlator.note(Event::WallClock(clock::quality()));
        if config.reports_status {
            correlator.take_ended();
        }
        if injector.is_some() {
            correlator.expect_injections();
        }
        correlator.suspend(is_suspended, last_tick);
        budget.into_iter().for_each(|budget| correlator.set_budget(budget));
        if let Some(plan) = &config.inspection {
            attacher.give_order(&plan.order, &probes)?;
            correlator.set_plan(plan.clone());
        }
        let period_edges = edges.peekable();
        let losses_seen = 0;
        // SAFETY: it only gives back what was freed: the kernel's types, for the most part.
        unsafe { libc::malloc_trim(0) };
        Ok(Self {
            attacher,
            probes,
            ring,
            mappings,
            config: config.clone(),
            correlator,
            spaces,
            stacks: Stacks::default(),
            namer: Namer::start().map_err(Error::system("start a thread"))?,
            injector,
            read_until: last_tick,
            sink,
            period_edges,
            is_suspended,
            losses_seen,
            last_tick,
            last_flush: last_tick,
            last_tidy: last_tick,
        })
    }

    /// How many ROCm libraries have probes.
    pub fn library_count(&self) -> usize {
        self.attacher.library_count()
    }

    /// Collects until `stop`. Launched processes announce themselves on `hook`, if they run as
    /// that user or as root.
    pub async fn run(
        mut self,
        stop: impl Future<Output = ()>,
        hook: Option<(UnixListener, u32)>,
    ) -> Result<S, Error> {
        let records = watch(self.ring.as_fd()).map_err(Error::system("wait for records"))?;
        let hook = hook.map(|(listener, uid)| {
            listener.set_nonblocking(true)?;
            io::Result::Ok((tokio::net::UnixListener::from_std(listener)?, uid))
        });
        let hook = hook.transpose().map_err(Error::system("listen for launched processes"))?;
        let mappings = self.mappings.descriptors().map(watch).collect::<io::Result<Vec<_>>>();
        let mappings = mappings.map_err(Error::system("watch for new libraries"))?;

        // Before any record, since a process that was left alone may end within the first tick.
        self.poll_injections();
        let mut stop = pin!(stop);
        while !self.has_all_findings() {
            let tick =
                if self.correlator.is_idle() && self.attacher.is_idle() { IDLE_TICK } else { TICK };
            let until_tick = tick.saturating_sub(Duration::from_nanos(now().since(self.last_tick)));
            if until_tick.is_zero() {
                self.tick()?;
            }
            let until_edge =
                self.period_edges.peek().map(|edge| Duration::from_nanos(edge.since(now())));
            tokio::select! {
                biased;
                () = &mut stop => break,
                () = sleep(until_edge.unwrap_or_default()), if until_edge.is_some() => self.cross_period_edge()?,
                pid = announcement(hook.as_ref()) => {
                    let (pid, _connection_that_holds_it) = pid;
                    self.attacher.announce(pid, &mut self.probes);
                    self.expect_calls(pid);
                }

                () = any_readable(&mappings) => self.follow_mappings(),
                Ok(mut ready) = records.readable() => {
                    if self.drain()? {
                        ready.clear_ready();
                    }
                }
                () = sleep(until_tick) => {}
            }
        }
        drop((hook, mappings, records));
        self.finish().await
    }

    fn has_all_findings(&self) -> bool {
        matches!(&self.config.scope, Scope::Processes(pids) if pids.iter().all(|pid| self.correlator.has_ended_order(*pid)))
    }

    fn cross_period_edge(&mut self) -> Result<(), Error> {
        self.period_edges.next();
        self.is_suspended = !self.is_suspended;
        self.correlator.suspend(self.is_suspended, now());
        self.probes.suspend(self.is_suspended).map_err(Error::system("pause the probes"))
    }

    /// Says whether the ring is now empty.
    fn drain(&mut self) -> Result<bool, Error> {
        let mut is_empty = false;
        for _ in 0..RECORDS_PER_TURN {
            let Some(record) = self.ring.next() else {
                is_empty = true;
                break;
            };
            if !Stacks::takes(&record) {
                self.correlator.record(&record, &self.attacher.functions.traced);
            } else if let Some(stack) =
                self.stacks.record(&record, &mut self.spaces, &mut self.probes)
            {
                self.correlator.stack(stack.sent, stack.id, stack.lasts);
            }
            drop(record);
            self.deliver()?;
            if self.correlator.has_requests() {
                self.fulfil_requests();
            }
        }
        self.stacks.pass_on(now(), &self.namer);
        Ok(is_empty)
    }

    fn deliver(&mut self) -> Result<(), Error> {
        self.correlator
            .take_events()
            .try_for_each(|event| self.sink.write(event))
            .map_err(Error::Output)
    }

    fn catch_up(&mut self) -> Result<(), Error> {
        let time = now();
        self.poll_injections();
        for Shortfall { pid, span, reason } in self.attacher.shortfalls.drain(..) {
            self.correlator.shortfall(pid, span, reason, time);
        }
        let threads: Vec<_> =
            self.correlator.threads_to_peek().filter_map(|key| self.probes.thread(key)).collect();
        let was_emptied = self.drain()?;
        threads.iter().for_each(|thread| self.correlator.peeked(thread, time));
        let losses = self.probes.counter(counter::LOSSES);
        if std::mem::replace(&mut self.losses_seen, losses) != losses {
            let keys: Vec<_> = self.correlator.process_keys().collect();
            for process in keys.into_iter().filter_map(|key| self.probes.process(key)) {
                self.correlator.lost(
                    process.serial,
                    process.lost,
                    Span::between(self.last_tick, now()),
                );
            }
        }
        self.correlator.lost_unattributed(
            self.probes.counter(counter::UNATTRIBUTED),
            Span::between(self.last_tick, time),
        );
        // With a backlog, the batches that would explain the held calls are still in the ring.
        if was_emptied {
            self.correlator.tick(time);
            self.read_until = time;
        }
        self.last_tick = time;
        self.deliver()?;
        self.namer.answers().try_for_each(|event| self.sink.write(event)).map_err(Error::Output)
    }

    fn tick(&mut self) -> Result<(), Error> {
        self.attacher.tick(now(), &mut self.probes);
        self.catch_up()?;
        let time = self.last_tick;
        self.correlator.check_budget(&self.attacher.functions.traced, time);
        self.fulfil_requests();
        self.attacher.restore_functions(time, Some(&self.probes));
        if time.since(self.last_tidy) >= TIDY_NS {
            self.last_tidy = time;
            self.tidy();
        }
        if time.since(self.last_flush) >= FLUSH_NS {
            self.last_flush = time;
            self.probes.flush_log();
            self.report_status()?;
            self.sink.flush().map_err(Error::Output)?;
        }
        Ok(())
    }

    fn report_status(&mut self) -> Result<(), Error> {
        if !self.config.reports_status {
            return Ok(());
        }
        // In this order: the counts of those that have ended are final, and whoever has counts or
        // open calls has been announced in the ring.
        let time = now();
        let ended = self.correlator.take_ended();
        let (threads, tallies): (Vec<_>, _) =
            (self.probes.threads().collect(), self.probes.tallies());
        self.drain()?;
        let functions = &self.attacher.functions.traced;
        let mut status = self.correlator.status(&threads, functions, time);
        for (key, tally) in tallies {
            if let Some(function) = functions.get(key.function as usize)
                && !self.correlator.tally((key, tally), &ended, function, &mut status)
            {
                self.probes.remove_tally(key);
            }
        }
        self.deliver()?;
        self.sink.status(status);
        Ok(())
    }

    async fn finish(mut self) -> Result<S, Error> {
        let end = now();
        self.correlator.stop_at(end);
        while self.injector.as_mut().is_some_and(Injector::wind_down) {
            sleep(Duration::from_millis(1)).await;
            self.follow_mappings();
            self.poll_injections();
        }
        self.poll_injections();
        self.injector = None;
        self.attacher.restore_functions(end, None);
        self.follow_mappings();
        self.attacher.tick(Time(u64::MAX), &mut self.probes);
        self.probes.suspend(true).map_err(Error::system("stop the probes"))?;
        self.catch_up()?;
        while self.correlator.awaits_shims() && now().since(end) < LAST_WAIT_NS {
            sleep(Duration::from_millis(5)).await;
            self.catch_up()?;
        }
        self.attacher.detach();
        let open_threads: Vec<_> = self.probes.threads().collect();
        while !self.drain()? {}
        self.losses_seen = u64::MAX;
        self.catch_up()?;
        self.report_status()?;
        self.stacks.pass_on(Time(u64::MAX), &self.namer);
        self.namer
            .last_answers()
            .try_for_each(|event| self.sink.write(event))
            .map_err(Error::Output)?;
        self.correlator.finish(&open_threads, &self.attacher.functions.traced);
        self.deliver()?;
        self.probes.flush_log();
        self.sink.flush().map_err(Error::Output)?;
        Ok(self.sink)
    }
}
