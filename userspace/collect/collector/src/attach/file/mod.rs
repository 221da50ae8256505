//! One library on disk, and its links.
//!
//! - `plan`: where its probes go.
//! - `relinking`: how the links change as functions are dropped and restored.

mod plan;
mod relinking;

use std::{io, os::fd::AsFd};

use rocprof_bpf_model::{FunctionId, Time};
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
    kernel::{Link, Probes, now},
};

use plan::Plan;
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
    fixed: Vec<Link>,
    replaceable: Vec<Link>,
    /// Each with the process that called it too fast.
    dropped: Vec<(FunctionId, u32)>,
    /// For the other processes, where the audience is everyone.
    spares: Vec<Spare>,
    /// Links of their own for some that were dropped, for the length of a window.
    loans: Vec<((FunctionId, u32), Vec<Link>)>,
}

impl Attachment {
    fn covers(&self, pid: u32) -> bool {
        self.audience.pid().is_none_or(|only| only == pid)
    }

    fn into_links(self) -> Vec<Link> {
        let spares = self.spares.into_iter().flat_map(|spare| spare.links);
        let loans = self.loans.into_iter().flat_map(|(_, links)| links);
        self.fixed.into_iter().chain(self.replaceable).chain(spares).chain(loans).collect()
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
        let exports = Exports::of(&elf).map_err(io::Error::other)?;
        let Plan { probes, semaphore } = match library.is_shim() {
            true => Plan::for_shim(&exports, functions)?,
            false => Plan::for_library(&exports, library, functions, kernel)?,
        };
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

    fn place(&self, audience: Audience) -> Place<'_> {
        Place {
            file: self.identity.file.as_fd(),
            semaphore: self.semaphore,
            process: audience.pid(),
        }
    }

    /// Returns since when it has been attached.
    pub fn attach(&mut self, audience: Audience, kernel: &Probes) -> io::Result<Time> {
        if let Some(since) = self.since(audience) {
            return Ok(since);
        }
        let make = |may_be_dropped: bool| {
            let probes =
                self.probes.iter().filter(|probe| probe.goes_with.is_some() == may_be_dropped);
            links::make(probes, self.place(audience), kernel)
        };
        let fixed = make(false)?;
        let replaceable = make(true)?;
        let since = now();
        log::info!("probed {} in {} places", self.path, self.probes.len());
        self.attachments.push(Attachment {
            audience,
            since,
            fixed,
            replaceable,
            dropped: Vec::new(),
            spares: Vec::new(),
            loans: Vec::new(),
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
            .extract_if(.., |attachment| attachment.audience.has_ended())
            .for_each(|ended| links::close_meanwhile(ended.into_links()));
    }

    pub fn into_links(self) -> impl Iterator<Item = Link> {
        self.attachments.into_iter().flat_map(Attachment::into_links)
    }
}
