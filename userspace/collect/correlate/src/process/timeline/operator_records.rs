//! Takes a process's records of PyTorch's operators to the threads that they are of.

use std::{cell::OnceCell, rc::Rc};

use rocprof_bpf_model::{Domain, Event, GapReason, OperatorGap, Time};
use rocprof_bpf_records::operators::{Begin, End, State, state, tag};

use super::{References, Submitter, Timeline, credit::Credit};
use crate::{
    bytes::split,
    output::Output,
    process::operators::{Called, Open},
    source::Request,
};

/// The operator around a call, once the records that tell it have all come.
pub type Awaited = Rc<OnceCell<Option<Rc<Called>>>>;

impl Timeline {
    /// One that is cut short, or of a kind that is not known, is passed over.
    #[inline]
    pub fn operator_record(&mut self, tid: u32, time: Time, record: &[u8], output: &mut Output) {
        match split::<u32>(record).map(|(tag, _)| tag) {
            Some(tag::BEGIN) if let Some((begin, _)) = split(record) => {
                self.begin_operator(tid, time, &begin, output)
            }
            Some(tag::END) if let Some((end, _)) = split(record) => {
                self.end_operator(tid, time, &end, output)
            }
            Some(tag::DEFINITION) => drop(self.operators.descriptions.add_operator(record)),
            Some(tag::MODULE) => drop(self.operators.descriptions.add_module(record)),
            Some(tag::STATE) if let Some((state, _)) = split(record) => {
                self.note_state(&state, time, output)
            }
            _ => {}
        }
    }

    fn begin_operator(&mut self, tid: u32, time: Time, begin: &Begin, output: &mut Output) {
        // Until the shim has heard of this collector, its keys are those of another.
        if self.operators.since.is_none() || time > output.stop {
            return;
        }
        let is_shown = !output.operators.is_only_counted && !self.is_hidden_at(time, output);
        let Some(thread) = self.thread_named(tid, output) else {
            return self.shortfalls.lose_call(time);
        };
        thread.last_heard = time.max(output.last_tick);
        let open = Open { handle: begin.handle, thread: thread.id(output), start: time, is_shown };
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        if !self.operators.begin(begin, open, (tid, &mut thread.operators), output) {
            self.ask_for_repeat(output);
            if is_shown && time >= output.start {
                self.shortfalls.lose_call(time);
            }
        }
        if self.operators.definitions.has_dropped_shapes && is_shown {
            self.shortfalls.add_lasting(GapReason::Operators(OperatorGap::TooMany));
        }
    }

    fn end_operator(&mut self, tid: u32, time: Time, end: &End, output: &mut Output) {
        let is_operator = self
            .threads
            .get_mut(&tid)
            .is_some_and(|thread| thread.operators.end_operator(end.handle, time, output));
        if !is_operator
            && let Some(starter) = self.operators.scope_threads.remove(&end.handle)
            && let Some(thread) = self.threads.get_mut(&starter)
        {
            thread.operators.end_scope(end.handle, time, output);
        }
    }

    fn ask_for_repeat(&mut self, output: &mut Output) {
        if !self.operators.are_among_calls
            && !std::mem::replace(&mut self.operators.awaits_repeat, true)
        {
            output.requests.push(Request::RepeatOperators { pid: self.pid });
        }
    }

    fn abandon_operators(&mut self, time: Time, output: &mut Output) {
        self.threads.values_mut().for_each(|thread| thread.operators.abandon(time, output));
        self.operators.scope_threads.clear();
    }

    /// One of the shim's batches is missing, which may have held any of these records.
    pub fn note_missed_batch(&mut self, time: Time, output: &mut Output) {
        if self.operators.since.is_some() && !self.operators.are_among_calls {
            self.abandon_operators(time, output);
            self.ask_for_repeat(output);
            if !output.operators.is_only_counted && output.is_within_trace(time) {
                self.shortfalls.add_lasting(GapReason::Operators(OperatorGap::Lost));
            }
        }
    }

    fn note_state(&mut self, told: &State, time: Time, output: &mut Output) {
        let mut gap = None;
        match told.state {
            state::ON => {
                if self.operators.since.is_none() && output.operators.is_live() {
                    self.operators.definitions.make_room();
                }
                self.operators.since.get_or_insert(time);
                self.operators.are_awaited = !self.operators.are_among_calls;
                self.operators.awaits_repeat = false;
                let suffix = if told.is_free_threaded != 0 { "t" } else { "" };
                let version = format!("3.{}{suffix}", told.unknown_python);
                gap =
                    (told.unknown_python != 0).then_some(GapReason::UnsupportedPython { version });
            }
            state::OFF => {
                self.operators.since = None;
                self.abandon_operators(time, output);
            }
            state::UNKNOWN_PYTORCH => {
                self.operators.since = None;
                self.operators.are_awaited = false;
                self.operators.is_refused = !output.operators.is_only_counted;
                output.operators.reads_stacks |= self.operators.is_refused;
                let [major, minor] = told.version;
                let version = (major != 0).then(|| format!("{major}.{minor}"));
                gap = Some(GapReason::Operators(OperatorGap::UnknownPyTorch { version }));
            }
            _ => {}
        }
        if let Some(gap) = gap.filter(|_| !output.operators.is_only_counted) {
            self.shortfalls.add_lasting(gap);
        }
    }

    /// The thread has ended, or the hook has lost a record of its. A shim's records may still come.
    pub fn end_operators_of(&mut self, tid: u32, time: Time, output: &mut Output) {
        if let Some(thread) = self.threads.get_mut(&tid).filter(|_| self.operators.are_among_calls)
        {
            thread.operators.abandon(time, output);
        }
    }

    /// Work that `is_from_shim` comes after every record of the operators around it.
    #[inline]
    pub(super) fn credit_for(
        &mut self,
        event: &Event,
        references: References,
        is_from_shim: bool,
        from: Submitter,
        output: &Output,
    ) -> Credit {
        if is_from_shim {
            self.settle_awaited_operators(from.time);
        }
        let is_in_order = is_from_shim || self.operators.are_among_calls;
        let is_watched =
            is_in_order && self.operators.since.is_some_and(|since| since <= from.time);
        let is_missed =
            self.operators.are_awaited && !is_watched && output.domains.contains(Domain::Operator);
        self.shortfalls.counts.unwatched_kernels +=
            u64::from(is_missed && matches!(event, Event::Dispatch(_)));
        Credit {
            operator: (is_watched && from.is_certain)
                .then(|| self.operator_at(from.tid, from.time))
                .flatten(),
            watched: is_watched.then_some(self.process),
            is_of_runtime: self.names.is_of_runtime(references.kernel),
        }
    }

    /// The operator that a thread is in at a call. From the shim, its record may not have come yet.
    pub fn await_operator(&mut self, tid: u32, time: Time) -> Awaited {
        let awaited = Awaited::default();
        self.awaited_operators.push_back((tid, time, awaited.clone()));
        awaited
    }

    /// Every record of an operator from before `until` has come.
    pub(super) fn settle_awaited_operators(&mut self, until: Time) {
        while let Some((tid, time, awaited)) =
            self.awaited_operators.pop_front_if(|(_, time, _)| *time <= until)
        {
            awaited.get_or_init(|| self.operator_at(tid, time));
        }
    }

    pub fn operator_at(&self, tid: u32, time: Time) -> Option<Rc<Called>> {
        self.threads.get(&tid)?.operators.operator_at(time)
    }
}
