//! One process, from first sight to its end. It hands each record to the part that it is for.
//!
//! - `calls`: where each call goes. `operators`: PyTorch's, and what stands in for them.
//! - `timeline`: threads, and the joining of calls with what they submitted.
//! - `shim`: the shim's batches. `launches`: kernels without the shim.
//! - `captures`: what goes into a graph, and `replays`: what comes out.
//! - `matches`: whether calls led to the work that they should.
//! - `markers`: ROCTx. `openmp`: OpenMP's regions. `streams` and `graphs`: HIP's.
//! - `coverage`: what is missing, and why. `status`: what is open just now.
//! - `troubles`: faults and failed allocations, with the `ledger` of its memory.
//! - `earlier`: kernels that were running before the trace began.

mod calls;
mod captures;
mod coverage;
mod earlier;
mod graphs;
mod launches;
mod ledger;
mod markers;
mod matches;
mod openmp;
mod operators;
mod replays;
mod shim;
mod status;
mod streams;
mod timeline;
mod troubles;

use rocprof_bpf_model::{
    Event, FunctionId, GapReason, Process, ProcessEnd, ProcessId, Span, SystemId, Thread, ThreadId,
    Time,
};
use rocprof_bpf_records::regions::Regions;
use rocprof_bpf_records::{
    maps::ThreadState,
    ring::{self, Ids, Losses, ThreadExit, ThreadSeen, bytes_flag},
};
use rocprof_bpf_symbols::catalogue::{Role, Signature};
use rustc_hash::FxHashMap;

use crate::{
    budget::{Budget, Spending},
    bytes::text_of,
    function::TracedFunction,
    output::Output,
    source::{Description, Request, ShimKind, Source},
};
use captures::Captures;
pub use earlier::EarlierKernel;
use earlier::EarlierKernels;
use graphs::Graphs;
use launches::Launches;
use markers::{Markers, Text};
use openmp::OpenMp;
pub use operators::Called;
use operators::{Gemms, Tensors};
use shim::{Receiver, Shim};
use streams::Streams;
use timeline::Timeline;

/// When each function's probe was last dropped.
type Drops = FxHashMap<FunctionId, Time>;

pub enum Fate {
    Ended { wait_status: Option<u16> },
    OutlivesTrace,
}

pub struct ProcessTrace {
    definition: Process,
    /// By which the source finds its state.
    key: u32,
    /// It has called `exec`, and has not been described since.
    has_new_program: bool,
    /// From the source's serial of each thread to the id that the process itself sees.
    tid_of_serial: FxHashMap<u32, u32>,
    /// By serial: the string argument of the call whose record comes next.
    texts: FxHashMap<u32, Text>,
    timeline: Timeline,
    shim: Shim,
    launches: Launches,
    captures: Captures,
    gemms: Gemms,
    tensors: Tensors,
    markers: Markers,
    openmp: OpenMp,
    streams: Streams,
    graphs: Graphs,
    drops: Drops,
    earlier_kernels: EarlierKernels,
}

pub fn system_id(ids: Ids) -> SystemId {
    SystemId { host: ids.outer, inner: ids.inner }
}

impl ProcessTrace {
    pub fn new(seen: &ThreadSeen, output: &mut Output) -> Self {
        let definition = Process {
            id: ProcessId(output.next_id()),
            pid: system_id(seen.pid),
            parent: system_id(seen.parent),
            started: Time(seen.process_start),
            ..Process::default()
        };
        let mut timeline = Timeline::new(definition.id, definition.pid.host);
        timeline.set_regions(output.regions, definition.started, output);
        let mut process = Self {
            definition,
            key: seen.process_key,
            has_new_program: true,
            tid_of_serial: FxHashMap::default(),
            texts: FxHashMap::default(),
            timeline,
            shim: Shim::default(),
            launches: Launches::default(),
            captures: Captures::default(),
            markers: Markers::default(),
            openmp: OpenMp::default(),
            streams: Streams::default(),
            graphs: Graphs::default(),
            drops: Drops::default(),
            gemms: Gemms::default(),
            tensors: Tensors::default(),
            earlier_kernels: EarlierKernels::default(),
        };
        output.dropped_actions.iter().for_each(|action| process.note_dropped_action(*action));
        process
    }

    pub fn id(&self) -> ProcessId {
        self.definition.id
    }

    pub fn pid(&self) -> u32 {
        self.definition.pid.host
    }

    pub fn definition(&self) -> &Process {
        &self.definition
    }

    pub fn is_paused_at(&self, time: Time) -> bool {
        self.timeline.is_paused_at(time)
    }

    /// The thread keeps its id for as long as `--cpu` follows it, even if it makes no call.
    pub fn follow_thread(
        &mut self,
        tid: SystemId,
        name: &str,
        output: &mut Output,
    ) -> Option<ThreadId> {
        let thread = self.timeline.thread_named(tid.inner, output)?;
        thread.follow(tid, name);
        Some(thread.id(output))
    }

    pub fn has_calls_of(&mut self, tid: SystemId) -> bool {
        self.timeline.thread_mut(tid.inner).is_some_and(|thread| thread.key().is_some())
    }

    pub fn unfollow_thread(&mut self, tid: SystemId) {
        if let Some(thread) = self.timeline.thread_mut(tid.inner) {
            thread.unfollow();
        }
    }

    pub fn key(&self) -> u32 {
        self.key
    }

    pub fn has_new_program(&self) -> bool {
        self.has_new_program
    }

    pub fn begin_program(
        &mut self,
        seen: &ThreadSeen,
        description: Description,
        output: &mut Output,
    ) {
        self.has_new_program = false;
        self.definition.uid = seen.uid;
        self.definition.name = text_of(&seen.process_name);
        self.definition.command = description.command;
        self.definition.keeps_whole_command = description.keeps_whole_command;
        self.definition.labels = description.labels;
        self.timeline.operators.are_awaited = description.needs_shim_for_operators;
        self.timeline.shortfalls.rocm = description.rocm;
        self.timeline.begin_program(&self.definition.name, description.clock_offset);
        self.shim.state.note_mapped(description.shim, &mut self.timeline.shortfalls);
        output.requests.push(Request::Mappings {
            pid: self.pid(),
            has_shim: self.shim.state.watches_queues(),
        });
        output.push(Event::Process(self.definition.clone()));
    }

    pub fn note_shim_mapped(&mut self, kind: ShimKind) {
        self.shim.state.note_mapped(Some(kind), &mut self.timeline.shortfalls);
    }

    pub fn note_remapped(&mut self) {
        self.launches.forget_handles();
    }

    /// With no span, it lasts as long as the process.
    pub fn add_gap(&mut self, span: Option<Span>, reason: GapReason, output: &mut Output) {
        span.inspect(|span| self.heed_gap(*span, &reason, output));
        self.timeline.shortfalls.add(span, reason, output);
    }

    /// The gap is its own, or the whole host's.
    pub fn heed_gap(&mut self, span: Span, reason: &GapReason, output: &mut Output) {
        if let GapReason::OverBudget { function, .. } = reason
            && Signature::of(function).role.is_some_and(Role::bounds_range)
        {
            self.markers.break_off(span.end(), &mut self.timeline, output);
        }
    }

    pub fn note_losses(&mut self, total: Losses, span: Span, output: &mut Output) {
        self.timeline.shortfalls.note_source_losses(total, span, output);
    }

    pub fn thread_seen(&mut self, seen: &ThreadSeen, output: &mut Output) {
        let tid = seen.tid.inner;
        self.timeline.make_room_for_thread();
        let Some(thread) = self.timeline.thread_named(tid, output) else { return };
        // The end of the id's last owner may be reported after this.
        if thread.key().is_some() {
            self.tid_of_serial.retain(|_, known| *known != tid);
        }
        let definition = Thread {
            tid: system_id(seen.tid),
            name: text_of(&seen.thread_name),
            ..*thread.definition()
        };
        thread.meet(definition, seen.thread_key);
        self.tid_of_serial.insert(seen.thread, tid);
        self.timeline.settle(tid, Time(seen.time), output);
    }

    pub fn thread_exit(&mut self, exit: &ThreadExit, output: &mut Output) {
        self.texts.remove(&exit.thread);
        let Some(tid) = self.tid_of_serial.remove(&exit.thread) else { return };
        self.openmp.abandon(tid, Time(exit.time), output);
        if let Some(thread) = self.timeline.thread_mut(tid) {
            self.streams.forget_thread(thread.definition().id);
            thread.end(text_of(&exit.thread_name), Time(exit.time), output);
        }
        self.timeline.end_operators_of(tid, Time(exit.time), output);
        self.timeline.settle(tid, Time(exit.time), output);
    }

    pub fn text(&mut self, header: &ring::Bytes, bytes: &[u8]) {
        self.texts.insert(
            header.thread,
            Text::new((header.flags & bytes_flag::UNREADABLE == 0).then_some(bytes)),
        );
    }

    /// From the hook, which sends none unless they are wanted.
    #[inline]
    pub fn operator_record(&mut self, header: &ring::Bytes, record: &[u8], output: &mut Output) {
        let Some(&tid) = self.tid_of_serial.get(&header.thread) else { return };
        let time = Time(header.time);
        if header.flags & bytes_flag::AFTER_LOSS != 0 {
            self.note_lost_record(tid, time, output);
        }
        self.timeline.operators.are_among_calls = true;
        self.timeline.operators.since.get_or_insert(time);
        self.timeline.operator_record(tid, time, record, output);
    }

    pub fn batch(&mut self, bytes: &[u8], arrived: Time, output: &mut Output) {
        let mut receiver = Receiver { timeline: &mut self.timeline, output, arrived };
        self.shim.read_batch(bytes, &self.definition, &mut receiver);
    }

    /// The program ended at `time`.
    pub fn recover_unsent(&mut self, time: Time, source: &mut impl Source, output: &mut Output) {
        let mut receiver = Receiver { timeline: &mut self.timeline, output, arrived: time };
        self.shim.recover_unsent(&self.definition, source, &mut receiver);
    }

    /// Writes the faults and failed allocations that have settled by `time`.
    pub fn conclude_troubles(&mut self, time: Time, source: &mut impl Source, output: &mut Output) {
        let who = (self.id(), self.pid());
        self.shim.troubles.conclude(time, who, source, output);
    }

    /// The keys of threads that may or may not be inside the call that made a submission.
    pub fn threads_to_peek(&self) -> impl Iterator<Item = u32> {
        let threads = self.timeline.threads();
        threads.filter(|thread| thread.waiting_count() > 0).filter_map(|thread| thread.key())
    }

    /// `state` was read after `time`.
    pub fn peeked(&mut self, state: &ThreadState, time: Time, output: &mut Output) {
        let Some(&tid) = self.tid_of_serial.get(&state.serial) else { return };
        // Otherwise a record of the thread's is still on its way.
        if self.timeline.thread_mut(tid).is_some_and(|thread| thread.records_received >= state.sent)
        {
            let before_open_call = Time(state.frames[0].call.start).minus(1);
            let settled = if state.depth == 0 { time } else { before_open_call.min(time) };
            self.timeline.settle(tid, settled, output);
        }
    }

    pub fn check_budget(
        &mut self,
        budget: &Budget,
        functions: &[TracedFunction],
        time: Time,
        output: &mut Output,
    ) {
        let pid = self.pid();
        for thread in self.timeline.threads_mut() {
            let excess = thread.spending.excess(budget, functions, time);
            output
                .requests
                .extend(excess.into_iter().map(|function| Request::Drop { pid, function }));
        }
    }

    pub fn renew_budget(&mut self) {
        self.timeline.threads_mut().for_each(|thread| thread.spending = Spending::default());
    }

    pub fn tick(&mut self, time: Time, output: &mut Output) {
        let horizon = self.shim.state.horizon(time);
        self.timeline.tick(time, horizon, output);
        if let Some(span) = self.shim.untimed.tick(horizon) {
            output.gap(Some(self.id()), span, GapReason::BetweenWindows);
        }
    }

    pub fn awaits_shim(&self, output: &Output) -> bool {
        let state = &self.shim.state;
        state.may_yet_wake(output)
            || state.unreported_since(output.stop).is_some()
            || self.timeline.awaits_names()
    }

    /// The program ends here: by `exec`, by exit, or else with the trace.
    pub fn end_program(&mut self, time: Time, has_ended: bool, output: &mut Output) {
        let evictions = self.shim.driver_events.open(time, &self.timeline, output);
        output.events.extend(evictions);
        self.timeline.end_program(time, output);
        for span in self.shim.untimed.end(time) {
            output.gap(Some(self.definition.id), span, GapReason::BetweenWindows);
        }
        self.markers.abandon(time, output);
        self.openmp.abandon_all(time, output);
        if let Some(since) = self.shim.state.unreported_since(time.min(output.stop)) {
            let reason = if has_ended { GapReason::NoGoodbye } else { GapReason::ShimBehind };
            self.add_gap(Some(Span::between(since, time)), reason, output);
        } else {
            self.timeline.shortfalls.matches.note_all_reported(time);
        }
        self.tid_of_serial.clear();
        self.texts.clear();
        self.streams.forget_handles();
        self.graphs.forget_handles();
        self.captures.forget_handles();
        self.gemms.note_missed_calls(false);
        self.tensors = Tensors::default();
        self.launches.forget_handles();
        self.shim = Shim::default();
        self.has_new_program = true;
    }

    fn traced_span(&self, until: Time, output: &Output) -> Span {
        Span::between(self.definition.started.max(output.start), until.min(output.stop))
    }

    pub fn end(mut self, time: Time, fate: Fate, output: &mut Output) {
        self.end_program(time, matches!(fate, Fate::Ended { .. }), output);
        self.timeline.set_regions(Regions::new(false, false), time, output);
        let span = self.traced_span(time, output);
        output.push(Event::Coverage(self.timeline.shortfalls.coverage(span)));
        for reason in self.timeline.shortfalls.reasons(output) {
            self.add_gap(Some(span), reason, output);
        }
        if let Fate::Ended { wait_status: Some(wait_status) } = fate
            && time <= output.stop
        {
            output.push(Event::ProcessEnd(ProcessEnd { process: self.id(), time, wait_status }));
        }
    }

    pub fn note_dropped(&mut self, function: &TracedFunction, time: Time) {
        self.drops.insert(function.definition.id, time);
        function.signature.action.inspect(|action| self.note_dropped_action(*action));
    }
}
