//! The thread that makes dumps, one at a time.

use std::{
    io::{self, Write},
    os::unix::net::UnixStream,
    sync::mpsc,
    thread::JoinHandle,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Result;

use super::{Request, extract::Parts, socket, triggers::Cause};
use crate::{metrics::Shared, parts::Folder};

pub enum Job {
    Triggered { request: Request, cause: Cause, max_bytes: u64 },
    Asked(Request, UnixStream),
}

pub struct Dumper {
    jobs: Option<mpsc::Sender<(Job, u64)>>,
    thread: Option<JoinHandle<()>>,
}

struct Limited<W>(W, u64);

impl<W: Write> Write for Limited<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let too_large =
            || io::Error::other("it is over [triggers] max_size: raise that, or lower last");
        self.1 = self.1.checked_sub(bytes.len() as u64).ok_or_else(too_large)?;
        self.0.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn save(
    parts: Parts,
    request: &Request,
    cause: &Cause,
    max_bytes: u64,
    dumps: &Folder,
) -> Result<()> {
    let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(request.to));
    let name =
        format!("{}-{}-{}.rpb", time.to_string().replace(['-', ':'], ""), cause.trigger, cause.pid);
    let (path, partial) = (dumps.path().join(name), dumps.path().join("partial"));
    let _ = std::fs::remove_file(&partial);
    let written = parts.write(request, Limited(Folder::new_file(&partial)?, max_bytes));
    written.inspect_err(|_| _ = std::fs::remove_file(&partial))?;
    dumps.trim(max_bytes - partial.metadata()?.len(), |_| false)?;
    std::fs::rename(partial, &path)?;
    let Cause { trigger, pid, job, what } = cause;
    log::warn!(trigger, pid, job:%, what:%, path:% = path.display(); "dumped the flight recorder");
    Ok(())
}

impl Dumper {
    pub fn start(ring: Folder, dumps: Folder, metrics: Shared) -> Self {
        let (jobs, queue) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            for (job, before) in queue {
                let done = match job {
                    Job::Asked(request, caller) => {
                        socket::answer(caller, &request, Parts::open(&ring, before, &request))
                    }
                    Job::Triggered { request, cause, max_bytes } => {
                        Parts::open(&ring, before, &request)
                            .and_then(|parts| save(parts, &request, &cause, max_bytes, &dumps))
                            .map(|()| metrics.lock().dumped(cause.trigger))
                    }
                };
                if let Err(error) = done {
                    log::error!(error:% = format!("{error:#}"); "cannot dump the flight recorder");
                }
            }
        });
        Self { jobs: Some(jobs), thread: Some(thread) }
    }

    /// The parts below `before` are sealed.
    pub fn send(&self, job: Job, before: u64) {
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send((job, before));
        }
    }
}

impl Drop for Dumper {
    fn drop(&mut self) {
        self.jobs = None;
        self.thread.take().map(JoinHandle::join);
    }
}
