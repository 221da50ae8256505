//! What HIP reports through the shim of release 0.1.0, which may still be in a running job. It does
//! so only when it next waits for the GPU, so each submitting call stays open until then.

use std::collections::VecDeque;

use rocprof_bpf_model::{
    Call, Direction, Dispatch, Domain, Event, MemoryCopy, Origin, Span, Time, Timing,
};
use rocprof_bpf_records::shim::{self, Reported, UNKNOWN_AGENT, copy_command};
use rocprof_bpf_symbols::actions::Action;

use super::{
    activities::Names, batches::timing_of, launches::blank_dispatch, output::Output,
    process::ProcessTrace,
};
use crate::attach::functions::Traced;

const MAX_AWAITED: usize = 1 << 16;
const LONGEST_WAIT_NS: u64 = 5_000_000_000;
/// By `hipMemcpyKind`, with how the names of functions spell each.
const DIRECTIONS: [(&str, Direction); 4] = [
    ("HtoH", Direction::HostToHost),
    ("HtoD", Direction::HostToDevice),
    ("DtoH", Direction::DeviceToHost),
    ("DtoD", Direction::DeviceToDevice),
];

#[derive(Clone, Copy)]
struct Awaited {
    call: Span,
    /// Of the activity that stands for the call.
    key: u64,
    action: Action,
    direction: Direction,
    /// Source and destination.
    addresses: [u64; 2],
    bytes: Option<u64>,
    /// Nothing but a report can say what it submitted, and none has come.
    is_unreported: bool,
}

#[derive(Default)]
pub struct ThreadReports {
    /// Oldest first.
    awaited: VecDeque<Awaited>,
    /// Calls that ended by then have been written as they were.
    given_up: Time,
    /// They came before the record of their call.
    early: VecDeque<(Time, Reported)>,
}

impl ThreadReports {
    pub fn has_early(&self) -> bool {
        !self.early.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.awaited.is_empty() && self.early.is_empty()
    }
}

fn copy_of(report: &Reported, origin: Origin, timing: Timing, call: Option<Awaited>) -> MemoryCopy {
    let direction = match report.copy_command {
        copy_command::READ | copy_command::READ_RECTANGLE => Direction::DeviceToHost,
        copy_command::WRITE | copy_command::WRITE_RECTANGLE => Direction::HostToDevice,
        _ => call.map_or(Direction::Unknown, |call| call.direction),
    };
    let [source_address, destination_address] = call.map_or([0; 2], |call| call.addresses);
    // HIP 6.3 reports a wrong size for a copy from pinned memory.
    let (source, destination, bytes) =
        (None, None, call.and_then(|call| call.bytes).unwrap_or(report.bytes));
    MemoryCopy {
        origin,
        timing,
        direction,
        source,
        destination,
        source_address,
        destination_address,
        bytes,
    }
}

impl ProcessTrace {
    pub fn await_reports(
        &mut self,
        stand_in: Dispatch,
        from: shim::Origin,
        call: &Call,
        function: &Traced,
        output: &mut Output,
    ) -> Option<()> {
        let word = |name| call.arguments.get(function.signature.word_of(&[name])?).copied();
        let by_kind = word("kind").and_then(|kind| DIRECTIONS.get(kind as u32 as usize));
        let by_name = DIRECTIONS.iter().find(|(name, _)| function.definition.name.contains(name));
        let direction = by_kind.or(by_name).map_or(Direction::Unknown, |(_, direction)| *direction);
        let addresses = ["src", "dst"].map(|name| word(name).unwrap_or(0));
        let bytes = word("sizeBytes");
        let key = self.open_activity(Event::Dispatch(stand_in), Names::NONE, from, output)?;
        let action = function.signature.action?;
        let reports = &mut self.threads.get_mut(&from.tid)?.reports;
        let is_unreported = match action {
            Action::Copy => direction != Direction::HostToHost && bytes != Some(0),
            _ => action == Action::LaunchUndescribed,
        };
        self.launches_seen.unreported += u64::from(is_unreported);
        reports.awaited.push_back(Awaited {
            call: call.span,
            key,
            action,
            direction,
            addresses,
            bytes,
            is_unreported,
        });
        if self.activities.open_count() > MAX_AWAITED || reports.awaited.len() > MAX_AWAITED {
            self.give_up_on_oldest(from.tid, output);
        }
        Some(())
    }

    /// A launch describes its kernel. Any other call is only counted, if it is still unreported.
    fn give_up_on_oldest(&mut self, tid: u32, output: &mut Output) -> Option<()> {
        let reports = &mut self.threads.get_mut(&tid)?.reports;
        let Awaited { call, key, action, .. } = reports.awaited.pop_front()?;
        reports.given_up = call.end();
        match action {
            Action::Launch(_) => _ = self.activities.replace(key, None, &self.shim, output),
            _ => self.activities.forget(key),
        }
        Some(())
    }

    pub fn reported(&mut self, report: Reported, time: Time, output: &mut Output) -> Option<()> {
        let early = &mut self.thread_named(report.origin.tid, output)?.reports.early;
        if early.len() >= MAX_AWAITED {
            self.lose_activities(1, time, output);
            return None;
        }
        early.push_back((time, report));
        self.match_reports(report.origin.tid, time, output)
    }

    pub fn match_reports(&mut self, tid: u32, now: Time, output: &mut Output) -> Option<()> {
        loop {
            let (arrived, report) = *self.threads.get(&tid)?.reports.early.front()?;
            let submitted = self.host_time(report.origin.time);
            let thread = self.threads.get_mut(&tid)?;
            let reports = &mut thread.reports;
            let later = reports.awaited.partition_point(|it| it.call.end() < submitted);
            if submitted > thread.settled && now.since(arrived) < LONGEST_WAIT_NS {
                return None;
            }
            reports.early.pop_front();
            let call = reports.awaited.get_mut(later).filter(|it| it.call.contains(submitted));
            let call = call.map(|it| {
                self.launches_seen.unreported -= u64::from(std::mem::take(&mut it.is_unreported));
                *it
            });
            if submitted > reports.given_up {
                self.place_report(report, call, arrived, output);
            }
        }
    }

    fn place_report(
        &mut self,
        report: Reported,
        call: Option<Awaited>,
        time: Time,
        output: &mut Output,
    ) -> Option<()> {
        let is_kernel = report.copy_command == 0;
        let fresh = self.origin(
            if is_kernel { Domain::Kernel } else { Domain::Copy },
            report.origin,
            time,
            output,
        )?;
        let stand_in = call.and_then(|call| self.activities.dispatch_mut(call.key));
        let is_the_launch =
            is_kernel && call.is_some_and(|it| matches!(it.action, Action::Launch(_)));
        let (mut dispatch, replaces) = match stand_in {
            Some(launch) if is_the_launch => (launch.clone(), call),
            // The call's one arrow goes to the first of what it submitted.
            Some(other) => {
                let origin = Origin { flow: other.origin.flow.take(), ..other.origin.clone() };
                (blank_dispatch(origin, other.timing), None)
            }
            None => (blank_dispatch(fresh, Timing::Unfinished(time)), None),
        };
        dispatch.timing =
            timing_of(report.start, report.end, time).after(dispatch.origin.submitted);
        let (event, ends) = if is_kernel {
            self.dispatches += u64::from(replaces.is_none());
            dispatch.number = if replaces.is_some() { dispatch.number } else { self.dispatches };
            (Event::Dispatch(Dispatch { queue: report.queue, ..dispatch }), Names::NONE.ends)
        } else {
            let copy = copy_of(&report, dispatch.origin, dispatch.timing, call);
            let agents = match copy.direction {
                Direction::DeviceToHost => [report.agent, UNKNOWN_AGENT],
                _ => [UNKNOWN_AGENT, report.agent],
            };
            (Event::Copy(copy), agents)
        };
        let names = Names { kernel: report.kernel, agent: report.agent, ends };
        match replaces {
            Some(call) => {
                self.activities.replace(call.key, Some((event, names)), &self.shim, output)
            }
            None => self
                .submit(event, names, None, shim::Origin { is_certain: 0, ..report.origin }, output)
                .map(drop),
        }
    }

    pub fn tick_reports(&mut self, now: Time, output: &mut Output) {
        let is_waiting = |(tid, thread): (&u32, &super::process::ThreadTrace)| {
            (!thread.reports.is_empty()).then_some(*tid)
        };
        for tid in self.threads.iter().filter_map(is_waiting).collect::<Vec<_>>() {
            self.match_reports(tid, now, output);
            while now == Time(u64::MAX) && self.give_up_on_oldest(tid, output).is_some() {}
        }
    }
}
