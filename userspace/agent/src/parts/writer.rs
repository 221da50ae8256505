//! Writes one part after another. Each gets the definitions that its own events need.

use std::{fmt::Display, fs::File, io, path::PathBuf};

use rocprof_bpf_model::{
    Definitions, Event, Id, Loss, Span, Start, Status, Time, Visitor, WallClock, recording::Writer,
};
use rustc_hash::FxHashSet;

use super::Folder;

/// Where one part ends and the next begins.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time: Time,
    pub unix_nanoseconds: u64,
    pub clock: WallClock,
}

struct Introducer<'a> {
    definitions: &'a Definitions,
    known: &'a mut FxHashSet<Id>,
    needed: Vec<Event>,
}

impl Visitor for Introducer<'_> {
    #[inline]
    fn id(&mut self, id: Id, number: u32) -> u32 {
        if self.known.insert(id)
            && let Some(mut definition) = self.definitions.event(id)
        {
            definition.visit(self);
            self.needed.push(definition);
            if let Id::Thread(thread) = id {
                self.needed.extend(self.definitions.namings(thread));
            }
        }
        number
    }
}

struct Part {
    writer: Writer<File>,
    path: PathBuf,
    known: FxHashSet<Id>,
}

impl Part {
    fn write(&mut self, mut event: Event, definitions: &Definitions) -> io::Result<()> {
        if event
            .defines()
            .is_some_and(|id| !matches!(id, Id::Agent(_)) && !self.known.contains(&id))
        {
            return Ok(());
        }
        let mut introducer = Introducer { definitions, known: &mut self.known, needed: Vec::new() };
        event.visit(&mut introducer);
        introducer.needed.into_iter().try_for_each(|it| self.writer.write(it))?;
        self.writer.write(event)
    }
}

/// A failure to write costs that part. It is logged, and the next part counts what was lost.
pub struct PartWriter {
    pub folder: Folder,
    /// Of the part that is being written, or would be.
    pub number: u64,
    pub opened: Time,
    part: Option<Part>,
    /// Calls and markers, and the rest: in this part, and in those that were lost before it.
    counts: [u64; 2],
    lost: Option<Loss>,
    pub lost_ever: u64,
}

impl PartWriter {
    pub fn new(folder: Folder) -> io::Result<Self> {
        let number = folder.next_number()?;
        Ok(Self {
            folder,
            number,
            opened: Time(0),
            part: None,
            counts: [0; 2],
            lost: None,
            lost_ever: 0,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.counts == [0; 2] && self.lost.is_none()
    }

    pub fn bytes(&self) -> u64 {
        self.part.as_ref().and_then(|it| it.path.metadata().ok()).map_or(0, |it| it.len())
    }

    fn attempt(&mut self, step: impl FnOnce(&mut Part) -> io::Result<()>) {
        if let Some(Err(error)) = self.part.as_mut().map(step) {
            self.give_up(&error);
        }
    }

    fn complain(&self, error: &dyn Display) {
        if self.lost.is_none() {
            log::error!(folder:% = self.folder.path().display(), error:%; "cannot write: events are being lost");
        }
    }

    pub fn give_up(&mut self, why: &dyn Display) {
        if let Some(part) = self.part.take() {
            self.complain(why);
            let _ = std::fs::remove_file(part.path);
        }
    }

    pub fn open(&mut self, at: Moment, definitions: &Definitions) {
        let (path, whole) = (self.folder.numbered(self.number), &definitions.start);
        self.opened = at.time;
        self.part = Folder::new_file(&path)
            .and_then(Writer::new)
            .inspect_err(|error| self.complain(error))
            .map(|writer| Part { writer, path: path.clone(), known: FxHashSet::default() })
            .inspect_err(|_| _ = std::fs::remove_file(&path))
            .ok();
        let start = Start { time: at.time, unix_nanoseconds: at.unix_nanoseconds, ..whole.clone() };
        let head = [
            Event::Start(start),
            Event::PartOf(whole.unix_nanoseconds),
            Event::WallClock(at.clock),
        ];
        let agents = definitions.agents.values().cloned().map(Event::Agent);
        let mut events = head.into_iter().chain(agents).chain(self.lost.clone().map(Event::Loss));
        self.attempt(|part| events.try_for_each(|event| part.write(event, definitions)));
    }

    #[inline]
    pub fn write(&mut self, event: &Event, definitions: &Definitions) {
        if event.thread().is_some() && event.extent().is_some() {
            self.counts[usize::from(event.origin().is_some())] += 1;
        }
        self.attempt(|part| part.write(event.clone(), definitions));
    }

    pub fn flush(&mut self) {
        self.attempt(|part| part.writer.flush());
    }

    /// `status` must have come after every event so far. A trace that has ended has none. Returns
    /// the part's size.
    pub fn seal(&mut self, end: Time, status: Option<&Status>, definitions: &Definitions) -> u64 {
        let own_span = |span: Span| Span::between(span.start.max(self.opened), end);
        let (mut events, mut open) = (Vec::new(), vec![Event::StillOpen]);
        for mut event in status.into_iter().flat_map(|it| it.open.iter().cloned()) {
            match &mut event {
                Event::Coverage(it) => it.span = own_span(it.span),
                Event::Gap(it) => it.span = own_span(it.span),
                _ => {
                    open.push(event);
                    continue;
                }
            }
            events.push(event);
        }
        let mut events = events.into_iter().chain(open).chain([Event::End(end)]);
        self.attempt(|part| events.try_for_each(|event| part.write(event, definitions)));
        self.flush();
        let (bytes, [calls, activities]) = (self.bytes(), std::mem::take(&mut self.counts));
        if self.part.take().is_some() {
            (self.number, self.lost) = (self.number + 1, None);
        } else if calls + activities > 0 {
            let empty =
                Loss { process: None, span: Span::at(self.opened), calls: 0, activities: 0 };
            let lost = self.lost.get_or_insert(empty);
            (lost.calls, lost.activities) = (lost.calls + calls, lost.activities + activities);
            lost.span = Span::between(lost.span.start, end);
            self.lost_ever += calls + activities;
        }
        bytes
    }
}
