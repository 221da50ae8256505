//! What one pass over a recording gathers. What it keeps of each event is on tapes, so its memory
//! grows only with names and steps, with collectives, and with the turns and samples of `--cpu`.
//!
//! - `gathered`: what each kind of entry adds.
//! - `host` and `memory`: what a process's calls show. `caveats`: what is missing.
//! - `busy`: what its GPU time went to. `divided`: the same for all processes, by name.
//! - `origins`: GPU time by stream and by line. `step_start`: the steps that the user names.
//! - `timeline`: all of one process, put in order once the pass is over.

mod busy;
mod caveats;
mod divided;
mod gathered;
mod host;
mod memory;
mod origins;
mod step_start;
mod timeline;

use std::collections::BTreeMap;

pub(crate) use busy::{Busy, Fusion, Source, Spent};
pub use caveats::Caveats;
pub(crate) use divided::folded_module;
pub use divided::{Divided, GpuTime, OfKind, OfModule, OfOperator};
use gathered::{Gathered, Grid};
pub(crate) use gathered::{Range, without_numbers};
pub(crate) use host::{Failure, Host, Read};
pub use origins::{OfLine, OfStream};
use rayon::prelude::*;
use rocprof_bpf_model::{Event, Process, ProcessId, Time};
use rocprof_bpf_tape::Sorted;
use rocprof_bpf_view::{Distribution, Entry, Interval, View, idle::IdleCauses, steps::Loop};
pub(crate) use timeline::{Kernels, MAIN_LOOP, Sums, Timeline};

use crate::collectives::{Participant, Participants};

/// One process's ranges, by name.
pub(crate) type Ranges = BTreeMap<String, Sorted<Range>>;

#[derive(Default)]
pub struct Profile {
    pub(crate) view: View,
    pub(crate) gathered: Gathered,
    pub(crate) idle_causes: IdleCauses,
    participants: Participants,
    pub events: u64,
    end: Time,
    /// `None` for a recording that was cut short. A filter keeps events that end later.
    stopped: Option<Time>,
}

impl Profile {
    /// `step_start` names the kernel or marker that begins each step.
    pub fn new(step_start: Option<String>) -> Self {
        Self { gathered: Gathered::new(step_start), ..Self::default() }
    }

    pub fn observe(&mut self, event: &Event) {
        self.view.observe(event);
        self.events += 1;
        if let Some(extent) = event.extent() {
            self.end = self.end.max(extent.end());
        }
        let entry = self.view.entry(event);
        self.idle_causes.observe(&entry, &self.view);
        self.participants.observe(event, &entry, &self.view);
        match entry {
            Entry::Activity(activity) => self.gathered.add_activity(&activity, &self.view),
            Entry::Remark(remark) => self.gathered.add_remark(&remark, &self.view),
            Entry::Process(&Process { id, started, .. })
                if !self.gathered.hosts.contains_key(&id) =>
            {
                let host = self.gathered.hosts.entry(id).or_default();
                host.began_in_trace = started >= self.view.definitions().start.time;
                host.memory.is_known_from_start = host.began_in_trace;
            }
            Entry::Exit(exit) => {
                self.gathered.hosts.entry(exit.process).or_default().ended_in_trace = true;
            }
            Entry::Incident(incident) => self.gathered.add_incident(incident),
            Entry::GpuState(state) => self.gathered.add_gpu_state(state, &self.view),
            Entry::End(time) => {
                self.end = self.end.max(time);
                self.stopped = Some(time);
            }
            Entry::Start(_)
            | Entry::Process(_)
            | Entry::Inspection(_)
            | Entry::Measurement(_)
            | Entry::Cpu(_)
            | Entry::Nothing => {}
        }
    }

    /// In the order of their processes. The profile no longer has what they are made of.
    pub(crate) fn take_timelines(&mut self) -> Vec<Timeline> {
        let firsts = &self.kernels_that_begin_steps();
        let hosts = BTreeMap::from_iter(self.gathered.hosts.drain());
        let unseen = &self.gathered.unseen;
        let began = self.view.definitions().start.time;
        let recorded = Interval::new(began.0, self.stopped.unwrap_or(self.end).0);
        hosts
            .into_par_iter()
            .map(|(id, host)| Timeline::of(id, host, unseen, recorded, firsts))
            .collect()
    }

    /// Each process's ranges, by name. The profile no longer has them.
    pub(crate) fn take_ranges(&mut self) -> BTreeMap<ProcessId, Ranges> {
        let mut by_process = BTreeMap::<_, Ranges>::new();
        for (name, of_processes) in self.gathered.ranges.drain() {
            for (process, mut ranges) in of_processes {
                by_process.entry(process).or_default().insert(name.clone(), ranges.take_sorted());
            }
        }
        by_process
    }

    /// The processes that took part in collectives. The profile no longer has those.
    pub fn take_participants(&mut self) -> Vec<Participant> {
        self.participants.take(self.view.definitions())
    }

    /// The steps that each process's work falls into. Its main loop is first.
    pub fn into_loops(mut self) -> Vec<(Process, Vec<Loop>)> {
        let timelines = self.take_timelines().into_iter();
        let processes = &self.view.definitions().processes;
        timelines
            .filter_map(|timeline| {
                Some((processes.get(&timeline.process)?.clone(), timeline.loops))
            })
            .collect()
    }

    /// The host's id of the process, and its title.
    pub(crate) fn pid_and_title(&self, process: ProcessId) -> (u32, String) {
        let known = self.view.definitions().processes.get(&process);
        known.map(|process| (process.pid.host, process.title())).unwrap_or_default()
    }

    /// Of one process, or of all.
    pub(crate) fn caveats(&self, process: Option<ProcessId>) -> Caveats {
        let traced = self.view.definitions().start.domains;
        self.gathered.shortfalls.caveats(process, traced, self.stopped.is_some())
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
