//! Joins what a shim says of the time between its windows into gaps, and counts the work in them.

use rocprof_bpf_model::{AgentId, Span, Time, UntimedWork};
use rocprof_bpf_records::shim;

/// A GPU that has no work for this long is shown as idle, and not as untraced.
const IDLE_NS: u64 = 100_000_000;
/// A shim between windows speaks far more often than this.
const SILENCE_NS: u64 = 1_000_000_000;
/// Between two statuses. A shim sends fifty a second at most.
const MAX_SPANS: usize = 1024;

#[derive(Default)]
pub struct Untimed {
    /// The gap that may go on.
    open: Option<Span>,
    /// The number of the window after which it lies.
    window: u32,
    /// The latest time that the shim has spoken of.
    heard: Option<Time>,
    since_status: UntimedWork,
}

impl Untimed {
    /// `span` is the message's, by the host's clock. Returns any gap that is over.
    pub fn add(
        &mut self,
        message: &shim::Untimed,
        span: Span,
        gpu: Option<AgentId>,
    ) -> Option<Span> {
        let work = &mut self.since_status;
        let is_after_window = std::mem::replace(&mut self.window, message.window) != message.window;
        if is_after_window && work.closings.len() < MAX_SPANS {
            work.closings.push(span.start);
        }
        let new_part = Span::between(span.start.max(self.heard.unwrap_or_default()), span.end());
        self.heard = self.heard.max(Some(span.end()));
        work.copies = work.copies.saturating_add(message.copies.into());
        if let Some(gpu) = gpu {
            let count = work.kernels.entry(gpu).or_default();
            *count = count.saturating_add(message.kernels.into());
        }
        if new_part.nanoseconds > 0 && work.spans.len() < MAX_SPANS {
            work.spans.push(new_part);
        }
        let over =
            self.open.take_if(|open| is_after_window || span.start.since(open.end()) > IDLE_NS);
        if span.nanoseconds > 0 {
            self.open = Some(self.open.map_or(span, |open| open.hull(span)));
        }
        over
    }

    pub fn open(&self) -> Option<Span> {
        self.open
    }

    /// The shim has reported all that was before `horizon`. Returns any gap that is over.
    pub fn tick(&mut self, horizon: Time) -> Option<Span> {
        self.open.take_if(|open| horizon.since(open.end()) > IDLE_NS)
    }

    /// The last gaps. If the process died between windows, it may have submitted more since the shim spoke.
    pub fn end(&mut self, time: Time) -> impl Iterator<Item = Span> {
        let heard = self.heard.filter(|heard| time.since(*heard) < SILENCE_NS);
        self.open.take().into_iter().chain(heard.map(|heard| Span::between(heard, time)))
    }

    /// `None` if there was none since the last call.
    pub fn take_work(&mut self) -> Option<UntimedWork> {
        Some(std::mem::take(&mut self.since_status))
            .filter(|work| !work.spans.is_empty() || !work.closings.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn span(from: u64, to: u64) -> Span {
        Span::between(Time(from * MS), Time(to * MS))
    }

    #[test]
    fn a_gap_ends_at_a_window_or_when_the_gpu_is_idle() {
        let mut untimed = Untimed::default();
        let mut add = |window, from, to| {
            let message = shim::Untimed { window, kernels: 5, ..shim::Untimed::default() };
            untimed.add(&message, span(from, to), Some(AgentId(1)))
        };
        // Two queues speak of the same time.
        assert_eq!([add(1, 0, 20), add(1, 0, 20), add(1, 60, 80)], [None; 3]);
        assert_eq!(add(1, 200, 220), Some(span(0, 80)));
        assert_eq!(add(2, 250, 270), Some(span(200, 220)));
        let work = untimed.take_work().unwrap();
        assert_eq!((work.kernels[&AgentId(1)], work.spans.len()), (25, 4));
        assert_eq!(work.closings, [Time(0), Time(250 * MS)]);
        assert!(untimed.end(Time(280 * MS)).eq([span(250, 270), span(270, 280)]));
    }
}
