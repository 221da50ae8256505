//! What HIP reports through the shim of release 0.1.0, which may still be in a running job. It does
//! so only when it next waits for the GPU, so each submitting call stays open until then.

use std::collections::VecDeque;

use rocprof_bpf_model::{
    Call, Direction, Dispatch, Domain, Event, MemoryCopy, Origin, Span, Time, Timing,
};
use rocprof_bpf_records::shim::{Reported, UNKNOWN_AGENT, copy_command};
use rocprof_bpf_symbols::actions::Action;
use rustc_hash::FxHashMap;

use super::messages::{Receiver, timing_of};
use crate::{
    function::TracedFunction,
    output::Output,
    process::timeline::{References, Submitter, Timeline},
};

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

impl Awaited {
    fn new(key: u64, action: Action, call: &Call, function: &TracedFunction) -> Self {
        let word = |name| call.word(function.signature.word_of(&[name])?);
        let by_kind = word("kind").and_then(|kind| DIRECTIONS.get(kind as u32 as usize));
        let by_name = DIRECTIONS.iter().find(|(name, _)| function.definition.name.contains(name));
        let direction = by_kind.or(by_name).map_or(Direction::Unknown, |(_, direction)| *direction);
        let bytes = word("sizeBytes");
        let is_unreported = match action {
            Action::Copy => direction != Direction::HostToHost && bytes != Some(0),
            _ => action == Action::LaunchUndescribed,
        };
        let addresses = ["src", "dst"].map(|name| word(name).unwrap_or(0));
        Self { call: call.span, key, action, direction, addresses, bytes, is_unreported }
    }
}

#[derive(Default)]
struct ThreadReports {
    /// Oldest first.
    awaited: VecDeque<Awaited>,
    /// Calls that ended by then have been written as they were.
    given_up: Time,
    /// They came before the record of their call, at these times.
    early: VecDeque<(Time, Reported)>,
}

fn copy_of(report: &Reported, origin: Origin, timing: Timing, call: Option<Awaited>) -> MemoryCopy {
    let direction = match report.copy_command {
        copy_command::READ | copy_command::READ_RECTANGLE => Direction::DeviceToHost,
        copy_command::WRITE | copy_command::WRITE_RECTANGLE => Direction::HostToDevice,
        _ => call.map_or(Direction::Unknown, |call| call.direction),
    };
    let [source_address, destination_address] = call.map_or([0; 2], |call| call.addresses);
    // HIP 6.3 reports a wrong size for a copy from pinned memory.
    let bytes = call.and_then(|call| call.bytes).unwrap_or(report.bytes);
    MemoryCopy {
        origin,
        timing,
        direction,
        source: None,
        destination: None,
        source_address,
        destination_address,
        bytes,
    }
}

/// Makes an event of a report. `call` is the one that submitted the work.
fn place(
    report: &Reported,
    call: Option<Awaited>,
    Receiver { timeline, output, arrived }: Receiver<'_>,
) {
    let is_kernel = report.copy_command == 0;
    let from = timeline.submitter(report.origin, arrived);
    let domain = if is_kernel { Domain::Kernel } else { Domain::Copy };
    let Some(fresh) = timeline.origin(domain, from, output) else { return };
    let launch = call.filter(|call| is_kernel && matches!(call.action, Action::Launch(_)));
    let (mut dispatch, replaced) = match call.and_then(|call| timeline.open_dispatch(call.key)) {
        Some(stand_in) if launch.is_some() => (stand_in.clone(), launch),
        // The call's one arrow goes to the first of what it submitted.
        Some(stand_in) => {
            let origin = Origin { flow: stand_in.origin.flow.take(), ..stand_in.origin.clone() };
            (Dispatch::new(origin, stand_in.timing), None)
        }
        None => (Dispatch::new(fresh, Timing::Unfinished(arrived)), None),
    };
    dispatch.timing = timing_of(report.start, report.end, arrived).after(dispatch.origin.submitted);
    let mut references =
        References { kernel: report.kernel, agent: report.agent, ..References::NONE };
    let event = if is_kernel {
        if replaced.is_none() {
            dispatch.number = timeline.shortfalls.next_dispatch();
        }
        Event::Dispatch(Dispatch { queue: report.queue, ..dispatch })
    } else {
        let copy = copy_of(report, dispatch.origin, dispatch.timing, call);
        references.ends = match copy.direction {
            Direction::DeviceToHost => [report.agent, UNKNOWN_AGENT],
            _ => [UNKNOWN_AGENT, report.agent],
        };
        Event::Copy(copy)
    };
    match replaced {
        Some(launch) => timeline.conclude(launch.key, Some((event, references)), output),
        None => timeline.submit(
            event,
            references,
            None,
            Submitter { is_certain: false, ..from },
            output,
        ),
    }
}

impl ThreadReports {
    /// A launch describes its kernel. Any other call is only counted, if it is still unreported.
    fn give_up_on_oldest(&mut self, timeline: &mut Timeline, output: &mut Output) {
        let Some(oldest) = self.awaited.pop_front() else { return };
        self.given_up = oldest.call.end();
        match oldest.action {
            Action::Launch(_) => timeline.conclude(oldest.key, None, output),
            _ => timeline.forget(oldest.key),
        }
    }

    /// Places each report whose call has arrived, or never will.
    fn place_early(&mut self, tid: u32, now: Time, timeline: &mut Timeline, output: &mut Output) {
        let settled = timeline.thread_mut(tid).map_or(now, |thread| thread.settled());
        while let Some(&(arrived, report)) = self.early.front() {
            let submitted = timeline.host_time(report.origin.time);
            if submitted > settled && now.since(arrived) < LONGEST_WAIT_NS {
                return;
            }
            self.early.pop_front();
            let first_to_end_later =
                self.awaited.partition_point(|awaited| awaited.call.end() < submitted);
            let mut call = self
                .awaited
                .get_mut(first_to_end_later)
                .filter(|awaited| awaited.call.contains(submitted));
            if let Some(call) = &mut call
                && std::mem::take(&mut call.is_unreported)
            {
                timeline.shortfalls.counts.unreported_calls -= 1;
            }
            if submitted > self.given_up {
                place(&report, call.copied(), Receiver { timeline, output, arrived });
            }
        }
    }
}

/// By thread.
#[derive(Default)]
pub struct HipReports(FxHashMap<u32, ThreadReports>);

impl HipReports {
    pub fn has_early(&self, tid: u32) -> bool {
        self.0.get(&tid).is_some_and(|reports| !reports.early.is_empty())
    }

    pub fn needs_thread(&self, tid: u32) -> bool {
        self.0.contains_key(&tid)
    }

    /// `key` is of the open activity that stands for the call until then.
    pub fn await_for(
        &mut self,
        tid: u32,
        key: u64,
        call: &Call,
        function: &TracedFunction,
        timeline: &mut Timeline,
        output: &mut Output,
    ) {
        let Some(action) = function.signature.action else { return };
        let awaited = Awaited::new(key, action, call, function);
        timeline.shortfalls.counts.unreported_calls += u64::from(awaited.is_unreported);
        let reports = self.0.entry(tid).or_default();
        reports.awaited.push_back(awaited);
        if timeline.open_count() > MAX_AWAITED || reports.awaited.len() > MAX_AWAITED {
            reports.give_up_on_oldest(timeline, output);
        }
    }

    pub fn add(
        &mut self,
        report: Reported,
        Receiver { timeline, output, arrived }: &mut Receiver<'_>,
    ) {
        let tid = report.origin.tid;
        if timeline.thread_named(tid, output).is_none() {
            return timeline.shortfalls.lose_activities(1, *arrived);
        }
        let reports = self.0.entry(tid).or_default();
        if reports.early.len() >= MAX_AWAITED {
            return timeline.shortfalls.lose_activities(1, *arrived);
        }
        reports.early.push_back((*arrived, report));
        reports.place_early(tid, *arrived, timeline, output);
    }

    pub fn tick(&mut self, now: Time, timeline: &mut Timeline, output: &mut Output) {
        for (tid, reports) in &mut self.0 {
            reports.place_early(*tid, now, timeline, output);
        }
        self.0.retain(|_, reports| {
            !reports.awaited.is_empty() || !reports.early.is_empty() || reports.given_up > Time(0)
        });
    }

    pub fn finish(&mut self, timeline: &mut Timeline, output: &mut Output) {
        for (tid, mut reports) in self.0.drain() {
            reports.place_early(tid, Time(u64::MAX), timeline, output);
            while !reports.awaited.is_empty() {
                reports.give_up_on_oldest(timeline, output);
            }
        }
    }
}
