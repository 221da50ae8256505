//! Sends parts to other systems, through a spool on disk.
//!
//! - `sender`: the thread that empties a spool, in order, and tries until it succeeds.
//! - `batch`: a part, as read back for sending.
//! - `ledger`: which parts, and how much of the next, have been delivered.
//! - `rows` and `summaries`: what ClickHouse makes of a part.
//! - `spans`, `resources` and `otlp`: what OpenTelemetry makes of it.

mod batch;
mod ledger;
mod otlp;
mod resources;
mod rows;
mod sender;
mod spans;
mod summaries;

use std::{path::Path, sync::atomic::Ordering::Relaxed};

use anyhow::{Context, Result};
use rocprof_bpf_model::{Definitions, Status, Time};

use crate::{
    clickhouse::Store,
    config::{self, Config},
    metrics::OutletHealth,
    parts::{Folder, Moment, PartWriter},
    remote::{Remote, Timeouts},
};
use sender::{Destination, Sender};

/// An idle host still says this often that it was watching.
const IDLE_NS: u64 = 60_000_000_000;
const PART_BYTES: u64 = 4 << 20;

/// An outlet whose configuration is known to be usable.
pub struct Prepared {
    pub name: &'static str,
    config: config::Outlet,
    destination: Box<dyn Destination>,
}

impl Prepared {
    pub fn all(config: &Config) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        if let Some(config) = config.clickhouse.clone() {
            let destination = Box::new(rows::Rows::new(
                Store::new(&config, Timeouts::INSERT).context("[clickhouse]")?,
                config.events,
            ));
            all.push(Self { name: "clickhouse", config, destination });
        }
        if let Some(config) = config.otlp.clone() {
            let destination =
                Box::new(spans::Spans(Remote::new(&config, Timeouts::OTLP).context("[otlp]")?));
            all.push(Self { name: "otlp", config, destination });
        }
        Ok(all)
    }

    pub fn start(self, state_dir: &Path) -> Result<Outlet> {
        let writer = PartWriter::new(Folder::create(state_dir.join("spool").join(self.name))?)?;
        let sender =
            Sender::start(self.name, writer.folder.clone(), writer.number, self.destination)?;
        Ok(Outlet { name: self.name, config: self.config, writer, sender, is_first_part: true })
    }
}

pub struct Outlet {
    pub name: &'static str,
    config: config::Outlet,
    pub writer: PartWriter,
    sender: Sender,
    /// It leaves on time even if it is empty, since it carries the gap since the last agent.
    is_first_part: bool,
}

impl Outlet {
    pub fn changed_to(self, prepared: Prepared) -> Self {
        self.sender.redirect(prepared.destination);
        Self { config: prepared.config, ..self }
    }

    fn keep_within_limit(&mut self, now: Time) {
        self.writer.flush(now);
        if self.sender.progress.spool_bytes.load(Relaxed) + self.writer.bytes()
            > self.config.max_spool.0
        {
            self.writer.discard(&"the spool is full");
        }
    }

    pub fn seal(&mut self, end: Time, status: Option<&Status>, definitions: &Definitions) {
        self.keep_within_limit(end);
        let bytes = self.writer.seal(end, status, definitions);
        self.sender.sealed(self.writer.number, bytes);
    }

    pub fn turn(&mut self, status: &Status, at: Moment, definitions: &Definitions) {
        self.keep_within_limit(at.time);
        let age = at.time.since(self.writer.opened);
        let interval = self.config.interval.as_nanos() as u64;
        let can_wait = self.writer.is_idle() && !self.is_first_part;
        let is_due = age >= if can_wait { IDLE_NS.max(interval) } else { interval };
        if is_due || self.writer.bytes() >= PART_BYTES {
            self.is_first_part = false;
            self.seal(at.time, Some(status), definitions);
            self.writer.open(at, definitions);
        }
    }

    pub fn linger(&self) {
        self.sender.linger();
    }

    pub fn health(&self) -> OutletHealth {
        let progress = &self.sender.progress;
        OutletHealth {
            name: self.name,
            is_up: !progress.is_failing.load(Relaxed),
            spool_bytes: progress.spool_bytes.load(Relaxed),
            sent: progress.sent.load(Relaxed),
            lost: self.writer.lost_events() + progress.refused.load(Relaxed),
        }
    }
}
