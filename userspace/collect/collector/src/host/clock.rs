//! The wall clock, which is what hosts have in common.

use std::time::SystemTime;

use rocprof_bpf_model::{Time, WallClock};

use crate::kernel::now;

/// The trace's clock, and nanoseconds since 1970.
pub fn both() -> (Time, u64) {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (now(), since_1970.as_nanos() as u64)
}

pub fn quality() -> WallClock {
    // SAFETY: zeroes are a valid `timex`, and one that asks for no change.
    let (state, clock) = unsafe {
        let mut clock: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&mut clock), clock)
    };
    let is_kept = state >= 0 && clock.status & libc::STA_UNSYNC == 0;
    WallClock { max_error_nanoseconds: is_kept.then_some(clock.maxerror as u64 * 1000) }
}

/// When the wall clock is next at a multiple of this, as it is then on every host.
pub fn next_multiple_of(period_ns: u64) -> Time {
    let (time, since_1970) = both();
    time.plus(period_ns - since_1970 % period_ns)
}
