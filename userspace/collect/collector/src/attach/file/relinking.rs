//! Takes one function's probes away from one process, and gives them back.
//!
//! A link that serves everyone cannot leave one process out. So the function leaves that link, and
//! every other process gets a link of its own for it. New links are made before old ones go.
//!
//! For a window, a dropped function is only lent a small link of its own, which leaves the others as they are.

use std::{collections::BTreeSet, io};

use rocprof_bpf_model::FunctionId;

use super::{Attachment, Audience, ProbedFile};
use crate::{
    attach::links::{self, Probe},
    kernel::{Link, Probes},
};

/// Each link takes the kernel milliseconds, in which the ring buffer is not read.
const MAX_SPARED: usize = 64;

/// One process's own links, for the functions that were dropped for the sake of others.
pub(super) struct Spare {
    pub audience: Audience,
    functions: BTreeSet<FunctionId>,
    pub links: Vec<Link>,
}

impl Attachment {
    fn dropped_functions(&self) -> BTreeSet<FunctionId> {
        self.dropped.iter().map(|(function, _)| *function).collect()
    }

    /// Those that this user is to keep, since they were not dropped for its sake.
    fn dropped_for_others(&self, user: Audience) -> BTreeSet<FunctionId> {
        let mut functions = self.dropped_functions();
        functions.retain(|function| {
            user.pid().is_some_and(|pid| !self.dropped.contains(&(*function, pid)))
        });
        functions
    }
}

impl ProbedFile {
    /// A process that has ended needs none.
    fn links_for(
        &self,
        audience: Audience,
        is_wanted: impl Fn(&Probe) -> bool,
        kernel: &Probes,
    ) -> io::Result<Vec<Link>> {
        let probes: Vec<_> = self.probes.iter().filter(|probe| is_wanted(probe)).collect();
        match links::make(probes.into_iter(), self.place(audience), kernel) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            made => made,
        }
    }

    /// Brings one user's own links up to date. Returns those that they replace.
    fn spare(&mut self, index: usize, user: Audience, kernel: &Probes) -> io::Result<Vec<Link>> {
        let attachment = &self.attachments[index];
        let functions = attachment.dropped_for_others(user);
        let known = attachment.spares.iter().position(|spare| spare.audience == user);
        if known
            .map_or(functions.is_empty(), |place| attachment.spares[place].functions == functions)
        {
            return Ok(Vec::new());
        }
        if known.is_none() && attachment.spares.len() >= MAX_SPARED {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let links = self.links_for(
            user,
            |probe| functions.iter().any(|function| probe.is_of(*function)),
            kernel,
        )?;
        let spares = &mut self.attachments[index].spares;
        let old = known.map(|place| spares.swap_remove(place).links);
        spares.extend((!functions.is_empty()).then_some(Spare {
            audience: user,
            functions,
            links,
        }));
        Ok(old.unwrap_or_default())
    }

    /// `None` if nothing could be changed. Otherwise it says whether all other processes are spared.
    fn relink(
        &mut self,
        index: usize,
        dropped: Vec<(FunctionId, u32)>,
        may_spare: bool,
        kernel: &Probes,
    ) -> Option<bool> {
        let attachment = &self.attachments[index];
        let audience = attachment.audience;
        let gone: BTreeSet<_> = dropped.iter().map(|(function, _)| *function).collect();
        let mut old = Vec::new();
        if gone != attachment.dropped_functions() {
            let is_kept =
                |probe: &Probe| probe.goes_with.is_some_and(|function| !gone.contains(&function));
            let new = self.links_for(audience, is_kept, kernel).ok()?;
            old = std::mem::replace(&mut self.attachments[index].replaceable, new);
        }
        self.attachments[index].dropped = dropped;
        let mut are_spared = may_spare || audience != Audience::Everyone;
        if may_spare && audience == Audience::Everyone {
            for user in self.users.clone() {
                are_spared &=
                    self.spare(index, user, kernel).map(|links| old.extend(links)).is_ok();
            }
        }
        links::close_meanwhile(old);
        Some(are_spared)
    }

    /// Says whether there was one.
    fn end_loan(&mut self, is_it: impl Fn((FunctionId, u32)) -> bool) -> bool {
        let mut ended = Vec::new();
        for attachment in &mut self.attachments {
            ended.extend(attachment.loans.extract_if(.., |(loan, _)| is_it(*loan)));
        }
        let was_lent = !ended.is_empty();
        links::close_meanwhile(ended.into_iter().flat_map(|(_, links)| links).collect());
        was_lent
    }

    /// Says whether the probe is there again, if it went for this process's sake.
    pub fn lend_function(
        &mut self,
        function: FunctionId,
        pid: u32,
        may_spare: bool,
        kernel: &Probes,
    ) -> bool {
        let has_it = |attachment: &Attachment| attachment.dropped.contains(&(function, pid));
        let Some(index) = self.attachments.iter().position(has_it) else { return true };
        let audience =
            if may_spare { Audience::process(pid) } else { Some(self.attachments[index].audience) };
        let links = audience
            .map(|audience| self.links_for(audience, |probe| probe.is_of(function), kernel));
        let Some(Ok(links)) = links else { return false };
        self.attachments[index].loans.push(((function, pid), links));
        true
    }

    /// `None` if no probe went. Otherwise it says whether it went for this process alone.
    pub fn drop_function(
        &mut self,
        function: FunctionId,
        pid: u32,
        may_spare: bool,
        kernel: &Probes,
    ) -> Option<bool> {
        if self.end_loan(|(lent, whose)| lent == function && (whose == pid || !may_spare)) {
            return Some(may_spare);
        }
        let has_it = |attachment: &Attachment| {
            let is_gone = |(gone, whose): &(FunctionId, u32)| {
                *gone == function && (*whose == pid || !may_spare)
            };
            attachment.covers(pid) && !attachment.dropped.iter().any(is_gone)
        };
        let index = self.attachments.iter().position(has_it)?;
        self.probes.iter().find(|probe| probe.is_of(function))?;
        let dropped = [&self.attachments[index].dropped[..], &[(function, pid)]].concat();
        self.relink(index, dropped, may_spare, kernel)
    }

    /// Says whether the probe is there again, if it went for this process's sake.
    pub fn restore_function(
        &mut self,
        function: FunctionId,
        pid: u32,
        may_spare: bool,
        kernel: &Probes,
    ) -> bool {
        let has_it = |attachment: &Attachment| attachment.dropped.contains(&(function, pid));
        let Some(index) = self.attachments.iter().position(has_it) else { return true };
        let mut others = self.attachments[index].dropped.clone();
        others.retain(|other| *other != (function, pid));
        let is_back = self.relink(index, others, may_spare, kernel).is_some();
        if is_back {
            self.end_loan(|loan| loan == (function, pid));
        }
        is_back
    }

    /// Gives a process that came after a drop its own links. Returns the functions that it lacked
    /// until now, and whether it has them from now on.
    pub fn spare_newcomer(
        &mut self,
        user: Audience,
        kernel: &Probes,
    ) -> (BTreeSet<FunctionId>, bool) {
        let is_shared = |attachment: &Attachment| attachment.audience == Audience::Everyone;
        let Some(index) = self.attachments.iter().position(is_shared) else {
            return Default::default();
        };
        let attachment = &self.attachments[index];
        if attachment.spares.iter().any(|spare| spare.audience == user) {
            return Default::default();
        }
        let lacked = attachment.dropped_for_others(user);
        (lacked, self.spare(index, user, kernel).is_ok())
    }
}
