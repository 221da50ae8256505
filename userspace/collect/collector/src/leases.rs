//! Asks shims for PyTorch's operators, by a lease in each one's outbox. If the collector dies, that runs out.

use std::{fs::File, os::unix::fs::FileExt, time::Duration};

use rocprof_bpf_model::Time;
use rocprof_bpf_records::{
    operators::{self, MAX_LEASES},
    outbox::LEASES_OFFSET,
};
use rustc_hash::FxHashMap;

use crate::{
    Config,
    host::{describer, libraries, process, unsent},
    kernel::now,
};

const LEASE_NS: u64 = 10_000_000_000;
const RENEWAL_NS: u64 = 1_000_000_000;
/// A dormant shim looks ten times a second, and then has to find PyTorch.
const LONGEST_WAKING_NS: u64 = 1_000_000_000;
const HEEDED_OFFSET: usize = LEASES_OFFSET + std::mem::offset_of!(operators::Leases, heeded);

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

    fn is_heeded_since(&self, time: Time) -> bool {
        let mut heeded = [0; 8];
        let is_read = self.outbox.read_exact_at(&mut heeded, HEEDED_OFFSET as u64).is_ok();
        is_read && u64::from_le_bytes(heeded) > self.own_time(time)
    }
}

pub struct Leases {
    /// By process id.
    held: FxHashMap<u32, Lease>,
    /// How long each window is, and how long from the start of one to that of the next.
    windows: Option<[Duration; 2]>,
    /// The end of the leases, as they were last renewed.
    until: Time,
    next_renewal: Time,
}

impl Leases {
    /// `None` if no operators are wanted from shims. A hook that records calls records them too.
    pub fn new(config: &Config) -> Option<Self> {
        let leases = Self {
            held: FxHashMap::default(),
            windows: config.operator_windows,
            until: Time(0),
            next_renewal: Time(0),
        };
        (config.wants_operators() && !config.has_hook()).then_some(leases)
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
        lease.hold_until(self.until);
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
        while self.windows.is_none()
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
        if time < self.next_renewal {
            return;
        }
        let [length, period] = self
            .windows
            .map_or([LEASE_NS, RENEWAL_NS], |both| both.map(|one| one.as_nanos() as u64));
        self.until = time.plus(length);
        self.next_renewal = time.plus(period);
        for lease in self.held.values_mut() {
            lease.hold_until(self.until);
        }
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
