//! The export of ten million events, and the report on them.

use std::{fs::File, time::Instant};

use end_to_end::{Running, Stage};
use rocprof_bpf_model::{Event, recording::Writer};
use stream_builder::{Stream, US};

use crate::{resources, samples::Samples, table::Table};

const EVENTS: u64 = 10_000_000;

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

/// Half are of kernels, and half of markers.
fn write_recording_of_many_names(stage: &Stage) {
    const EACH: u64 = 100_000;
    let mut stream = Stream::on("node");
    let gpu = stream.gpu();
    let job = stream.process("job", 1, &[]);
    for start in (0..EACH).map(|index| index * US) {
        stream.kernel(job, gpu, &format!("kernel_{start}"), start..start + US);
        stream.range(job, &format!("range_{start}"), start..start + US);
    }
    let bytes = stream_builder::recorded(stream.ended_at(EACH * US)).unwrap();
    std::fs::write(stage.path("names.rpb"), bytes).unwrap();
}

pub fn report(stage: &Stage, table: &mut Table) {
    write_long_recording(stage);
    let mut peak = 0f64;
    let seconds = Samples::of(3, || watch(stage, "report long.rpb --html long.html", &mut peak));
    table.row("`report` over 10,000,000 events", "s", seconds).at_most(10.0);
    table.row("its peak", "MiB", peak).at_most(500.0);
    let page = stage.path("long.html").metadata().unwrap().len();
    table.row("its page", "MiB", page as f64 / f64::from(1 << 20)).at_most(5.0);
}

/// Returns the seconds that it took.
fn watch(stage: &Stage, line: &str, peak: &mut f64) -> f64 {
    let (began, mut running) = (Instant::now(), Running::start(&mut stage.tracer(line)));
    while !running.has_ended() {
        *peak = peak.max(resources::status_mib(running.pid(), "VmHWM:").unwrap_or(0.0));
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    running.finish().succeeded();
    began.elapsed().as_secs_f64()
}

pub fn run(stage: &Stage, table: &mut Table) {
    write_long_recording(stage);
    let mut peak = 0f64;
    for (format, target) in [
        ("csv", Some(1.0)),
        ("pftrace", Some(1.0)),
        ("json", Some(1.0)),
        ("otf2", None),
        ("rocpd", Some(0.5)),
    ] {
        let rates = Samples::of(if target.is_some() { 3 } else { 1 }, || {
            let rate = EVENTS as f64
                / watch(stage, &format!("convert long.rpb -d out -f {format}"), &mut peak)
                / 1e6;
            std::fs::remove_dir_all(stage.path("out")).unwrap();
            rate
        });
        table.row(&format!("events a second, `convert` to {format}"), "million", rates);
        if let Some(target) = target {
            table.at_least(target);
        }
    }
    table.row("peak of any of those, for 10,000,000 events", "MiB", peak).at_most(200.0);
    let mut peak = 0f64;
    write_recording_of_many_names(stage);
    watch(stage, "convert names.rpb -d out -f json --stats", &mut peak);
    table.row("peak of `-f json --stats`, for 200,000 names", "MiB", peak).at_most(200.0);
}
