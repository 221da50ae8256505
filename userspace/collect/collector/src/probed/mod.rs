//! The feed of records from the probes' ring buffer.

mod absent_text;
mod processes;
mod waiting;

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use aya::maps::{MapData, RingBuf};
use rocprof_bpf_correlate::{Budget, Source, TracedFunction};
use rocprof_bpf_model::{Span, Status, Time};
use rocprof_bpf_records::{
    maps::{ThreadState, counter},
    windows::{LONG_PERIOD_NS, SHARE_OF_CALLS},
};
use tokio::{io::unix::AsyncFd, time::sleep};

use crate::{
    Config, Error, Scope,
    attach::{Attacher, Shortfall, links},
    code::Spaces,
    config::RECORDS_PER_TURN,
    feed::{Feed, Launcher, announcement},
    host::{
        self,
        describer::{self, Procfs},
        libraries,
    },
    inject::Injector,
    kernel::{Capabilities, MappingWatch, Probes, now, trap_cost, uprobes::Attaching},
    pipeline::Pipeline,
};
use waiting::{any_readable, watch};

/// What the real programs cost in a job, whose caches are cold, over the best time of empty ones.
const OVER_EMPTY_PROBES: f64 = 1.9;
/// What they cost with a stack, over that.
const WITH_STACK: f64 = 2.5;
/// Where there are no windows.
const BUDGET_PERIOD_NS: u64 = 1_000_000_000;

pub struct Probed {
    // Before the probes, so that the links go first.
    attacher: Attacher,
    probes: Probes,
    ring: RingBuf<MapData>,
    ring_watch: AsyncFd<OwnedFd>,
    /// The last turn left records in the ring.
    has_backlog: bool,
    mappings: MappingWatch,
    mapping_watches: Vec<AsyncFd<OwnedFd>>,
    budget: Option<Budget>,
    injector: Option<Injector>,
    losses_seen: u64,
}

fn lacks_shim(pid: u32) -> bool {
    libraries::has_rocr(pid) && describer::shim_of(pid).is_none()
}

fn budget(share: f64, config: &Config) -> Result<Budget, Error> {
    let ([emulated, stepped], link) =
        trap_cost::measure(Capabilities::detect().attaching(&config.scope))
            .map_err(Error::system("measure what a probe costs"))?;
    links::close_meanwhile(vec![link]);
    let call_ns = emulated * OVER_EMPTY_PROBES;
    let stack_factor = if config.records_stacks { WITH_STACK } else { 1.0 };
    log::info!("a traced call costs about {call_ns:.0} ns here");
    let (share, period_ns) = if config.has_windows {
        (share * SHARE_OF_CALLS, LONG_PERIOD_NS)
    } else {
        (share, BUDGET_PERIOD_NS)
    };
    Ok(Budget {
        share,
        period_ns,
        call_ns,
        stepped_call_ns: stepped - emulated + call_ns,
        stack_factor,
        keeps_markers: !config.has_windows,
    })
}

impl Probed {
    /// Attaches the probes, and leaves them suspended.
    pub fn start(
        config: &Config,
        describer: &mut Procfs,
        spaces: &mut Spaces,
    ) -> Result<Self, Error> {
        let capabilities = Capabilities::detect();
        capabilities.check()?;
        config.scope.check()?;
        let mut attacher = Attacher::new(config, capabilities);
        let (mut probes, ring) = Probes::load(config)?;
        if capabilities.attaching(&config.scope) != Attaching::InBulk {
            log::warn!(
                "this kernel takes probes one by one, so ending the trace may take a minute: Linux 6.10 is quick"
            );
        }
        host::see_cgroups_as_the_host_does();
        let budget = config.max_overhead.map(|share| budget(share, config)).transpose()?;
        // First, so that these shims are found and probed like any other.
        let injector = config.shim_to_inject.map(|shim| {
            let mut pids = attacher.processes_in_scope();
            pids.retain(|pid| lacks_shim(*pid) && describer.may_want(*pid));
            Injector::start(shim, &pids)
        });
        let mappings = MappingWatch::start().map_err(Error::system("watch for new libraries"))?;
        // Libraries are attached one by one, and the trace begins for all at once.
        probes.suspend(true).map_err(Error::system("set up the probes"))?;
        for pid in attacher.scan(&mut probes) {
            describer.preview(pid);
            // Even a shim may stand down, and the process end before its launches are named.
            let may_need_names = config.names_launches() && config.scope != Scope::Host;
            if (config.records_stacks || may_need_names) && describer.may_want(pid) {
                spaces.look_at(pid, &mut probes);
            }
        }
        if config.scope == Scope::Host {
            for folder in &config.library_folders {
                attacher.cover_folder(folder, &mut probes);
            }
        }
        let mapping_watches = mappings.descriptors().map(watch).collect::<io::Result<_>>();
        // SAFETY: it only gives back what was freed: the kernel's types, for the most part.
        unsafe { libc::malloc_trim(0) };
        Ok(Self {
            attacher,
            probes,
            ring_watch: watch(ring.as_fd()).map_err(Error::system("wait for records"))?,
            ring,
            has_backlog: false,
            mappings,
            mapping_watches: mapping_watches.map_err(Error::system("watch for new libraries"))?,
            budget,
            injector,
            losses_seen: 0,
        })
    }

    fn check_budget(&mut self, pipeline: &mut Pipeline<'_>) {
        pipeline.correlator.check_budget(self.functions(), now());
        self.fulfil_requests(pipeline);
    }

    /// Says whether the ring is now empty.
    fn drain(&mut self, pipeline: &mut Pipeline<'_>) -> Result<bool, Error> {
        for _ in 0..RECORDS_PER_TURN {
            let Some(record) = self.ring.next() else { return Ok(true) };
            let fetched = absent_text::fetch(&record);
            pipeline.record(
                fetched.as_deref().unwrap_or(&record),
                &self.attacher.functions.traced,
                &mut self.probes,
            )?;
            drop(record);
            if pipeline.correlator.has_requests() {
                self.fulfil_requests(pipeline);
            }
        }
        Ok(false)
    }
}

impl Feed for Probed {
    fn functions(&self) -> &[TracedFunction] {
        &self.attacher.functions.traced
    }

    fn library_count(&self) -> usize {
        self.attacher.library_count()
    }

    fn begin(&mut self, pipeline: &mut Pipeline<'_>) -> Result<(), Error> {
        if self.injector.is_some() {
            pipeline.correlator.expect_injections();
        }
        if let Some(budget) = self.budget {
            pipeline.correlator.set_budget(budget);
        }
        if let Some(plan) = &pipeline.config.inspection {
            self.attacher.give_order(&plan.order, &self.probes)?;
        }
        // Before any record, since a process that was left alone may end within the first tick.
        self.poll_injections(pipeline);
        Ok(())
    }

    fn suspend(&mut self, is_suspended: bool) -> Result<(), Error> {
        self.probes.suspend(is_suspended).map_err(Error::system("pause or resume the probes"))
    }

    fn open_window(&mut self, pipeline: &mut Pipeline<'_>) {
        self.attacher.lend_functions(&self.probes);
        pipeline.correlator.renew_budget();
    }

    fn is_idle(&self) -> bool {
        self.attacher.is_idle()
    }

    async fn serve(
        &mut self,
        launcher: Option<&Launcher>,
        pipeline: &mut Pipeline<'_>,
    ) -> Result<(), Error> {
        tokio::select! {
            biased;
            (pid, _connection_that_holds_it) = announcement(launcher) => {
                self.attacher.announce(pid, &mut self.probes);
                pipeline.expect_calls(pid, &mut self.probes);
            }
            () = any_readable(&self.mapping_watches) => self.follow_mappings(pipeline),
            () = tokio::task::yield_now(), if self.has_backlog => self.has_backlog = !self.drain(pipeline)?,
            () = any_readable(std::slice::from_ref(&self.ring_watch)) => {
                self.has_backlog = !self.drain(pipeline)?;
                // A window may be spent long before the next tick.
                self.check_budget(pipeline);
            }
        }
        Ok(())
    }

    fn catch_up(&mut self, pipeline: &mut Pipeline<'_>) -> Result<(), Error> {
        let time = now();
        self.poll_injections(pipeline);
        for Shortfall { pid, span, reason } in self.attacher.shortfalls.drain(..) {
            pipeline.correlator.shortfall(pid, span, reason, time);
        }
        let to_peek = pipeline.correlator.threads_to_peek();
        let threads: Vec<_> = to_peek.filter_map(|key| self.probes.thread(key)).collect();
        self.has_backlog = !self.drain(pipeline)?;
        let correlator = &mut pipeline.correlator;
        threads.iter().for_each(|thread| correlator.peeked(thread, time));
        let losses = self.probes.counter(counter::LOSSES);
        if std::mem::replace(&mut self.losses_seen, losses) != losses {
            let keys: Vec<_> = correlator.process_keys().collect();
            for process in keys.into_iter().filter_map(|key| self.probes.process(key)) {
                correlator.lost(
                    process.serial,
                    process.lost,
                    Span::between(pipeline.last_tick, now()),
                );
            }
        }
        let unattributed = self.probes.counter(counter::UNATTRIBUTED);
        correlator.lost_unattributed(unattributed, Span::between(pipeline.last_tick, time));
        self.probes.flush_log();
        pipeline.caught_up(time, !self.has_backlog)
    }

    fn tick(&mut self, pipeline: &mut Pipeline<'_>) -> Result<(), Error> {
        self.attacher.tick(now(), &mut self.probes);
        self.catch_up(pipeline)?;
        self.check_budget(pipeline);
        self.attacher.restore_functions(pipeline.last_tick, Some(&self.probes));
        Ok(())
    }

    fn tidy(&mut self, pipeline: &mut Pipeline<'_>) {
        self.attacher.tidy();
        pipeline.tidy(&mut self.probes);
        if let Some(injector) = &mut self.injector {
            injector.tidy();
        }
    }

    fn status(&mut self, pipeline: &mut Pipeline<'_>) -> Result<Status, Error> {
        // In this order: whoever has open calls has been announced in the ring.
        let time = now();
        let threads: Vec<_> = self.probes.threads().collect();
        self.drain(pipeline)?;
        let functions = &self.attacher.functions.traced;
        let mut status = pipeline.correlator.status(&threads, functions, time);
        for Shortfall { pid, span, reason } in self.attacher.open_gaps(time) {
            status.open.extend(pipeline.correlator.open_gap(pid, span.unwrap_or_default(), reason));
        }
        Ok(status)
    }

    async fn wind_down(&mut self, end: Time, pipeline: &mut Pipeline<'_>) -> Result<(), Error> {
        while self.injector.as_mut().is_some_and(Injector::wind_down) {
            sleep(Duration::from_millis(1)).await;
            self.follow_mappings(pipeline);
            self.poll_injections(pipeline);
        }
        self.poll_injections(pipeline);
        self.injector = None;
        self.attacher.restore_functions(end, None);
        self.follow_mappings(pipeline);
        self.attacher.tick(Time(u64::MAX), &mut self.probes);
        self.suspend(true)
    }

    fn detach(&mut self, pipeline: &mut Pipeline<'_>) -> Result<Vec<ThreadState>, Error> {
        self.attacher.detach();
        let open_threads = self.probes.threads().collect();
        while !self.drain(pipeline)? {}
        self.losses_seen = u64::MAX;
        self.catch_up(pipeline)?;
        Ok(open_threads)
    }
}
