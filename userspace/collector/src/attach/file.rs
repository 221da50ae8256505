//! One library on disk, and its links.

use std::{io, os::fd::AsFd};

use rocprof_bpf_model::Time;
use rocprof_bpf_records::{
    maps::COOKIE_ENTRY_ONLY,
    shim::{EMIT_SYMBOL, SEMAPHORE_SYMBOL},
};
use rocprof_bpf_symbols::{elf::Elf, exports::Exports, library::Library};

use rustc_hash::FxHashSet;

use super::{functions::Functions, identity::Identity};
use crate::{
    host::{
        libraries::{self, Found},
        process,
    },
    kernel::{Link, Probes, Program, Target, now},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Everyone,
    Process { pid: u32, start_ticks: u64 },
}

impl Audience {
    pub fn process(pid: u32) -> Option<Self> {
        Some(Self::Process { pid, start_ticks: process::start_ticks(pid)? })
    }

    pub fn pid(self) -> Option<u32> {
        match self {
            Self::Everyone => None,
            Self::Process { pid, .. } => Some(pid),
        }
    }
}

struct Probe {
    offset: u64,
    cookie: u64,
    entry: Program,
}

struct Attachment {
    audience: Audience,
    since: Time,
    /// In the order in which they must go: entries before returns, or a call would stay open.
    _links: Vec<Link>,
}

pub struct ProbedFile {
    pub identity: Identity,
    pub library: &'static Library,
    path: String,
    probes: Vec<Probe>,
    semaphore: Option<u64>,
    attachments: Vec<Attachment>,
    /// The inode numbers under which processes see it: an overlay may give it its own.
    inodes: FxHashSet<u64>,
    last_user: Option<u32>,
}

impl ProbedFile {
    pub fn plan(
        identity: Identity,
        found: &Found,
        functions: &mut Functions,
        kernel: &mut Probes,
    ) -> io::Result<Self> {
        let library = found.library;
        let elf = Elf::new(identity.file.try_clone()?).map_err(io::Error::other)?;
        let elf = Exports::of(&elf).map_err(io::Error::other)?;
        let records_stacks = functions.records_stacks;
        let (mut probes, mut semaphore) = (Vec::new(), None);
        if library.is_shim() {
            let offset_of = |name| {
                elf.offset_of(name).ok_or_else(|| io::Error::other(format!("it has no {name}")))
            };
            semaphore = Some(offset_of(SEMAPHORE_SYMBOL)?);
            probes.push(Probe {
                offset: offset_of(EMIT_SYMBOL)?,
                cookie: 0,
                entry: Program::ShimEmit,
            });
        } else {
            for site in
                elf.sites(|name| library.domain_of(name).is_some()).map_err(io::Error::other)?
            {
                let Some(function) = functions.select(library, &site.function, kernel)? else {
                    continue;
                };
                let entry_only = if function.has_return_probe() { 0 } else { COOKIE_ENTRY_ONLY };
                let entry = match function.signature.action {
                    _ if function.takes_text() => Program::TextEntry,
                    Some(action) if records_stacks && action.has_stack() => Program::StackEntry,
                    _ => Program::CallEntry,
                };
                let cookie = u64::from(function.definition.id.0) | entry_only;
                probes.push(Probe { offset: site.offset, cookie, entry });
            }
        }
        Ok(Self {
            identity,
            library,
            path: found.path.clone(),
            probes,
            semaphore,
            attachments: Vec::new(),
            inodes: FxHashSet::default(),
            last_user: None,
        })
    }

    pub fn note_user(&mut self, pid: Option<u32>, inode: u64) {
        self.last_user = pid.or(self.last_user);
        self.inodes.insert(inode);
    }

    pub fn is_seen_as(&self, inode: u64) -> bool {
        self.inodes.contains(&inode)
    }

    /// No new process can map it, and the last that did has let go. An earlier one may not have.
    pub fn seems_abandoned(&self) -> bool {
        let maps_it = |pid| libraries::mapped_by(pid).iter().any(|it| self.is_seen_as(it.inode));
        !self.identity.is_reachable() && !self.last_user.is_some_and(maps_it)
    }

    pub fn since(&self, audience: Audience) -> Option<Time> {
        self.attachments.iter().find(|it| it.audience == audience).map(|it| it.since)
    }

    pub fn since_for(&self, pid: u32) -> Option<Time> {
        let covering =
            self.attachments.iter().find(|it| it.audience.pid().is_none_or(|only| only == pid));
        covering.map(|attachment| attachment.since)
    }

    /// Returns since when it has been attached.
    pub fn attach(
        &mut self,
        audience: Audience,
        with_returns: bool,
        kernel: &Probes,
    ) -> io::Result<Time> {
        if let Some(since) = self.since(audience) {
            return Ok(since);
        }
        let mut links = Vec::new();
        use Program::{CallEntry, CallReturn, ShimEmit, StackEntry, TextEntry};
        for program in [CallReturn, CallEntry, TextEntry, StackEntry, ShimEmit] {
            let all = self.probes.iter().filter_map(|probe| {
                let cookie = probe.cookie | if with_returns { 0 } else { COOKIE_ENTRY_ONLY };
                let returns = cookie & COOKIE_ENTRY_ONLY == 0 && probe.entry != Program::ShimEmit;
                let is_wanted =
                    program == probe.entry || (program == Program::CallReturn && returns);
                is_wanted.then_some((probe.offset, cookie))
            });
            let probes = &all.collect::<Vec<_>>();
            if !probes.is_empty() {
                let (file, semaphore) = (self.identity.file.as_fd(), self.semaphore);
                let target = Target { file, probes, semaphore, process: audience.pid() };
                links.insert(0, kernel.attach(program, target).map_err(gone_is_not_found)?);
            }
        }
        let since = now();
        log::info!("probed {} in {} places", self.path, self.probes.len());
        self.attachments.push(Attachment { audience, since, _links: links });
        Ok(since)
    }

    pub fn attachment_count(&self) -> usize {
        self.attachments.len()
    }

    pub fn forget_ended_processes(&mut self) {
        let is_live = |audience: Audience| {
            audience.pid().is_none_or(|pid| Audience::process(pid) == Some(audience))
        };
        self.attachments.retain(|attachment| is_live(attachment.audience));
    }
}

fn gone_is_not_found(error: io::Error) -> io::Error {
    if error.raw_os_error() == Some(libc::ESRCH) { io::ErrorKind::NotFound.into() } else { error }
}
