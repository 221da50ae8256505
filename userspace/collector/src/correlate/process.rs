//! One process and its threads, from first sight to their end.

use std::collections::VecDeque;

use rocprof_bpf_model::{
    Event, GapReason, Process, ProcessEnd, ProcessId, SystemId, Thread, ThreadId, Time,
};
use rocprof_bpf_records::{
    maps::MAX_DEPTH,
    ring::{Ids, Losses, ThreadExit, ThreadSeen},
};
use rustc_hash::FxHashMap;

use super::{
    Description, Wish,
    activities::Activities,
    batches::Shim,
    budget::Spending,
    calls::HeldCall,
    launches::Launches,
    markers::{FreeRanges, ThreadMarkers},
    output::{Blackouts, Output},
    reports::ThreadReports,
    text_of,
};

/// Bounds the threads that a process can make up by naming them in its batches.
const MAX_THREADS: usize = 1 << 16;

#[derive(Default)]
pub struct ThreadTrace {
    pub definition: Thread,
    is_defined: bool,
    /// In the probes' map. `None` once it has ended, or if only the shim has named it.
    pub key: Option<u32>,
    /// When it was last named by a batch, or ended.
    pub last_heard: Time,
    /// When it submitted the latest kernel that the shim has recorded.
    pub last_dispatch: Time,
    pub records_received: u64,
    /// By depth, oldest first.
    pub held: [VecDeque<HeldCall>; MAX_DEPTH],
    /// Every call that began before this has arrived.
    pub settled: Time,
    /// The times and keys of submissions after `settled`, oldest first.
    pub waiting: VecDeque<(Time, u64)>,
    pub markers: ThreadMarkers,
    pub reports: ThreadReports,
    pub spending: Spending,
}

impl ThreadTrace {
    /// A thread enters the trace with its first event.
    #[inline]
    pub fn id(&mut self, output: &mut Output) -> ThreadId {
        if !std::mem::replace(&mut self.is_defined, true) {
            output.push(Event::Thread(self.definition.clone()));
        }
        self.definition.id
    }

    fn rename(&mut self, name: String, output: &mut Output) {
        if self.definition.name != name {
            self.definition.name = name;
            if self.is_defined {
                output.push(Event::Thread(self.definition.clone()));
            }
        }
    }
}

#[derive(Default)]
pub struct ProcessTrace {
    pub definition: Process,
    /// In the probes' map.
    pub key: u32,
    /// It has called `exec`, and has not been described since.
    pub has_new_image: bool,
    pub clock_offset: i64,
    /// By the ids that the process itself sees, which are what the shim reports.
    pub threads: FxHashMap<u32, ThreadTrace>,
    pub tid_of_serial: FxHashMap<u32, u32>,
    pub held_calls: usize,
    pub streams: FxHashMap<u64, u32>,
    pub last_stream: u32,
    pub free_ranges: FreeRanges,
    pub pauses: Blackouts,
    pub shim: Shim,
    pub activities: Activities,
    pub uses_runtime: bool,
    pub has_submitted: bool,
    pub launches: u64,
    pub launches_seen: Launches,
    pub stacks_lost: u64,
    pub dispatches: u64,
    pub has_had_shim: bool,
    pub losses_reported: Losses,
    pub lasting_gaps: Vec<GapReason>,
}

fn system_id(ids: Ids) -> SystemId {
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
        let mut process = Self { definition, key: seen.process_key, ..Self::default() };
        process.pauses.set(output.starts_paused, Time(seen.process_start));
        process
    }

    pub fn pid(&self) -> u32 {
        self.definition.pid.host
    }

    pub fn introduce(&mut self, seen: &ThreadSeen, description: Description, output: &mut Output) {
        let Description { command, labels, clock_offset, shim } = description;
        self.shim.kind = shim;
        output
            .wishes
            .push(Wish::Mappings { pid: self.pid(), has_shim: self.shim.watches_queues() });
        let (uid, name) = (seen.uid, text_of(&seen.process_name));
        self.definition = Process { uid, name, command, labels, ..self.definition };
        (self.clock_offset, self.has_new_image) = (clock_offset, false);
        output.push(Event::Process(self.definition.clone()));
    }

    /// `None` if there are too many.
    pub fn thread_named(&mut self, tid: u32, output: &mut Output) -> Option<&mut ThreadTrace> {
        if self.threads.len() >= MAX_THREADS && !self.threads.contains_key(&tid) {
            return None;
        }
        let process = &self.definition;
        Some(self.threads.entry(tid).or_insert_with(|| {
            // Until the probes meet the thread, its id on the host is not known.
            let (id, tid) = (ThreadId(output.next_id()), SystemId { host: tid, inner: tid });
            let definition = Thread { id, process: process.id, tid, name: process.name.clone() };
            ThreadTrace { definition, ..ThreadTrace::default() }
        }))
    }

    pub fn thread_seen(&mut self, seen: &ThreadSeen, output: &mut Output) {
        let Some(thread) = self.thread_named(seen.tid.inner, output) else { return };
        (thread.definition.tid, thread.key) = (system_id(seen.tid), Some(seen.thread_key));
        (thread.is_defined, thread.records_received) = (false, 0);
        thread.definition.name = text_of(&seen.thread_name);
        self.tid_of_serial.insert(seen.thread, seen.tid.inner);
        self.settle(seen.tid.inner, Time(seen.time), output);
    }

    pub fn thread_exit(&mut self, exit: &ThreadExit, output: &mut Output) {
        let Some(tid) = self.tid_of_serial.remove(&exit.thread) else { return };
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        (thread.key, thread.last_heard) = (None, Time(exit.time));
        thread.rename(text_of(&exit.thread_name), output);
        thread.markers.abandon_ranges(Time(exit.time), output);
        self.settle(tid, Time(exit.time), output);
    }

    pub fn tick(&mut self, time: Time, output: &mut Output) {
        self.tick_reports(time, output);
        self.release_calls(self.shim.horizon(time), output);
        self.activities.give_up_on_names(time, &self.shim, output);
        let is_in_use = |thread: &ThreadTrace| {
            let is_recent = time.since(thread.last_heard) < 10_000_000_000;
            let is_idle = thread.held.iter().all(VecDeque::is_empty) && thread.reports.is_empty();
            thread.key.is_some() || is_recent || !is_idle
        };
        self.threads.retain(|_, thread| is_in_use(thread));
    }

    /// The program ends here: by `exec`, by exit, or with the trace.
    pub fn end_image(&mut self, time: Time, has_ended: bool, output: &mut Output) {
        self.tick_reports(Time(u64::MAX), output);
        self.release_calls(Time(u64::MAX), output);
        self.activities.finish_all(time.min(output.stop), &self.shim, output);
        for (_, mut thread) in self.threads.drain() {
            thread.markers.abandon_ranges(time, output);
        }
        self.free_ranges.abandon(time, output);
        self.note_unreported_tail(time, has_ended, output);
        self.tid_of_serial.clear();
        self.streams.clear();
        self.launches_seen.kernels.clear();
        (self.shim, self.has_new_image) = (Shim::default(), true);
    }

    /// `wait_status` is `None` if the process outlives the trace.
    pub fn end(mut self, time: Time, wait_status: Option<u16>, output: &mut Output) {
        self.end_image(time, wait_status.is_some(), output);
        self.summarize_coverage(time, output);
        if let Some(wait_status) = wait_status.filter(|_| time <= output.stop) {
            let process = self.definition.id;
            output.push(Event::ProcessEnd(ProcessEnd { process, time, wait_status }));
        }
    }
}
