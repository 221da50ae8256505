//! What one pass over a recording gathers. It keeps at most 32 bytes of an event, but for those
//! of `--cpu`.
//!
//! - `gathered`: what each kind of entry adds.
//! - `host` and `memory`: what a process's calls show. `caveats`: what is missing.

mod caveats;
mod gathered;
mod host;
mod memory;

use std::collections::BTreeMap;

pub use caveats::Caveats;
use gathered::{Gathered, Grid};
pub(crate) use gathered::{GpuWork, Run};
pub(crate) use host::{Host, WAITS, Wait};
use rocprof_bpf_model::{Event, Process, ProcessId, Time};
use rocprof_bpf_view::{Distribution, Entry, View, idle::IdleCauses};

#[derive(Default)]
pub struct Profile {
    pub(crate) view: View,
    pub(crate) gathered: Gathered,
    pub(crate) idle_causes: IdleCauses,
    pub events: u64,
    end: Time,
    is_whole: bool,
}

impl Profile {
    pub fn observe(&mut self, event: &Event) {
        self.view.observe(event);
        self.events += 1;
        if let Some(extent) = event.extent() {
            self.end = self.end.max(extent.end());
        }
        let entry = self.view.entry(event);
        self.idle_causes.observe(&entry, &self.view);
        match entry {
            Entry::Activity(activity) => self.gathered.add_activity(&activity, &self.view),
            Entry::Remark(remark) => self.gathered.add_remark(&remark),
            Entry::Process(&Process { id, started, .. })
                if !self.gathered.hosts.contains_key(&id) =>
            {
                let host = self.gathered.hosts.entry(id).or_default();
                host.memory.is_known_from_start = started >= self.view.definitions().start.time;
            }
            Entry::End(time) => {
                self.end = self.end.max(time);
                self.is_whole = true;
            }
            Entry::Start(_)
            | Entry::Process(_)
            | Entry::Exit(_)
            | Entry::Inspection(_)
            | Entry::Measurement(_)
            | Entry::Cpu(_)
            | Entry::Nothing => {}
        }
    }

    /// Of one process, or of all.
    pub(crate) fn caveats(&self, process: Option<ProcessId>) -> Caveats {
        let traced = self.view.definitions().start.domains;
        self.gathered.shortfalls.caveats(process, traced, self.is_whole)
    }

    pub(crate) fn length(&self) -> u64 {
        self.end.since(self.view.definitions().start.time)
    }

    /// By name, and with `by_grid` by grid too.
    pub(crate) fn kernel_times(&self, by_grid: bool) -> BTreeMap<(&str, Grid), Distribution> {
        let mut named = BTreeMap::<_, Distribution>::new();
        for (kernel, grids) in &self.gathered.kernels {
            let name = &self.view.kernel_name(*kernel)[..];
            for (grid, times) in grids {
                named.entry((name, grid.filter(|_| by_grid))).or_default().merge(times);
            }
        }
        named
    }

    pub(crate) fn call_times(&self) -> BTreeMap<&str, Distribution> {
        let mut named = BTreeMap::<_, Distribution>::new();
        for (id, times) in &self.gathered.calls {
            // A second start, in a damaged recording, empties the view.
            if let Some(function) = self.view.definitions().functions.get(id) {
                named.entry(function.name.as_str()).or_default().merge(&times.durations);
            }
        }
        named
    }
}
