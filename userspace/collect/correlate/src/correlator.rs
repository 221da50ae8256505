//! Finds each record's process, and keeps what is no one process's.

use std::collections::hash_map::Entry;

use rocprof_bpf_inspect::Plan;
use rocprof_bpf_model::{
    Agent, AgentId, Event, Gap, GapReason, Loss, PciAddress, Span, Stack, StackId, Start, Status,
    Time,
};
use rocprof_bpf_records::regions::Regions;
use rocprof_bpf_records::{
    cpu,
    maps::ThreadState,
    ring::{self, Losses, ProcessChange, ThreadExit, ThreadSeen, call_flag, kind},
};
use rustc_hash::FxHashMap;

use crate::{
    budget::Budget,
    bytes::split,
    cpu::CpuThreads,
    function::TracedFunction,
    output::Output,
    process::{EarlierKernel, Fate, ProcessTrace},
    source::{Description, Request, ShimKind, Source, Verdict},
};

/// How long a shortfall waits for the probes to meet its process, before it is put on the host.
const UNCLAIMED_NS: u64 = 30_000_000_000;

struct Unclaimed {
    pid: Option<u32>,
    /// `None` for as long as the process or the trace lasts.
    span: Option<Span>,
    reason: GapReason,
    noted: Time,
}

pub struct Correlator<S> {
    pub source: S,
    output: Output,
    /// By the source's serials.
    processes: FxHashMap<u32, ProcessTrace>,
    process_of_thread: FxHashMap<u32, u32>,
    cpu_threads: CpuThreads,
    unclaimed: Vec<Unclaimed>,
    unattributed_losses: u64,
}

impl<S: Source> Correlator<S> {
    pub fn new(start: Start, regions: Regions, agents: Vec<Agent>, source: S) -> Self {
        Self {
            source,
            output: Output::new(start, regions, agents),
            processes: FxHashMap::default(),
            process_of_thread: FxHashMap::default(),
            cpu_threads: CpuThreads::default(),
            unclaimed: Vec::new(),
            unattributed_losses: 0,
        }
    }

    fn with_pid(&mut self, pid: u32) -> Option<&mut ProcessTrace> {
        self.processes.values_mut().find(|process| process.pid() == pid)
    }

    pub fn note(&mut self, event: Event) {
        self.output.push(event);
    }

    /// The id of the GPU with this address.
    pub fn gpu_at(&self, address: PciAddress) -> Option<AgentId> {
        self.output.gpu_at(address)
    }

    pub fn take_events(&mut self) -> impl Iterator<Item = Event> {
        self.output.events.drain(..)
    }

    pub fn has_requests(&self) -> bool {
        !self.output.requests.is_empty()
    }

    pub fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.output.requests)
    }

    /// The probes have sent a stack under the number `sent`. If `id` is another, it is not new.
    pub fn stack(&mut self, sent: u32, id: StackId, lasts: bool) {
        if id.0 == sent {
            self.output.push(Event::Stack(Stack { id, frames: Vec::new(), is_cut: true }));
        } else {
            self.output.stack_aliases.insert(sent, (id, lasts));
        }
    }

    pub fn shim_mapped(&mut self, pid: u32, kind: ShimKind) {
        if let Some(process) = self.with_pid(pid) {
            process.note_shim_mapped(kind);
        }
    }

    pub fn expect_injections(&mut self) {
        self.output.injects = true;
    }

    /// The trace may run for months, and is asked for its status.
    pub fn expect_statuses(&mut self) {
        self.output.operators.expect_statuses();
    }

    /// Operators are recorded now and then, and appear only in statuses.
    pub fn only_count_operators(&mut self) {
        self.output.operators.is_only_counted = true;
    }

    /// A stack has been given its frames, or a kernel its name.
    pub fn note_named(&mut self, event: Event) {
        if let Event::Stack(stack) = &event {
            let operator = self.output.operators.note_frames(stack);
            self.output.events.extend(operator);
        }
        self.output.push(event);
    }

    pub fn set_budget(&mut self, budget: Budget) {
        self.output.budget = Some(budget);
    }

    pub fn set_plan(&mut self, plan: Plan) {
        self.output.push(Event::Inspection(plan.description.clone()));
        self.output.plan = Some(plan);
    }

    /// Whether the process's shim has fulfilled its order, or cannot.
    pub fn has_ended_order(&self, pid: u32) -> bool {
        self.output.orders_ended.contains(&pid)
    }

    /// Asks the source to drop the functions that cost too much.
    pub fn check_budget(&mut self, functions: &[TracedFunction], time: Time) {
        let Some(budget) = self.output.budget else { return };
        for process in self.processes.values_mut() {
            process.check_budget(&budget, functions, time, &mut self.output);
        }
    }

    /// What threads have spent so far no longer counts against the budget.
    pub fn renew_budget(&mut self) {
        self.processes.values_mut().for_each(ProcessTrace::renew_budget);
    }

    /// With no pid, every process has lost the probe.
    pub fn dropped(&mut self, function: &TracedFunction, pid: Option<u32>, time: Time) {
        let for_all = &mut self.output.dropped_actions;
        let action =
            function.signature.action.filter(|action| pid.is_none() && !for_all.contains(action));
        for_all.extend(action);
        let affected = self
            .processes
            .values_mut()
            .filter(|process| pid.is_none_or(|pid| process.pid() == pid));
        affected.for_each(|process| process.note_dropped(function, time));
    }

    /// A gap that goes on. With no pid it is the host's.
    pub fn open_gap(&mut self, pid: Option<u32>, span: Span, reason: GapReason) -> Option<Event> {
        let process = match pid {
            Some(pid) => Some(self.with_pid(pid)?.id()),
            None => None,
        };
        Some(Event::Gap(Gap { process, span, reason }))
    }

    /// Whether the process was running before the trace began.
    pub fn is_older_than_trace(&self, pid: u32) -> bool {
        let mut all = self.processes.values().map(ProcessTrace::definition);
        all.any(|process| process.pid.host == pid && process.started < self.output.start)
    }

    pub fn add_earlier_kernel(&mut self, pid: u32, kernel: &EarlierKernel, status: &mut Status) {
        if let Some(process) = self.processes.values_mut().find(|process| process.pid() == pid) {
            process.add_earlier_kernel(kernel, &mut self.output, status);
        }
    }

    pub fn has_process(&self, pid: u32) -> bool {
        self.processes.values().any(|process| process.pid() == pid)
    }

    pub fn is_idle(&self) -> bool {
        self.processes.is_empty()
    }

    /// The process's addresses may no longer mean what they did.
    pub fn remapped(&mut self, pid: u32) {
        if let Some(process) = self.with_pid(pid) {
            process.note_remapped();
        }
    }

    fn owner(&mut self, thread: u32) -> Option<(&mut ProcessTrace, &mut Output)> {
        Some((self.processes.get_mut(self.process_of_thread.get(&thread)?)?, &mut self.output))
    }

    /// One that is cut short, or is of a thread that was never announced, is passed over.
    pub fn record(&mut self, record: &[u8], functions: &[TracedFunction]) {
        match record.first().copied() {
            Some(kind::CALL) if let Some((call, arguments)) = split(record) => {
                self.call(&call, arguments, functions)
            }
            Some(kind::TEXT | kind::BATCH | kind::OPERATOR)
                if let Some((header, rest)) = split(record) =>
            {
                self.bytes(&header, rest)
            }
            Some(kind::THREAD_SEEN) if let Some((seen, _)) = split(record) => {
                self.thread_seen(&seen)
            }
            Some(kind::THREAD_EXIT) if let Some((exit, _)) = split(record) => {
                self.thread_exit(&exit)
            }
            Some(kind::PROCESS_EXIT | kind::EXEC) if let Some((change, _)) = split(record) => {
                self.process_change(&change)
            }
            _ => {}
        }
    }

    #[inline]
    fn call(&mut self, call: &ring::Call, arguments: &[u8], functions: &[TracedFunction]) {
        if let Some(function) = functions.get(usize::from(call.function))
            && let Some((process, output)) = self.owner(call.thread)
        {
            process.call(call, arguments, function, output);
        }
    }

    fn bytes(&mut self, header: &ring::Bytes, rest: &[u8]) {
        let Some(bytes) = rest.get(..header.length.into()) else { return };
        let Some((process, output)) = self.owner(header.thread) else { return };
        match header.kind {
            kind::TEXT => process.text(header, bytes),
            kind::OPERATOR => process.operator_record(header, bytes, output),
            _ => process.batch(bytes, Time(header.time), output),
        }
    }

    /// From a source that does not know which of the process's threads sent it.
    pub fn batch(&mut self, process: u32, batch: &[u8], time: Time) {
        if let Some(process) = self.processes.get_mut(&process) {
            process.batch(batch, time, &mut self.output);
        }
    }

    /// From the source of turns and samples. Says whether the thread is wanted.
    pub fn cpu_thread(&mut self, seen: &ThreadSeen) -> bool {
        self.cpu_threads.meet(seen, &mut self.processes, &mut self.output)
    }

    /// Its stack is given by the id that the trace has for it.
    pub fn turn(&mut self, record: &cpu::Turn) {
        let event = self.cpu_threads.turn(record, None, &mut self.processes, &mut self.output);
        self.output.events.extend(event);
    }

    /// One that is under way, as far as `time`.
    pub fn open_turn(&mut self, record: &cpu::Turn, time: Time) -> Option<Event> {
        self.cpu_threads.turn(record, Some(time), &mut self.processes, &mut self.output)
    }

    pub fn cpu_sample(&mut self, record: &cpu::Sample, period_nanoseconds: u32) {
        let Self { cpu_threads, processes, output, .. } = self;
        let event = cpu_threads.sample(record, period_nanoseconds, processes, output);
        output.events.extend(event);
    }

    /// Adds every thread and process that a later turn may refer to.
    pub fn add_cpu_threads(&self, status: &mut Status) {
        self.cpu_threads.add_to_status(status);
    }

    fn thread_exit(&mut self, exit: &ThreadExit) {
        if let Some((process, output)) = self.owner(exit.thread) {
            process.thread_exit(exit, output);
        }
        self.process_of_thread.remove(&exit.thread);
    }

    fn thread_seen(&mut self, seen: &ThreadSeen) {
        self.process_seen(seen);
        if let Some(process) = self.processes.get_mut(&seen.process) {
            process.thread_seen(seen, &mut self.output);
            self.process_of_thread.insert(seen.thread, seen.process);
        }
    }

    /// What `seen` says of a thread is passed over.
    pub fn process_seen(&mut self, seen: &ThreadSeen) {
        let entry = self.processes.entry(seen.process);
        if matches!(&entry, Entry::Occupied(known) if !known.get().has_new_program()) {
            return;
        }
        let pid = seen.pid.outer;
        let verdict = self.source.describe(seen);
        if let Verdict::Gone { .. } = verdict {
            let span = Span::between(Time(seen.process_start), Time(seen.time).plus(1));
            self.output.gap(None, span, GapReason::Unidentified { pid });
        }
        let description = match verdict {
            Verdict::Wanted(description) => description,
            Verdict::Gone { is_wanted: true } => Description::default(),
            _ => {
                self.unclaimed.retain(|waiting| waiting.pid != Some(pid));
                return self.output.requests.push(Request::Ignore(seen.process, true));
            }
        };
        let process = entry.or_insert_with(|| ProcessTrace::new(seen, &mut self.output));
        process.begin_program(seen, description, &mut self.output);
        self.cpu_threads.note_traced(pid, seen.process);
        for claimed in self.unclaimed.extract_if(.., |waiting| waiting.pid == Some(seen.pid.outer))
        {
            process.add_gap(claimed.span, claimed.reason, &mut self.output);
        }
    }

    fn process_change(&mut self, change: &ProcessChange) {
        let Entry::Occupied(mut process) = self.processes.entry(change.process) else {
            // It may have been ignored only after the probes forgot it.
            return self.output.requests.push(Request::Ignore(change.process, false));
        };
        let time = Time(change.time);
        let since_tick = Span::between(self.output.last_tick.min(time), time);
        process.get_mut().note_losses(change.lost, since_tick, &mut self.output);
        process.get_mut().recover_unsent(time, &mut self.source, &mut self.output);
        process.get_mut().conclude_troubles(Time(u64::MAX), &mut self.source, &mut self.output);
        if change.kind == kind::EXEC {
            return process.get_mut().end_program(time, true, &mut self.output);
        }
        let wait_status = (change.is_status_unknown == 0).then_some(change.wait_status);
        process.remove().end(time, Fate::Ended { wait_status }, &mut self.output);
    }

    /// With no pid it is the host's. With no span it lasts as long as the process or the trace.
    pub fn shortfall(
        &mut self,
        pid: Option<u32>,
        span: Option<Span>,
        reason: GapReason,
        time: Time,
    ) {
        if let Some(process) =
            self.processes.values_mut().find(|process| Some(process.pid()) == pid)
        {
            return process.add_gap(span, reason, &mut self.output);
        }
        if let (None, Some(span)) = (pid, span) {
            self.processes.values_mut().for_each(|it| it.heed_gap(span, &reason, &mut self.output));
            return self.output.gap(None, span, reason);
        }
        let is_wanted = pid.is_none_or(|pid| self.source.may_want(pid));
        let is_same =
            |known: &Unclaimed| known.pid == pid && known.span == span && known.reason == reason;
        if is_wanted && !self.unclaimed.iter().any(is_same) {
            self.unclaimed.push(Unclaimed { pid, span, reason, noted: time });
        }
    }

    pub fn suspend(&mut self, is_suspended: bool, time: Time) {
        if let Some(span) = self.output.suspensions.set(is_suspended, time) {
            self.output.gap(None, span, GapReason::OutsidePeriod);
        }
    }

    /// The map keys of threads that may or may not be inside the call that made a submission.
    pub fn threads_to_peek(&self) -> impl Iterator<Item = u32> {
        self.processes.values().flat_map(ProcessTrace::threads_to_peek)
    }

    /// `state` was read after `time`.
    pub fn peeked(&mut self, state: &ThreadState, time: Time) {
        if let Some((process, output)) = self.owner(state.serial) {
            process.peeked(state, time, output);
        }
    }

    pub fn process_keys(&self) -> impl Iterator<Item = u32> {
        self.processes.values().map(ProcessTrace::key)
    }

    pub fn lost(&mut self, serial: u32, total: Losses, span: Span) {
        if let Some(process) = self.processes.get_mut(&serial) {
            process.note_losses(total, span, &mut self.output);
        }
    }

    /// `total` counts the lost records whose process is not known.
    pub fn lost_unattributed(&mut self, total: u64, span: Span) {
        let calls = total.saturating_sub(self.unattributed_losses);
        self.unattributed_losses = total;
        if calls > 0 {
            self.output.push(Event::Loss(Loss { process: None, span, calls, activities: 0 }));
        }
    }

    /// Every record sent before `time` has been given.
    pub fn tick(&mut self, time: Time) {
        self.output.last_tick = time;
        self.cpu_threads.tick(time);
        for process in self.processes.values_mut() {
            process.tick(time, &mut self.output);
            process.conclude_troubles(time, &mut self.source, &mut self.output);
        }
        self.give_up_on_unclaimed(time, |waiting| {
            waiting.span.is_some() && time.since(waiting.noted) > UNCLAIMED_NS
        });
    }

    fn give_up_on_unclaimed(&mut self, time: Time, is_due: impl Fn(&Unclaimed) -> bool) {
        for Unclaimed { span, reason, noted, .. } in
            self.unclaimed.extract_if(.., |unclaimed| is_due(unclaimed))
        {
            let span = span.unwrap_or(Span::between(noted, time));
            self.output.push(Event::Gap(Gap { process: None, span, reason }));
        }
    }

    /// Whatever begins after `time` is left out.
    pub fn stop_at(&mut self, time: Time) {
        self.output.stop = time;
    }

    /// Whether a shim has yet to report on the time before the stop.
    pub fn awaits_shims(&self) -> bool {
        self.processes.values().any(|process| process.awaits_shim(&self.output))
    }

    /// `threads` was read after `time`, and every record sent before that has been given.
    pub fn status(
        &mut self,
        threads: &[ThreadState],
        functions: &[TracedFunction],
        time: Time,
    ) -> Status {
        let mut status = Status { time, ..Status::default() };
        for state in threads.iter().filter(|state| state.depth != 0) {
            if let Some((process, output)) = self.owner(state.serial) {
                process.add_open_calls(state, functions, output, &mut status);
            }
        }
        for process in self.processes.values_mut() {
            process.add_to_status(&self.output, &mut status);
        }
        self.output.operators.add_to_status(&mut status);
        status.threads.extend(status.open.iter().filter_map(Event::thread));
        status
    }

    /// `threads` is the probes' state after they were detached.
    pub fn finish(&mut self, threads: &[ThreadState], functions: &[TracedFunction]) {
        let end = self.output.stop;
        for thread in threads {
            for frame in thread.frames.iter().take(thread.depth.into()).rev() {
                let call = ring::Call {
                    end: end.0,
                    flags: frame.call.flags | call_flag::UNFINISHED,
                    ..frame.call
                };
                self.call(&call, bytemuck::cast_slice(&frame.arguments), functions);
            }
        }
        for (_, mut process) in self.processes.drain() {
            process.conclude_troubles(Time(u64::MAX), &mut self.source, &mut self.output);
            process.end(end, Fate::OutlivesTrace, &mut self.output);
        }
        self.suspend(false, end);
        self.give_up_on_unclaimed(end, |_| true);
        self.output.push(Event::End(end));
    }
}
