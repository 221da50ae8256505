//! Finds the shims of the user's own processes that were not launched.

use std::{io, time::Duration};

use rocprof_bpf_correlate::{ShimKind, Source};
use rocprof_bpf_model::{Domain, GapReason, Span, Time};
use rocprof_bpf_records::ring::kind;

use super::{InProcess, client::Outlet};
use crate::{
    Error, Scope, error,
    host::{describer, libraries, process, unsent},
    kernel::now,
    pipeline::Pipeline,
};

/// A dormant shim looks for listeners ten times a second.
const LONGEST_WAKING_NS: u64 = 300_000_000;
const UNLISTED: &str =
    "its shim keeps no descriptor, since its limits are tight or Linux is older than 5.9: use sudo";
const LATE: &str = "its shim was found only after it had started";

fn why_no_outbox(pid: u32) -> io::Error {
    if let Err(error) = std::fs::File::open(format!("/proc/{pid}/maps")) {
        return io::Error::other(format!("it is not yours to look into ({error}): use sudo"));
    }
    io::Error::other(match describer::shim_of(pid) {
        Some(ShimKind::Outdated) => GapReason::OutdatedShim.to_string(),
        Some(ShimKind::Current) => {
            "its shim has no shared memory: it is only starting, or `ulimit -f` is too low".into()
        }
        None => format!("{}, or use sudo", error::NO_SHIM),
    })
}

impl InProcess {
    fn listen_to_running(&mut self, pid: u32) -> io::Result<()> {
        let mapping = unsent::mapping_in(pid).ok_or_else(|| why_no_outbox(pid))?;
        self.admit(pid, 0);
        self.listen(pid, &mapping).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => io::Error::other(UNLISTED),
            _ => error,
        })
    }

    /// Those in scope that have ROCr loaded. Another user's do not show that.
    fn candidates(&self) -> Vec<u32> {
        match &self.scope {
            Scope::Host => process::all().filter(|pid| libraries::has_rocr(*pid)).collect(),
            Scope::Processes(pids) => pids.clone(),
            Scope::LaunchedBy(_) => Vec::new(),
        }
    }

    /// Returns once the shims are awake, so that the trace is whole from its start.
    pub(super) fn wake_running(&mut self) -> Result<(), Error> {
        for pid in self.candidates() {
            if let Err(error) = self.listen_to_running(pid)
                && self.scope != Scope::Host
            {
                return Err(Error::NotReachable(pid, error.to_string()));
            }
        }
        let since = now();
        let mut listeners: Vec<_> =
            self.clients.values_mut().filter_map(|client| client.listener.as_mut()).collect();
        while !listeners.is_empty() && now().since(since) < LONGEST_WAKING_NS {
            std::thread::sleep(Duration::from_millis(2));
            listeners.retain_mut(|listener| listener.next_time().is_none());
        }
        Ok(())
    }

    /// `since` is when this was last done.
    pub(super) fn look_for_running(
        &mut self,
        since: Time,
        pipeline: &mut Pipeline<'_>,
    ) -> Result<(), Error> {
        let domains = pipeline.config.domains;
        let wants_calls = domains
            .iter()
            .any(|domain| !Domain::GPU.contains(&domain) && domain != Domain::Operator);
        for pid in self.candidates().into_iter().filter(|pid| process::start_ticks(*pid).is_some())
        {
            if !pipeline.correlator.source.may_want(pid) {
                self.clients.remove(&pid);
                continue;
            }
            let inode = unsent::mapping_in(pid).map(|mapping| mapping.inode);
            self.admit(pid, 0);
            let Some(client) = self.clients.get_mut(&pid) else { continue };
            // A process that is exiting shows no mappings, and is about to be found ended.
            if client.listener.as_ref().is_some_and(|listener| Some(listener.inode) != inode)
                && !process::read(pid, "cmdline", 1).is_empty()
            {
                let mut outlet = Outlet { pipeline, functions: &[], numbers: &mut self.numbers };
                client.end_program(kind::EXEC, now(), &mut outlet)?;
            }
            client.announce(now().0, pipeline);
            if client.listener.is_none() {
                let (until, reason) = match self.listen_to_running(pid) {
                    Ok(()) => (now().plus(LONGEST_WAKING_NS), LATE.into()),
                    Err(error) => (now(), error.to_string()),
                };
                let span = inode.map(|_| Span::between(since, until));
                pipeline.correlator.shortfall(
                    Some(pid),
                    span,
                    GapReason::NotListening { pid, reason },
                    now(),
                );
            }
            if wants_calls {
                let is_root = rustix::process::geteuid().is_root();
                pipeline.shortfall(
                    pid,
                    if is_root { GapReason::ShimAlone } else { GapReason::CallsNeedRoot },
                );
            }
        }
        Ok(())
    }
}
