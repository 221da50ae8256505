use bytemuck::{Pod, bytes_of};
use rocprof_bpf_model::{Domain, Event, FunctionId, GapReason, Start, Time};
use rocprof_bpf_records::regions::Regions;
use rocprof_bpf_records::{
    ring::{self, Ids, ThreadSeen, kind},
    shim::{self, BatchHeader, Message, Prefix},
};

use crate::{Correlator, Description, ShimKind, Source, TracedFunction, Verdict};

struct Anyone;

impl Source for Anyone {
    fn may_want(&self, _: u32) -> bool {
        true
    }

    fn unsent_batch(&mut self, _: u32, _: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        None
    }

    fn describe(&mut self, _: &ThreadSeen) -> Verdict {
        Verdict::Wanted(Description { shim: Some(ShimKind::Current), ..Description::default() })
    }
}

/// The events of processes 1 and 2, each with one thread of the same number.
fn replay(records: &[Vec<u8>]) -> Vec<Event> {
    replay_calls_of("hipLaunchKernel", records)
}

fn replay_calls_of(function: &str, records: &[Vec<u8>]) -> Vec<Event> {
    let functions = [TracedFunction::new(FunctionId(0), Domain::HipRuntime, function)];
    let start = Start {
        time: Time(5),
        domains: [Domain::HipRuntime, Domain::Kernel, Domain::Copy].into_iter().collect(),
        ..Start::default()
    };
    let mut correlator = Correlator::new(start, Regions::new(false, false), Vec::new(), Anyone);
    for serial in [1, 2] {
        let id = Ids { outer: serial, inner: serial };
        let seen = ThreadSeen {
            kind: kind::THREAD_SEEN,
            thread: serial,
            process: serial,
            tid: id,
            pid: id,
            ..ThreadSeen::default()
        };
        correlator.record(bytes_of(&seen), &functions);
    }
    records.iter().for_each(|record| correlator.record(record, &functions));
    correlator.stop_at(Time(1000));
    correlator.finish(&[], &functions);
    correlator.take_events().collect()
}

fn launch(correlation: u64, start: u64, end: u64) -> Vec<u8> {
    bytes_of(&ring::Call {
        kind: kind::CALL,
        thread: 1,
        correlation,
        start,
        end,
        ..ring::Call::default()
    })
    .to_vec()
}

fn batch(thread: u32, state: u8, body: &[u8]) -> Vec<u8> {
    let header = BatchHeader {
        version: shim::VERSION,
        state,
        goodbye: 1,
        table_major: 4,
        ..BatchHeader::default()
    };
    let length = (size_of_val(&header) + body.len()) as u16;
    [
        bytes_of(&ring::Bytes { kind: kind::BATCH, thread, length, time: 900, flags: 0 }),
        bytes_of(&header),
        body,
    ]
    .concat()
}

fn batch_of<M: Message + Pod>(state: u8, message: &M) -> Vec<u8> {
    let prefix = Prefix { kind: M::KIND, length: size_of::<M>() as u16 };
    batch(1, state, &[bytes_of(&prefix), bytes_of(message)].concat())
}

fn dispatch(time: u64, is_certain: u32) -> Vec<u8> {
    let message = shim::Dispatch {
        id: time,
        origin: shim::Origin { time, tid: 1, is_certain },
        ..shim::Dispatch::default()
    };
    batch_of(shim::state::TIMING, &message)
}

fn causes(events: &[Event]) -> Vec<Option<u64>> {
    let origins = events.iter().filter_map(Event::origin).filter(|origin| origin.thread.0 == 2);
    origins.map(|origin| origin.cause.map(|cause| cause.correlation.0)).collect()
}

#[test]
fn a_call_from_just_before_the_start_is_left_out_and_takes_no_later_kernel_with_it() {
    let events = replay(&[launch(1, 2, 8), dispatch(7, 1), launch(2, 10, 20), dispatch(15, 1)]);
    assert_eq!(events.iter().filter(|event| matches!(event, Event::Call(_))).count(), 1);
    assert_eq!(causes(&events), [None, Some(2)]);
}

#[test]
fn a_kernel_gets_the_call_around_it_whichever_arrives_first_and_no_other() {
    let calls = [launch(1, 10, 20), launch(2, 30, 40)];
    let kernels = [dispatch(15, 1), dispatch(25, 1), dispatch(35, 1), dispatch(36, 0)];
    for records in [[&calls[..], &kernels].concat(), [&kernels[..], &calls].concat()] {
        assert_eq!(causes(&replay(&records)), [Some(1), None, Some(2), None]);
    }
}

#[test]
fn a_runtime_that_the_shim_left_alone_is_a_gap() {
    let events = replay(&[batch(1, shim::state::UNKNOWN_TABLE, &[])]);
    assert!(events.iter().any(
        |event| matches!(event, Event::Gap(gap) if gap.reason == GapReason::UnknownTable { major: 4 })
    ));
}

#[test]
fn any_bytes_from_one_process_leave_another_right() {
    testbed::fuzz::rounds(10, |random| {
        let mut records = vec![launch(1, 10, 20)];
        for _ in 0..2000 {
            let prefix = Prefix { kind: random.u16(..12), length: random.u16(..200) };
            let body: Vec<u8> =
                (0..200).map(|_| [0, 0, 1, 255, random.u8(..)][random.usize(..5)]).collect();
            records.push(batch(2, random.u8(..), &[bytes_of(&prefix), &body].concat()));
        }
        records.push(dispatch(15, 1));
        assert_eq!(causes(&replay(&records)), [Some(1)]);
    });
}

#[test]
fn a_shim_with_more_to_say_is_understood_and_one_with_a_new_language_is_a_gap() {
    let unknown = [bytes_of(&Prefix { kind: 999, length: 3 }), &[1, 2, 3]].concat();
    let known = &dispatch(15, 1)[size_of::<ring::Bytes>() + size_of::<BatchHeader>()..];
    let mut record = batch(1, shim::state::TIMING, &[&unknown, known].concat());
    assert_eq!(causes(&replay(&[launch(1, 10, 20), record.clone()])), [Some(1)]);

    record[size_of::<ring::Bytes>()] += 1;
    let events = replay(&[launch(1, 10, 20), record]);
    let reason = GapReason::NewerShim { version: 2 };
    assert!(
        causes(&events).is_empty()
            && events.iter().any(|event| matches!(event, Event::Gap(gap) if gap.reason == reason))
    );
}

#[test]
fn ranges_beyond_the_deepest_are_counted_as_lost() {
    let pushes: Vec<_> = (1..=10_000).map(|number| launch(number, 10, 10)).collect();
    let events = replay_calls_of("roctxRangePushA", &pushes);
    let kept = events.iter().filter(|event| matches!(event, Event::Marker(_))).count();
    let losses = events
        .iter()
        .filter_map(|event| if let Event::Loss(loss) = event { Some(loss.calls) } else { None });
    assert_eq!((kept, Vec::from_iter(losses)), (1024, vec![8976]));
    let limit = GapReason::TooManyRanges { limit: 1024 };
    assert!(events.iter().any(|event| matches!(event, Event::Gap(gap) if gap.reason == limit)));
}

#[test]
fn format_1_gives_each_function_the_meaning_that_the_catalogue_does() {
    use rocprof_bpf_symbols::{catalogue, library::LIBRARIES};
    let mut differing = Vec::new();
    for name in catalogue::function_names() {
        let Some(domain) = LIBRARIES.iter().find_map(|library| library.domain_of(name)) else {
            continue;
        };
        let expected = TracedFunction::new(FunctionId(0), domain, name).definition;
        let mut inferred = expected.clone();
        rocprof_bpf_model::recording::format_1::complete(&mut inferred);
        if inferred != expected {
            differing.push(name);
        }
    }
    assert_eq!(differing, [""; 0]);
    let all_reduce = TracedFunction::new(FunctionId(0), Domain::Rccl, "ncclAllReduce");
    assert_eq!(all_reduce.definition.harmless_results, [7]);
}
