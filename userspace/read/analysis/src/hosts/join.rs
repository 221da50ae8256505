//! Many recordings, or parts of them, become one.

use std::{collections::BTreeMap, io};

use rocprof_bpf_model::{
    Coverage, Event, Gap, GapReason, Id, Inspection, Measurement, ProcessId, Span, Start, Time,
    recording::ReadError,
};
use rustc_hash::FxHashMap;

use super::{
    Alignment, inspections,
    renumber::{Joined, Renumbering, Source},
};

/// What to keep: whatever was under way between two times, in nanoseconds since 1970.
#[derive(Clone, Debug)]
pub struct Window {
    pub from: u64,
    pub to: u64,
    pub job: Option<String>,
    /// Each host should have been traced throughout, so any time without a recording is a gap.
    pub expects_all: bool,
}

/// Give it a host's recordings together, the oldest first.
pub struct Joiner<F> {
    emit: F,
    start: Start,
    window: Window,
    joined: Joined,
    source: Source,
    trace: Option<u64>,
    /// Since 1970, and in the source's time: how far the present host is accounted for.
    reached: Option<(u64, Time)>,
    end: Time,
    are_wanted: FxHashMap<ProcessId, bool>,
    still_open: Vec<Event>,
    /// That of the result, and that of the present recording.
    inspection: Option<Inspection>,
    own_inspection: Inspection,
    /// Each part repeats these, so they are gathered, and written last.
    coverage: BTreeMap<ProcessId, Coverage>,
    gaps: FxHashMap<(Option<ProcessId>, String), Vec<Gap>>,
}

impl<F: FnMut(Event) -> io::Result<()>> Joiner<F> {
    /// `start` begins the result, and sets its clock.
    pub fn new(start: Start, window: Window, names_hosts: bool, mut emit: F) -> io::Result<Self> {
        emit(Event::Start(start.clone()))?;
        Ok(Self {
            emit,
            end: start.time,
            start,
            window,
            joined: Joined::new(names_hosts),
            source: Source::default(),
            trace: None,
            reached: None,
            are_wanted: FxHashMap::default(),
            still_open: Vec::new(),
            inspection: None,
            own_inspection: Inspection::default(),
            coverage: BTreeMap::new(),
            gaps: FxHashMap::default(),
        })
    }

    /// Makes room for the counters of all the recordings that are to come.
    pub fn expect_inspections<'a>(
        &mut self,
        all: impl IntoIterator<Item = &'a Inspection>,
    ) -> io::Result<()> {
        self.inspection = inspections::joined(all);
        self.inspection.clone().map(Event::Inspection).into_iter().try_for_each(&mut self.emit)
    }

    /// Between two times since 1970.
    pub fn gap(&mut self, from: u64, to: u64, reason: GapReason) {
        let from = from.max(self.window.from);
        let to = to.min(self.window.to);
        if from < to {
            let span = Span::between(self.start.time_at(from), self.start.time_at(to));
            self.gather(Gap { process: None, span, reason });
        }
    }

    fn gather(&mut self, gap: Gap) {
        let alike = self.gaps.entry((gap.process, gap.reason.to_string())).or_default();
        match alike.last_mut() {
            Some(last)
                if last.span.start <= gap.span.end() && gap.span.start <= last.span.end() =>
            {
                last.span = last.span.hull(gap.span);
            }
            _ => alike.push(gap),
        }
    }

    fn not_kept_until(&mut self, to: u64) {
        if let Some(((from, _), host)) = self.reached.zip(self.joined.hosts.last().cloned()) {
            self.gap(from, to, GapReason::NotKept { host });
        }
    }

    fn leave_host(&mut self) {
        if self.window.expects_all {
            self.not_kept_until(self.window.to);
        }
    }

    fn begin(&mut self, start: &Start, trace: Option<u64>) -> io::Result<()> {
        let is_same_host = self.joined.hosts.last().is_some_and(|host| start.is_of_host(host));
        let is_same_trace = is_same_host && trace.is_some() && trace == self.trace;
        let still_open = std::mem::take(&mut self.still_open);
        if !is_same_trace {
            still_open.into_iter().try_for_each(|event| self.pass(event))?;
            if !is_same_host {
                self.leave_host();
                let is_watched = self.window.expects_all && self.joined.names_hosts;
                self.reached = is_watched.then_some((self.window.from, Time(0)));
                self.joined.hosts.push(start.hostname.clone());
            }
            let ordinal = self.source.ordinal + 1;
            self.source = Source::default();
            self.are_wanted = FxHashMap::default();
            self.trace = trace;
            self.source.host = self.joined.hosts.len() as u32 - 1;
            self.source.ordinal = ordinal;
            // In one piece for the whole trace, so that a step of the wall clock tears nothing.
            let ahead = |it: &Start| it.unix_nanoseconds.wrapping_sub(it.time.0) as i64;
            self.source.shift = ahead(start).wrapping_sub(ahead(&self.start));
        }
        if !is_same_trace || self.reached.is_none_or(|(_, time)| time != start.time) {
            self.not_kept_until(start.unix_nanoseconds);
        }
        Ok(())
    }

    /// With no uncertainty in `alignment`, that of the recording's own clock is stated.
    pub fn add(
        &mut self,
        events: impl Iterator<Item = Result<Event, ReadError>>,
        alignment: Alignment,
    ) -> Result<(), ReadError> {
        let mut events = events.peekable();
        let Some(Event::Start(start)) = events.next().transpose()? else { return Ok(()) };
        let trace = match events.peek() {
            Some(Ok(Event::PartOf(trace))) => Some(*trace),
            _ => None,
        };
        self.begin(&start, trace)?;
        let uncertainty = alignment.uncertainty;
        self.source.alignment = alignment;
        self.source.definitions.start = start.clone();
        self.source.uncertainty = uncertainty;
        let mut latest = start.time;
        let mut end = None;
        let mut is_open = false;
        for event in events {
            match event? {
                Event::End(time) => end = Some(time),
                Event::StillOpen => is_open = true,
                Event::WallClock(clock) if !self.joined.names_hosts => {
                    (self.emit)(Event::WallClock(clock))?
                }
                Event::WallClock(clock) => {
                    self.source.uncertainty = uncertainty.or(clock.max_error_nanoseconds)
                }
                event if is_open && event.extent().is_some() => self.still_open.push(event),
                event => {
                    latest = latest.max(event.extent().map_or(latest, Span::end));
                    self.pass(event)?;
                }
            }
        }
        // What was under way in the last second may not have been written.
        let reached = end.unwrap_or(latest.minus(1_000_000_000).max(start.time));
        self.reached = Some((start.unix(reached), reached));
        let last = start.unix(end.unwrap_or(latest));
        if end.is_none() {
            self.not_kept_until(last + 1);
        }
        self.end = self.end.max(self.start.time_at(self.source.alignment.corrected(last)));
        Ok(())
    }

    fn is_wanted(&mut self, event: &Event, extent: Span) -> bool {
        let Self { window, source: Source { definitions, .. }, .. } = self;
        let is_of_job = |(job, id): (&String, ProcessId)| {
            let is_it =
                || definitions.processes.get(&id).is_some_and(|process| process.is_of_job(job));
            *self.are_wanted.entry(id).or_insert_with(is_it)
        };
        definitions.start.unix(extent.start) <= window.to
            && definitions.start.unix(extent.end()) >= window.from
            && window
                .job
                .as_ref()
                .and_then(|job| Some((job, definitions.owner(event)?)))
                .is_none_or(is_of_job)
    }

    /// Says whether it can be kept.
    fn translate(&mut self, measurement: &mut Measurement) -> bool {
        let translate = |joined| inspections::translate(measurement, &self.own_inspection, joined);
        let is_kept = self.inspection.as_ref().is_some_and(translate);
        if !is_kept {
            let reason =
                "the recordings took their samples or thread traces in different ways".into();
            let span = Span::at(self.start.time);
            self.gather(Gap {
                process: None,
                span,
                reason: GapReason::InspectionIncomplete { reason },
            });
        }
        is_kept
    }

    fn pass(&mut self, mut event: Event) -> io::Result<()> {
        let is_wanted = match (event.extent(), event.defines(), &mut event) {
            (Some(extent), ..) => self.is_wanted(&event, extent),
            (_, Some(id), _) => {
                self.source.has_introduced(id)
                    && self.source.definitions.event(id).as_ref() != Some(&event)
            }
            (.., Event::Naming(naming)) => self.source.has_introduced(Id::Thread(naming.thread)),
            (.., Event::Inspection(inspection)) => {
                self.own_inspection = inspection.clone();
                false
            }
            (.., Event::Measurement(measurement)) => self.translate(measurement),
            _ => false,
        };
        self.source.definitions.observe(&event);
        // All of them, since a GPU is named by how many come before it.
        let new_agent = event
            .defines()
            .filter(|id| matches!(id, Id::Agent(_)) && !self.source.has_introduced(*id));
        let mut renumbering = Renumbering::new(&mut self.source, &mut self.joined);
        new_agent.map(|id| renumbering.introduce(id));
        let event = is_wanted.then(|| renumbering.apply(event));
        self.joined.introductions.drain(..).try_for_each(&mut self.emit)?;
        let from = self.start.time;
        let to = self.start.time_at(self.window.to);
        let within = |span: Span| Span::between(span.start.max(from), span.end().min(to));
        match event {
            Some(Event::Gap(gap)) => self.gather(Gap { span: within(gap.span), ..gap }),
            Some(Event::Coverage(coverage)) => {
                let span = within(coverage.span);
                let known =
                    self.coverage.entry(coverage.process).or_insert(Coverage { span, ..coverage });
                known.span = known.span.hull(span);
                known.level = known.level.max(coverage.level);
            }
            Some(event) => (self.emit)(event)?,
            None => {}
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        std::mem::take(&mut self.still_open).into_iter().try_for_each(|event| self.pass(event))?;
        self.leave_host();
        self.coverage.into_values().map(Event::Coverage).try_for_each(&mut self.emit)?;
        let mut gaps: Vec<_> = self.gaps.into_values().flatten().collect();
        gaps.sort_by_key(|gap| (gap.span.start, gap.process));
        gaps.into_iter().map(Event::Gap).try_for_each(&mut self.emit)?;
        let to = self.start.time_at(self.window.to);
        (self.emit)(Event::End(if self.window.expects_all { to } else { self.end.min(to) }))
    }
}
