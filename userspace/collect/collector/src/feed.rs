//! What the loop asks of whatever brings it records.

use std::{io, os::unix::net::UnixListener};

use rocprof_bpf_correlate::TracedFunction;
use rocprof_bpf_model::{Status, Time};
use rocprof_bpf_records::maps::ThreadState;
use tokio::net::UnixStream;

use crate::{Error, host::process, pipeline::Pipeline};

/// Where launched processes announce themselves.
pub struct Launcher {
    listener: tokio::net::UnixListener,
    /// Of the process that launches them.
    pid: u32,
    uid: u32,
}

impl Launcher {
    pub fn new(listener: UnixListener, pid: u32, uid: u32) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener: tokio::net::UnixListener::from_std(listener)?, pid, uid })
    }

    /// Any user can connect, so only the launcher's user, root and descendants are let in.
    async fn next(&self) -> (u32, UnixStream) {
        loop {
            let Ok((connection, _)) = self.listener.accept().await else {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                continue;
            };
            if let Ok(peer) = connection.peer_cred()
                && let Some(pid) = peer.pid().filter(|pid| *pid > 0).map(|pid| pid as u32)
                && ([0, self.uid].contains(&peer.uid())
                    || process::lineage(pid).any(|ancestor| ancestor == self.pid))
            {
                return (pid, connection);
            }
        }
    }
}

/// A launched process that has something to say. It waits until the connection closes.
pub async fn announcement(launcher: Option<&Launcher>) -> (u32, UnixStream) {
    match launcher {
        Some(launcher) => launcher.next().await,
        None => std::future::pending().await,
    }
}

pub trait Feed {
    fn functions(&self) -> &[TracedFunction];

    /// How many ROCm libraries have probes or wrappers.
    fn library_count(&self) -> usize;

    /// The trace has its start, and nothing has been recorded yet.
    fn begin(&mut self, pipeline: &mut Pipeline<'_>) -> Result<(), Error>;

    fn suspend(&mut self, is_suspended: bool) -> Result<(), Error>;

    /// Gives the functions that the budget has dropped their probes back, until it is spent again.
    fn open_window(&mut self, _: &mut Pipeline<'_>) {}

    /// Whether nothing is due until a process comes.
    fn is_idle(&self) -> bool;

    /// Waits for something to do, and does it. While it waits, it may be dropped.
    async fn serve(
        &mut self,
        launcher: Option<&Launcher>,
        pipeline: &mut Pipeline<'_>,
    ) -> Result<(), Error>;

    /// Passes on what has been sent so far, and what has been lost.
    fn catch_up(&mut self, pipeline: &mut Pipeline<'_>) -> Result<(), Error>;

    /// Catches up, and does whatever else is due ten times a second.
    fn tick(&mut self, pipeline: &mut Pipeline<'_>) -> Result<(), Error>;

    /// Lets go of what only processes that have ended could need.
    fn tidy(&mut self, pipeline: &mut Pipeline<'_>);

    fn status(&mut self, pipeline: &mut Pipeline<'_>) -> Result<Status, Error>;

    /// The trace has ended. No call begins after this, though shims still report.
    async fn wind_down(&mut self, end: Time, pipeline: &mut Pipeline<'_>) -> Result<(), Error>;

    /// Passes on the last records. Returns the state of the threads that go on.
    fn detach(&mut self, pipeline: &mut Pipeline<'_>) -> Result<Vec<ThreadState>, Error>;
}
