//! Asks shims for PyTorch's operators, by a lease in each one's outbox. If the collector dies, that runs out.
//!
//! The budget for their windows, and the word to open one now, lie beside it.

use std::{fs::File, os::unix::fs::FileExt, time::Duration};

use rocprof_bpf_model::Time;
use rocprof_bpf_records::{
    operators::{self, MAX_LEASES},
    outbox::LEASES_OFFSET,
};
use rustc_hash::FxHashMap;

use crate::{
    Config,
    host::{clock, describer, libraries, process, unsent},
    kernel::now,
};

const LEASE_NS: u64 = 10_000_000_000;
const WINDOW_NS: u64 = 1_000_000_000;
const RENEWAL_NS: u64 = 1_000_000_000;
/// A dormant shim looks ten times a second, and then has to find PyTorch.
const LONGEST_WAKING_NS: u64 = 1_000_000_000;
const HEEDED_OFFSET: usize = LEASES_OFFSET + std::mem::offset_of!(operators::Leases, heeded);
const BUDGET_OFFSET: usize = LEASES_OFFSET + std::mem::offset_of!(operators::Leases, budget);
const OPENING_OFFSET: usize = LEASES_OFFSET + std::mem::offset_of!(operators::Leases, opening);

struct Lease {
    outbox: File,
    start_ticks: u64,
    /// How far the process's clock is ahead of the host's.
    clock_offset: i64,
    /// This collector's number there.
    owner: u64,
    /// The number that it is to have from the next renewal on.
    next_owner: u64,
}

impl Lease {
    fn own_time(&self, time: Time) -> u64 {
        time.0.saturating_add_signed(self.clock_offset)
    }

    /// Two collectors may take one place at once. The one that loses it takes another at its next renewal.
    fn hold_until(&mut self, until: Time) -> Option<()> {
        let mut all = [[0u64; 2]; MAX_LEASES];
        self.outbox.read_exact_at(bytemuck::bytes_of_mut(&mut all), LEASES_OFFSET as u64).ok()?;
        let own = all.iter().position(|[owner, _]| *owner == self.owner);
        let time = self.own_time(now());
        let place = own.or_else(|| all.iter().position(|[_, until]| *until < time))?;
        self.owner = self.next_owner;
        let lease = [self.owner, self.own_time(until)];
        let offset = LEASES_OFFSET + place * size_of_val(&lease);
        self.outbox.write_all_at(bytemuck::bytes_of(&lease), offset as u64).ok()
    }

    /// If it fails, the shim keeps to the usual budget and times.
    fn write_word(&self, offset: usize, word: u64) {
        let _ = self.outbox.write_all_at(&word.to_le_bytes(), offset as u64);
    }

    fn is_heeded_since(&self, time: Time) -> bool {
        let mut heeded = [0; 8];
        let is_read = self.outbox.read_exact_at(&mut heeded, HEEDED_OFFSET as u64).is_ok();
        is_read && u64::from_le_bytes(heeded) > self.own_time(time)
    }
}

pub struct Leases {
    /// By process id.
    held: FxHashMap<u32, Lease>,
    wants_operators: bool,
    /// They are wanted only for a window, once in so long.
    period: Option<Duration>,
    budget: Option<f64>,
    /// The end of the leases, as they were last renewed.
    until: Time,
    next_renewal: Time,
}

impl Leases {
    /// `None` if nothing is asked of shims. A hook that records calls records operators too.
    pub fn new(config: &Config) -> Option<Self> {
        let leases = Self {
            held: FxHashMap::default(),
            wants_operators: config.wants_operators() && !config.has_hook(),
            period: config.operator_period,
            budget: config.budget_of_windows(),
            until: Time(0),
            next_renewal: Time(0),
        };
        (leases.wants_operators || leases.budget.is_some()).then_some(leases)
    }

    /// The process may have a shim that has not been asked yet, if only since an `exec`.
    pub fn take(&mut self, pid: u32) -> Option<()> {
        let owner = self.held.get(&pid).map_or(now().0, |earlier| earlier.owner);
        let mut lease = Lease {
            outbox: unsent::outbox_to_write(pid)?,
            start_ticks: process::start_ticks(pid)?,
            clock_offset: describer::clock_offset(pid).unwrap_or(0),
            owner,
            next_owner: owner,
        };
        self.budget.inspect(|budget| lease.write_word(BUDGET_OFFSET, budget.to_bits()));
        if self.wants_operators {
            // A new process has a window of its own, so that it need not wait for the next.
            lease.hold_until(self.until.max(now().plus(WINDOW_NS)));
        }
        self.held.insert(pid, lease);
        Some(())
    }

    /// Returns once those of the processes that have PyTorch are recording, so that the trace is
    /// whole from its start.
    pub fn wake(&mut self, pids: impl Iterator<Item = u32>) {
        self.renew(now());
        let mut awaited: Vec<_> =
            pids.filter(|pid| self.take(*pid).is_some() && libraries::has_pytorch(*pid)).collect();
        let since = now();
        while self.wants_operators
            && self.period.is_none()
            && !awaited.is_empty()
            && now().since(since) < LONGEST_WAKING_NS
        {
            std::thread::sleep(Duration::from_millis(2));
            awaited.retain(|pid| !self.held[pid].is_heeded_since(since));
        }
    }

    /// The shim sends its definitions again for a number that it has not seen.
    pub fn ask_for_repeat(&mut self, pid: u32) {
        if let Some(lease) = self.held.get_mut(&pid) {
            lease.next_owner = now().0;
        }
    }

    pub fn renew(&mut self, time: Time) {
        if time < self.next_renewal || !self.wants_operators {
            return;
        }
        [self.until, self.next_renewal] = match self.period {
            Some(period) => {
                [time.plus(WINDOW_NS), clock::next_multiple_of(period.as_nanos() as u64)]
            }
            None => [time.plus(LEASE_NS), time.plus(RENEWAL_NS)],
        };
        for lease in self.held.values_mut() {
            lease.hold_until(self.until);
        }
    }

    /// Has the shims open their windows now, out of turn.
    pub fn open_windows(&self) {
        self.held.values().for_each(|lease| lease.write_word(OPENING_OFFSET, now().0));
    }

    /// An outbox stays in memory for as long as it is open.
    pub fn tidy(&mut self) {
        self.held.retain(|pid, lease| process::start_ticks(*pid) == Some(lease.start_ticks));
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        for lease in self.held.values_mut() {
            lease.hold_until(Time(0));
        }
    }
}
