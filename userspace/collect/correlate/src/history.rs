//! What a thread was in from each time on, for submissions that are reported later.

use std::collections::VecDeque;

use rocprof_bpf_model::Time;

const MAX_CHANGES: usize = 1 << 18;
const IDLE_CAPACITY: usize = 1024;

pub struct History<T>(VecDeque<(Time, Option<T>)>);

impl<T> Default for History<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Clone> History<T> {
    #[inline]
    pub fn note(&mut self, time: Time, innermost: Option<T>) {
        if self.0.len() == MAX_CHANGES {
            self.0.pop_front();
        }
        // Another thread may have ended a range, and its records may be a little behind.
        let time = self.0.back().map_or(time, |(latest, _)| time.max(*latest));
        self.0.push_back((time, innermost));
    }

    #[inline]
    pub fn at(&self, time: Time) -> Option<T> {
        let first_later = self.0.partition_point(|(since, _)| *since <= time);
        let (_, innermost) = self.0.get(first_later.checked_sub(1)?)?;
        innermost.clone()
    }

    pub fn forget_before(&mut self, time: Time) {
        while self.0.get(1).is_some_and(|(since, _)| *since < time) {
            self.0.pop_front();
        }
        if self.0.len() <= 1 {
            self.0.shrink_to(IDLE_CAPACITY);
        }
    }
}
