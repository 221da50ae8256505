//! Opens and closes the windows in which kernels, copies and operators are recorded.
//!
//! They close only while every collector is content with that. `rocprof_bpf_records::windows` has the rule.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use rocprof_bpf_records::windows::{
    COPY_COSTS_NS, KERNEL_COSTS_NS, LONG_PERIOD_NS, OPERATOR_RECORD_COSTS_NS, PERIOD_NS,
    SHARE_OF_COPIES, SHARE_OF_KERNELS, SHARE_OF_OPERATORS, USUAL_BUDGET,
};

use crate::{
    outlet::{self, Counts},
    process,
};

pub struct Window {
    is_spent: AtomicBool,
}

pub static KERNELS: Window = Window { is_spent: AtomicBool::new(false) };
pub static COPIES: Window = Window { is_spent: AtomicBool::new(false) };
pub static OPERATORS: Window = Window { is_spent: AtomicBool::new(false) };
static UNTIMED_COPIES: AtomicU32 = AtomicU32::new(0);

impl Window {
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.is_spent.load(Ordering::Relaxed) && !outlet::has_listener_for_all()
    }
}

pub fn count_untimed_copy() {
    UNTIMED_COPIES.fetch_add(1, Ordering::Relaxed);
}

pub fn take_untimed_copies() -> u32 {
    UNTIMED_COPIES.swap(0, Ordering::Relaxed)
}

/// What a round has read of the world.
#[derive(Clone, Copy)]
struct Reading {
    since_1970: u64,
    budget: f64,
    opening: u64,
    counts: Counts,
}

pub struct Schedule {
    /// The number of the period and the collector's word, as they were when windows last opened.
    opened_for: Option<(u64, u64)>,
    counts_then: Counts,
    /// Counts the times that a window has closed.
    pub closings: u32,
}

impl Schedule {
    pub const NEW: Self = Self {
        opened_for: None,
        counts_then: Counts { kernels: 0, copies: 0, operator_records: 0 },
        closings: 0,
    };

    /// Whether the allowances of kernels, copies and operators are spent.
    fn spent(&mut self, Reading { since_1970, budget, opening, counts }: Reading) -> [bool; 3] {
        let occasion = Some((since_1970 / PERIOD_NS, opening));
        if std::mem::replace(&mut self.opened_for, occasion) != occasion {
            self.counts_then = counts;
        }
        let then = self.counts_then;
        let exceeds = |count: u64, each_ns: u64, share: f64, period_ns: u64| {
            count.saturating_mul(each_ns) as f64 > budget * share * period_ns as f64
        };
        let operator_records = counts.operator_records - then.operator_records;
        [
            exceeds(counts.kernels - then.kernels, KERNEL_COSTS_NS, SHARE_OF_KERNELS, PERIOD_NS),
            exceeds(counts.copies - then.copies, COPY_COSTS_NS, SHARE_OF_COPIES, PERIOD_NS),
            // The collector asks for operators once in a long period.
            exceeds(operator_records, OPERATOR_RECORD_COSTS_NS, SHARE_OF_OPERATORS, LONG_PERIOD_NS),
        ]
    }

    pub fn keep(&mut self) {
        let [budget, opening] = outlet::leases().map_or([0; 2], |leases| {
            [&leases.budget, &leases.opening].map(|word| word.load(Ordering::Relaxed))
        });
        let reading = Reading {
            since_1970: process::nanoseconds_of(libc::CLOCK_REALTIME).unwrap_or(0),
            budget: if budget == 0 { USUAL_BUDGET } else { f64::from_bits(budget) },
            opening,
            counts: outlet::counts(),
        };
        // With no collector, or one that wants all, nothing is owed afterwards.
        if outlet::has_listener_for_all() || !outlet::has_listener() {
            self.opened_for = None;
        }
        let [kernels, copies, operators] = self.spent(reading);
        for (window, is_spent) in [(&KERNELS, kernels), (&COPIES, copies)] {
            let was_spent = window.is_spent.load(Ordering::Relaxed);
            self.closings = self.closings.wrapping_add((is_spent && !was_spent).into());
            if is_spent != was_spent {
                window.is_spent.store(is_spent, Ordering::Relaxed);
            }
        }
        // Operators say little without their kernels.
        OPERATORS.is_spent.store(operators || kernels, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_closes_when_it_is_spent_and_opens_with_the_next_period_or_on_request() {
        let mut schedule = Schedule::NEW;
        let mut is_spent = |seconds: u64, kernels, opening| {
            let counts = Counts { kernels, ..Counts::default() };
            schedule.spent(Reading {
                since_1970: seconds * 1_000_000_000,
                budget: USUAL_BUDGET,
                opening,
                counts,
            })
        };
        assert_eq!(is_spent(103, 500, 0), [false; 3]);
        assert_eq!(is_spent(104, 25_000, 0), [false; 3]);
        assert_eq!(is_spent(105, 26_000, 0), [true, false, false]);
        assert_eq!(is_spent(109, 26_000, 0), [true, false, false]);
        assert_eq!(is_spent(110, 26_000, 0), [false; 3]);
        assert_eq!(is_spent(111, 52_000, 0), [true, false, false]);
        assert_eq!(is_spent(112, 52_000, 1), [false; 3]);
    }
}
