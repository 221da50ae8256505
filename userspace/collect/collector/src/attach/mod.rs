//! Which files are probed, for whom, and since when.
//!
//! - `file` and [`links`]: one library on disk, and its links.
//! - `drops`: functions that are not probed for a while.
//! - `orders`: what shims are asked to find out inside dispatches.
//! - `identity`: telling whether two files are one.

mod drops;
mod file;
mod identity;
pub(crate) mod links;
mod orders;

use std::{
    collections::VecDeque,
    io,
    path::{Path, PathBuf},
};

use rocprof_bpf_model::{GapReason, Span, Time};
use rocprof_bpf_records::order::Order;
use rocprof_bpf_symbols::library::INJECTED_SHIM_NAME;
use rustc_hash::FxHashSet;

use crate::{
    Config, Error, Scope, error,
    functions::Functions,
    host::{
        self,
        libraries::{self, Found},
        mounts, process,
    },
    kernel::{Capabilities, Mapped, Probes, now},
};
use file::{Audience, ProbedFile};
use identity::Identity;
use orders::Orders;

/// How long a launched process has to announce a library before it is probed unannounced.
const HOOK_GRACE_NS: u64 = 200_000_000;
const MAX_FILES: usize = 512;

/// Something that a process's trace may lack because of how it was attached to.
pub struct Shortfall {
    /// `None` for every process.
    pub pid: Option<u32>,
    pub span: Option<Span>,
    pub reason: GapReason,
}

pub struct Attacher {
    scope: Scope,
    roots: Vec<PathBuf>,
    capabilities: Capabilities,
    pub(crate) functions: Functions,
    files: Vec<ProbedFile>,
    /// Processes and the inodes that they have announced, while news of those may still come.
    announced: FxHashSet<(u32, u64)>,
    awaiting_hook: VecDeque<Mapped>,
    dropped: Vec<drops::Dropped>,
    orders: Option<Orders>,
    pub shortfalls: Vec<Shortfall>,
}

impl Attacher {
    pub fn new(config: &Config, capabilities: Capabilities) -> Self {
        Self {
            scope: config.scope.clone(),
            roots: host::roots(),
            capabilities,
            functions: Functions::new(config),
            dropped: Vec::new(),
            orders: None,
            files: Default::default(),
            announced: Default::default(),
            awaiting_hook: Default::default(),
            shortfalls: Default::default(),
        }
    }

    pub fn processes_in_scope(&self) -> Vec<u32> {
        match &self.scope {
            Scope::Processes(pids) => pids.clone(),
            _ => process::all().filter(|pid| self.is_in_scope(*pid)).collect(),
        }
    }

    /// Probes what the processes in scope have mapped already. Returns those that use ROCm.
    pub fn scan(&mut self, probes: &mut Probes) -> Vec<u32> {
        let mut pids = self.processes_in_scope();
        pids.retain(|pid| !self.cover_process(*pid, probes).is_empty());
        pids
    }

    /// From now on, each shim in scope gets this order. Processes named by id must have one.
    pub fn give_order(&mut self, order: &Order, probes: &Probes) -> Result<(), Error> {
        let pids = if let Scope::Processes(pids) = &self.scope { &pids[..] } else { &[] };
        let orders =
            Orders::new(order, !pids.is_empty()).map_err(Error::system("instruct the shim"))?;
        let orders = self.orders.insert(orders);
        pids.iter().try_for_each(|&pid| {
            let is_usable = |found: &Found| found.library.is_shim();
            let shim = libraries::mapped_by(pid).into_iter().find(is_usable);
            let no_shim = || io::Error::other(format!("{}, or add --inject", error::NO_SHIM));
            let outcome = shim.ok_or_else(no_shim).and_then(|shim| orders.give(pid, &shim, probes));
            outcome.map_err(|error| Error::NotInspectable(pid, error.to_string()))
        })
    }

    pub fn cover_folder(&mut self, folder: &Path, probes: &mut Probes) {
        for found in libraries::in_folder(folder) {
            // If a process ever maps it, the error comes again and is reported then.
            let _ = self.cover(&found, None, probes);
        }
    }

    /// The process waits in the loader hook until this returns.
    pub fn announce(&mut self, pid: u32, probes: &mut Probes) {
        let inodes = self.cover_process(pid, probes);
        self.announced.extend(inodes.into_iter().map(|inode| (pid, inode)));
    }

    pub fn is_in_scope(&self, pid: u32) -> bool {
        match &self.scope {
            Scope::Host => pid != 0,
            Scope::Processes(pids) => pids.contains(&pid),
            Scope::LaunchedBy(root) => process::lineage(pid).any(|ancestor| ancestor == *root),
        }
    }

    fn cover_process(&mut self, pid: u32, probes: &mut Probes) -> Vec<u64> {
        let mapped = libraries::mapped_by(pid);
        for found in &mapped {
            match self.cover(found, Some(pid), probes) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    self.failed(pid, &found.path, &error)
                }
                _ => {}
            }
        }
        if mapped.len() == libraries::MAX_PER_PROCESS {
            let error = io::Error::other(format!("it maps {} already", mapped.len()));
            self.failed(pid, "any further ROCm library", &error);
        }
        mapped.iter().map(|found| found.inode).collect()
    }

    fn failed(&mut self, pid: u32, path: &str, error: &io::Error) {
        log::info!("could not probe {path}: {error}");
        let reason =
            GapReason::UnprobedLibrary { path: path.into(), pid, error: error.to_string() };
        self.shortfalls.push(Shortfall { pid: Some(pid), span: None, reason });
    }

    /// Since when the file has been probed for this process. `None` if nothing in it is wanted.
    fn cover(
        &mut self,
        found: &Found,
        pid: Option<u32>,
        probes: &mut Probes,
    ) -> io::Result<Option<Time>> {
        if !self.functions.wants(found.library) {
            return Ok(None);
        }
        let identity = Identity::of(found.open()?)?;
        self.files.retain(|known| !known.identity.was_overwritten());
        let index = match self.files.iter().position(|known| known.identity.is_same_file(&identity))
        {
            Some(index) => index,
            None if self.files.len() >= MAX_FILES => {
                return Err(io::Error::other(format!("{MAX_FILES} libraries are probed already")));
            }
            None => {
                let in_mounts =
                    pid.map(|pid| mounts::places_on_host(pid, &found.path, &self.roots));
                let guesses =
                    [found.path.clone().into()].into_iter().chain(in_mounts.into_iter().flatten());
                let identity = identity.at_home(guesses);
                self.files.push(ProbedFile::plan(identity, found, &mut self.functions, probes)?);
                self.files.len() - 1
            }
        };
        let audience = match pid.filter(|_| self.scope != Scope::Host) {
            Some(pid) => Audience::process(pid).ok_or(io::ErrorKind::NotFound)?,
            None => Audience::Everyone,
        };
        let file = &mut self.files[index];
        file.note_user(pid, found.inode);
        let since = file.attach(audience, probes)?;
        if let Some((orders, pid)) =
            self.orders.as_mut().zip(pid).filter(|_| found.library.is_shim())
            && let Err(error) = orders.give(pid, found, probes)
            && error.kind() != io::ErrorKind::NotFound
        {
            let reason = GapReason::InspectionFailed { reason: error.to_string() };
            self.shortfalls.push(Shortfall { pid: Some(pid), span: None, reason });
        }
        Ok(Some(since))
    }

    /// The process is in scope.
    pub fn mapped(&mut self, news: Mapped, probes: &mut Probes) {
        if news.library.is_some_and(|library| self.functions.wants(library)) {
            match self.scope {
                Scope::LaunchedBy(_) => self.awaiting_hook.push_back(news),
                _ => self.catch_up_with(news, probes),
            }
        }
    }

    fn catch_up_with(&mut self, news: Mapped, probes: &mut Probes) {
        let Mapped { pid, time, inode, path, library, .. } = news;
        let mut mapped = libraries::mapped_by(pid).into_iter();
        let outcome = match mapped.find(|found| found.inode == inode || found.path == path) {
            Some(found) => self.cover(&found, Some(pid), probes),
            // Its mappings also seem to be gone if there is no descriptor to read them with.
            None => std::fs::File::open("/proc/self/maps").and(Err(io::ErrorKind::NotFound.into())),
        };
        let since = match outcome {
            Ok(since) => since,
            // It has been unmapped already. All that is left to go by is its inode's number.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let same = self.files.iter().filter(|file| file.is_seen_as(inode));
                Some(same.filter_map(|file| file.since_for(pid)).min().unwrap_or_else(now))
            }
            Err(error) => return self.failed(pid, &path, &error),
        };
        self.spare_newcomer(pid, time, probes);
        // An injected shim is started only once it is probed, and PyTorch cannot be out of memory so soon.
        let is_awaited = path.contains(INJECTED_SHIM_NAME)
            || library.is_some_and(|library| library.is_pytorchs());
        if let Some(since) = since.filter(|since| *since > time && !is_awaited) {
            let span = Some(Span::between(time, since));
            let reason = GapReason::NewLibrary { path, pid };
            self.shortfalls.push(Shortfall { pid: Some(pid), span, reason });
        }
    }

    /// Probes the libraries, mapped before `time`, of launched processes that lost the hook.
    pub fn tick(&mut self, time: Time, probes: &mut Probes) {
        // A probe's offset means nothing in new contents, and would corrupt them.
        self.files.retain(|known| !known.identity.was_overwritten());
        while let Some(news) =
            self.awaiting_hook.pop_front_if(|news| time.since(news.time) > HOOK_GRACE_NS)
        {
            if !self.announced.contains(&(news.pid, news.inode)) {
                self.catch_up_with(news, probes);
            }
        }
    }

    /// Lets go of the links of processes that have ended, and of files that nobody can use.
    pub fn tidy(&mut self) {
        self.files.iter_mut().for_each(ProbedFile::forget_ended_processes);
        if let Some(orders) = &mut self.orders {
            let ended = orders.links.extract_if(.., |(audience, _)| audience.has_ended());
            links::close_meanwhile(ended.map(|(_, link)| link).collect());
        }
        if self.awaiting_hook.is_empty() {
            self.announced.retain(|(pid, _)| process::start_ticks(*pid).is_some());
        }
        if self.files.iter().any(ProbedFile::seems_abandoned) {
            let inodes_of = |pid| {
                libraries::mapped_by(pid).into_iter().map(move |mapping| (pid, mapping.inode))
            };
            let uses: Vec<_> = process::all().flat_map(inodes_of).collect();
            let is_abandoned = |file: &mut ProbedFile| {
                let user = uses.iter().find(|(_, inode)| file.is_seen_as(*inode));
                user.inspect(|(pid, inode)| file.note_user(Some(*pid), *inode)).is_none()
                    && !file.identity.is_reachable()
            };
            for file in self.files.extract_if(.., is_abandoned) {
                links::close_meanwhile(file.into_links().collect());
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.awaiting_hook.is_empty()
    }

    pub fn library_count(&self) -> usize {
        self.files
            .iter()
            .filter(|file| !file.library.is_shim() && !file.library.is_pytorchs())
            .count()
    }

    pub fn attachment_count(&self) -> usize {
        self.files.iter().map(ProbedFile::attachment_count).sum()
    }

    /// No call may begin any more.
    pub fn detach(&mut self) {
        let of_orders =
            self.orders.take().into_iter().flat_map(|it| it.links).map(|(_, link)| link);
        links::close_side_by_side(
            self.files.drain(..).flat_map(ProbedFile::into_links).chain(of_orders),
        );
    }
}
