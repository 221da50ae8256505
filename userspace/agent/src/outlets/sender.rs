//! The thread that empties a spool, in order, and tries until it succeeds.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use rocprof_bpf_model::Time;
use serde::{Deserialize, Serialize};

use super::batch::Batch;
use crate::parts::{Folder, Stored};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long an agent that is ending waits for its last parts to leave.
const LAST_WAIT: Duration = Duration::from_secs(5);

pub trait Destination: Send {
    /// It may be given a batch again, of which it has delivered any share. Returns the events that
    /// were refused for good.
    fn deliver(&mut self, batch: &Batch) -> Result<u64>;
}

#[derive(Default)]
pub struct Progress {
    pub spool_bytes: AtomicU64,
    pub sent: AtomicU64,
    pub refused: AtomicU64,
    pub is_failing: AtomicBool,
}

/// The last part that was delivered.
#[derive(Serialize, Deserialize)]
struct Receipt {
    trace: u64,
    start: Time,
    /// `None` if it was cut short.
    end: Option<Time>,
    unix_end: u64,
}

enum News {
    SealedBelow(u64),
    Destination(Box<dyn Destination>),
}

pub struct Sender {
    news: mpsc::Sender<News>,
    pub progress: Arc<Progress>,
}

struct Worker {
    name: &'static str,
    spool: Folder,
    sealed_below: u64,
    destination: Box<dyn Destination>,
    progress: Arc<Progress>,
}

impl Worker {
    fn deliver(&mut self, mut batch: Batch) -> Result<()> {
        let path = self.spool.path().join("receipt");
        let draft = self.spool.path().join("receipt.new");
        let last: Option<Receipt> =
            fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        if last.as_ref().is_some_and(|receipt| {
            (receipt.trace, receipt.start) == (batch.trace, batch.start.time)
        }) {
            return Ok(());
        }
        batch.gap_since = last
            .filter(|receipt| (receipt.trace, receipt.end) != (batch.trace, Some(batch.start.time)))
            .map(|it| it.unix_end);
        let refused = self.destination.deliver(&batch)?;
        self.progress.refused.fetch_add(refused, Relaxed);
        self.progress.sent.fetch_add(batch.events.saturating_sub(refused), Relaxed);
        let Batch { trace, start, end, is_whole, .. } = batch;
        // The last second of one that was cut short may be incomplete.
        let unix_end =
            start.unix(if is_whole { end } else { end.minus(1_000_000_000).max(start.time) });
        // With a full disk, it is better to make room than to have a receipt.
        let receipt = serde_json::to_vec(&Receipt {
            trace,
            start: start.time,
            end: is_whole.then_some(end),
            unix_end,
        })?;
        let _ = fs::write(&draft, receipt).and_then(|()| fs::rename(draft, path));
        Ok(())
    }

    fn empty_spool(&mut self) -> Result<()> {
        let below = self.sealed_below;
        for Stored { path, bytes, .. } in self
            .spool
            .list()?
            .into_iter()
            .filter(|stored| stored.number().is_some_and(|number| number < below))
        {
            match Batch::read(fs::read(&path)?) {
                Ok(batch) => self.deliver(batch)?,
                Err(error) => {
                    log::warn!(path:% = path.display(), error:%; "passing over an unreadable part")
                }
            }
            fs::remove_file(path)?;
            let _ = self
                .progress
                .spool_bytes
                .fetch_update(Relaxed, Relaxed, |held| Some(held.saturating_sub(bytes)));
        }
        Ok(())
    }

    fn run(mut self, news: &mpsc::Receiver<News>) {
        let mut pause = SHORTEST_PAUSE;
        let mut next_try = Some(Instant::now());
        loop {
            match news.recv_timeout(
                next_try.map_or(Duration::MAX, |moment| {
                    moment.saturating_duration_since(Instant::now())
                }),
            ) {
                Ok(News::SealedBelow(number)) => {
                    (self.sealed_below, next_try) = (number, next_try.or(Some(Instant::now())))
                }
                Ok(News::Destination(it)) => {
                    (self.destination, next_try) = (it, Some(Instant::now()))
                }
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let outcome = self.empty_spool();
                    let outlet = self.name;
                    match (&outcome, self.progress.is_failing.swap(outcome.is_err(), Relaxed)) {
                        (Err(error), false) => {
                            log::warn!(outlet, error:% = format!("{error:#}"); "cannot deliver: spooling")
                        }
                        (Ok(()), true) => log::info!(outlet; "delivering again"),
                        _ => {}
                    }
                    pause =
                        if outcome.is_ok() { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
                    // Spread out, so that a fleet does not return all at once.
                    next_try = outcome
                        .is_err()
                        .then(|| Instant::now() + pause.mul_f64(0.5 + fastrand::f64() / 2.0));
                }
            }
        }
    }
}

impl Sender {
    pub fn start(
        name: &'static str,
        spool: Folder,
        sealed_below: u64,
        destination: Box<dyn Destination>,
    ) -> Result<Self> {
        let (news, inbox) = mpsc::channel();
        let progress = Arc::new(Progress::default());
        progress.spool_bytes.store(spool.list()?.iter().map(|it| it.bytes).sum(), Relaxed);
        let worker = Worker { name, spool, sealed_below, destination, progress: progress.clone() };
        std::thread::spawn(move || worker.run(&inbox));
        Ok(Self { news, progress })
    }

    pub fn sealed(&self, below: u64, bytes: u64) {
        self.progress.spool_bytes.fetch_add(bytes, Relaxed);
        let _ = self.news.send(News::SealedBelow(below));
    }

    pub fn redirect(&self, destination: Box<dyn Destination>) {
        let _ = self.news.send(News::Destination(destination));
    }

    /// What is left stays for the next agent.
    pub fn linger(&self) {
        let since = Instant::now();
        let progress = &self.progress;
        while progress.spool_bytes.load(Relaxed) > 0
            && !progress.is_failing.load(Relaxed)
            && since.elapsed() < LAST_WAIT
        {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
