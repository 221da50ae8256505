//! What one pass over a recording gathers. It keeps at most 32 bytes of an event.
//!
//! - `memory`: allocations and copies, as calls show them. `caveats`: what is missing.

mod caveats;
pub(crate) mod memory;

use std::collections::BTreeMap;

pub use caveats::Caveats;
use rocprof_bpf_model::{
    AgentId, Call, Direction, Dispatch, Domain, Ending, Event, Extent, FunctionId, GapReason,
    KernelId, MarkerKind, MemoryCopy, Origin, ProcessId, StackId, Time, Timing, arguments,
};
use rustc_hash::FxHashMap;

use crate::{
    Catalogue, Distribution, Purpose,
    spans::{Stretch, stretch},
};
use memory::{Effect, Memory};

/// Past these, ranges with other names share one, and a kernel's other grids are not told apart.
const MAX_RANGE_NAMES: usize = 4096;
const MAX_GRIDS: usize = 8;

/// What a process's host side was in. Where several hold at once, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    Unseen,
    Decode,
    PageableCopy,
    TinyCopy,
    Copy,
    Allocation,
    Synchronization,
    Launch,
}

pub(crate) const WAITS: usize = Wait::Launch as usize + 1;

type Grid = Option<[u32; 3]>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Leaf {
    Kernel(Option<KernelId>),
    Copy(&'static str),
}

#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub submitted: u64,
    pub start: u64,
    pub end: u64,
    pub kernel: Option<KernelId>,
}

#[derive(Default)]
pub(crate) struct Host {
    pub waits: [Vec<Stretch>; WAITS],
    /// The calls of each kind, and the bytes of those that are costly copies.
    pub counts: [(u64, u64); WAITS],
    pub memory: Memory,
    pub errors: BTreeMap<String, Vec<Stretch>>,
    pub last_submission: u64,
}

/// One process on one GPU.
#[derive(Default)]
pub(crate) struct Lane {
    pub runs: Vec<Run>,
    /// Kernels that only carry out a copy or a decode.
    pub errands: Vec<Stretch>,
}

#[derive(Default)]
pub struct Profile {
    pub(crate) catalogue: Catalogue,
    pub events: u64,
    pub(crate) end: Time,
    is_whole: bool,
    pub(crate) hosts: FxHashMap<ProcessId, Host>,
    pub(crate) lanes: FxHashMap<(ProcessId, AgentId), Lane>,
    pub(crate) unseen: Vec<Stretch>,
    /// For each grid, and then with no grid for the rest.
    pub(crate) kernels: FxHashMap<Option<KernelId>, Vec<(Grid, Distribution)>>,
    pub(crate) calls: FxHashMap<FunctionId, (Distribution, Effect)>,
    /// By message, with `#` for each number in it.
    pub(crate) ranges: FxHashMap<String, FxHashMap<ProcessId, Vec<Stretch>>>,
    /// By direction and by the power of four that their size reaches: count, bytes and time.
    pub(crate) copies: BTreeMap<(&'static str, u32), [u64; 3]>,
    pub(crate) stacks: FxHashMap<(ProcessId, Option<StackId>, Leaf), u64>,
    shortfalls: caveats::Shortfalls,
}

fn without_numbers(message: &str) -> String {
    let mut name: Vec<_> =
        message.chars().take(200).map(|it| if it.is_ascii_digit() { '#' } else { it }).collect();
    name.dedup_by(|next, last| (*next, *last) == ('#', '#'));
    name.into_iter().collect()
}

impl Profile {
    pub fn observe(&mut self, event: &Event) {
        self.catalogue.observe(event);
        let owner = self.catalogue.definitions.owner(event);
        self.shortfalls.observe(event, owner);
        self.events += 1;
        self.end = self.end.max(event.extent().map_or(Time(0), |it| it.end()));
        match (event, owner) {
            (Event::Call(call), Some(process)) => drop(self.call(call, process)),
            (Event::Dispatch(dispatch), Some(process)) => match dispatch.as_copy() {
                Some(copy) => self.copy_by_kernel(&copy, dispatch.agent, process),
                None => drop(self.kernel(dispatch, process)),
            },
            (Event::Copy(copy), Some(process)) => self.copy(copy, process),
            (Event::Marker(it), Some(process))
                if it.kind != MarkerKind::Mark && it.extent == Extent::Whole =>
            {
                let name = Some(without_numbers(&it.message));
                let name = name.filter(|it| {
                    self.ranges.len() < MAX_RANGE_NAMES || self.ranges.contains_key(it)
                });
                let ranges =
                    self.ranges.entry(name.unwrap_or_else(|| "(other)".into())).or_default();
                ranges.entry(process).or_default().push(stretch(it.span));
            }
            (Event::Process(process), _) => {
                let is_known_from_start = process.started >= self.catalogue.definitions.start.time;
                let memory = Memory { is_known_from_start, ..Memory::default() };
                self.hosts.entry(process.id).or_insert_with(|| Host { memory, ..Host::default() });
            }
            (Event::Gap(gap), _) if caveats::hides_work(&gap.reason) => {
                self.miss(owner, stretch(gap.span))
            }
            (Event::Loss(loss), _) => self.miss(owner, stretch(loss.span)),
            (Event::Gap(gap), _)
                if matches!(
                    gap.reason,
                    GapReason::OverBudget { .. } | GapReason::NewLibrary { .. }
                ) =>
            {
                self.miss(owner, (0, 0));
            }
            (Event::End(time), _) => (self.end, self.is_whole) = (self.end.max(*time), true),
            _ => {}
        }
    }

    /// Some allocation may have gone unseen, and within `unseen` any work.
    fn miss(&mut self, process: Option<ProcessId>, unseen: Stretch) {
        match process.and_then(|it| self.hosts.get_mut(&it)) {
            Some(host) => {
                host.memory.is_known_from_start = false;
                host.waits[Wait::Unseen as usize].push(unseen);
            }
            None => {
                self.hosts.values_mut().for_each(|it| it.memory.is_known_from_start = false);
                self.unseen.push(unseen);
            }
        }
    }

    fn call(&mut self, call: &Call, process: ProcessId) -> Option<()> {
        let (definitions, host) = (&self.catalogue.definitions, self.hosts.get_mut(&process)?);
        let function = definitions.functions.get(&call.function)?;
        let (durations, effect) = self
            .calls
            .entry(call.function)
            .or_insert_with(|| (Distribution::default(), Effect::of(function)));
        let mut costly = None;
        if let Ending::Returned(_) = call.ending {
            durations.add(call.span.nanoseconds);
            // HIP tries things with HSA, and expects some to fail.
            if arguments::is_error(call, function) && !Domain::HSA.contains(&function.domain) {
                let result = arguments::of(call, function, definitions).last()?.1;
                host.errors
                    .entry(format!("{} returned {result}", function.name))
                    .or_default()
                    .push(stretch(call.span));
                return None;
            }
            costly = host.memory.observe(call, *effect);
        }
        let (wait, bytes) = match self.catalogue.functions.get(&call.function)?.1 {
            Purpose::Copy => costly.unwrap_or((Wait::Copy, 0)),
            Purpose::Launch | Purpose::Collective => (Wait::Launch, 0),
            Purpose::Allocate => (Wait::Allocation, 0),
            Purpose::Synchronize => (Wait::Synchronization, 0),
            Purpose::Decode => (Wait::Decode, 0),
            Purpose::Other => return None,
        };
        let (count, total) = &mut host.counts[wait as usize];
        (*count, *total) = (*count + 1, total.saturating_add(bytes));
        host.waits[wait as usize].push(stretch(call.span));
        Some(())
    }

    fn weigh(&mut self, process: ProcessId, origin: &Origin, leaf: Leaf, time: u64) {
        let sum = self.stacks.entry((process, origin.stack, leaf)).or_default();
        *sum = sum.saturating_add(time);
    }

    fn kernel(&mut self, dispatch: &Dispatch, process: ProcessId) -> Option<()> {
        let (Dispatch { origin, kernel, .. }, host) = (dispatch, self.hosts.get_mut(&process)?);
        host.last_submission = host.last_submission.max(origin.submitted.0);
        let Timing::Ran(span) = dispatch.timing else { return None };
        let grids = self.kernels.entry(*kernel).or_default();
        let place = grids
            .iter()
            .position(|it| it.0.is_none_or(|grid| grid == dispatch.grid))
            .unwrap_or_else(|| {
                grids.push((
                    (grids.len() < MAX_GRIDS).then_some(dispatch.grid),
                    Distribution::default(),
                ));
                grids.len() - 1
            });
        grids[place].1.add(span.nanoseconds);
        let (lane, (start, end)) =
            (self.lanes.entry((process, dispatch.agent?)).or_default(), stretch(span));
        match origin
            .root_cause
            .or(origin.cause)
            .and_then(|it| self.catalogue.functions.get(&it.function))
        {
            Some((_, Purpose::Copy | Purpose::Decode)) => lane.errands.push((start, end)),
            _ => lane.runs.push(Run { submitted: origin.submitted.0, start, end, kernel: *kernel }),
        }
        self.weigh(process, origin, Leaf::Kernel(*kernel), span.nanoseconds);
        Some(())
    }

    /// It counts as a copy, and keeps its GPU busy.
    fn copy_by_kernel(&mut self, copy: &MemoryCopy, gpu: Option<AgentId>, process: ProcessId) {
        self.copy(copy, process);
        if let (Timing::Ran(span), Some(gpu)) = (copy.timing, gpu) {
            self.lanes.entry((process, gpu)).or_default().errands.push(stretch(span));
        }
    }

    fn copy(&mut self, copy: &MemoryCopy, process: ProcessId) {
        let Timing::Ran(span) = copy.timing else { return };
        let direction = Direction::name(copy.direction);
        let sums = self.copies.entry((direction, (copy.bytes | 1).ilog2() / 2)).or_default();
        sums.iter_mut()
            .zip([1, copy.bytes, span.nanoseconds])
            .for_each(|(sum, more)| *sum = sum.saturating_add(more));
        self.hosts.entry(process).or_default().waits[Wait::Copy as usize].push(stretch(span));
        self.weigh(process, &copy.origin, Leaf::Copy(direction), span.nanoseconds);
    }

    /// Of one process, or of all.
    pub(crate) fn caveats(&self, process: Option<ProcessId>) -> Caveats {
        self.shortfalls.caveats(process, &self.catalogue.definitions, self.is_whole)
    }

    pub(crate) fn length(&self) -> u64 {
        self.end.since(self.catalogue.definitions.start.time)
    }

    pub(crate) fn kernel_name(&self, kernel: Option<KernelId>) -> &str {
        Some(&self.catalogue.kernel(kernel)[..])
            .filter(|it| !it.is_empty())
            .unwrap_or("(unnamed kernel)")
    }

    /// By name, and with `by_grid` by grid too.
    pub(crate) fn kernel_times(&self, by_grid: bool) -> BTreeMap<(&str, Grid), Distribution> {
        let mut named = BTreeMap::<_, Distribution>::new();
        for (kernel, grids) in &self.kernels {
            for (grid, times) in grids {
                named
                    .entry((self.kernel_name(*kernel), grid.filter(|_| by_grid)))
                    .or_default()
                    .merge(times);
            }
        }
        named
    }

    pub(crate) fn call_times(&self) -> BTreeMap<&str, Distribution> {
        let mut named = BTreeMap::<_, Distribution>::new();
        for (function, (times, _)) in self.calls.iter().filter(|it| it.1.0.count > 0) {
            // A second start, in a damaged recording, empties the catalogue.
            let Some((name, _)) = self.catalogue.functions.get(function) else { continue };
            named.entry(&name[..]).or_default().merge(times);
        }
        named
    }
}
