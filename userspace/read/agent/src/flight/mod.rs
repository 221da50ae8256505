//! The flight recorder.
//!
//! - `ring`: the latest parts, within a size and an age.
//! - `triggers`: what is worth a dump.
//! - `dumps`: the thread that makes them, for triggers and for the socket's callers.
//! - [`Request`] and [`fetch`]: what `rocprof-bpf dump` asks, and how it is answered.

mod dumps;
mod extract;
mod ring;
mod socket;
mod triggers;

use std::{path::Path, time::Duration};

use anyhow::Result;
pub use extract::Request;
use rocprof_bpf_model::{Status, Time};
use rocprof_bpf_view::{Entry, View};
pub use socket::{fetch, is_running};

use crate::{
    config::{Config, Detail},
    metrics::{RecorderHealth, Shared},
    parts::{Folder, Moment},
};
use dumps::{Dumper, Job};
use ring::{RING, Ring};
use triggers::Triggers;

/// By then, whatever happened at some time is either written or among what is still open.
const SETTLING: Duration = Duration::from_millis(700);

pub(crate) struct Recorder {
    pub ring: Ring,
    triggers: Triggers,
    dumper: Dumper,
    /// With the time after which the ring holds all that they need.
    waiting: Vec<(Time, Job)>,
    /// How much from after its trigger a dump holds.
    aftermath: Duration,
}

/// A trigger opens a window, which its dump waits for.
fn aftermath(config: &Config) -> Duration {
    if config.detail == Detail::Windows { Duration::from_secs(1) } else { Duration::ZERO }
}

impl Recorder {
    pub fn new(config: &Config, metrics: Shared) -> Result<Self> {
        let folder = |name: &str| Folder::create(Path::join(&config.state_dir, name));
        Ok(Self {
            ring: Ring::new(folder(RING)?, config.recorder.clone())?,
            triggers: Triggers::new(config.triggers.clone()),
            dumper: Dumper::start(folder(RING)?, folder("dumps")?, metrics),
            waiting: Vec::new(),
            aftermath: aftermath(config),
        })
    }

    pub fn configure(&mut self, config: &Config) {
        self.ring.limits = config.recorder.clone();
        self.triggers.config = config.triggers.clone();
        self.aftermath = aftermath(config);
    }

    /// Whether a trigger has fired since this was last asked.
    pub fn has_fired(&mut self) -> bool {
        std::mem::take(&mut self.triggers.has_fired)
    }

    #[inline]
    pub fn observe(&mut self, entry: &Entry<'_>, view: &View) {
        self.triggers.observe(entry, view);
    }

    pub fn ask(&mut self, job: Job, now: Time) {
        self.waiting.push((now.plus(SETTLING.as_nanos() as u64), job));
    }

    pub fn status(&mut self, status: &Status, at: Moment, has_clock_stepped: bool, view: &View) {
        self.triggers.look_for_hangs(status, view);
        self.take_trigger(at, self.aftermath);
        let due: Vec<_> = self.waiting.extract_if(.., |(time, _)| *time <= at.time).collect();
        self.ring.turn(status, at, has_clock_stepped || !due.is_empty(), view.definitions());
        due.into_iter().for_each(|(_, job)| self.dumper.send(job, self.ring.writer.number));
    }

    fn take_trigger(&mut self, at: Moment, aftermath: Duration) {
        if let Some(mut dump) = self.triggers.take(at) {
            dump.request.to += aftermath.as_nanos() as u64;
            self.ask(Job::Triggered(dump), at.time.plus(aftermath.as_nanos() as u64));
        }
    }

    pub fn end(&mut self, at: Moment, view: &View) {
        self.take_trigger(at, Duration::ZERO);
        self.ring.writer.seal(at.time, None, view.definitions());
        self.waiting.drain(..).for_each(|(_, job)| self.dumper.send(job, self.ring.writer.number));
    }

    pub fn health(&self) -> RecorderHealth {
        RecorderHealth {
            bytes: self.ring.bytes(),
            lost_events: self.ring.writer.lost_events(),
            suppressed_dumps: self.triggers.suppressed,
        }
    }
}

pub(crate) use socket::Listener;
