//! Takes a host's events, and hands them to each of their users.

use std::{
    fs::{File, TryLockError},
    os::unix::fs::MetadataExt,
};

use anyhow::{Context, Result, bail, ensure};
use rocprof_bpf_model::{Event, Status, Time, WallClock};
use rocprof_bpf_view::View;

use crate::{
    config::Config,
    flight::{Listener, Recorder},
    metrics::{SelfMetrics, Server, Shared},
    outlets::{Outlet, Prepared},
    parts::{Folder, Moment, PartWriter},
    pods::{Plugin, Shim},
};

/// Gives the trace's time, the nanoseconds since 1970 then, and how good those are.
pub type Clock = fn() -> (Time, u64, WallClock);

const CLOCK_STEP_NS: u64 = 100_000_000;

pub struct Daemon {
    config: Config,
    clock: Clock,
    view: View,
    metrics: Shared,
    server: Server,
    listener: Listener,
    recorder: Option<Recorder>,
    outlets: Vec<Outlet>,
    plugin: Option<Plugin>,
    /// Takes effect at the next status, where one part can end and the next begin.
    next_outlets: Option<Vec<Prepared>>,
    events: u64,
    /// Over the trace's clock, at the last status.
    wall_clock_lead: Option<u64>,
    _lock: File,
}

fn claim(config: &Config) -> Result<File> {
    let name = config.state_dir.display();
    Folder::create(config.state_dir.clone())
        .with_context(|| format!("cannot make {name}; choose another --state-dir"))?;
    let folder = File::open(&config.state_dir)?;
    let about = folder.metadata()?;
    let is_own = about.uid() == rustix::process::geteuid().as_raw() && about.mode() & 0o022 == 0;
    ensure!(is_own, "others can write in {name}: choose a --state-dir that is root's alone");
    match folder.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another agent is using {name}: choose another --state-dir")
        }
        locked => Ok(locked.map(|()| folder)?),
    }
}

impl Daemon {
    /// Whether the files that the configuration names are usable.
    pub fn check(config: &Config) -> Result<()> {
        Prepared::all(config).map(drop)
    }

    pub fn start(config: &Config, clock: Clock) -> Result<Self> {
        let lock = claim(config)?;
        let metrics = Shared::default();
        metrics.lock().limits = config.metrics.clone();
        let outlets = Prepared::all(config)?.into_iter().map(|it| it.start(&config.state_dir));
        Ok(Self {
            config: config.clone(),
            clock,
            view: View::default(),
            server: Server::start(&config.listen_address()?, metrics.clone())?,
            listener: Listener::bind(&config.state_dir)
                .context("cannot make the agent's socket")?,
            recorder: (!config.metrics.only)
                .then(|| Recorder::new(config, metrics.clone()))
                .transpose()?,
            outlets: outlets.collect::<Result<_>>()?,
            plugin: None,
            next_outlets: None,
            metrics,
            events: 0,
            wall_clock_lead: None,
            _lock: lock,
        })
    }

    pub fn address(&self) -> String {
        self.server.address()
    }

    /// Changes nothing unless all of it can be done.
    pub fn configure(&mut self, config: &Config) -> Result<()> {
        let old = &self.config;
        let is_same = (&old.state_dir, &old.host_name, old.metrics.only)
            == (&config.state_dir, &config.host_name, config.metrics.only);
        ensure!(is_same, "state_dir, host_name and metrics-only mode change only with a restart");
        // Even if they are the same: their certificates may be new.
        let outlets = Prepared::all(config)?;
        if old.listen != config.listen {
            self.server = Server::start(&config.listen_address()?, self.metrics.clone())?;
        }
        self.metrics.lock().limits = config.metrics.clone();
        self.recorder.iter_mut().for_each(|recorder| recorder.configure(config));
        self.config = config.clone();
        self.next_outlets = Some(outlets);
        Ok(())
    }

    /// Starts, changes or stops the NRI plugin, as the configuration says. `unpack` puts the shim
    /// into the state folder.
    pub fn serve_pods(&mut self, unpack: impl FnOnce() -> Result<Shim>) -> Result<()> {
        let pods = &self.config.pods;
        match &self.plugin {
            _ if !pods.give_shim => self.plugin = None,
            Some(plugin) => plugin.configure(pods),
            None => self.plugin = Some(Plugin::start(pods, unpack()?, self.metrics.clone())?),
        }
        Ok(())
    }

    fn moment(&self, time: Time) -> Moment {
        let (now, unix_now, clock) = (self.clock)();
        Moment { time, unix_nanoseconds: unix_now - now.since(time), clock }
    }

    fn writers<'a>(
        recorder: &'a mut Option<Recorder>,
        outlets: &'a mut [Outlet],
    ) -> impl Iterator<Item = &'a mut PartWriter> {
        recorder
            .iter_mut()
            .map(|recorder| &mut recorder.ring.writer)
            .chain(outlets.iter_mut().map(|outlet| &mut outlet.writer))
    }

    /// One trace may follow another.
    #[inline]
    pub fn write(&mut self, mut event: Event) {
        if let (Event::Start(start), Some(name)) = (&mut event, &self.config.host_name) {
            start.hostname.clone_from(name);
        }
        self.events += 1;
        self.view.observe(&event);
        let entry = self.view.entry(&event);
        self.metrics.lock().observe(&entry, &self.view);
        let definitions = self.view.definitions();
        if let Event::Start(start) = &event {
            let at = self.moment(start.time);
            for writer in Self::writers(&mut self.recorder, &mut self.outlets) {
                writer.open(at, definitions);
            }
        } else if let Event::End(time) = event {
            let at = self.moment(time);
            if let Some(recorder) = &mut self.recorder {
                recorder.end(at, &self.view);
            }
            for outlet in &mut self.outlets {
                outlet.seal(time, None, definitions);
            }
        // Each part has a reading of the wall clock of its own.
        } else if !matches!(event, Event::WallClock(_)) {
            if let Some(recorder) = &mut self.recorder {
                recorder.observe(&entry, &self.view);
            }
            for writer in Self::writers(&mut self.recorder, &mut self.outlets) {
                writer.write(&event, definitions);
            }
        }
    }

    fn replace_outlets(&mut self, status: &Status, at: Moment) {
        let Some(prepared) = self.next_outlets.take() else { return };
        let definitions = self.view.definitions();
        let mut old = std::mem::take(&mut self.outlets);
        for prepared in prepared {
            if let Some(kept) = old.iter().position(|outlet| outlet.name == prepared.name) {
                self.outlets.push(old.remove(kept).changed_to(prepared));
                continue;
            }
            match prepared.start(&self.config.state_dir) {
                Ok(mut outlet) => {
                    outlet.writer.open(at, definitions);
                    self.outlets.push(outlet);
                }
                Err(error) => log::error!(error:% = format!("{error:#}"); "cannot start an outlet"),
            }
        }
        old.iter_mut().for_each(|outlet| outlet.seal(at.time, Some(status), definitions));
    }

    /// Whether a trigger has fired since this was last asked.
    pub fn wants_window(&mut self) -> bool {
        self.recorder.as_mut().is_some_and(Recorder::has_fired)
    }

    /// After the last trace has ended.
    pub fn finish(&self) {
        self.outlets.iter().for_each(Outlet::linger);
    }

    pub fn status(&mut self, status: &Status) {
        let at = self.moment(status.time);
        let lead = at.unix_nanoseconds.wrapping_sub(at.time.0);
        let has_stepped = self
            .wall_clock_lead
            .replace(lead)
            .is_some_and(|earlier| earlier.abs_diff(lead) > CLOCK_STEP_NS);
        self.replace_outlets(status, at);
        for job in self.listener.requests(self.recorder.is_some()) {
            if let Some(recorder) = &mut self.recorder {
                recorder.ask(job, at.time);
            }
        }
        self.recorder.iter_mut().for_each(|it| it.status(status, at, has_stepped, &self.view));
        self.outlets.iter_mut().for_each(|outlet| outlet.turn(status, at, self.view.definitions()));
        let own = SelfMetrics {
            events: self.events,
            recorder: self.recorder.as_ref().map(Recorder::health),
            outlets: self.outlets.iter().map(Outlet::health).collect(),
        };
        self.metrics.lock().status(status, own, &self.view);
        self.view.forget_all_but(status);
    }
}
