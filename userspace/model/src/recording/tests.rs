use super::{ReadError, Reader, Writer};
use crate::{Call, Correlation, Ending, Event, FlowId, Span, Time};

fn random_calls(count: usize) -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut extreme = move || [0, u64::MAX, random.u64(..)][random.usize(..3)];
    let call = |_| {
        Event::Call(Call {
            correlation: Correlation(extreme()),
            span: Span { start: Time(extreme()), nanoseconds: extreme() },
            ending: Ending::Returned(extreme()),
            flows: vec![FlowId(extreme()), FlowId(extreme())],
            ..Call::default()
        })
    };
    (0..count).map(call).collect()
}

fn record(events: &[Event], per_chunk: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    for chunk in events.chunks(per_chunk) {
        chunk.iter().for_each(|event| writer.write(event.clone()).unwrap());
        writer.flush().unwrap();
    }
    bytes
}

fn read(bytes: &[u8]) -> Vec<Event> {
    Reader::new(bytes).unwrap().map(Result::unwrap).collect()
}

#[test]
fn events_come_back_as_written() {
    let events = random_calls(50_000);
    assert_eq!(read(&record(&events, usize::MAX)), events);
}

#[test]
fn a_cut_or_damaged_file_gives_its_whole_chunks() {
    let events = random_calls(12);
    let (two_chunks, whole) = (record(&events[..8], 4).len(), record(&events, 4));
    for position in two_chunks + 1..whole.len() {
        assert_eq!(read(&whole[..position]), events[..8]);
        let mut flipped = whole.clone();
        flipped[position] ^= 0x10;
        assert_eq!(read(&flipped), events[..8]);
    }
}

#[test]
fn other_files_are_refused() {
    assert!(matches!(Reader::new(&b"{}"[..]), Err(ReadError::NotARecording)));
    let newer = Reader::new(&b"RPBREC\x09\x00"[..]).err().unwrap().to_string();
    assert!(newer.contains("has format 9, and this release reads up to 1"), "{newer}");
}
