//! The last second of a running trace, by GPU, container and process.
//!
//! At each status, the view's window joins each process's `usage`, which holds its `idling` and its
//! `pace`. Those are then summed into a `snapshot`.

mod idling;
mod pace;
mod snapshot;
mod usage;

use std::collections::BTreeMap;

use rocprof_bpf_model::{Domain, Event, ProcessId, Status, Time};
use rocprof_bpf_view::{
    Entry, View,
    steps::RunningSteps,
    window::{Window, Windows},
};

pub use idling::IdleReason;
use snapshot::Period;
pub use snapshot::{Row, Share, Snapshot};
use usage::Usage;

#[derive(Default)]
pub struct Live {
    view: View,
    /// Under `None` there are only the host's notes.
    usage: BTreeMap<Option<ProcessId>, Usage>,
    windows: Windows,
    steps: RunningSteps,
    last_status: Time,
}

impl Live {
    pub fn observe(&mut self, event: &Event) {
        self.view.observe(event);
        let entry = self.view.entry(event);
        self.windows.observe(&entry, &self.view);
        entry.into_activity().inspect(|activity| self.steps.observe(activity));
        self.take_notes(event);
    }

    fn take_notes(&mut self, event: &Event) {
        match self.view.entry(event) {
            Entry::Start(start) => self.last_status = start.time,
            Entry::Remark(remark) => {
                self.usage.entry(remark.process).or_default().add_remark(&remark, &self.view)
            }
            Entry::Incident(incident) => {
                // Page faults and migrations are how managed memory always works.
                if matches!(incident.what.domain(), None | Some(Domain::KfdQueue)) {
                    let usage = self.usage.entry(Some(incident.process)).or_default();
                    usage.notes.insert(incident.what.to_string());
                }
            }
            Entry::End(_)
            | Entry::Activity(_)
            | Entry::GpuState(_)
            | Entry::Process(_)
            | Entry::Exit(_)
            | Entry::Inspection(_)
            | Entry::Measurement(_)
            | Entry::Cpu(_)
            | Entry::Nothing => {}
        }
    }

    fn snapshot(&self, window: &Window, now: Time) -> Snapshot {
        let processes = &self.view.definitions().processes;
        let live = self.usage.iter().filter(|(_, usage)| usage.is_live);
        let members: Vec<_> =
            live.filter_map(|(id, usage)| Some((processes.get(&(*id)?)?, usage))).collect();
        let host = self.usage.get(&None);
        let period = Period {
            view: &self.view,
            gpu_states: &window.gpu_states,
            now,
            nanoseconds: now.since(self.last_status),
            settled: window.settled,
            lacks_waits: host.is_some_and(|host| host.lacks_waits),
        };
        period.snapshot(&members, host.map(|host| host.notes.clone()).unwrap_or_default())
    }

    pub fn status(&mut self, status: &Status) -> Snapshot {
        status.open.iter().for_each(|event| self.take_notes(event));
        let mut window = self.windows.close(status, &self.view);
        for (process, sums) in window.processes.drain() {
            self.usage.entry(Some(process)).or_default().add_window(sums);
        }
        for (blame, nanoseconds) in window.idle.drain(..) {
            let function = blame.place(&self.view).map(|frame| frame.function.as_str());
            let usage = self.usage.entry(Some(blame.process)).or_default();
            usage.idling.add(blame.cause, function, nanoseconds);
        }
        for (process, steps) in self.steps.since_last(status) {
            let pace = &mut self.usage.entry(Some(process)).or_default().pace;
            steps.timed.iter().for_each(|step| pace.add(step));
        }
        let snapshot = self.snapshot(&window, status.time);

        self.usage.retain(|owner, _| owner.is_some_and(|id| status.processes.contains(&id)));
        for usage in self.usage.values_mut() {
            usage.begin_next_snapshot(window.settled.end, status.time);
        }
        self.last_status = status.time;
        self.view.forget_all_but(status);
        snapshot
    }
}
