//! The kernel or marker that the user says begins each step.

use std::collections::BTreeSet;

use rocprof_bpf_model::KernelId;

use super::Profile;
use crate::{NoMatch, names::Names, no_match::no_match};

impl Profile {
    /// Those with that whole or short name, or else those that have it in their names. With no word
    /// from the user, they are OpenMM's, whose steps have no wait between them and would pass for layers.
    pub(super) fn kernels_that_begin_steps(&self) -> Vec<KernelId> {
        if self.gathered.has_met_step_start {
            return Vec::new();
        }
        let matching = |is_it: &dyn Fn(&str) -> bool| {
            let all = self.gathered.kernels.keys().flatten().copied();
            Vec::from_iter(all.filter(|id| is_it(self.view.kernel_name(Some(*id)))))
        };
        let Some(given) = self.gathered.step_start.as_deref() else {
            return matching(&|name| name.starts_with("integrate") && name.ends_with("Part1"));
        };
        let names = Names::of_kernels_in(self);
        let exact = matching(&|name| name == given || names.of(name).short == given);
        if exact.is_empty() { matching(&|name| name.contains(given)) } else { exact }
    }

    /// It must name a marker, or just one kernel.
    pub fn check_step_start(&self) -> Result<(), NoMatch> {
        let given = self.gathered.step_start.as_deref();
        let Some(given) = given.filter(|_| !self.gathered.has_met_step_start) else {
            return Ok(());
        };
        let names = Names::of_kernels_in(self);
        let short = |id: Option<KernelId>| names.of(self.view.kernel_name(id)).short;
        let matching = self.kernels_that_begin_steps().into_iter().map(Some).map(short);
        match &Vec::from_iter(BTreeSet::from_iter(matching))[..] {
            [_] => Ok(()),
            [] => {
                let kernels = self.gathered.kernels.keys().copied().map(short);
                let all = BTreeSet::from_iter(kernels.chain(self.gathered.ranges.keys().cloned()));
                Err(no_match("--step-start", given, all))
            }
            [one, other, ..] => Err(NoMatch(format!(
                "--step-start {given} matches several kernels, such as {one} and {other}: give more of the name"
            ))),
        }
    }
}
