//! A first reading of a recording: its definitions, its totals, and what it lacks.

mod links;
mod measurements;

use std::collections::BTreeMap;

use rocprof_bpf_model::{
    Definitions, Event, GapReason, Happening, Inspection, Level, Process, ProcessId, Time, label,
    recording::{self, Label, ReadError, Recording, User},
};
use rocprof_bpf_view::{Activity, Detail, Entry, Interval, KernelNames, Remark, Subject, View};

use links::Links;
pub use measurements::{Chosen, Index};

/// Of each process, and of the host. The rest are on the timeline.
const MAX_WARNINGS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub calls: u64,
    /// With the calls of operators.
    pub markers: u64,
    pub kernels: u64,
    pub copies: u64,
    pub memory_events: u64,
    pub commands: u64,
    pub incidents: u64,
    pub lost: u64,
    pub unfinished_calls: u64,
    pub unfinished_on_gpu: u64,
    /// Kernels and copies that ended, but have no GPU times.
    pub untimed: u64,
    pub level: Option<Level>,
    /// The distinct reasons for gaps that nobody asked for.
    pub warnings: Vec<String>,
    /// When an agent's budget kept it from timing the GPU's work.
    pub between_windows: Vec<Interval>,
    /// When an agent was not running, or has since dropped what it recorded.
    pub not_kept: Vec<Interval>,
    pub ended: Option<Time>,
    pub last_correlation: u64,
}

impl Tally {
    pub fn records(&self) -> u64 {
        let of_gpu = self.kernels + self.copies + self.memory_events + self.commands;
        self.calls + self.markers + of_gpu + self.incidents
    }

    pub fn add_activity(&mut self, activity: &Activity<'_>) {
        match activity.detail {
            Detail::Call(..) => self.calls += 1,
            Detail::Marker(_) | Detail::Operator(..) => self.markers += 1,
            Detail::Kernel(_) if activity.transfer().is_none() => self.kernels += 1,
            Detail::Kernel(_) | Detail::Copy(_) => self.copies += 1,
            Detail::Allocation(_) | Detail::Scratch(_) => self.memory_events += 1,
            Detail::Command(_) => self.commands += 1,
        }
        let is_on_gpu = activity.timing().is_some();
        match activity.unfinished() {
            Some(_) if is_on_gpu => self.unfinished_on_gpu += 1,
            Some(_) => self.unfinished_calls += 1,
            None if is_on_gpu && activity.duration().is_none() => self.untimed += 1,
            None => {}
        }
        if activity.origin().is_none() {
            self.last_correlation =
                self.last_correlation.max(activity.correlation().unwrap_or_default().0);
        }
    }

    fn add_user(&mut self, user: &User) {
        self.calls += user.calls;
        self.markers += user.markers;
        self.kernels += user.kernels;
        self.copies += user.copies;
        self.memory_events += user.memory_events;
        self.last_correlation = self.last_correlation.max(user.last_correlation.0);
    }

    pub fn add_remark(&mut self, remark: &Remark<'_>) {
        match remark.subject {
            Subject::Coverage(level) => self.level = Some(level),
            Subject::Loss(loss) => self.lost = self.lost.saturating_add(loss.total()),
            Subject::Gap(reason) if reason.is_intended() => {}
            Subject::Gap(reason) => {
                if *reason == GapReason::BetweenWindows {
                    self.between_windows.push(remark.span.into());
                }
                if matches!(reason, GapReason::NotKept { .. } | GapReason::OlderThanKept) {
                    self.not_kept.push(remark.span.into());
                }
                let text = reason.to_string();
                if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&text) {
                    self.warnings.push(text);
                }
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Survey {
    pub view: View,
    pub processes: BTreeMap<ProcessId, Tally>,
    /// Processes that only `--cpu` has followed, each with the traced one that waited for it.
    pub workers: BTreeMap<ProcessId, ProcessId>,
    /// How many traced processes each parent has, by its id on the host.
    pub children: BTreeMap<u32, usize>,
    /// What is not any one process's.
    pub host: Tally,
    /// The end of the trace, or of the last event in a recording that was cut short.
    pub end: Time,
    pub is_cut_short: bool,
    /// Some process faulted, was refused memory, or died of a signal.
    pub may_have_crash: bool,
    pub(crate) has_periods: bool,
    pub(crate) links: Links,
    pub inspection: Option<Inspection>,
    pub measurements: BTreeMap<ProcessId, Index>,
    /// The first reason why a process's dispatches could not be looked into.
    pub inspection_failure: Option<String>,
}

impl Survey {
    /// Of most chunks it needs only the labels.
    pub fn of(recording: Recording<'_>, names: KernelNames) -> Result<Self, ReadError> {
        let mut survey = Self { view: View::new(names), is_cut_short: true, ..Self::default() };
        let index = recording::Index::of(recording.file).checked(recording.file);
        // A dispatch that was measured may lie in any chunk.
        let has_measurements = index.labels().any(|label| label.has_measurements);
        let is_read = |label: &Label| has_measurements || label.is_unusual;
        recording.read_parts(&index.choose(is_read), |events| {
            events.iter().for_each(|event| survey.observe(event));
            Ok::<_, ReadError>(())
        })?;
        index
            .labels()
            .filter(|label| !is_read(label))
            .for_each(|label| survey.observe_label(label));
        survey.conclude_measurements();
        survey.find_workers();
        Ok(survey)
    }

    fn observe_label(&mut self, label: &Label) {
        if let Some(span) = label.span.filter(|_| self.is_cut_short) {
            self.end = self.end.max(span.end());
        }
        for user in &label.users {
            let process = self.view.definitions().process_of(user.thread);
            if let Some(tally) = process.and_then(|id| self.processes.get_mut(&id)) {
                tally.add_user(user);
            }
        }
    }

    pub fn definitions(&self) -> &Definitions {
        self.view.definitions()
    }

    pub fn traced(&self) -> impl Iterator<Item = (&Process, &Tally)> {
        let processes = &self.definitions().processes;
        self.processes.iter().filter_map(|(id, tally)| Some((processes.get(id)?, tally)))
    }

    fn find_workers(&mut self) {
        let own_pid = |process: &Process| {
            process.label(label::HOST_PID).map_or(process.pid.host.to_string(), String::from)
        };
        let traced = self.traced().map(|(it, _)| ((it.label(label::HOST), own_pid(it)), it.id));
        let by_host_and_pid: BTreeMap<_, _> = traced.collect();
        let with_traced = |worker: &Process| {
            let place = (worker.label(label::HOST), worker.label(label::WORKER_OF)?.to_owned());
            Some((worker.id, *by_host_and_pid.get(&place)?))
        };
        let workers = self.definitions().processes.values().filter_map(with_traced).collect();
        self.workers = workers;
    }

    fn conclude_measurements(&mut self) {
        if self.inspection.is_some()
            && self.measurements.is_empty()
            && self.inspection_failure.is_none()
        {
            let warning = "no dispatch was looked into: none ran that the kernel filters choose";
            self.host.warnings.push(warning.into());
        }
        for (process, index) in &mut self.measurements {
            let tally = self.processes.entry(*process).or_default();
            // A sample may come before its dispatch, and needs its id.
            for chosen in index.chosen.values_mut().filter(|chosen| chosen.correlation == 0) {
                tally.last_correlation += 1;
                chosen.correlation = tally.last_correlation;
            }
            let cut = index.blobs.values().filter(|(whole, total)| whole < total).count();
            if cut > 0 {
                tally.warnings.push(format!(
                    "{cut} thread traces or code objects are cut short: pieces were lost"
                ));
            }
        }
    }

    fn observe(&mut self, event: &Event) {
        self.view.observe(event);
        self.links.observe(event, self.view.definitions());
        match self.view.entry(event) {
            Entry::Start(start) => {
                self.end = start.time;
                self.is_cut_short = true;
            }
            Entry::End(time) => {
                self.end = time;
                self.is_cut_short = false;
            }
            Entry::Process(process)
                if process.is_worker() || self.processes.contains_key(&process.id) => {}
            Entry::Process(process) => {
                self.processes.insert(process.id, Tally::default());
                *self.children.entry(process.parent.host).or_default() += 1;
            }
            Entry::Exit(exit) => {
                self.processes.entry(exit.process).or_default().ended = Some(exit.time);
                self.may_have_crash |= exit.crash_signal().is_some();
            }
            Entry::Activity(activity) => {
                self.processes.entry(activity.process.id).or_default().add_activity(&activity);
                if self.is_cut_short {
                    let reached =
                        activity.origin().map_or(activity.span.end(), |origin| origin.submitted);
                    self.end = self.end.max(reached);
                }
                if let Detail::Kernel(dispatch) = activity.detail
                    && let Some(index) = self.measurements.get_mut(&activity.process.id)
                {
                    index.observe_dispatch(dispatch, self.view.definitions());
                }
            }
            Entry::Remark(remark) => {
                match remark.process {
                    Some(process) => self.processes.entry(process).or_default().add_remark(&remark),
                    None => self.host.add_remark(&remark),
                }
                self.has_periods |=
                    matches!(remark.subject, Subject::Gap(GapReason::OutsidePeriod));
                if let Subject::Gap(GapReason::InspectionFailed { reason }) = remark.subject {
                    self.inspection_failure.get_or_insert(reason.clone());
                }
            }
            Entry::Inspection(inspection) => self.inspection = Some(inspection.clone()),
            Entry::Measurement(measurement) => {
                self.measurements
                    .entry(measurement.process)
                    .or_default()
                    .observe(&measurement.content);
            }
            Entry::Incident(incident) => {
                self.processes.entry(incident.process).or_default().incidents += 1;
                self.may_have_crash |=
                    matches!(incident.what, Happening::Fault(_) | Happening::OutOfMemory(_));
            }
            Entry::Cpu(_) | Entry::GpuState(_) | Entry::Nothing => {}
        }
    }
}
