//! One run that is traced in the process and by uprobes at once gives the same trace twice.

use std::collections::BTreeMap;

use end_to_end::{Recording, Rocm, Running, Stage, device_log};
use rocprof_bpf_model::{Call, CallRef, Ending, Origin, arguments};
use testbed::applications::{self, Application, LLAMA_ROCM, TINYGRAD_ROCM};

const DOMAINS: &str = "--hip-trace --hsa-trace --marker-trace --kernel-trace --memory-copy-trace";

/// A thread's id, and a place among its calls.
type Place = (u32, usize);

struct Described {
    calls: BTreeMap<Place, String>,
    /// The calls around each kernel and copy, by when it was submitted.
    causes: Vec<(u64, [Option<Place>; 2], Option<u32>)>,
    /// In the order of `calls`.
    correlations: Vec<u64>,
}

fn text_of(trace: &Recording, call: &Call) -> String {
    let function = &trace.definitions.functions[&call.function];
    // It ends by jumping to a virtual function, so uprobes see only its entry.
    if ["hsa_amd_memory_copy_engine_status", "hsa_amd_memory_get_preferred_copy_engine"]
        .contains(&&*function.name)
    {
        return function.name.clone();
    }
    let arguments = arguments::of(call, function, &trace.definitions);
    let arguments = Vec::from_iter(arguments.map(|(name, value)| format!("{name}={value}")));
    // The result of a function that has none is whatever was in the register.
    let ending = match call.ending {
        Ending::Returned(_) if function.returns.is_none() => Ending::Returned(0),
        Ending::Returned(result) => Ending::Returned(u64::from(result as u32)),
        other => other,
    };
    format!("{}{arguments:?} {ending:?}", function.name)
}

fn describe(trace: &Recording, pid: u32) -> Described {
    let mut counts = BTreeMap::<u32, usize>::new();
    let mut calls = BTreeMap::new();
    for call in trace.calls.iter().filter(|call| trace.pid(call.thread) == pid) {
        let tid = trace.definitions.threads[&call.thread].tid.host;
        let count = counts.entry(tid).or_default();
        calls.insert((tid, *count), call);
        *count += 1;
    }
    let places: BTreeMap<_, _> =
        calls.iter().map(|(place, call)| (call.correlation.0, *place)).collect();
    assert_eq!(places.len(), calls.len(), "two calls have one correlation id");
    let place_of = |cause: Option<CallRef>| cause.map(|cause| places[&cause.correlation.0]);
    let explained = |origin: &Origin| {
        (origin.submitted.0, [origin.cause, origin.root_cause].map(place_of), origin.stream)
    };
    let origins = trace
        .dispatches
        .iter()
        .map(|it| &it.origin)
        .chain(trace.copies.iter().map(|it| &it.origin));
    let mut causes =
        Vec::from_iter(origins.filter(|origin| trace.pid(origin.thread) == pid).map(explained));
    causes.sort();
    // Threads that first use their streams at the same moment may number them in either order.
    if counts.len() > 1 {
        let mut numbers = BTreeMap::from([(0, 0)]);
        for stream in causes.iter_mut().filter_map(|(_, _, stream)| stream.as_mut()) {
            let next = numbers.len() as u32;
            *stream = *numbers.entry(*stream).or_insert(next);
        }
    }
    Described {
        correlations: calls.values().map(|call| call.correlation.0).collect(),
        calls: calls.into_iter().map(|(place, call)| (place, text_of(trace, call))).collect(),
        causes,
    }
}

#[track_caller]
fn assert_same<T: PartialEq + std::fmt::Debug>(
    own: impl IntoIterator<Item = T>,
    probed: impl IntoIterator<Item = T>,
) {
    let [own, probed] = [Vec::from_iter(own), Vec::from_iter(probed)];
    if let Some(place) = own.iter().zip(&probed).position(|(own, probed)| own != probed) {
        let around =
            |all: &[T]| format!("{:#?}", &all[place.saturating_sub(2)..all.len().min(place + 3)]);
        panic!("in the process: {}\nby uprobes: {}", around(&own), around(&probed));
    }
    assert_eq!(own.len(), probed.len());
}

/// Returns the fewest calls that any of the jobs made.
fn compare(stage: &Stage, jobs: &[Application]) -> usize {
    let launch = |(index, job)| stage.launcher(&format!("{DOMAINS} -f rpb -o own{index}"), job, "");
    let mut launches = Vec::from_iter(jobs.iter().enumerate().map(launch));
    // This unpacks the shim, so that it is probed before any job loads it.
    stage.run("shim-env").succeeded();
    let mut tracer = stage.tracer(&format!("--all-processes {DOMAINS} -f rpb -o probed"));
    let mut tracer = Running::start(tracer.env("ROCM_PATH", stage.rocm.prefix()));
    tracer.wait_for_stderr("tracing");
    launches.iter_mut().for_each(|launch| drop(Running::start(launch).finish().succeeded()));
    tracer.interrupt();
    let probed_trace = stage.recording("probed").complete();
    let call_count = |index| {
        let own_trace = stage.recording(&format!("own{index}")).complete();
        let pid = own_trace.only_pid();
        let [own, probed] = [&own_trace, &probed_trace].map(|trace| {
            device_log::assert_equals(stage, trace, pid);
            describe(trace, pid)
        });
        assert_same(&own.calls, &probed.calls);
        assert_same(&own.causes, &probed.causes);
        // Threads that call at the same moment may be numbered in either order.
        let threads = end_to_end::counts(own.calls.keys().map(|(tid, _)| tid));
        if threads.len() == 1 {
            assert_same(&own.correlations, &probed.correlations);
        }
        assert_eq!(own.correlations.iter().max(), probed.correlations.iter().max());
        own.calls.len()
    };
    (0..jobs.len()).map(call_count).min().unwrap()
}

fn with(application: Application, arguments: &str) -> Application {
    Application { line: format!("{} {arguments}", application.line), ..application }
}

#[test]
fn seeded_programs() {
    let job = |seed| Application { line: format!("@random_job {seed}"), variables: Vec::new() };
    assert!(compare(&Stage::new(Rocm::main()), &Vec::from_iter((0..10).map(job))) > 100);
}

#[test]
fn llama_bench() {
    let bench = with(applications::llama("llama-bench").unwrap(), "-p 8 -n 4 -r 1");
    assert!(compare(&Stage::new(LLAMA_ROCM), &[bench]) > 5000);
}

#[test]
fn tinygrad() {
    let training = with(applications::tinygrad().unwrap(), "2");
    assert!(compare(&Stage::new(TINYGRAD_ROCM), &[training]) > 100);
}
