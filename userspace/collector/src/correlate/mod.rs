//! Turns the ring's records into events. Nothing here does I/O, so a stream of records replays.
//!
//! A call's record arrives when it returns, and the shim's word of what it submitted arrives
//! before or after that. So calls are held until the shim has reported past their end, and a
//! submission waits until its thread is known to be past it. The two are joined by thread and time.
//!
//! - `process`: everything about one process, spread over the modules below.
//! - `calls`, `markers`, `batches`: what each kind of record does to it.
//! - `launches`, `reports`: kernels without the shim, and as HIP reports them to an old one.
//! - `activities`: submissions that wait for their call, their times or their names.
//! - `findings`: what was found inside dispatches.
//! - `budget`: which functions cost too much.
//! - `coverage`: what is missing, and why.
//! - `status`: what is still open, and the calls that the kernel counted.
//! - `output`: the events, and the ids that span processes.
//! - `outside`: what it asks of the rest of the collector.

mod activities;
mod batches;
mod budget;
mod calls;
mod coverage;
mod findings;
mod launches;
mod markers;
mod output;
mod outside;
mod process;
mod reports;
mod status;
#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;

use bytemuck::Pod;
use rocprof_bpf_model::{
    Agent, Event, FunctionId, Gap, GapReason, Loss, Span, Stack, StackId, Start, Time,
};
use rocprof_bpf_records::{
    maps::ThreadState,
    ring::{self, Losses, ProcessChange, ThreadExit, ThreadSeen, call_flag, kind},
};
use rustc_hash::FxHashMap;

use crate::{attach::functions::Traced, inspection::Plan};
pub use budget::Budget;
use output::Output;
pub use outside::{Describe, Description, ShimKind, Verdict, Wish};
use process::ProcessTrace;

/// How long a shortfall waits for the probes to meet its process, before it is put on the host.
const UNCLAIMED_NS: u64 = 30_000_000_000;

struct Unclaimed {
    pid: Option<u32>,
    /// `None` for as long as the process or the trace lasts.
    span: Option<Span>,
    reason: GapReason,
    noted: Time,
}

pub struct Correlator<D> {
    pub describer: D,
    output: Output,
    /// By the probes' serials.
    processes: FxHashMap<u32, ProcessTrace>,
    process_of_thread: FxHashMap<u32, u32>,
    tallies: status::Tallies,

    unclaimed: Vec<Unclaimed>,
    homeless: u64,
}

fn split<T: Pod>(record: &[u8]) -> Option<(T, &[u8])> {
    let (fixed, rest) = record.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(fixed), rest))
}

/// Text up to its terminator.
fn text_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}

impl<D: Describe> Correlator<D> {
    pub fn new(start: Start, starts_paused: bool, agents: Vec<Agent>, describer: D) -> Self {
        let (processes, process_of_thread, tallies, unclaimed) = Default::default();
        let output = Output::new(start, starts_paused, agents);
        Self { describer, output, processes, process_of_thread, tallies, unclaimed, homeless: 0 }
    }

    pub fn note(&mut self, event: Event) {
        self.output.push(event);
    }

    pub fn take_events(&mut self) -> impl Iterator<Item = Event> {
        self.output.events.drain(..)
    }

    pub fn has_wishes(&self) -> bool {
        !self.output.wishes.is_empty()
    }

    pub fn take_wishes(&mut self) -> Vec<Wish> {
        std::mem::take(&mut self.output.wishes)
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
        if let Some(process) = self.processes.values_mut().find(|it| it.pid() == pid) {
            process.shim.kind.get_or_insert(kind);
        }
    }

    pub fn expect_injections(&mut self) {
        self.output.injects = true;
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

    /// Wishes away the functions that cost too much.
    pub fn check_budget(&mut self, functions: &[Traced], time: Time) {
        let Some(budget) = self.output.budget else { return };
        for process in self.processes.values_mut() {
            let pid = process.pid();
            let excess = process
                .threads
                .values_mut()
                .flat_map(|it| it.spending.excess(&budget, functions, time));
            self.output.wishes.extend(excess.map(|function| Wish::Drop { pid, function }));
        }
    }

    pub fn dropped(&mut self, function: FunctionId, time: Time) {
        self.output.drops.insert(function, time);
    }

    pub fn is_idle(&self) -> bool {
        self.processes.is_empty()
    }

    /// The process's addresses may no longer mean what they did.
    pub fn remapped(&mut self, pid: u32) {
        if let Some(process) = self.processes.values_mut().find(|it| it.pid() == pid) {
            process.launches_seen.kernels.clear();
        }
    }

    fn owner(&mut self, thread: u32) -> Option<(&mut ProcessTrace, &mut Output)> {
        Some((self.processes.get_mut(self.process_of_thread.get(&thread)?)?, &mut self.output))
    }

    pub fn record(&mut self, record: &[u8], functions: &[Traced]) -> Option<()> {
        match *record.first()? {
            kind::CALL => {
                let (call, arguments) = split::<ring::Call>(record)?;
                let (process, output) = self.owner(call.thread)?;
                process.call(&call, arguments, functions.get(call.function as usize)?, output);
            }
            kind::TEXT | kind::BATCH => {
                let (header, rest) = split::<ring::Bytes>(record)?;
                let bytes = rest.get(..header.length.into())?;
                let (process, output) = self.owner(header.thread)?;
                match header.kind {
                    kind::TEXT => process.text(&header, bytes),
                    _ => process.batch(bytes, Time(header.time), output)?,
                }
            }
            kind::THREAD_SEEN => self.thread_seen(&split(record)?.0),
            kind::THREAD_EXIT => {
                let exit: ThreadExit = split(record)?.0;
                let process =
                    self.processes.get_mut(&self.process_of_thread.remove(&exit.thread)?)?;
                process.thread_exit(&exit, &mut self.output);
            }
            kind::PROCESS_EXIT | kind::EXEC => self.process_change(&split(record)?.0),
            _ => {}
        }
        Some(())
    }

    fn thread_seen(&mut self, seen: &ThreadSeen) {
        let process = match self.processes.entry(seen.process) {
            Entry::Occupied(known) if !known.get().has_new_image => known.into_mut(),
            entry => {
                let (pid, verdict) = (seen.pid.outer, self.describer.describe(seen));
                if let Verdict::Gone { .. } = verdict {
                    let span = Span::between(Time(seen.process_start), Time(seen.time).plus(1));
                    self.output.gap(None, span, GapReason::Unidentified { pid });
                }
                let description = match verdict {
                    Verdict::Wanted(description) => description,
                    Verdict::Gone { is_wanted: true } => Description::default(),
                    _ => {
                        self.unclaimed.retain(|it| it.pid != Some(pid));
                        return self.output.wishes.push(Wish::Ignore(seen.process, true));
                    }
                };
                let process = entry.or_insert_with(|| ProcessTrace::new(seen, &mut self.output));
                process.introduce(seen, description, &mut self.output);
                for claimed in self.unclaimed.extract_if(.., |it| it.pid == Some(seen.pid.outer)) {
                    process.shortfall(claimed.span, claimed.reason, &mut self.output);
                }
                process
            }
        };
        process.thread_seen(seen, &mut self.output);
        self.process_of_thread.insert(seen.thread, seen.process);
    }

    fn process_change(&mut self, change: &ProcessChange) {
        let Entry::Occupied(mut process) = self.processes.entry(change.process) else {
            // It may have been ignored only after the probes forgot it.
            return self.output.wishes.push(Wish::Ignore(change.process, false));
        };
        let time = Time(change.time);
        process.get_mut().lost(
            change.lost,
            Span::between(self.output.last_tick.min(time), time),
            &mut self.output,
        );
        process.get_mut().recover_unsent(time, &mut self.describer, &mut self.output);
        match change.kind {
            kind::EXEC => process.get_mut().end_image(time, true, &mut self.output),
            _ => {
                if self.tallies.are_read {
                    self.tallies.ended.insert(change.process, process.get().definition.id);
                }
                process.remove().end(time, Some(change.wait_status), &mut self.output);
            }
        }
    }

    pub fn shortfall(
        &mut self,
        pid: Option<u32>,
        span: Option<Span>,
        reason: GapReason,
        time: Time,
    ) {
        match self.processes.values_mut().find(|process| Some(process.pid()) == pid) {
            Some(process) => process.shortfall(span, reason, &mut self.output),
            None if pid.is_some_and(|pid| !self.describer.may_want(pid)) => {}
            None if let (None, Some(span)) = (pid, span) => self.output.gap(None, span, reason),
            None if self
                .unclaimed
                .iter()
                .any(|it| (it.pid, it.span, &it.reason) == (pid, span, &reason)) => {}
            None => self.unclaimed.push(Unclaimed { pid, span, reason, noted: time }),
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
        self.processes.values().map(|process| process.key)
    }

    pub fn lost(&mut self, serial: u32, total: Losses, span: Span) {
        if let Some(process) = self.processes.get_mut(&serial) {
            process.lost(total, span, &mut self.output);
        }
    }

    pub fn homeless(&mut self, total: u64, span: Span) {
        let calls = total.saturating_sub(std::mem::replace(&mut self.homeless, total));
        if calls > 0 {
            self.output.push(Event::Loss(Loss { process: None, span, calls, activities: 0 }));
        }
    }

    /// Every record sent before `time` has been given.
    pub fn tick(&mut self, time: Time) {
        self.output.last_tick = time;
        self.processes.values_mut().for_each(|process| process.tick(time, &mut self.output));
        self.give_up_on_unclaimed(time, |it| {
            it.span.is_some() && time.since(it.noted) > UNCLAIMED_NS
        });
    }

    fn give_up_on_unclaimed(&mut self, time: Time, is_due: impl Fn(&Unclaimed) -> bool) {
        for Unclaimed { span, reason, noted, .. } in self.unclaimed.extract_if(.., |it| is_due(it))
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

    /// `threads` is the probes' state after they were detached.
    pub fn finish(&mut self, threads: &[ThreadState], functions: &[Traced]) {
        let end = self.output.stop;
        for thread in threads {
            for frame in thread.frames.iter().take(thread.depth.into()).rev() {
                let call = ring::Call {
                    end: end.0,
                    flags: frame.call.flags | call_flag::UNFINISHED,
                    ..frame.call
                };
                let arguments = bytemuck::cast_slice(&frame.arguments);
                if let Some(((process, output), function)) =
                    self.owner(call.thread).zip(functions.get(call.function as usize))
                {
                    process.call(&call, arguments, function, output);
                }
            }
        }
        self.processes.drain().for_each(|(_, process)| process.end(end, None, &mut self.output));
        self.suspend(false, end);
        self.give_up_on_unclaimed(end, |_| true);
        self.output.push(Event::End(end));
    }
}
