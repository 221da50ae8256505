//! When nothing is to be recorded.

use std::collections::VecDeque;

use rocprof_bpf_model::{Span, Time};

const MAX_REMEMBERED: usize = 1 << 16;

/// The latest spans in which nothing is to be recorded.
#[derive(Default)]
pub struct Pauses {
    past: VecDeque<Span>,
    since: Option<Time>,
}

impl Pauses {
    /// Returns the span that this ends.
    pub fn set(&mut self, is_on: bool, time: Time) -> Option<Span> {
        if is_on {
            self.since.get_or_insert(time);
            return None;
        }
        let span = Span::between(self.since.take()?, time);
        if self.past.len() == MAX_REMEMBERED {
            self.past.pop_front();
        }
        self.past.push_back(span);
        Some(span)
    }

    pub fn overlap(&self, span: Span) -> bool {
        let first_to_end_later = self.past.partition_point(|past| past.end() < span.start);
        self.since.is_some_and(|since| since <= span.end())
            || self.past.get(first_to_end_later).is_some_and(|past| past.start <= span.end())
    }

    pub fn cover(&self, time: Time) -> bool {
        let first_to_end_later = self.past.partition_point(|span| span.end() < time);
        self.since.is_some_and(|since| since <= time)
            || self.past.get(first_to_end_later).is_some_and(|span| span.contains(time))
    }
}
