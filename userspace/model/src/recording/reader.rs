//! Reads the events of a recording, a chunk at a time.

use std::{
    collections::VecDeque,
    io::{self, Read},
};

use super::{
    MAGIC, VERSION,
    chunks::{Chunks, Found},
    deltas::Deltas,
    extensions, format_1,
};
use crate::{Event, Gap, GapReason, Process, Span, Time, command_lines};

/// `/proc` gives the start of a process only to a tick of the clock.
const START_ERROR_NS: u64 = 20_000_000;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("not a recording: give an .rpb file, as `--output-format rpb` writes")]
    NotARecording,
    #[error(
        "the recording has format {0}, and this release reads up to {VERSION}: upgrade rocprof-bpf"
    )]
    TooNew(u16),
    #[error("the recording's events cannot be told apart: it was not written by rocprof-bpf")]
    Malformed(#[from] postcard::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The events of one chunk. It is not generic, so that it is compiled in this crate, in one piece
/// with all that it calls.
#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    position: usize,
    deltas: Deltas,
}

impl Chunk {
    fn of(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }

    #[inline]
    fn next_in(&mut self, version: u16) -> postcard::Result<Option<Event>> {
        if version == 1 { self.next_event_of_format_1() } else { self.next_event() }
    }

    fn known_events(mut self, version: u16) -> impl Iterator<Item = Event> {
        std::iter::from_fn(move || (!self.is_finished()).then(|| self.next_in(version).ok())?)
            .flatten()
    }

    fn is_finished(&self) -> bool {
        self.position == self.bytes.len()
    }

    /// `None` is an event that this release does not know.
    fn next_event(&mut self) -> postcard::Result<Option<Event>> {
        let (frame, rest) = postcard::take_from_bytes::<&[u8]>(&self.bytes[self.position..])?;
        self.position = self.bytes.len() - rest.len();
        let Ok((mut event, after_event)) = postcard::take_from_bytes(frame) else {
            return Ok(None);
        };
        if !after_event.is_empty() {
            extensions::read(&mut event, after_event);
        }
        self.deltas.decode(&mut event);
        Ok(Some(event))
    }

    fn next_event_of_format_1(&mut self) -> postcard::Result<Option<Event>> {
        let (mut event, rest) = postcard::take_from_bytes(&self.bytes[self.position..])?;
        self.position = self.bytes.len() - rest.len();
        if let Event::Function(function) = &mut event {
            format_1::complete(function);
        }
        self.deltas.decode(&mut event);
        Ok(Some(event))
    }
}

/// Iterates over the events. A gap stands for each chunk that is damaged. Events of a newer release
/// are skipped, and a gap near the end counts them. Command lines are masked, unless they
/// [are wanted whole](command_lines::want_whole) or were when they were recorded.
pub struct Reader<R: Read> {
    chunks: Chunks<R>,
    version: u16,
    chunk: Chunk,
    /// What makes up for a damaged chunk. It comes before the events of `chunk`.
    repairs: VecDeque<Event>,
    has_ended: bool,
    began: Time,
    /// It is a part of an agent's trace, and an agent launches nothing.
    is_an_agents: bool,
    skipped: u64,
    /// It has been read, and follows the gap that was just returned.
    postponed: Option<Event>,
}

/// The bytes that may have been meant as `MAGIC`: a recording with one of them damaged is still one.
fn is_magic(bytes: &[u8]) -> bool {
    bytes.iter().zip(MAGIC).filter(|(found, wanted)| found != wanted).count() <= 1
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> Result<Self, ReadError> {
        let mut header = Vec::new();
        input
            .by_ref()
            .take((MAGIC.len() + size_of_val(&VERSION)) as u64)
            .read_to_end(&mut header)?;
        let version = match header.split_at_checked(MAGIC.len()) {
            Some((magic, &[low, high])) if is_magic(magic) => u16::from_le_bytes([low, high]),
            _ => return Err(ReadError::NotARecording),
        };
        if version > VERSION {
            return Err(ReadError::TooNew(version));
        }
        Ok(Self {
            chunks: Chunks::new(input),
            version,
            chunk: Chunk::default(),
            repairs: VecDeque::new(),
            has_ended: false,
            began: Time(0),
            is_an_agents: false,
            skipped: 0,
            postponed: None,
        })
    }

    /// Events are not in the order of their times, so the gap spans the chunks on both sides.
    #[cold]
    fn repair(&mut self, definitions: Vec<u8>, next: &[u8]) {
        self.repairs.extend(Chunk::of(definitions).known_events(self.version));
        let neighbours = [std::mem::take(&mut self.chunk.bytes), next.to_vec()];
        let events = neighbours.into_iter().flat_map(|it| Chunk::of(it).known_events(self.version));
        let spans = events.filter_map(|event| event.thread().and(event.extent()));
        let began = self.repairs.iter().find_map(|event| match event {
            Event::Start(start) => Some(Span::at(start.time)),
            _ => None,
        });
        let span = spans.chain(began).reduce(Span::hull).unwrap_or(Span::at(self.began));
        self.repairs.push_back(Event::Gap(Gap { process: None, span, reason: GapReason::Damaged }));
    }

    #[inline]
    fn next_known_event(&mut self) -> Result<Option<Event>, ReadError> {
        loop {
            if let Some(event) = self.repairs.pop_front() {
                return Ok(Some(event));
            }
            if self.has_ended {
                return Ok(None);
            }
            if self.chunk.is_finished() {
                let Found { events, after_damage } = self.chunks.next()?;
                self.has_ended = events.is_none();
                let events = events.unwrap_or_default();
                if let Some(definitions) = after_damage {
                    self.repair(definitions, &events);
                }
                self.chunk = Chunk::of(events);
                continue;
            }
            match self.chunk.next_in(self.version).inspect_err(|_| self.has_ended = true)? {
                Some(event) => return Ok(Some(event)),
                None => self.skipped += 1,
            }
        }
    }

    /// Earlier releases stored whole command lines. Those of processes that surely were not launched
    /// are cut down as they would be today.
    fn hide_secrets(&self, mut process: Process) -> Process {
        if !process.keeps_whole_command && !command_lines::are_wanted_whole() {
            process.command =
                match self.is_an_agents || process.started.plus(START_ERROR_NS) < self.began {
                    true => command_lines::shortened(&process.command),
                    false => command_lines::masked(&process.command),
                };
        }
        process
    }

    #[cold]
    fn gap_before(&mut self, next: Option<Event>) -> Event {
        let end = if let Some(Event::End(time)) = next { time } else { self.began };
        self.postponed = next;
        Event::Gap(Gap {
            process: None,
            span: Span::between(self.began, end),
            reason: GapReason::UnknownEvents { count: std::mem::take(&mut self.skipped) },
        })
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Event, ReadError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.postponed.is_some() {
            return self.postponed.take().map(Ok);
        }
        match self.next_known_event() {
            Ok(Some(Event::Start(start))) => {
                self.began = start.time;
                Some(Ok(Event::Start(start)))
            }
            Ok(Some(Event::PartOf(trace))) => {
                self.is_an_agents = true;
                Some(Ok(Event::PartOf(trace)))
            }
            Ok(Some(Event::Process(process))) => {
                Some(Ok(Event::Process(self.hide_secrets(process))))
            }
            Ok(last @ (None | Some(Event::StillOpen | Event::End(_)))) if self.skipped > 0 => {
                Some(Ok(self.gap_before(last)))
            }
            other => other.transpose(),
        }
    }
}
