//! What each kind of entry adds to a profile.

use std::collections::BTreeMap;

use rocprof_bpf_model::{
    Agent, AgentId, Call, Direction, Dispatch, Domain, Function, FunctionId, GapReason, Gauge,
    GpuState, Happening, Incident, KernelId, Marker, MarkerKind, PciAddress, ProcessId, Purpose,
    ThreadId, arguments,
};
use rocprof_bpf_tape::{Item, Tape, from_word, to_word};
use rocprof_bpf_view::{
    Activity, Detail, Distribution, Flames, GraphLaunch, Interval, Leaf, Remark, Subject, Transfer,
    View, Work,
    idle::{self, Wait},
    steps::{ROCBLAS_LOG, Waited},
};
use rustc_hash::FxHashMap;

use super::{
    caveats::Shortfalls,
    host::{Executable, Failure, Host, Read},
    memory::Effect,
    origins::Origins,
};

/// Past these, ranges with other names share one, and a kernel's other grids are not told apart.
const MAX_RANGE_NAMES: usize = 4096;
const MAX_GRIDS: usize = 8;
const MAX_RANGE_NAME_CHARACTERS: usize = 200;
/// With these a program has a function of its own called once a stream has got so far.
const HOST_FUNCTION_CALLS: [&str; 2] = ["hipLaunchHostFunc", "hipStreamAddCallback"];

/// `None` stands for all further grids.
pub type Grid = Option<[u32; 3]>;

/// A whole GPU: its host's number in a recording of several, and its address.
type Device = (Option<u64>, PciAddress);

fn device_of(gpu: AgentId, view: &View) -> Option<Device> {
    let agent = view.definitions().agents.get(&gpu)?;
    Some((agent.property(Agent::HOST), agent.pci?.device()))
}

/// One whole marker range.
#[derive(Clone, Copy)]
pub struct Range {
    pub interval: Interval,
    /// `None` for one that may begin and end on any threads.
    pub thread: Option<ThreadId>,
}

impl Range {
    pub fn of(marker: &Marker) -> Self {
        let thread = (marker.kind == MarkerKind::Nested).then_some(marker.thread);
        Self { interval: marker.span.into(), thread }
    }
}

impl Item for Range {
    type Words = [u64; 3];

    fn key(&self) -> u64 {
        self.interval.start
    }

    fn to_words(&self) -> Self::Words {
        let [start, length] = self.interval.to_words();
        [start, length, to_word(self.thread.map(|id| id.0))]
    }

    fn from_words([start, length, thread]: Self::Words) -> Self {
        let thread = from_word(thread).map(ThreadId);
        Self { interval: Interval::from_words([start, length]), thread }
    }
}

#[derive(Clone, Copy, Default)]
pub struct CopySums {
    pub count: u64,
    pub bytes: u64,
    pub nanoseconds: u64,
}

pub struct CallTimes {
    pub durations: Distribution,
    effect: Effect,
    loads_kernels: bool,
}

#[derive(Default)]
pub struct Gathered {
    pub hosts: FxHashMap<ProcessId, Host>,
    /// When the whole host was not traced, in one way or another.
    pub unseen: Vec<(Wait, Interval)>,
    pub kernels: FxHashMap<Option<KernelId>, Vec<(Grid, Distribution)>>,
    pub calls: FxHashMap<FunctionId, CallTimes>,
    /// By message, with `#` for each number in it.
    pub ranges: FxHashMap<String, FxHashMap<ProcessId, Tape<Range>>>,
    /// By direction, and by the greatest power of four that their size reaches.
    pub copies: BTreeMap<(&'static str, u64), CopySums>,
    /// Each reading of a shader clock: its time, and the hertz.
    clocks: FxHashMap<Device, Vec<(u64, f64)>>,
    pub flames: Flames,
    pub origins: Origins,
    pub shortfalls: Shortfalls,
    /// The kernel or marker that the user says begins each step, and whether a marker has that name.
    pub step_start: Option<String>,
    pub has_met_step_start: bool,
}

/// The name that ranges share if their messages differ only in numbers.
/// The numbers in rocBLAS's log are a product's sizes, so only its addresses go.
pub fn without_numbers(message: &str) -> String {
    if message.starts_with(ROCBLAS_LOG) {
        let fields =
            message.split(',').map(|field| if field.starts_with("0x") { "#" } else { field });
        return Vec::from_iter(fields).join(",").chars().take(MAX_RANGE_NAME_CHARACTERS).collect();
    }
    let mut name = String::new();
    for character in message.chars().take(MAX_RANGE_NAME_CHARACTERS) {
        let character = if character.is_ascii_digit() { '#' } else { character };
        if character != '#' || !name.ends_with('#') {
            name.push(character);
        }
    }
    name
}

impl Gathered {
    pub fn new(step_start: Option<String>) -> Self {
        Self { step_start, ..Self::default() }
    }

    #[inline]
    pub fn add_activity(&mut self, activity: &Activity<'_>, view: &View) {
        match activity.detail {
            Detail::Call(call, function) => self.add_call(activity, call, function, view),
            Detail::Marker(marker) => self.add_marker(activity, marker),
            Detail::Kernel(dispatch) => self.add_kernel(activity, dispatch),
            Detail::Operator(..)
            | Detail::Copy(_)
            | Detail::Allocation(_)
            | Detail::Scratch(_)
            | Detail::Command(_) => {}
        }
        if let Some(work) = Work::of(activity) {
            self.add_work(activity, work, view);
        }
        if activity.timing().is_some() && activity.duration().is_none() {
            self.shortfalls.count_untimed(activity.process.id);
        } else if let Some(transfer) = activity.transfer() {
            self.add_copy(activity, transfer);
        }
    }

    #[inline]
    fn add_work(&mut self, activity: &Activity<'_>, work: Work, view: &View) {
        let host = self.hosts.entry(activity.process.id).or_default();
        let call = activity.origin().and_then(|origin| origin.operator);
        let queue = if let Detail::Kernel(dispatch) = activity.detail {
            Some(dispatch.queue)
        } else {
            None
        };
        host.busy.add(&work, queue, call, view);
        host.add_work(work);
        self.origins.add(activity);
        let Some(operator) = call.map(|call| call.operator) else { return };
        let is_to_host =
            activity.transfer().is_some_and(|copy| copy.direction == Direction::DeviceToHost);
        if is_to_host || view.operator_traits(operator).is_some_and(|traits| traits.waits_for_gpu) {
            let waited_ns = work.ran.end.saturating_sub(work.submitted);
            host.reads.push(Read { arrived: work.ran.end, waited_ns, operator });
        }
    }

    pub fn add_remark(&mut self, remark: &Remark<'_>, view: &View) {
        self.shortfalls.add_remark(remark);
        if let Some(how) = Wait::of(remark, view) {
            self.miss(remark.process, how, remark.span.into());
        } else if let Subject::Gap(GapReason::NewLibrary { .. }) = remark.subject {
            self.miss(remark.process, Wait::Unseen, Interval::default());
        }
    }

    pub fn add_incident(&mut self, incident: &Incident) {
        if let Happening::Throttling { .. } = incident.what {
            self.hosts.entry(incident.process).or_default().was_throttled = true;
        }
        if let Happening::Eviction { .. } = incident.what {
            let host = self.hosts.entry(incident.process).or_default();
            let evicted = incident.span.into();
            host.waits[Wait::Evicted as usize].push(evicted);
            // The driver tells of one eviction once for each of the process's GPUs.
            let last = host.last_eviction.replace(evicted);
            let is_new = last.is_none_or(|last| last.overlap(evicted).is_none());
            *host.evictions.entry(incident.what.to_string()).or_default() += u64::from(is_new);
        }
    }

    pub fn add_gpu_state(&mut self, state: &GpuState, view: &View) {
        if let Some((device, hertz)) =
            device_of(state.gpu, view).zip(state.value(Gauge::ShaderClock))
        {
            self.clocks.entry(device).or_default().push((state.time.0, hertz));
        }
    }

    pub fn clock_of(&self, gpu: AgentId, view: &View) -> &[(u64, f64)] {
        device_of(gpu, view).and_then(|device| self.clocks.get(&device)).map_or(&[], Vec::as_slice)
    }

    /// Some allocation may have gone unseen.
    fn miss(&mut self, process: Option<ProcessId>, how: Wait, when: Interval) {
        if let Some(host) = process.and_then(|id| self.hosts.get_mut(&id)) {
            host.memory.is_known_from_start = false;
            host.waits[how as usize].push(when);
        } else {
            for host in self.hosts.values_mut() {
                host.memory.is_known_from_start = false;
            }
            self.unseen.push((how, when));
        }
    }

    fn add_call(&mut self, activity: &Activity<'_>, call: &Call, function: &Function, view: &View) {
        let host = self.hosts.entry(activity.process.id).or_default();
        let mut costly = None;
        if let Some(duration) = activity.duration() {
            let new = || CallTimes {
                durations: Distribution::default(),
                effect: Effect::of(function),
                loads_kernels: idle::compiles(&function.name),
            };
            let times = self.calls.entry(function.id).or_insert_with(new);
            times.durations.add(duration);
            // HIP tries things with HSA, and expects some to fail.
            if arguments::failed(call, function) && !Domain::HSA.contains(&function.domain) {
                let result = arguments::of(call, function, view.definitions()).last();
                let result = result.map(|(_, result)| result.to_string()).unwrap_or_default();
                if !arguments::reads_last_error(&function.name) {
                    host.bad_results.insert(result.clone());
                }
                if activity.is_error() {
                    let failure = Failure { function: function.name.clone(), result };
                    return host.errors.entry(failure).or_default().push(call.span.into());
                }
            }
            if times.loads_kernels && !Domain::HSA.contains(&function.domain) {
                host.loads.push(call.span.into());
            }
            if function.launches_graph()
                && let Some((launch, address)) = GraphLaunch::of(call.correlation).zip(call.word(0))
            {
                host.executables.push(Executable { launch: launch.number(), address });
            }
            costly = host.memory.observe(call, times.effect);
        }
        if function.purpose == Purpose::Other
            && HOST_FUNCTION_CALLS.iter().any(|name| function.name.starts_with(name))
        {
            host.host_functions.push(Waited { time: call.span.start.0, thread: call.thread });
        }
        host.add_call(function.purpose, costly, call.thread, call.span.into());
    }

    fn add_marker(&mut self, activity: &Activity<'_>, marker: &Marker) {
        if activity.duration().is_none() {
            return;
        }
        let mut name = without_numbers(&marker.message);
        let host = self.hosts.entry(activity.process.id).or_default();
        match &self.step_start {
            None if marker.kind != MarkerKind::Mark => {
                host.step_markers.observe(&name, marker.span.into())
            }
            Some(given) if *given == name || *given == *marker.message => {
                host.step_markers.observe_named(given, marker.span.into());
                self.has_met_step_start = true;
            }
            _ => {}
        }
        if marker.kind == MarkerKind::Mark {
            return;
        }
        if self.ranges.len() >= MAX_RANGE_NAMES && !self.ranges.contains_key(&name) {
            name = "(other)".into();
        }
        let by_process = self.ranges.entry(name).or_default();
        by_process.entry(activity.process.id).or_default().push(Range::of(marker));
    }

    fn times_of(&mut self, dispatch: &Dispatch) -> &mut Distribution {
        let grids = self.kernels.entry(dispatch.kernel).or_default();
        let known =
            grids.iter().position(|(grid, _)| grid.is_none_or(|grid| grid == dispatch.grid));
        let place = known.unwrap_or(grids.len());
        if known.is_none() {
            let grid = (grids.len() < MAX_GRIDS).then_some(dispatch.grid);
            grids.push((grid, Distribution::default()));
        }
        &mut grids[place].1
    }

    fn add_kernel(&mut self, activity: &Activity<'_>, dispatch: &Dispatch) {
        if let Some(span) = activity.busy_span().filter(|_| activity.transfer().is_none()) {
            self.times_of(dispatch).add(span.nanoseconds);
            self.flames.add(activity, Leaf::Kernel(dispatch.kernel));
        }
    }

    fn add_copy(&mut self, activity: &Activity<'_>, transfer: Transfer) {
        let direction = transfer.direction.name();
        // Some imported files do not give a copy's size.
        if let Some(power) = transfer.bytes.checked_ilog(4) {
            let sums = self.copies.entry((direction, 4u64.pow(power))).or_default();
            sums.count += 1;
            sums.bytes = sums.bytes.saturating_add(transfer.bytes);
            sums.nanoseconds = sums.nanoseconds.saturating_add(activity.span.nanoseconds);
        }
        let host = self.hosts.entry(activity.process.id).or_default();
        host.waits[Wait::Copy as usize].push(activity.span.into());
        self.flames.add(activity, Leaf::Named(format!("copy {direction}")));
    }
}
