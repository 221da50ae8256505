//! What the simulated device says that it did, and whether a trace says the same.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{AgentId, Dispatch, Origin, Timing};
use testbed::device;

use crate::{Recording, Running, Stage};

/// ROCr converts the GPU's ticks of 10 ns, and corrects for the drift of its clock.
const TOLERANCE_NS: u64 = 1000;

#[derive(Clone, Debug, Default)]
pub struct Work {
    pub gpu: u64,
    pub queue: u64,
    pub start: u64,
    pub end: u64,
    /// What a copy or a kernel copied.
    pub bytes: u64,
    /// Zero but for the tests' own kernels.
    pub tag: u64,
    pub shape: Shape,
}

/// How a kernel was launched.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    /// Empty for ROCr's own kernels.
    pub symbol: String,
    pub grid: [u32; 3],
    pub workgroup: [u16; 3],
    pub scratch_bytes: u32,
    pub lds_bytes: u32,
}

impl Work {
    pub fn ran_at(&self, timing: Timing) -> bool {
        let Timing::Ran(span) = timing else { return false };
        span.start.0.abs_diff(self.start) <= TOLERANCE_NS
            && span.end().0.abs_diff(self.end) <= TOLERANCE_NS
    }
}

impl Shape {
    pub fn of(trace: &Recording, dispatch: &Dispatch) -> Self {
        let kernel = dispatch.kernel.expect("a kernel has no name");
        Self {
            symbol: trace.definitions.kernels[&kernel].symbol.trim_end_matches(".kd").into(),
            grid: dispatch.grid,
            workgroup: dispatch.workgroup,
            scratch_bytes: dispatch.scratch_bytes,
            lds_bytes: dispatch.lds_bytes,
        }
    }
}

fn parse(line: &str, is_kernel: bool) -> Work {
    let mut words = line.split_whitespace();
    let mut number = || words.next().unwrap().parse::<u64>().unwrap();
    let mut work =
        Work { gpu: number(), queue: number(), start: number(), end: number(), ..Work::default() };
    if is_kernel {
        work.tag = number();
        work.shape.grid = std::array::from_fn(|_| number() as u32);
        work.shape.workgroup = std::array::from_fn(|_| number() as u16);
        work.shape.scratch_bytes = number() as u32;
        work.shape.lds_bytes = number() as u32;
    }
    work.bytes = number();
    let symbol = words.next().and_then(|name| name.strip_suffix(".kd"));
    work.shape.symbol = symbol.unwrap_or_default().into();
    work
}

fn read(stage: &Stage, pid: u32, kind: &str) -> Vec<Work> {
    device::needs("the simulated device's log");
    let log = stage.read(&format!("device/{pid}.log"));
    log.lines().filter_map(|line| Some(parse(line.strip_prefix(kind)?, kind == "kernel"))).collect()
}

/// Those of the copy engines.
pub fn copies(stage: &Stage, pid: u32) -> Vec<Work> {
    read(stage, pid, "copy")
}

/// Those that completed a signal.
pub fn barriers(stage: &Stage, pid: u32) -> Vec<Work> {
    read(stage, pid, "barrier")
}

/// Those of the application and of HIP.
pub fn kernels(stage: &Stage, pid: u32) -> Vec<Work> {
    let mut kernels = read(stage, pid, "kernel");
    kernels.retain(|kernel| !kernel.shape.symbol.is_empty());
    kernels
}

/// The device's own number for a GPU.
pub fn gpu_number(trace: &Recording, agent: Option<AgentId>) -> u64 {
    u64::from(trace.definitions.agents[&agent.unwrap()].node) - 1
}

#[track_caller]
fn assert_same_kernels(stage: &Stage, trace: &Recording, pid: u32, since: u64) -> usize {
    let mut logged = BTreeMap::<_, Vec<_>>::new();
    for work in kernels(stage, pid).into_iter().filter(|work| work.start > since) {
        logged.entry(work.shape.clone()).or_default().push(work);
    }
    logged.values_mut().for_each(|same| same.sort_by_key(|work| work.start));
    let mut traced: Vec<_> = trace
        .dispatches
        .iter()
        .filter(|dispatch| trace.pid(dispatch.origin.thread) == pid)
        .collect();
    traced.sort_by_key(|dispatch| {
        std::cmp::Reverse(dispatch.timing.span_or(dispatch.origin.submitted).start)
    });
    for dispatch in &traced {
        let same = logged.entry(Shape::of(trace, dispatch)).or_default();
        let Some(place) = same.iter().rposition(|work| work.ran_at(dispatch.timing)) else {
            panic!("the device did not run {dispatch:?}; the last like it was {:?}", same.last());
        };
        let work = same.remove(place);
        assert_eq!(gpu_number(trace, dispatch.agent), work.gpu, "{dispatch:?}");
        assert_eq!(dispatch.copy.as_ref().map_or(0, |copy| copy.bytes), work.bytes, "{dispatch:?}");
    }
    let missing: Vec<_> = logged.values().flatten().collect();
    assert!(missing.is_empty(), "{} kernels are missing, such as {:?}", missing.len(), missing[0]);
    traced.len()
}

#[track_caller]
fn assert_same_copies(stage: &Stage, trace: &Recording, pid: u32, since: u64) -> usize {
    let mut logged = copies(stage, pid);
    logged.retain(|work| work.start > since);
    let mut awaited: BTreeSet<_> = (0..logged.len()).collect();
    // ROCr carries out some copies with kernels of its own. It also loads code with them, and that
    // is no copy of the job's.
    logged.extend(read(stage, pid, "kernel").into_iter().filter(|it| it.shape.symbol.is_empty()));
    let mut matched = BTreeSet::new();
    for copy in trace.copies.iter().filter(|copy| trace.pid(copy.origin.thread) == pid) {
        let is_it = |place: &usize| {
            let work = &logged[*place];
            work.bytes == copy.bytes && work.ran_at(copy.timing) && !matched.contains(place)
        };
        let Some(place) = (0..logged.len()).find(is_it) else {
            let alike: Vec<_> = logged.iter().filter(|work| work.bytes == copy.bytes).collect();
            panic!("the device did not run {copy:?}, but {alike:?}");
        };
        matched.insert(place);
        awaited.remove(&place);
    }
    let missing: Vec<_> = awaited.iter().map(|place| &logged[*place]).collect();
    assert!(missing.is_empty(), "{} copies are missing, such as {:?}", missing.len(), missing[0]);
    matched.len()
}

/// What can be checked with no log: all work has times, and began after it was submitted.
#[track_caller]
fn count_plausible<'a>(
    trace: &Recording,
    pid: u32,
    work: impl Iterator<Item = (&'a Origin, Timing)>,
) -> usize {
    /// How far a real GPU's clock may seem to be from the host's.
    const SLACK_NS: u64 = 50_000;
    let mut count = 0;
    for (origin, timing) in work.filter(|(origin, _)| trace.pid(origin.thread) == pid) {
        let Timing::Ran(span) = timing else { panic!("{origin:?} is {timing:?}") };
        assert!(span.start.plus(SLACK_NS) >= origin.submitted, "{origin:?} ran at {span:?}");
        count += 1;
    }
    count
}

/// Each kernel and copy that the process ran during the trace is in it once, as the device has it,
/// and nothing else is. Hardware has no log, so there they need only be plausible.
/// Returns the numbers of kernels and of copies.
#[track_caller]
pub fn assert_equals(stage: &Stage, trace: &Recording, pid: u32) -> (usize, usize) {
    if !device::is_open_to_tests() {
        let kernels = trace.dispatches.iter().map(|kernel| (&kernel.origin, kernel.timing));
        let copies = trace.copies.iter().map(|copy| (&copy.origin, copy.timing));
        return (count_plausible(trace, pid, kernels), count_plausible(trace, pid, copies));
    }
    let since = trace.definitions.start.time.0;
    (assert_same_kernels(stage, trace, pid, since), assert_same_copies(stage, trace, pid, since))
}

/// Returns once the device has run so many more kernels and copies for the job.
#[track_caller]
pub fn wait_for_more(stage: &Stage, job: &mut Running, count: usize) {
    // A real GPU keeps no log, and does that much in far less than this.
    if device::Kind::chosen() != device::Kind::Simulated {
        return std::thread::sleep(std::time::Duration::from_millis(300));
    }
    let path = stage.path(format!("device/{}.log", job.pid()));
    let logged = || std::fs::read_to_string(&path).map_or(0, |log| log.lines().count());
    let before = logged();
    job.wait_until("more work", |_| logged() >= before + count);
}
