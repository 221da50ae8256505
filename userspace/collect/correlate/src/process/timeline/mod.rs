//! Joins a process's submissions with the calls around them, by thread and time.
//!
//! - `thread`: what waits on each thread, and `ranges`: its open ROCTx ranges.
//! - `activities`: submissions that wait for their call, their times or their `names`.
//! - `hip_events`: which barriers belong to HIP's events.
//! - `operator_records`: what a process says of its operators. `credit`: which one a kernel gets.

mod activities;
mod credit;
mod hip_events;
mod names;
mod operator_records;
mod ranges;
mod thread;

use std::collections::VecDeque;

use rocprof_bpf_model::{
    Command, CommandKind, Domain, Ending, Event, FlowId, GapReason, Origin, ProcessId, Site, Span,
    Status, SystemId, Thread, ThreadId, Time, Timing,
};
use rocprof_bpf_records::regions::Regions;
use rocprof_bpf_records::shim;
use rustc_hash::FxHashMap;

use super::{coverage::Shortfalls, operators::Operators};
use crate::{output::Output, pauses::Pauses};
use activities::Activities;
pub use credit::Creditor;
use hip_events::Barrier;
pub use names::{References, ShimNames};
pub use operator_records::Awaited;
pub use ranges::{MAX_NESTED, OpenRange};
pub use thread::{HeldCall, ThreadTrace};

/// Bounds the threads that a process can make up by naming them in its batches.
const MAX_THREADS: usize = 1 << 16;
/// Past these, the oldest calls leave without waiting, and their kernels get no cause.
const MAX_HELD_PER_PROCESS: usize = 1 << 17;
const MAX_HELD: usize = 1 << 18;

/// Who submitted something, and when.
#[derive(Clone, Copy)]
pub struct Submitter {
    /// As the process itself sees it.
    pub tid: u32,
    pub time: Time,
    /// Otherwise it may have been another thread, or another time.
    pub is_certain: bool,
}

pub struct Timeline {
    process: ProcessId,
    /// On the host.
    pid: u32,
    /// What a thread is called until the source meets it.
    process_name: String,
    /// How far the process's clock is ahead of the host's.
    clock_offset: i64,
    /// By the ids that the process itself sees, which are what the shim reports.
    threads: FxHashMap<u32, ThreadTrace>,
    held_calls: usize,
    activities: Activities,
    regions: Regions,
    pauses: Pauses,
    /// Each with the thread and the time of its call, the oldest first.
    awaited_operators: VecDeque<(u32, Time, Awaited)>,
    pub operators: Operators,
    pub names: ShimNames,
    pub shortfalls: Shortfalls,
}

impl Timeline {
    pub fn new(process: ProcessId, pid: u32) -> Self {
        Self {
            process,
            pid,
            awaited_operators: VecDeque::new(),
            operators: Operators::default(),
            process_name: String::new(),
            clock_offset: 0,
            threads: FxHashMap::default(),
            held_calls: 0,
            activities: Activities::default(),
            regions: Regions::default(),
            pauses: Pauses::default(),
            names: ShimNames::default(),
            shortfalls: Shortfalls::new(process),
        }
    }

    pub fn process(&self) -> ProcessId {
        self.process
    }

    pub fn begin_program(&mut self, name: &str, clock_offset: i64) {
        self.process_name = name.into();
        self.clock_offset = clock_offset;
    }

    /// Of a time that the process read from its own clock.
    pub fn host_time(&self, own: u64) -> Time {
        Time(own.saturating_add_signed(self.clock_offset.saturating_neg()))
    }

    /// `arrived` is when the shim's message came, and so the latest that it can have happened.
    pub fn submitter(&self, from: shim::Origin, arrived: Time) -> Submitter {
        Submitter {
            tid: from.tid,
            time: self.host_time(from.time).min(arrived),
            is_certain: from.is_certain != 0,
        }
    }

    /// The process has paused, or else resumed.
    pub fn switch(&mut self, pauses: bool, time: Time, output: &mut Output) {
        self.set_regions(self.regions.after(pauses), time, output);
    }

    pub fn set_regions(&mut self, regions: Regions, time: Time, output: &mut Output) {
        self.regions = regions;
        if let Some(span) = self.pauses.set(regions.is_paused(), time) {
            output.gap(Some(self.process), span, GapReason::Paused);
        }
    }

    pub fn is_paused_at(&self, time: Time) -> bool {
        self.pauses.cover(time)
    }

    #[inline]
    fn is_hidden_at(&self, time: Time, output: &Output) -> bool {
        self.pauses.cover(time) || output.suspensions.cover(time)
    }

    pub fn is_hidden_within(&self, span: Span, output: &Output) -> bool {
        self.pauses.overlap(span) || output.suspensions.overlap(span)
    }

    #[inline]
    pub fn thread_mut(&mut self, tid: u32) -> Option<&mut ThreadTrace> {
        self.threads.get_mut(&tid)
    }

    pub fn threads(&self) -> impl Iterator<Item = &ThreadTrace> {
        self.threads.values()
    }

    pub fn threads_mut(&mut self) -> impl Iterator<Item = &mut ThreadTrace> {
        self.threads.values_mut()
    }

    /// Threads that have ended are kept for a while, but not at the cost of one that lives.
    pub fn make_room_for_thread(&mut self) {
        if self.threads.len() >= MAX_THREADS {
            self.threads.retain(|_, thread| thread.is_in_use(Time(u64::MAX)));
        }
    }

    /// It is made if it is new. `None` if there are too many.
    pub fn thread_named(&mut self, tid: u32, output: &mut Output) -> Option<&mut ThreadTrace> {
        if self.threads.len() >= MAX_THREADS && !self.threads.contains_key(&tid) {
            return None;
        }
        Some(self.threads.entry(tid).or_insert_with(|| {
            ThreadTrace::new(Thread {
                id: ThreadId(output.next_id()),
                process: self.process,
                // Until the source meets the thread, its id on the host is not known.
                tid: SystemId { host: tid, inner: tid },
                name: self.process_name.clone(),
            })
        }))
    }

    /// Ties the call to the submissions inside it, and holds it for those that are yet to be
    /// reported. The shim has nothing more to say of the time before `horizon`.
    #[inline(always)]
    pub fn add_call(
        &mut self,
        tid: u32,
        depth: usize,
        mut held: HeldCall,
        horizon: Time,
        output: &mut Output,
    ) {
        if !output.traces_gpu() || held.call.ending == Ending::EntryOnly {
            return held.release(output);
        }
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let span = held.call.span;
        // The end of an abandoned call is only an upper bound, so nothing is put down to it.
        if held.call.ending == Ending::Abandoned {
            held.release(output);
        } else {
            if output.domains.contains(Domain::HipEvent) {
                self.activities.hip_events.note_call(&mut held);
            }
            for key in thread.waiting_within(span) {
                self.activities.explain(key, &mut held, &mut self.shortfalls.matches);
            }
            let is_full = self.held_calls >= MAX_HELD_PER_PROCESS || output.held_calls >= MAX_HELD;
            let released = thread.hold(held, depth, horizon, is_full, output);
            self.held_calls = self.held_calls + 1 - released;
            output.held_calls = output.held_calls + 1 - released;
        }
        if depth == 0 {
            thread.settle(span.end(), |key| self.activities.explained(key, &self.names, output));
        }
    }

    /// Every call of the thread that began before `time` has arrived.
    pub fn settle(&mut self, tid: u32, time: Time, output: &mut Output) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.settle(time, |key| self.activities.explained(key, &self.names, output));
        }
    }

    /// `None` if the submission is not wanted in the trace.
    pub fn origin(
        &mut self,
        domain: Domain,
        from: Submitter,
        output: &mut Output,
    ) -> Option<Origin> {
        let submitted = from.time;
        let is_hidden = self.is_hidden_at(submitted, output);
        if !output.domains.contains(domain) {
            return None;
        }
        if is_hidden || !output.is_within_trace(submitted) {
            // Its call may have begun just before, and be in the trace.
            self.shortfalls.matches.add_loose_work(1);
            return None;
        }
        let Some(thread) = self.thread_named(from.tid, output) else {
            self.shortfalls.lose_activities(1, submitted);
            return None;
        };
        thread.last_heard = submitted.max(output.last_tick);
        let scope =
            || thread.operators.scope_at(submitted).filter(|_| !output.operators.is_only_counted);
        let range =
            thread.ranges.innermost_at(submitted).or_else(scope).filter(|_| from.is_certain);
        Some(Origin { thread: thread.id(output), submitted, range, ..Origin::default() })
    }

    /// `shim_id` is what the shim will name it by when it has its times. With none, no times will come.
    pub fn submit(
        &mut self,
        event: Event,
        references: References,
        shim_id: Option<u64>,
        from: Submitter,
        output: &mut Output,
    ) {
        let credit = self.credit_for(&event, references, shim_id.is_some(), from, output);
        let Some(thread) = self.threads.get_mut(&from.tid) else { return };
        if !self.activities.has_room(thread) {
            return self.shortfalls.lose_activities(1, from.time);
        }
        let key = output.next_activity();
        self.activities.open(
            key,
            (event, credit),
            references,
            thread,
            from.is_certain,
            &mut self.shortfalls.matches,
        );
        match shim_id {
            Some(shim_id) => self.activities.expect_times(key, shim_id),
            None => self.activities.conclude(key, &self.names, output),
        }
    }

    pub fn submit_barrier(&mut self, message: &shim::Barrier, arrived: Time, output: &mut Output) {
        let from = self.submitter(message.origin, arrived);
        let Some(origin) = self.origin(Domain::HipEvent, from, output) else { return };
        let Some(thread) = self.threads.get_mut(&from.tid) else { return };
        if !self.activities.has_room(thread) {
            return self.shortfalls.lose_activities(1, from.time);
        }
        let [key, further] = [output.next_activity(), output.next_activity()];
        let shim::Barrier { id, agent, queue, signal, awaited, .. } = *message;
        let barrier = Barrier { flows: [key, further].map(FlowId), signal, awaited };
        let kind = CommandKind::EventRecord { event: 0, id: FlowId::default() };
        let command =
            Command { origin, timing: Timing::Unfinished(arrived), agent: None, queue, kind };
        let references = References { agent, ..References::NONE };
        self.activities.open_barrier(
            (command, barrier),
            references,
            thread,
            from.is_certain,
            &mut self.shortfalls.matches,
        );
        self.activities.expect_times(key, id);
    }

    /// Those of the waits for events that came since the last kernel of this queue.
    pub fn take_arrows(&mut self, queue: u32) -> Vec<FlowId> {
        self.activities.hip_events.take_arrows(queue)
    }

    pub fn completed(&mut self, shim_id: u64, timing: Option<Timing>, output: &mut Output) {
        self.activities.completed(
            shim_id,
            timing,
            &mut self.shortfalls.matches,
            &self.names,
            output,
        );
    }

    /// Of the dispatch that the shim knows by this id.
    pub fn number_of_unfinished(&mut self, shim_id: u64) -> Option<u64> {
        let key = self.activities.key_of(shim_id)?;
        Some(self.activities.dispatch_mut(key)?.number)
    }

    /// Of what the shim tells, with the range and the operator that the thread was in, if those are still known.
    pub fn site(&self, tid: u32, time: Time) -> Site {
        let range = self.threads.get(&tid).and_then(|thread| thread.ranges.innermost_at(time));
        let operator = self.operator_at(tid, time).map(|called| called.name());
        Site { time, tid, range, operator, ..Site::default() }
    }

    /// The same for a call, of whose operator a shim may not have told yet.
    pub fn site_of_call(&self, tid: u32, time: Time) -> Site {
        let site = self.site(tid, time);
        Site { operator: site.operator.filter(|_| self.operators.are_among_calls), ..site }
    }

    pub fn awaits_names(&self) -> bool {
        self.activities.awaits_names()
    }

    pub fn retry_names(&mut self, output: &mut Output) {
        self.activities.retry_names(&self.names, output);
    }

    fn release_calls(&mut self, horizon: Time, output: &mut Output) {
        self.settle_awaited_operators(horizon);
        for thread in self.threads.values_mut() {
            let released = thread.release_calls(horizon, output);
            self.held_calls -= released;
            output.held_calls -= released;
        }
    }

    pub fn tick(&mut self, time: Time, horizon: Time, output: &mut Output) {
        self.release_calls(horizon, output);
        self.shortfalls.matches.tick(time, horizon);
        self.activities.give_up_on_names(time, &self.names, output);
        self.threads.retain(|_, thread| thread.is_in_use(time));
        self.shortfalls.write_losses(output);
    }

    pub fn end_program(&mut self, time: Time, output: &mut Output) {
        self.release_calls(Time(u64::MAX), output);
        self.activities.finish_all(time.min(output.stop), &self.names, output);
        for (_, mut thread) in self.threads.drain() {
            thread.ranges.abandon(time, output);
            thread.operators.abandon(time, output);
        }
        self.operators.end_program();
        self.names = ShimNames::default();
        self.shortfalls.write_losses(output);
    }

    /// Adds its threads, and all that began before `until` and has not been written.
    pub fn add_to_status(&self, until: Time, output: &Output, status: &mut Status) {
        let time = status.time;
        for thread in self.threads.values() {
            status.threads.push(thread.definition().id);
            let shown = thread.calls_ended_before(until).filter(|held| !held.is_quiet);
            status.open.extend(thread.operators.so_far(until, time, output));
            status.open.extend(shown.map(|held| Event::Call(held.call.clone())));
            status
                .open
                .extend(thread.ranges.open().iter().filter_map(|range| range.so_far(until, time)));
        }
        status.open.extend(self.activities.so_far(until, time, &self.names, output));
    }
}
