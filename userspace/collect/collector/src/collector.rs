//! The loop that drives a feed of records, and the pipeline that takes them.

use std::{iter::Peekable, pin::pin, time::Duration};

use rocprof_bpf_model::Time;
use rocprof_bpf_records::windows::LONG_PERIOD_NS;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    Config, Error, Scope, Tracer,
    code::Spaces,
    feed::{Feed, Launcher},
    host::{clock, describer::Procfs},
    in_process::InProcess,
    kernel::now,
    leases::Leases,
    periods,
    pipeline::{Pipeline, Sink},
    probed::Probed,
};

const TICK: Duration = Duration::from_millis(100);
/// While no process is traced. A new one wakes the loop by itself.
const IDLE_TICK: Duration = Duration::from_millis(500);
const BETWEEN_CPU_POLLS: Duration = Duration::from_millis(20);
const FLUSH_NS: u64 = 1_000_000_000;
const TIDY_NS: u64 = 2_000_000_000;
/// How long the end of a trace waits for the shims' last batches.
const LAST_WAIT_NS: u64 = 800_000_000;

pub struct Collector<'a>(Kind<'a>);

enum Kind<'a> {
    Probed(Box<Loop<'a, Probed>>),
    InProcess(Box<Loop<'a, InProcess>>),
}

impl<'a> Collector<'a> {
    /// When this returns, the trace has begun. It must be called inside a tokio runtime.
    pub fn start(config: &Config, sink: impl Sink + 'a) -> Result<Self, Error> {
        // There is a descriptor for each core, and a few for each library of each process.
        let mut descriptors = getrlimit(Resource::Nofile);
        descriptors.current = descriptors.maximum;
        let _ = setrlimit(Resource::Nofile, descriptors);

        let sink = Box::new(sink);
        let mut describer = Procfs::new(config);
        let mut spaces = Spaces::new(config.records_stacks);
        Ok(Self(match config.tracer {
            Tracer::Uprobes => {
                let feed = Probed::start(config, &mut describer, &mut spaces)?;
                Kind::Probed(Loop::begin(feed, config, describer, spaces, sink)?)
            }
            Tracer::InProcess => {
                let feed = InProcess::start(config)?;
                Kind::InProcess(Loop::begin(feed, config, describer, spaces, sink)?)
            }
        }))
    }

    /// How many ROCm libraries have probes or wrappers.
    pub fn library_count(&self) -> usize {
        match &self.0 {
            Kind::Probed(running) => running.feed.library_count(),
            Kind::InProcess(running) => running.feed.library_count(),
        }
    }

    /// Collects until `stop`.
    pub async fn run(
        self,
        stop: impl Future<Output = ()>,
        launcher: Option<Launcher>,
    ) -> Result<(), Error> {
        match self.0 {
            Kind::Probed(running) => running.run(stop, launcher).await,
            Kind::InProcess(running) => running.run(stop, launcher).await,
        }
    }
}

struct Loop<'a, F> {
    feed: F,
    pipeline: Pipeline<'a>,
    /// The times at which collecting is next resumed, suspended, resumed, and so on.
    period_edges: Peekable<Box<dyn Iterator<Item = Time>>>,
    is_suspended: bool,
    /// When calls and operators next have a window. `None` if there are none.
    next_window: Option<Time>,
    last_flush: Time,
    last_tidy: Time,
}

impl<'a, F: Feed> Loop<'a, F> {
    fn begin(
        mut feed: F,
        config: &Config,
        describer: Procfs,
        spaces: Spaces,
        sink: Box<dyn Sink + 'a>,
    ) -> Result<Box<Self>, Error> {
        let is_suspended = !config.periods.is_empty();
        let open_feed = || feed.suspend(is_suspended);
        let mut pipeline = Pipeline::start(config, describer, spaces, sink, open_feed)?;
        let start = pipeline.last_tick;
        pipeline.correlator.suspend(is_suspended, start);
        feed.begin(&mut pipeline)?;
        let windows = periods::windows(pipeline.config.periods.clone(), start);
        let edges: Box<dyn Iterator<Item = Time>> =
            Box::new(windows.flat_map(|window| [window.start, window.end()]));
        let period_edges = edges.peekable();
        Ok(Box::new(Self {
            feed,
            pipeline,
            period_edges,
            is_suspended,
            next_window: config
                .budget_of_windows()
                .map(|_| clock::next_multiple_of(LONG_PERIOD_NS)),
            last_flush: start,
            last_tidy: start,
        }))
    }

    async fn run(
        mut self,
        stop: impl Future<Output = ()>,
        launcher: Option<Launcher>,
    ) -> Result<(), Error> {
        let mut stop = pin!(stop);
        let mut next_cpu_poll = Instant::now();
        while !self.has_all_findings() {
            let is_idle = self.pipeline.correlator.is_idle() && self.feed.is_idle();
            let tick = if is_idle { IDLE_TICK } else { TICK };
            let since_tick = Duration::from_nanos(now().since(self.pipeline.last_tick));
            let until_tick = tick.saturating_sub(since_tick);
            if until_tick.is_zero() {
                self.tick()?;
            }
            let until_edge =
                self.period_edges.peek().map(|edge| Duration::from_nanos(edge.since(now())));
            let until_window =
                self.next_window.map(|window| Duration::from_nanos(window.since(now())));
            tokio::select! {
                biased;
                () = &mut stop => break,
                () = sleep(until_edge.unwrap_or_default()), if until_edge.is_some() => self.cross_period_edge()?,
                () = sleep(until_window.unwrap_or_default()), if until_window.is_some() => self.begin_long_period(),
                () = sleep_until(next_cpu_poll), if self.pipeline.polls_cpu() => {
                    self.pipeline.drain_cpu()?;
                    next_cpu_poll = Instant::now() + BETWEEN_CPU_POLLS;
                }
                outcome = self.feed.serve(launcher.as_ref(), &mut self.pipeline) => outcome?,
                () = sleep(until_tick) => {}
            }
        }
        drop(launcher);
        self.finish().await
    }

    fn has_all_findings(&self) -> bool {
        let Scope::Processes(pids) = &self.pipeline.config.scope else { return false };
        pids.iter().all(|pid| self.pipeline.correlator.has_ended_order(*pid))
    }

    fn cross_period_edge(&mut self) -> Result<(), Error> {
        self.period_edges.next();
        self.is_suspended = !self.is_suspended;
        // The feed is open for the whole of a period, or a kernel in it could lack its call.
        if self.is_suspended {
            self.pipeline.correlator.suspend(true, now());
            self.feed.suspend(true)?;
        } else {
            self.feed.suspend(false)?;
            self.pipeline.correlator.suspend(false, now());
        }
        Ok(())
    }

    fn begin_long_period(&mut self) {
        // By the wall clock, which may have been slowed, this period may not quite have begun.
        let next = clock::next_multiple_of(LONG_PERIOD_NS);
        let is_this_one = next.since(now()) < TICK.as_nanos() as u64;
        self.next_window = Some(next.plus(if is_this_one { LONG_PERIOD_NS } else { 0 }));
        self.pipeline.leases.iter_mut().for_each(|leases| leases.renew(now()));
        self.feed.open_window(&mut self.pipeline);
    }

    fn tick(&mut self) -> Result<(), Error> {
        self.feed.tick(&mut self.pipeline)?;
        let time = self.pipeline.last_tick;
        if time.since(self.last_tidy) >= TIDY_NS {
            self.last_tidy = time;
            self.feed.tidy(&mut self.pipeline);
        }
        if time.since(self.last_flush) >= FLUSH_NS {
            self.last_flush = time;
            self.report_status()?;
            self.pipeline.sink.flush().map_err(Error::Output)?;
        }
        if self.pipeline.sink.wants_window() && self.next_window.is_some() {
            self.pipeline.leases.iter().for_each(Leases::open_windows);
            self.feed.open_window(&mut self.pipeline);
        }
        Ok(())
    }

    fn report_status(&mut self) -> Result<(), Error> {
        if self.pipeline.config.reports_status {
            let mut status = self.feed.status(&mut self.pipeline)?;
            self.pipeline.complete(&mut status);
            self.pipeline.deliver()?;
            self.pipeline.sink.status(status);
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<(), Error> {
        let end = now();
        self.pipeline.correlator.stop_at(end);
        self.feed.wind_down(end, &mut self.pipeline).await?;
        self.feed.catch_up(&mut self.pipeline)?;
        while self.pipeline.correlator.awaits_shims() && now().since(end) < LAST_WAIT_NS {
            sleep(Duration::from_millis(5)).await;
            self.feed.catch_up(&mut self.pipeline)?;
        }
        let open_threads = self.feed.detach(&mut self.pipeline)?;
        self.report_status()?;
        self.pipeline.finish_cpu(end)?;
        self.pipeline.finish_naming()?;
        self.pipeline.correlator.finish(&open_threads, self.feed.functions());
        self.pipeline.deliver()?;
        self.pipeline.sink.flush().map_err(Error::Output)
    }
}
