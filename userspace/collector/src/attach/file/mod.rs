//! One library on disk, and its links.
//!
//! - `relinking`: how those change as functions are dropped and restored.

mod relinking;

use std::{io, os::fd::AsFd};

use rocprof_bpf_model::{FunctionId, Time};
use rocprof_bpf_records::{
    maps::cookie,
    shim::{EMIT_SYMBOL, SEMAPHORE_SYMBOL},
};
use rocprof_bpf_symbols::{elf::Elf, exports::Exports, library::Library};

use rustc_hash::FxHashSet;

use super::{
    identity::Identity,
    links::{self, Place, Probe},
};
use crate::{
    functions::Functions,
    host::{
        libraries::{self, Found},
        process,
    },
    kernel::{Link, Probes, Program, now},
};

use relinking::Spare;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Everyone,
    Process { pid: u32, start_ticks: u64 },
}

impl Audience {
    pub fn process(pid: u32) -> Option<Self> {
        Some(Self::Process { pid, start_ticks: process::start_ticks(pid)? })
    }

    pub fn has_ended(self) -> bool {
        self.pid().is_some_and(|pid| Self::process(pid) != Some(self))
    }

    pub fn pid(self) -> Option<u32> {
        match self {
            Self::Everyone => None,
            Self::Process { pid, .. } => Some(pid),
        }
    }
}

struct Attachment {
    audience: Audience,
    since: Time,
    with_returns: bool,
    fixed: Vec<Link>,
    replaceable: Vec<Link>,
    /// Each with the process that called it too fast.
    dropped: Vec<(FunctionId, u32)>,
    /// For the other processes, where the audience is everyone.
    spares: Vec<Spare>,
}

impl Attachment {
    fn covers(&self, pid: u32) -> bool {
        self.audience.pid().is_none_or(|only| only == pid)
    }

    fn into_links(self) -> Vec<Link> {
        let spares = self.spares.into_iter().flat_map(|spare| spare.links);
        self.fixed.into_iter().chain(self.replaceable).chain(spares).collect()
    }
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
    /// The processes that are known to map it.
    users: Vec<Audience>,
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
        let Functions { records_stacks, has_budget, .. } = *functions;
        let mut probes = Vec::new();
        let mut semaphore = None;
        if library.is_shim() {
            let offset_of = |name| {
                elf.offset_of(name).ok_or_else(|| io::Error::other(format!("it has no {name}")))
            };
            semaphore = Some(offset_of(SEMAPHORE_SYMBOL)?);
            probes.push(Probe {
                offset: offset_of(EMIT_SYMBOL)?,
                cookie: 0,
                entry: Program::ShimEmit,
                may_be_dropped: false,
            });
        } else {
            for site in
                elf.sites(|name| library.domain_of(name).is_some()).map_err(io::Error::other)?
            {
                let Some(function) = functions.select(library, &site.function)? else {
                    continue;
                };
                let entry_only = if function.has_return_probe() { 0 } else { cookie::ENTRY_ONLY };
                function.is_stepped |= !site.is_fast;
                let entry = if function.takes_text() {
                    Program::TextEntry
                } else if records_stacks && function.has_stack() {
                    Program::StackEntry
                } else {
                    Program::CallEntry
                };
                let id = function.definition.id;
                let cookie = u64::from(id.0) | entry_only | links::own_code_bits(&site);
                let may_be_dropped = has_budget && function.may_be_dropped();
                probes.push(Probe { offset: site.offset, cookie, entry, may_be_dropped });
                kernel.define_function(id.0, functions.spec(id))?;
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
            users: Vec::new(),
        })
    }

    pub fn note_user(&mut self, pid: Option<u32>, inode: u64) {
        self.last_user = pid.or(self.last_user);
        self.inodes.insert(inode);
        let user = pid.and_then(Audience::process).filter(|user| !self.users.contains(user));
        self.users.extend(user);
    }

    pub fn is_seen_as(&self, inode: u64) -> bool {
        self.inodes.contains(&inode)
    }

    /// No new process can map it, and the last that did has let go. An earlier one may not have.
    pub fn seems_abandoned(&self) -> bool {
        let maps_it =
            |pid| libraries::mapped_by(pid).iter().any(|mapping| self.is_seen_as(mapping.inode));
        !self.identity.is_reachable() && !self.last_user.is_some_and(maps_it)
    }

    pub fn since(&self, audience: Audience) -> Option<Time> {
        self.attachments.iter().find(|it| it.audience == audience).map(|it| it.since)
    }

    pub fn since_for(&self, pid: u32) -> Option<Time> {
        self.attachments.iter().find(|it| it.covers(pid)).map(|it| it.since)
    }

    fn place(&self, audience: Audience, with_returns: bool) -> Place<'_> {
        Place {
            file: self.identity.file.as_fd(),
            semaphore: self.semaphore,
            process: audience.pid(),
            with_returns,
        }
    }

    /// The return probes go first: calls that are left open harm nobody.
    pub fn detach_if_with_returns(&mut self, audience: Audience) {
        let is_it = |attachment: &mut Attachment| {
            attachment.audience == audience && attachment.with_returns
        };
        for attachment in self.attachments.extract_if(.., is_it) {
            links::close_side_by_side(attachment.into_links().into_iter().rev());
        }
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
        let make = |may_be_dropped: bool| {
            let probes = self.probes.iter().filter(|it| it.may_be_dropped == may_be_dropped);
            links::make(probes, self.place(audience, with_returns), kernel)
        };
        let fixed = make(false)?;
        let replaceable = make(true)?;
        let since = now();
        log::info!("probed {} in {} places", self.path, self.probes.len());
        self.attachments.push(Attachment {
            audience,
            since,
            with_returns,
            fixed,
            replaceable,
            dropped: Vec::new(),
            spares: Vec::new(),
        });
        Ok(since)
    }

    pub fn attachment_count(&self) -> usize {
        self.attachments.len()
    }

    pub fn forget_ended_processes(&mut self) {
        self.users.retain(|user| !user.has_ended());
        for attachment in &mut self.attachments {
            let ended = attachment.spares.extract_if(.., |spare| spare.audience.has_ended());
            links::close_meanwhile(ended.flat_map(|spare| spare.links).collect());
        }
        self.attachments
            .extract_if(.., |it| it.audience.has_ended())
            .for_each(|ended| links::close_meanwhile(ended.into_links()));
    }

    pub fn into_links(self) -> impl Iterator<Item = Link> {
        self.attachments.into_iter().flat_map(Attachment::into_links)
    }
}
