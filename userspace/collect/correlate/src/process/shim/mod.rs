//! A process's shim, and its batches. Any process can send any bytes, and they affect it alone.
//!
//! - `state`: what the batches' headers say.
//! - `messages` and `measurements`: the events that come of the rest.
//! - `driver`: the driver's events, from its `driver_lines`.
//! - `untimed`: the time between its windows.

mod driver;
mod driver_lines;
mod measurements;
mod messages;
mod state;
mod untimed;

use rocprof_bpf_model::{AgentId, GapReason, Process, Span, Time};
use rocprof_bpf_records::shim::{self, BatchHeader, Message, Prefix, Serial};
use rustc_hash::FxHashMap;

use crate::{
    bytes::split,
    process::troubles::Troubles,
    source::{Request, Source},
};
use driver::DriverEvents;
use measurements::Measurements;
pub use messages::Receiver;
pub use state::ShimState;
use untimed::Untimed;

/// A process cannot make the collector remember the waits of more queues than this.
const MAX_WAITING_QUEUE: u64 = 1 << 16;

#[derive(Default)]
pub struct Shim {
    pub state: ShimState,
    pub driver_events: DriverEvents,
    pub troubles: Troubles,
    pub untimed: Untimed,
    /// Of its latest batch.
    serial: Option<Serial>,
    /// The bytes that the process holds on each agent.
    memory: FxHashMap<AgentId, u64>,
    measurements: Measurements,
    /// By queue: until when it is known to have run none of its unfinished kernels.
    pub queue_waits: FxHashMap<u32, Time>,
}

fn serial_of(batch: &[u8]) -> Option<Serial> {
    let (_, messages) = split::<BatchHeader>(batch)?;
    let (prefix, first) = split::<Prefix>(messages)?;
    let (serial, _) = split(first)?;
    (prefix.kind == Serial::KIND).then_some(serial)
}

fn why_it_cannot_inspect(state: u8) -> &'static str {
    match state {
        shim::state::STOOD_DOWN => "another tool has taken its queues over",
        _ => "its ROCm has an unknown HSA table",
    }
}

impl Shim {
    pub fn memory(&self) -> impl Iterator<Item = (AgentId, u64)> {
        self.memory.iter().map(|(agent, bytes)| (*agent, *bytes))
    }

    /// The program has ended. What its shim had recorded and not sent is read where it lies.
    pub fn recover_unsent(
        &mut self,
        process: &Process,
        source: &mut impl Source,
        receiver: &mut Receiver<'_>,
    ) {
        // A stream is named for the time when it began.
        let began_before_end =
            |serial: Serial| receiver.timeline.host_time(serial.stream) < receiver.arrived;
        let has_ended = |batch: &[u8]| serial_of(batch).is_none_or(began_before_end);
        let Some(batch) = source.unsent_batch(process.pid.host, has_ended) else { return };
        let Some(serial) = serial_of(&batch) else { return };
        // The process may have died between sending a batch and clearing it.
        if self.serial != Some(serial) {
            self.read_batch(&batch, process, receiver);
        }
        self.state.note_all_reported();
    }

    pub fn read_batch(&mut self, batch: &[u8], process: &Process, receiver: &mut Receiver<'_>) {
        let Some((header, messages)) = split::<BatchHeader>(batch) else { return };
        let arrived = receiver.arrived;
        let inspects = receiver.output.plan.is_some();
        if header.state == shim::state::FINDINGS {
            if inspects
                && let Some((piece, bytes)) =
                    split::<Prefix>(messages).and_then(|(_, body)| split(body))
            {
                self.measurements.add_piece(process.pid.host, &piece, bytes, receiver);
            }
            return;
        }
        self.state.note_header(
            &header,
            arrived,
            &mut receiver.timeline.shortfalls,
            receiver.output,
        );
        if header.version > shim::VERSION {
            return self.state.advance_to(arrived);
        }
        if inspects && self.state.is_blind() {
            measurements::note_failure(
                process.pid.host,
                why_it_cannot_inspect(header.state),
                receiver,
            );
        }
        if header.lost > 0 && receiver.output.is_within_trace(arrived) {
            receiver.timeline.shortfalls.lose_activities(header.lost.min(u32::MAX.into()), arrived);
        }
        self.state.advance_to(receiver.timeline.host_time(header.watermark).min(arrived));
        self.read_messages(messages, process, receiver);
    }

    fn read_messages(
        &mut self,
        mut messages: &[u8],
        process: &Process,
        receiver: &mut Receiver<'_>,
    ) {
        let known_names = receiver.timeline.names.count();
        while let Some((prefix, after_prefix)) = split::<Prefix>(messages)
            && let Some((body, rest)) = after_prefix.split_at_checked(prefix.length.into())
        {
            self.read_message(prefix.kind, body, process, receiver);
            messages = rest;
        }
        if known_names != receiver.timeline.names.count() {
            receiver.timeline.retry_names(receiver.output);
        }
    }

    fn dispatch(&mut self, message: &shim::Dispatch, rest: &[u8], receiver: &mut Receiver<'_>) {
        let copy = split::<shim::KernelCopy>(rest).map(|(copy, _)| copy);
        let Some(dispatch) = receiver.dispatch_of(message, copy.as_ref()) else { return };
        if message.is_chosen != 0 && receiver.output.plan.is_some() {
            self.measurements.note_chosen(message.id, &dispatch, receiver);
        }
        receiver.submit_dispatch(dispatch, message, copy.as_ref());
    }

    /// One that is too short for its kind, or of a kind that is not known, is passed over.
    fn read_message(
        &mut self,
        kind: u16,
        body: &[u8],
        process: &Process,
        receiver: &mut Receiver<'_>,
    ) {
        let Receiver { timeline, output, arrived } = receiver;
        match kind {
            shim::Agent::KIND if let Some((agent, _)) = split(body) => {
                timeline.names.define_agent(&agent, output)
            }
            shim::Kernel::KIND if let Some((kernel, name)) = split(body) => {
                timeline.names.define_kernel(process.id, &kernel, name, output);
            }
            shim::KernelCode::KIND if let Some((code, uri)) = split(body) => {
                timeline.names.note_code(&code, uri)
            }
            // A hook that records them is believed, though another collector may have asked the shim too.
            shim::Operator::KIND
                if let Some((shim::Operator { time, tid, .. }, record)) = split(body)
                    && output.wants_operators()
                    && !timeline.operators.are_among_calls =>
            {
                timeline.operator_record(
                    tid,
                    timeline.host_time(time).min(*arrived),
                    record,
                    output,
                )
            }
            shim::Barrier::KIND if let Some((barrier, _)) = split(body) => {
                timeline.submit_barrier(&barrier, *arrived, output)
            }
            shim::Dispatch::KIND if let Some((dispatch, rest)) = split(body) => {
                self.dispatch(&dispatch, rest, receiver)
            }
            shim::Copy::KIND if let Some((copy, _)) = split(body) => receiver.copy(&copy),
            shim::Completed::KIND if let Some((completed, _)) = split(body) => {
                receiver.completed(&completed)
            }
            shim::Memory::KIND if let Some((memory, _)) = split(body) => receiver.memory(&memory),
            shim::Scratch::KIND if let Some((scratch, _)) = split(body) => {
                receiver.scratch(&scratch)
            }
            shim::QueueWait::KIND
                if let Some((shim::QueueWait { until, queue }, _)) = split(body)
                    && queue < MAX_WAITING_QUEUE =>
            {
                self.queue_waits.insert(queue as u32, timeline.host_time(until));
            }
            shim::Untimed::KIND if let Some((message, _)) = split::<shim::Untimed>(body) => {
                let [since, until] = [message.since, message.until]
                    .map(|time| timeline.host_time(time).min(*arrived));
                let gpu = timeline.names.agent(message.agent);
                let over = self.untimed.add(&message, Span::between(since, until), gpu);
                over.inspect(|span| output.gap(Some(process.id), *span, GapReason::BetweenWindows));
                // The calls that submitted it may be in the trace.
                timeline.shortfalls.matches.excuse_until(until);
            }
            shim::Holding::KIND if let Some((shim::Holding { agent, bytes }, _)) = split(body) => {
                self.memory.extend(timeline.names.agent(agent as u32).map(|agent| (agent, bytes)));
            }
            shim::Joined::KIND if let Some((shim::Joined { time }, _)) = split(body) => {
                let before = Span::between(process.started, timeline.host_time(time).min(*arrived));
                self.state.note_joined(before.end(), &mut timeline.shortfalls);
                output.gap(Some(process.id), before, GapReason::BeforeInjection);
            }
            shim::Trouble::KIND if let Some((trouble, _)) = split(body) => {
                receiver
                    .trouble_of(&trouble)
                    .into_iter()
                    .for_each(|trouble| self.troubles.add(trouble));
            }
            shim::Suspect::KIND if let Some((shim::Suspect { id }, _)) = split(body) => {
                if let Some(trouble) = self.troubles.latest() {
                    trouble.suspects.push(timeline.number_of_unfinished(id));
                }
            }
            shim::Block::KIND if let Some((block, _)) = split(body) => {
                if let Some(trouble) = self.troubles.latest() {
                    trouble.blocks.push(receiver.block_of(&block));
                }
            }
            shim::DriverText::KIND if let Some((head, text)) = split(body) => {
                self.driver_events.read(&head, text, receiver)
            }
            shim::DriverStatus::KIND
                if let Some((shim::DriverStatus { error }, _)) = split(body) =>
            {
                timeline.shortfalls.driver_error = error;
            }
            Serial::KIND if let Some((serial, _)) = split(body) => {
                if self.serial.is_none() {
                    output.requests.push(Request::HoldUnsentBatch { pid: process.pid.host });
                }
                if self
                    .serial
                    .replace(serial)
                    .is_some_and(|last| last.number.wrapping_add(1) != serial.number)
                {
                    timeline.note_missed_batch(*arrived, output);
                }
            }
            _ => {}
        }
    }
}
