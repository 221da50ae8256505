//! The feed of records that processes write themselves. It needs no root.
//!
//! - `requests`: what the hook and the shim of a launched process ask. `wrappers`: one answer.
//! - `strays`: launched processes that have lost the hook. `running`: those that were not launched.
//! - `client`: one process, with its `identity`.
//! - `stream`: one thread's records, from its process's `memory`. `listener`: a shim's batches.
//! - `shared`: the files that those lie in.

mod client;
mod identity;
mod listener;
mod memory;
mod requests;
mod running;
mod shared;
mod strays;
mod stream;
mod wrappers;

use std::{collections::BTreeMap, io, sync::atomic::Ordering::Relaxed, time::Duration};

use rocprof_bpf_correlate::TracedFunction;
use rocprof_bpf_model::{Domain, GapReason, Span, Status, Time};
use rocprof_bpf_records::{in_process::stage, maps::ThreadState, ring::kind};
use rustc_hash::FxHashSet;
use tokio::{
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    time::{Instant, sleep_until},
};

use crate::{
    Config, Error, Scope,
    code::NoWalker,
    feed::{self, Feed, Launcher},
    functions::Functions,
    host::{maps::Mapping, unsent},
    kernel::now,
    order::EncodedOrder,
    pipeline::Pipeline,
};
use client::{Client, Numbers, Outlet};
use identity::Identity;
use listener::Listener;
use requests::Asked;
use strays::Strays;
use wrappers::Wrappers;

/// Nothing wakes the collector, so that a call never makes a system call.
const BETWEEN_POLLS: Duration = Duration::from_millis(10);
const BETWEEN_SEARCHES_NS: u64 = 500_000_000;
const LAPSED: &str = "the collector stood still for over a minute";

pub struct InProcess {
    scope: Scope,
    functions: Functions,
    wants_shims: bool,
    order: Option<EncodedOrder>,
    /// One of [`stage`].
    stage: u32,
    /// By process id.
    clients: BTreeMap<u32, Client>,
    numbers: Numbers,
    wrappers: Wrappers,
    strays: Strays,
    to_inbox: UnboundedSender<Asked>,
    inbox: UnboundedReceiver<Asked>,
    next_poll: Instant,
    last_search: Time,
    /// No launched process is older. It is zero for running ones.
    launched_since: Time,
}

impl InProcess {
    pub fn start(config: &Config) -> Result<Self, Error> {
        config.scope.check()?;
        let order = config.inspection.as_ref().map(|plan| EncodedOrder::new(&plan.order));
        let (to_inbox, inbox) = mpsc::unbounded_channel();
        let mut feed = Self {
            scope: config.scope.clone(),
            functions: Functions::new(config),
            wants_shims: config.domains.contains_any(&Domain::GPU),
            order: order.transpose().map_err(Error::system("instruct the shim"))?,
            stage: stage::SUSPENDED,
            clients: BTreeMap::new(),
            numbers: Numbers::default(),
            wrappers: Wrappers::default(),
            strays: Strays::default(),
            to_inbox,
            inbox,
            next_poll: Instant::now(),
            last_search: now(),
            launched_since: Time(0),
        };
        feed.wake_running()?;
        Ok(feed)
    }

    /// Makes it a client, unless it is one or has ended.
    fn admit(&mut self, pid: u32, program: u32) {
        if !self.clients.contains_key(&pid)
            && let Some(identity) = Identity::of(pid, self.launched_since)
        {
            self.clients.insert(pid, Client::new(identity, program, self.numbers.next_serial()));
        }
    }

    fn listen(&mut self, pid: u32, outbox: &Mapping) -> io::Result<()> {
        let client = self.clients.get_mut(&pid).ok_or(io::ErrorKind::NotFound)?;
        client.listener = Some(Listener::open(pid, outbox)?);
        Ok(())
    }

    fn give_order(&self, pid: u32) -> io::Result<()> {
        let listener = self.clients.get(&pid).and_then(|client| client.listener.as_ref());
        listener.zip(self.order.as_ref()).map_or(Ok(()), |(listener, order)| listener.give(order))
    }

    fn set_stage(&mut self, stage: u32) {
        self.stage = stage;
        for memory in self.clients.values().filter_map(|client| client.memory.as_ref()) {
            memory.switches().stage.store(stage, Relaxed);
        }
    }

    fn end_ended(&mut self, time: Time, pipeline: &mut Pipeline<'_>) -> Result<(), Error> {
        let mut outlet =
            Outlet { pipeline, functions: &self.functions.traced, numbers: &mut self.numbers };
        let mut ended = self.clients.extract_if(.., |_, client| client.identity.has_ended());
        ended.try_for_each(|(_, mut client)| {
            client.end_program(kind::PROCESS_EXIT, time, &mut outlet)
        })
    }

    /// Passes on a turn's worth of what was sent before `cut`. Says whether that was all.
    fn drain(&mut self, cut: Time, pipeline: &mut Pipeline<'_>) -> Result<bool, Error> {
        self.end_ended(cut, pipeline)?;
        let mut outlet =
            Outlet { pipeline, functions: &self.functions.traced, numbers: &mut self.numbers };
        let mut is_complete = true;
        for client in self.clients.values_mut() {
            is_complete &= client.drain(cut, &mut outlet)?;
        }
        self.next_poll = Instant::now() + if is_complete { BETWEEN_POLLS } else { Duration::ZERO };
        Ok(is_complete)
    }

    fn renew_leases(&mut self, pipeline: &mut Pipeline<'_>) {
        let has_lapsed = |client: &mut Client| {
            client.listener.as_mut().is_some_and(|listener| !listener.renew_lease())
        };
        let lapsed =
            self.clients.iter_mut().filter_map(|(pid, client)| has_lapsed(client).then_some(*pid));
        for pid in Vec::from_iter(lapsed) {
            self.clients.get_mut(&pid).map(Client::stop_listening);
            let listens =
                unsent::mapping_in(pid).is_some_and(|outbox| self.listen(pid, &outbox).is_ok());
            // Giving an order again would count its kernels' runs from the beginning.
            let span =
                (listens && self.order.is_none()).then(|| Span::between(pipeline.last_tick, now()));
            let reason = GapReason::NotListening { pid, reason: LAPSED.into() };
            pipeline.correlator.shortfall(Some(pid), span, reason, now());
        }
    }

    fn search(&mut self, pipeline: &mut Pipeline<'_>) -> Result<(), Error> {
        let since = std::mem::replace(&mut self.last_search, now());
        if let Scope::LaunchedBy(launcher) = self.scope {
            self.strays.look(launcher, &self.functions);
        }
        self.look_for_running(since, pipeline)
    }
}

impl Feed for InProcess {
    fn functions(&self) -> &[TracedFunction] {
        &self.functions.traced
    }

    fn library_count(&self) -> usize {
        self.wrappers.library_count()
    }

    fn begin(&mut self, pipeline: &mut Pipeline<'_>) -> Result<(), Error> {
        if let Scope::LaunchedBy(_) = self.scope {
            self.launched_since = pipeline.last_tick;
        }
        for pid in self.clients.keys() {
            self.give_order(*pid)
                .map_err(|error| Error::NotInspectable(*pid, error.to_string()))?;
        }
        self.search(pipeline)
    }

    fn suspend(&mut self, is_suspended: bool) -> Result<(), Error> {
        self.set_stage(if is_suspended { stage::SUSPENDED } else { stage::RECORDING });
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.clients.is_empty()
    }

    async fn serve(
        &mut self,
        launcher: Option<&Launcher>,
        pipeline: &mut Pipeline<'_>,
    ) -> Result<(), Error> {
        tokio::select! {
            biased;
            Some(asked) = self.inbox.recv() => self.answer(asked, pipeline)?,
            (pid, connection) = feed::announcement(launcher) => {
                requests::read_meanwhile(pid, connection, self.to_inbox.clone());
            }
            () = sleep_until(self.next_poll), if !self.clients.is_empty() => {
                self.drain(now(), pipeline)?;
            }
        }
        Ok(())
    }

    fn catch_up(&mut self, pipeline: &mut Pipeline<'_>) -> Result<(), Error> {
        let ended: Vec<_> = self.clients.values_mut().flat_map(Client::ended_threads).collect();
        let time = now();
        let to_peek: FxHashSet<_> = pipeline.correlator.threads_to_peek().collect();
        let peek = |client: &Client| client.peek(|serial| to_peek.contains(&serial));
        let threads: Vec<_> = self.clients.values().flat_map(peek).collect();
        let is_complete = self.drain(time, pipeline)?;
        threads.iter().for_each(|thread| pipeline.correlator.peeked(thread, time));
        let span = Span::between(pipeline.last_tick, time);
        let mut outlet =
            Outlet { pipeline, functions: &self.functions.traced, numbers: &mut self.numbers };
        for client in self.clients.values_mut() {
            if is_complete {
                client.end_threads(&ended, time, &mut outlet)?;
            }
            outlet.pipeline.correlator.lost(client.serial, client.losses(), span);
        }
        self.renew_leases(pipeline);
        pipeline.caught_up(time, is_complete)
    }

    fn tick(&mut self, pipeline: &mut Pipeline<'_>) -> Result<(), Error> {
        self.catch_up(pipeline)?;
        if now().since(self.last_search) >= BETWEEN_SEARCHES_NS {
            self.search(pipeline)?;
        }
        Ok(())
    }

    fn tidy(&mut self, pipeline: &mut Pipeline<'_>) {
        let memories = self.clients.values().filter_map(|client| client.memory.as_ref());
        memories.for_each(|memory| memory.release_spare_chunks());
        pipeline.tidy(&mut NoWalker);
    }

    fn status(&mut self, pipeline: &mut Pipeline<'_>) -> Result<Status, Error> {
        let time = now();
        let threads: Vec<_> =
            self.clients.values().flat_map(|client| client.peek(|_| true)).collect();
        self.drain(now(), pipeline)?;
        Ok(pipeline.correlator.status(&threads, &self.functions.traced, time))
    }

    async fn wind_down(&mut self, end: Time, pipeline: &mut Pipeline<'_>) -> Result<(), Error> {
        self.set_stage(stage::OVER);
        // The application has ended before the trace, though it is found out only now.
        self.end_ended(end.minus(1), pipeline)?;
        // Those that are still waiting for an answer go on untraced.
        self.inbox.close();
        while self.inbox.try_recv().is_ok() {}
        self.search(pipeline)?;
        self.strays.report_suspects(pipeline);
        Ok(())
    }

    fn detach(&mut self, pipeline: &mut Pipeline<'_>) -> Result<Vec<ThreadState>, Error> {
        self.catch_up(pipeline)?;
        let mut outlet =
            Outlet { pipeline, functions: &self.functions.traced, numbers: &mut self.numbers };
        let mut open_threads = Vec::new();
        for client in std::mem::take(&mut self.clients).into_values() {
            open_threads.extend(client.leave(&mut outlet)?);
        }
        Ok(open_threads)
    }
}
