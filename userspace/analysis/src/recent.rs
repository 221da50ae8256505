//! The last seconds of a running trace, in memory.

use std::{collections::VecDeque, sync::Arc};

use rocprof_bpf_model::{Event, Status, Time, recording::ReadError};

use crate::{
    Catalogue,
    hosts::{Joiner, Window, alignment::Alignment},
};

const MAX_SECONDS: usize = 10;
/// Past these, fewer seconds are kept.
const MAX_EVENTS: usize = 500_000;

/// A copy shares the events.
#[derive(Clone, Default)]
pub struct Recent {
    /// As they were at `since`.
    catalogue: Catalogue,
    since: Time,
    seconds: VecDeque<Arc<(Vec<Event>, Status)>>,
}

impl Recent {
    /// `events` are those since the last status.
    pub fn add(&mut self, mut events: Vec<Event>, status: Status) {
        if let Some(Event::Start(start)) = events.first() {
            self.since = start.time;
            self.catalogue.observe(&events.remove(0));
        }
        self.seconds.push_back(Arc::new((events, status)));
        let is_too_much = |all: &VecDeque<Arc<(Vec<Event>, Status)>>| {
            all.len() > MAX_SECONDS
                || (all.len() > 1 && all.iter().map(|it| it.0.len()).sum::<usize>() > MAX_EVENTS)
        };
        while is_too_much(&self.seconds)
            && let Some(oldest) = self.seconds.pop_front()
        {
            oldest.0.iter().for_each(|event| self.catalogue.observe(event));
            self.catalogue.forget_all_but(&oldest.1);
            self.since = oldest.1.time;
        }
    }

    /// As a whole recording.
    pub fn write(&self, emit: impl FnMut(Event) -> std::io::Result<()>) -> Result<(), ReadError> {
        let (definitions, status) =
            (&self.catalogue.definitions, self.seconds.back().map(|it| &it.1));
        let (first, end) = (&definitions.start, status.map_or(self.since, |it| it.time));
        let start = rocprof_bpf_model::Start {
            time: self.since,
            unix_nanoseconds: first.unix(self.since),
            ..first.clone()
        };
        let window = Window {
            from: start.unix_nanoseconds,
            to: first.unix(end),
            job: None,
            expects_all: false,
        };
        let mut joiner = Joiner::new(start.clone(), window, false, emit)?;
        let events = [Event::Start(start)].into_iter().chain(definitions.all());
        let events = events
            .chain(self.seconds.iter().flat_map(|it| &it.0).cloned())
            .chain([Event::StillOpen]);
        let events = events
            .chain(status.into_iter().flat_map(|it| &it.open).cloned())
            .chain([Event::End(end)]);
        joiner.add(events.map(Ok), Alignment::default())?;
        Ok(joiner.finish()?)
    }
}
