//! Keeps what following one thread costs it within the budget, by the rule of [`windows`](crate::windows).

use crate::{cpu::FollowedThread, task::setting, windows::PERIOD_NS};

#[inline(always)]
pub fn spend(thread: &mut FollowedThread, nanoseconds: u64) {
    thread.spent_ns += nanoseconds;
}

/// Whether it has any left at `time`.
#[inline(always)]
pub fn is_left(thread: &mut FollowedThread, time: u64) -> bool {
    if time >= thread.period_end {
        let into_period = time.wrapping_add(setting!(wall_clock_lead_ns)) % PERIOD_NS;
        thread.period_end = time + (PERIOD_NS - into_period);
        thread.spent_ns = 0;
    }
    thread.spent_ns < setting!(thread_allowance_ns)
}
