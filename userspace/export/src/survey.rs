//! A first reading of a recording: its definitions, its totals, and what it lacks.

use std::{collections::BTreeMap, io::Read};

use rocprof_bpf_model::{
    Definitions, Ending, Event, GapReason, Inspection, Level, ProcessId, ThreadId, Time, Timing,
    recording::{ReadError, Reader},
};

use crate::inspect::Index;

/// Of each process, and of the host. The rest are on the timeline.
const MAX_WARNINGS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub calls: u64,
    pub markers: u64,
    pub kernels: u64,
    pub copies: u64,
    pub memory_events: u64,
    pub lost: u64,
    pub unfinished_calls: u64,
    pub unfinished_on_gpu: u64,
    /// Kernels and copies that ended, but have no GPU times.
    pub untimed: u64,
    pub level: Option<Level>,
    /// The distinct reasons for gaps that nobody asked for.
    pub warnings: Vec<String>,
    pub ended: Option<Time>,
    pub last_correlation: u64,
}

impl Tally {
    pub fn records(&self) -> u64 {
        self.calls + self.markers + self.kernels + self.copies + self.memory_events
    }

    fn count_timing(&mut self, timing: Timing) {
        self.unfinished_on_gpu += u64::from(matches!(timing, Timing::Unfinished(_)));
        self.untimed += u64::from(matches!(timing, Timing::Untimed(_)));
    }
}

#[derive(Debug, Default)]
pub struct Survey {
    pub definitions: Definitions,
    pub processes: BTreeMap<ProcessId, Tally>,
    /// How many traced processes each parent has, by its id on the host.
    pub children: BTreeMap<u32, usize>,
    /// What is not any one process's.
    pub host: Tally,
    /// The end of the trace, or of the last event in a recording that was cut short.
    pub end: Time,
    pub is_cut_short: bool,
    pub inspection: Option<Inspection>,
    pub findings: BTreeMap<ProcessId, Index>,
    /// The first reason why a process's dispatches could not be looked into.
    pub inspection_failure: Option<String>,
}

impl Survey {
    pub fn of(recording: impl Read) -> Result<Self, ReadError> {
        let mut survey = Self { is_cut_short: true, ..Self::default() };
        for event in Reader::new(recording)? {
            survey.observe(&event?);
        }
        survey.conclude_findings();
        Ok(survey)
    }

    fn conclude_findings(&mut self) {
        if self.inspection.is_some()
            && self.findings.is_empty()
            && self.inspection_failure.is_none()
        {
            self.host.warnings.push(
                "no dispatch was looked into: none ran that the kernel filters choose".into(),
            );
        }
        for (process, index) in &mut self.findings {
            let tally = self.processes.entry(*process).or_default();
            // A sample may come before its dispatch, and needs its id.
            for chosen in index.chosen.values_mut().filter(|it| it.correlation == 0) {
                tally.last_correlation += 1;
                chosen.correlation = tally.last_correlation;
            }
            let cut = index.blobs.values().filter(|(whole, total)| whole < total).count();
            tally.warnings.extend((cut > 0).then(|| {
                format!("{cut} thread traces or code objects are cut short: pieces were lost")
            }));
        }
    }

    fn tally(&mut self, process: Option<ProcessId>) -> &mut Tally {
        process.map_or(&mut self.host, |process| self.processes.entry(process).or_default())
    }

    fn tally_at(&mut self, thread: ThreadId, time: Time) -> &mut Tally {
        if self.is_cut_short {
            self.end = self.end.max(time);
        }
        self.tally(self.definitions.process_of(thread))
    }

    pub fn observe(&mut self, event: &Event) {
        self.definitions.observe(event);
        match event {
            Event::Start(start) => (self.end, self.is_cut_short) = (start.time, true),
            Event::End(time) => (self.end, self.is_cut_short) = (*time, false),
            Event::Process(process) if !self.processes.contains_key(&process.id) => {
                self.processes.insert(process.id, Tally::default());
                *self.children.entry(process.parent.host).or_default() += 1;
            }
            Event::Call(call) => {
                let tally = self.tally_at(call.thread, call.span.end());
                tally.calls += 1;
                tally.unfinished_calls += u64::from(call.ending == Ending::Unfinished);
                tally.last_correlation = tally.last_correlation.max(call.correlation.0);
            }
            Event::Marker(marker) => {
                let tally = self.tally_at(marker.thread, marker.span.end());
                tally.markers += 1;
                tally.last_correlation = tally.last_correlation.max(marker.correlation.0);
            }
            Event::Coverage(coverage) => {
                self.tally(Some(coverage.process)).level = Some(coverage.level)
            }
            Event::Inspection(inspection) => self.inspection = Some(inspection.clone()),
            Event::Finding(it) => self.findings.entry(it.process).or_default().observe(&it.content),
            Event::Gap(gap) if !gap.reason.is_intended() => {
                if let GapReason::InspectionFailed { reason } = &gap.reason {
                    self.inspection_failure.get_or_insert(reason.clone());
                }
                let (text, warnings) =
                    (gap.reason.to_string(), &mut self.tally(gap.process).warnings);
                if warnings.len() < MAX_WARNINGS && !warnings.contains(&text) {
                    warnings.push(text);
                }
            }
            Event::Dispatch(dispatch) if self.inspection.is_some() => {
                let index = self
                    .definitions
                    .process_of(dispatch.origin.thread)
                    .and_then(|it| self.findings.get_mut(&it));
                index
                    .into_iter()
                    .for_each(|index| index.observe_dispatch(dispatch, &self.definitions));
            }
            Event::Loss(loss) => {
                let tally = self.tally(loss.process);
                tally.lost = tally.lost.saturating_add(loss.calls).saturating_add(loss.activities);
            }
            Event::ProcessEnd(end) => self.tally(Some(end.process)).ended = Some(end.time),
            _ => {}
        }
        if let Some(origin) = event.origin() {
            let tally = self.tally_at(origin.thread, origin.submitted);
            match event {
                Event::Dispatch(dispatch) => {
                    match dispatch.copy {
                        Some(_) => tally.copies += 1,
                        None => tally.kernels += 1,
                    }
                    tally.count_timing(dispatch.timing);
                }
                Event::Copy(copy) => {
                    tally.copies += 1;
                    tally.count_timing(copy.timing);
                }
                _ => tally.memory_events += 1,
            }
        }
    }
}
