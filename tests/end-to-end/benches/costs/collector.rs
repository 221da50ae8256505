//! How fast the collector is, and how much it holds.

use std::time::{Duration, Instant};

use end_to_end::{Running, Stage};
use rocprof_bpf_correlate::{Correlator, Description, ShimKind, Source, TracedFunction, Verdict};
use rocprof_bpf_model::{Domain, Event, FunctionId, Start, Time, recording::Writer};
use rocprof_bpf_records::regions::Regions;
use rocprof_bpf_records::{
    ring::{self, Ids, ThreadSeen, kind},
    shim::BatchHeader,
};

use crate::{resources, samples::Samples, table::Table};

const RECORDS: u64 = 5_000_000;
const THREADS: u64 = 8;
const RECORD_NS: u64 = 200;

struct Anyone;

impl Source for Anyone {
    fn describe(&mut self, _: &ThreadSeen) -> Verdict {
        Verdict::Wanted(Description { shim: Some(ShimKind::Current), ..Description::default() })
    }

    fn may_want(&self, _: u32) -> bool {
        true
    }

    fn unsent_batch(&mut self, _: u32, _: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        None
    }
}

/// The batch with which a busy shim says how far it has reported.
fn heartbeat(thread: u32, time: u64) -> Vec<u8> {
    let header = BatchHeader { version: 1, watermark: time, ..BatchHeader::default() };
    let record = ring::Bytes {
        kind: kind::BATCH,
        thread,
        length: size_of_val(&header) as u16,
        time,
        flags: 0,
    };
    [bytemuck::bytes_of(&record), bytemuck::bytes_of(&header)].concat()
}

/// Launches and waits from eight processes, through correlation into a compressed recording.
fn replay() -> f64 {
    let names = ["hipLaunchKernel", "hipStreamSynchronize", "hipEventRecord", "hipMemcpyAsync"];
    let functions: Vec<_> = (0..)
        .zip(names)
        .map(|(id, name)| TracedFunction::new(FunctionId(id), Domain::HipRuntime, name))
        .collect();
    let domains = [Domain::HipRuntime, Domain::Kernel, Domain::Copy].into_iter().collect();
    let mut correlator = Correlator::new(
        Start { domains, ..Start::default() },
        Regions::new(false, false),
        Vec::new(),
        Anyone,
    );
    for thread in 1..=THREADS as u32 {
        let id = Ids { outer: thread, inner: thread };
        let seen = ThreadSeen {
            kind: kind::THREAD_SEEN,
            thread,
            process: thread,
            tid: id,
            pid: id,
            ..ThreadSeen::default()
        };
        correlator.record(bytemuck::bytes_of(&seen), &functions);
    }
    let mut stream = Vec::<u64>::new();
    for index in 0..RECORDS {
        let noise = index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (function, start) = ((noise >> 62) as u16, 1 + index * RECORD_NS + (noise >> 40) % 100);
        let argument_count = functions[usize::from(function)].signature.sources.len() as u8;
        let (thread, correlation, end) =
            ((index % THREADS) as u32 + 1, index / THREADS + 1, start + 500 + (noise >> 30) % 500);
        let call = ring::Call {
            kind: kind::CALL,
            thread,
            function,
            argument_count,
            correlation,
            start,
            end,
            ..ring::Call::default()
        };
        stream.extend(bytemuck::cast_slice(&[call]));
        stream.extend(
            (0..argument_count).map(|word| {
                [0x7f00_0000_0000 + u64::from(thread) * 64, 256][usize::from(word % 2)]
            }),
        );
    }

    let (mut writer, mut calls) = (Writer::new(std::io::sink()).unwrap(), 0);
    let mut deliver = |correlator: &mut Correlator<Anyone>| {
        for event in correlator.take_events() {
            calls += u64::from(matches!(event, Event::Call(_)));
            writer.write(event).unwrap();
        }
    };
    let (mut rest, began): (&[u8], _) = (bytemuck::cast_slice(&stream), Instant::now());
    for index in 0..RECORDS {
        let call: &ring::Call = bytemuck::from_bytes(&rest[..size_of::<ring::Call>()]);
        let record =
            rest.split_off(..size_of_val(call) + 8 * usize::from(call.argument_count)).unwrap();
        correlator.record(record, &functions);
        if (index * RECORD_NS).is_multiple_of(2_000_000) {
            (1..=THREADS as u32).for_each(|it| {
                correlator.record(&heartbeat(it, index * RECORD_NS), &functions);
            });
        }
        if (index * RECORD_NS).is_multiple_of(100_000_000) {
            correlator.tick(Time(index * RECORD_NS));
        }
        deliver(&mut correlator);
    }
    correlator.stop_at(Time(u64::MAX - 1));
    correlator.finish(&[], &functions);
    deliver(&mut correlator);
    assert_eq!(calls, RECORDS);
    RECORDS as f64 / began.elapsed().as_secs_f64() / 1e6
}

/// Every core calls flat out. Returns the calls lost, the collector's peak, and the bytes a call.
fn flat_out(stage: &Stage, calls: usize) -> [f64; 3] {
    let cores = std::thread::available_parallelism().unwrap().get();
    let line = format!("@calls {} {cores}", calls / cores);
    let mut workload = Running::paused_at(&mut stage.workload_with_shim(&line), "ready");
    let tracer = stage.start_tracing("--all-processes --max-overhead off -f rpb -o flat");
    workload.resume();
    let mut peak = 0f64;
    while !workload.has_ended() {
        peak = peak.max(resources::memory_mib(tracer.pid()));
        std::thread::sleep(Duration::from_millis(50));
    }
    workload.finish().succeeded();
    tracer.interrupt();
    let (trace, file) = (stage.recording("flat"), stage.path("flat_results.rpb"));
    assert_eq!(trace.calls.len() + trace.lost as usize, calls / cores * cores);
    [trace.lost as f64, peak, file.metadata().unwrap().len() as f64 / calls as f64]
}

fn idle(stage: &Stage, table: &mut Table) {
    let root = stage.rocm.prefix();
    let tracer = stage
        .start_tracing(&format!("--all-processes -f rpb -o idle --rocm-root {}", root.display()));
    std::thread::sleep(Duration::from_secs(2));
    let share = Samples::of(5, || {
        let (before, began) = (resources::cpu_seconds(tracer.pid()), Instant::now());
        std::thread::sleep(Duration::from_secs(4));
        100.0 * (resources::cpu_seconds(tracer.pid()) - before) / began.elapsed().as_secs_f64()
    });
    table.row("idle collector, of a core", "%", share).at_most(0.1);
    table
        .row("idle collector, with its BPF maps", "MiB", resources::memory_mib(tracer.pid()))
        .at_most(50.0);
    tracer.interrupt();

    let agent = end_to_end::Agent::start(stage, "idle", "");
    std::thread::sleep(Duration::from_secs(3));
    let ring_mib = |cores| f64::from(rocprof_bpf_collector::kernel::ring_bytes_for(cores) >> 20);
    let own_ring = ring_mib(std::thread::available_parallelism().unwrap().get());
    let held = resources::memory_mib(agent.running.pid());
    table.row("idle agent", "MiB", held);
    // Each core also has 68 KiB for news of mappings.
    let on_paper = held - own_ring + ring_mib(256) + 256.0 * 68.0 / 1024.0;
    table.row("the same with the rings of 256 cores, on paper", "MiB", on_paper).at_most(100.0);
}

pub fn replays(_: &Stage, table: &mut Table) {
    let rates = Samples::of(7, replay);
    table.row("replayed records a second, one core", "million", rates).at_least(5.0);
}

pub fn run(stage: &Stage, table: &mut Table) {
    let [short, long] = [2_000_000, 20_000_000].map(|calls| flat_out(stage, calls));
    table.row("calls lost of 22,000,000, every core flat out", "", short[0] + long[0]).at_most(0.0);
    table.row("collector's peak meanwhile", "MiB", long[1]);
    table.row("that, over a trace a tenth as long", "×", long[1] / short[1]).at_most(1.1);
    table.row("recording of that, a call", "bytes", long[2]).at_most(12.0);
    stage.run("--hip-runtime-trace -f rpb -o varied -- @streams 300").succeeded();
    let bytes = stage.path("varied_results.rpb").metadata().unwrap().len() as f64;
    table
        .row(
            "recording of varied launches and copies, a call",
            "bytes",
            bytes / stage.recording("varied").calls.len() as f64,
        )
        .at_most(12.0);
    idle(stage, table);
}
