//! `--process-sync`: waiting for the copies of this program that have the same parent.
//!
//! Some launchers kill every rank when the first one exits, and so cut the others' files short.
//! Each copy holds a shared lock until it has written, and then waits to have the lock alone. What
//! they lock is their parent's folder in `/proc`, so nothing is left behind by one that is killed.

use std::{
    fs::{File, TryLockError},
    os::unix::process::parent_id,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::output::Watch;

/// A peer may be waiting for this rank to exit, as a server does for its client.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct Peers(File);

impl Peers {
    pub fn join() -> Result<Self> {
        let join = || {
            let folder = File::open(format!("/proc/{}", parent_id()))?;
            folder.lock_shared().map(|()| Self(folder))
        };
        join().context("--process-sync cannot find the other ranks: remove it")
    }

    /// This copy has written its files.
    pub fn wait(self) -> Result<()> {
        self.0.unlock()?;
        let watch = Watch::start();
        let began = Instant::now();
        while matches!(self.0.try_lock(), Err(TryLockError::WouldBlock)) && watch.check().is_ok() {
            if began.elapsed() > LONGEST_WAIT {
                log::warn!("--process-sync has waited ten minutes for other ranks, and gives up");
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }
}
