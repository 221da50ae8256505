//! Recordings of several hosts, or of several times, become one.

use rocprof_bpf_analysis::hosts::{Alignment, Joiner, Window};
use rocprof_bpf_model::{Event, GapReason, label};
use rocprof_bpf_view::View;
use stream_builder::{MS, SECOND, Stream, UNIX_START, span, time};

/// Every host numbers its process, thread and kernel alike.
fn host(name: &str, kernel: &str) -> Vec<Event> {
    let mut stream = Stream::on(name);
    let gpu = stream.gpu();
    let job = stream.process("train", 7, &[(label::SLURM_JOB, kernel)]);
    stream.kernel(job, gpu, kernel, SECOND..2 * SECOND);
    stream.kernel(job, gpu, kernel, 8 * SECOND..9 * SECOND);
    stream.ended_at(10 * SECOND)
}

fn first_seconds(seconds: u64) -> Window {
    Window { from: UNIX_START, to: UNIX_START + seconds * SECOND, job: None, expects_all: true }
}

/// Each recording comes with the correction of its clock.
fn joined(window: Window, recordings: Vec<(Vec<Event>, i64)>) -> Vec<Event> {
    let Event::Start(start) = recordings[0].0[0].clone() else { panic!("it has no start") };
    let mut events = Vec::new();
    let keep = |event| {
        events.push(event);
        Ok(())
    };
    let mut joiner = Joiner::new(start, window, true, keep).unwrap();
    for (recording, correction) in recordings {
        let alignment = Alignment::constant(correction, None);
        joiner.add(recording.into_iter().map(Ok), alignment).unwrap();
    }
    joiner.finish().unwrap();
    events
}

/// Whose it is, its name, and its start in milliseconds.
fn activities(events: &[Event]) -> Vec<String> {
    let mut view = View::default();
    let mut lines = Vec::new();
    for event in events {
        view.observe(event);
        if let Some(activity) = view.entry(event).into_activity() {
            let start = activity.span.start.since(time(0)) / MS;
            lines.push(format!("{} {} {start}", activity.process.title(), activity.name()));
        }
    }
    lines
}

#[test]
fn hosts_keep_their_own_names_and_get_one_clock() {
    let hosts = vec![(host("a", "gemm"), 0), (host("b", "softmax"), -5 * MS as i64)];
    let events = joined(first_seconds(5), hosts);
    assert_eq!(activities(&events), ["a/train gemm 1000", "b/train softmax 995"]);
}

#[test]
fn a_job_is_picked_from_among_others() {
    let window = Window { job: Some("softmax".into()), ..first_seconds(10) };
    let events = joined(window, vec![(host("a", "gemm"), 0), (host("b", "softmax"), 0)]);
    assert_eq!(activities(&events), ["b/train softmax 1000", "b/train softmax 8000"]);
}

#[test]
fn time_that_a_host_has_no_recording_of_is_a_gap() {
    let events = joined(first_seconds(15), vec![(host("a", "gemm"), 0)]);
    let gaps = events.iter().filter_map(|event| match event {
        Event::Gap(gap) => Some((gap.span, gap.reason.clone())),
        _ => None,
    });
    let not_kept = GapReason::NotKept { host: "a".into() };
    assert_eq!(Vec::from_iter(gaps), [(span(10 * SECOND..15 * SECOND), not_kept)]);
}
