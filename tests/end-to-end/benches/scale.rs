//! `cargo xtask bench`: a million calls at full speed, and the export of ten million events.
//! `BENCH_FORMATS` narrows the formats.

use std::{fs::File, time::Instant};

use end_to_end::{Rocm, Running, Stage};
use rocprof_bpf_model::{Event, recording::Writer};

const CALLS: u64 = 1_000_000;
const EVENTS: u64 = 10_000_000;

/// `None` once the process has ended.
fn peak_mib(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim().trim_end_matches(" kB").parse::<u64>().ok()? / 1024)
}

fn million_calls(stage: &Stage) {
    let line = format!("@calls {CALLS}");
    let untraced = Running::start(&mut stage.workload(&line)).finish().succeeded().stdout;
    let mut workload = Running::paused_at(&mut stage.workload_with_shim(&line), "ready");
    let tracer = stage.start_tracing("--all-processes -f rpb -o calls");
    workload.resume();
    let traced = workload.finish().succeeded().stdout;
    let peak = peak_mib(tracer.pid()).unwrap();
    tracer.interrupt();
    let (trace, file) = (stage.recording("calls"), stage.path("calls_results.rpb"));
    let bytes = file.metadata().unwrap().len() as f64 / CALLS as f64;
    println!(
        "{} calls recorded, {} lost, collector peak {peak} MiB",
        trace.calls.len(),
        trace.lost
    );
    let traced = traced.lines().last().unwrap();
    println!("{traced} ns a call traced, {} untraced, {bytes:.1} bytes a call", untraced.trim());
}

/// Repeats the calls, kernels and copies of a real trace, later each time.
fn write_long_recording(stage: &Stage) {
    stage.run("-f rpb -o seed -- @streams 20").succeeded();
    let seed = stage.recording("seed");
    let mut writer = Writer::new(File::create(stage.path("long.rpb")).unwrap()).unwrap();
    let Some((Event::End(end), others)) = seed.others.split_last() else { panic!("no end") };
    others.iter().for_each(|event| writer.write(event.clone()).unwrap());
    let dispatches = seed.dispatches.into_iter().map(Event::Dispatch);
    let calls = seed.calls.into_iter().map(Event::Call);
    let round: Vec<_> =
        calls.chain(dispatches).chain(seed.copies.into_iter().map(Event::Copy)).collect();
    let length = end.since(seed.definitions.start.time);
    for (index, mut event) in (0..EVENTS).zip(round.iter().cloned().cycle()) {
        use rocprof_bpf_model::{Dispatch, MemoryCopy, Timing::Ran};
        let shift = index / round.len() as u64 * length;
        match &mut event {
            Event::Call(call) => call.span.start.0 += shift,
            Event::Dispatch(Dispatch { timing: Ran(span), origin, .. })
            | Event::Copy(MemoryCopy { timing: Ran(span), origin, .. }) => {
                span.start.0 += shift;
                origin.submitted.0 += shift;
            }
            _ => {}
        }
        writer.write(event).unwrap();
    }
    writer.write(Event::End(end.plus(EVENTS / round.len() as u64 * length))).unwrap();
    writer.flush().unwrap();
}

fn main() {
    let stage = Stage::new(Rocm::V6_3);
    million_calls(&stage);
    write_long_recording(&stage);
    let only = std::env::var("BENCH_FORMATS").unwrap_or("csv pftrace otf2 json rocpd".into());
    for format in only.split(' ') {
        let (started, mut peak) = (Instant::now(), 0);
        let mut convert =
            Running::start(&mut stage.tracer(&format!("convert long.rpb -d out -f {format}")));
        while !convert.has_ended() {
            peak = peak_mib(convert.pid()).unwrap_or(peak);
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        convert.finish().succeeded();
        let rate = EVENTS as f64 / started.elapsed().as_secs_f64() / 1e6;
        println!("{format}: {rate:.2} million events a second, peak {peak} MiB");
        std::fs::remove_dir_all(stage.path("out")).unwrap();
    }
}
