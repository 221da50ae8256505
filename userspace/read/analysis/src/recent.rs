//! The last seconds of a running trace, in memory.

use std::{collections::VecDeque, sync::Arc};

use rocprof_bpf_model::{Event, Start, Status, Time, recording::ReadError};
use rocprof_bpf_view::View;

use crate::hosts::{Alignment, Joiner, Window};

const MAX_SECONDS: usize = 10;
/// Past these, fewer seconds are kept.
const MAX_EVENTS: usize = 500_000;

struct Second {
    events: Vec<Event>,
    status: Status,
}

/// A copy shares the events.
#[derive(Clone, Default)]
pub struct Recent {
    /// As it was at `since`.
    view: View,
    since: Time,
    seconds: VecDeque<Arc<Second>>,
}

impl Recent {
    fn holds_too_much(&self) -> bool {
        let events: usize = self.seconds.iter().map(|second| second.events.len()).sum();
        self.seconds.len() > MAX_SECONDS || (self.seconds.len() > 1 && events > MAX_EVENTS)
    }

    /// `events` are those since the last status.
    pub fn add(&mut self, mut events: Vec<Event>, status: Status) {
        if let Some(Event::Start(start)) = events.first() {
            self.since = start.time;
            self.view.observe(&events.remove(0));
        }
        self.seconds.push_back(Arc::new(Second { events, status }));
        while self.holds_too_much()
            && let Some(oldest) = self.seconds.pop_front()
        {
            oldest.events.iter().for_each(|event| self.view.observe(event));
            self.view.forget_all_but(&oldest.status);
            self.since = oldest.status.time;
        }
    }

    /// As a whole recording.
    pub fn write(&self, emit: impl FnMut(Event) -> std::io::Result<()>) -> Result<(), ReadError> {
        let definitions = self.view.definitions();
        let trace = &definitions.start;
        let last_status = self.seconds.back().map(|second| &second.status);
        let end = last_status.map_or(self.since, |status| status.time);
        let start =
            Start { time: self.since, unix_nanoseconds: trace.unix(self.since), ..trace.clone() };
        let window = Window {
            from: start.unix_nanoseconds,
            to: trace.unix(end),
            job: None,
            expects_all: false,
        };
        let mut joiner = Joiner::new(start.clone(), window, false, emit)?;
        let events = [Event::Start(start)]
            .into_iter()
            .chain(definitions.all())
            .chain(self.seconds.iter().flat_map(|second| &second.events).cloned())
            .chain([Event::StillOpen])
            .chain(last_status.into_iter().flat_map(|status| &status.open).cloned())
            .chain([Event::End(end)]);
        joiner.add(events.map(Ok), Alignment::default())?;
        Ok(joiner.finish()?)
    }
}
