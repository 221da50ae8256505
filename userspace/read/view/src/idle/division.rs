//! Gives each instant of a gap between kernels one cause.

use std::collections::BTreeMap;

use rocprof_bpf_model::Purpose;
use serde::Serialize;

use crate::{Cursor, Interval, Remark, Spans, View};

/// Where several hold at once, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    FilteredOut,
    /// The driver had taken all of the process's queues off their GPUs.
    Evicted,
    Unseen,
    Decode,
    PageableCopy,
    TinyCopy,
    Copy,
    Allocation,
    Synchronization,
    Launch,
    /// The overhead budget left out some function that would be one of those above.
    UntracedCall,
    /// An imported file does not say when kernels were launched.
    UnknownLaunch,
}

pub const WAITS: usize = Wait::UnknownLaunch as usize + 1;

/// The waits before this one say that a gap is not the job's doing.
const FIRST_OWN_WAIT: usize = Wait::Unseen as usize + 1;

impl Wait {
    /// How the time of a remark is missing from the trace, if it is.
    pub fn of(remark: &Remark<'_>, view: &View) -> Option<Self> {
        if remark.is_filtered_out() {
            return Some(Self::FilteredOut);
        }
        if remark.hides_work() {
            return Some(Self::Unseen);
        }
        if remark.hides_launches() {
            return Some(Self::UnknownLaunch);
        }
        // The time in a call that only asks something is put down to no call in any case.
        let purpose = view.purpose_of(remark.untraced_function()?);
        (purpose != Some(Purpose::Other)).then_some(Self::UntracedCall)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Running,
    NothingLaunched,
    Launching,
    Synchronization,
    Copy,
    Allocation,
    Decode,
    Neighbour,
    Unseen,
    Evicted,
    /// The GPU was idle, and an imported file does not say what the host did.
    Unexplained,
}

impl Use {
    /// Its name in JSON and in SQL.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::NothingLaunched => "nothing_launched",
            Self::Launching => "launching",
            Self::Synchronization => "synchronization",
            Self::Copy => "copy",
            Self::Allocation => "allocation",
            Self::Decode => "decode",
            Self::Neighbour => "neighbour",
            Self::Unseen => "unseen",
            Self::Evicted => "evicted",
            Self::Unexplained => "unexplained",
        }
    }
}

impl Serialize for Use {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Nanoseconds of one gap or of many, by cause.
#[derive(Clone, Copy, Default)]
pub struct Division {
    pub waits: [u64; WAITS],
    /// The GPU was busy after all, with a kernel that only copies, fills or decodes.
    pub helper_kernels: u64,
    /// Its next kernel was waiting while another process's ran.
    pub behind_neighbour: u64,
    pub nothing_launched: u64,
    /// Of `nothing_launched`: kernels were being compiled or loaded.
    pub loading: u64,
}

impl Division {
    #[inline]
    pub fn of(&self, wait: Wait) -> u64 {
        self.waits[wait as usize]
    }

    #[inline]
    fn combine(&mut self, other: &Self, operation: impl Fn(u64, u64) -> u64) {
        for (own, other) in self.waits.iter_mut().zip(other.waits) {
            *own = operation(*own, other);
        }
        self.helper_kernels = operation(self.helper_kernels, other.helper_kernels);
        self.behind_neighbour = operation(self.behind_neighbour, other.behind_neighbour);
        self.nothing_launched = operation(self.nothing_launched, other.nothing_launched);
        self.loading = operation(self.loading, other.loading);
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, u64::saturating_sub);
    }

    /// The time in which the GPU is known to have been idle.
    pub fn idle(&self) -> u64 {
        let seen = self.waits[FIRST_OWN_WAIT..].iter().sum::<u64>();
        seen + self.behind_neighbour + self.nothing_launched
    }

    /// `running` is the time between the gaps, and `suspended` the part of it in which the kernels
    /// had been evicted. What was filtered out has no use.
    pub fn uses(&self, running: u64, suspended: u64) -> BTreeMap<Use, u64> {
        let copying = self.of(Wait::PageableCopy) + self.of(Wait::TinyCopy) + self.of(Wait::Copy);
        BTreeMap::from([
            (Use::Running, running - suspended + self.helper_kernels),
            (Use::Evicted, self.of(Wait::Evicted) + suspended),
            (Use::NothingLaunched, self.nothing_launched),
            (Use::Launching, self.of(Wait::Launch)),
            (Use::Synchronization, self.of(Wait::Synchronization)),
            (Use::Copy, copying),
            (Use::Allocation, self.of(Wait::Allocation)),
            (Use::Decode, self.of(Wait::Decode)),
            (Use::Neighbour, self.behind_neighbour),
            (Use::Unseen, self.of(Wait::Unseen) + self.of(Wait::UntracedCall)),
            (Use::Unexplained, self.of(Wait::UnknownLaunch)),
        ])
    }
}

/// The parts of a gap that have no cause yet.
#[derive(Default)]
struct Unexplained {
    parts: Vec<Interval>,
    /// Kept only so that no gap needs an allocation.
    spare: Vec<Interval>,
}

impl Unexplained {
    /// Takes out what the set has, and returns how much that is.
    #[inline]
    fn take(&mut self, set: &mut Cursor<'_>) -> u64 {
        if self.parts.is_empty() || set.is_empty() { 0 } else { self.take_parts(set) }
    }

    fn take_parts(&mut self, set: &mut Cursor<'_>) -> u64 {
        let mut taken = 0;
        for part in self.parts.drain(..) {
            set.split(part, |piece, is_in_set| {
                if is_in_set {
                    taken += piece.length();
                } else {
                    self.spare.push(piece);
                }
            });
        }
        std::mem::swap(&mut self.parts, &mut self.spare);
        taken
    }
}

/// What a process was in, on whichever GPU.
#[derive(Default)]
pub struct OnHost {
    pub waits: [Spans; WAITS],
    /// Calls that compile or load kernels.
    pub loads: Spans,
}

impl OnHost {
    pub fn of(&self, wait: Wait) -> &Spans {
        &self.waits[wait as usize]
    }
}

/// What can explain a gap on one GPU, beside the process's own waits.
#[derive(Default)]
pub struct OnGpu {
    pub helper_kernels: Spans,
    pub behind_neighbour: Spans,
    /// A kernel had been submitted, and had not started.
    pub pending: Spans,
}

/// It is quickest if it is given gaps in order of time.
pub struct Divider<'a> {
    waits: [Cursor<'a>; WAITS],
    helper_kernels: Cursor<'a>,
    behind_neighbour: Cursor<'a>,
    pending: Cursor<'a>,
    loads: Cursor<'a>,
    unexplained: Unexplained,
}

impl<'a> Divider<'a> {
    pub fn new(host: &'a OnHost, gpu: &'a OnGpu) -> Self {
        Self {
            waits: host.waits.each_ref().map(Spans::cursor),
            helper_kernels: gpu.helper_kernels.cursor(),
            behind_neighbour: gpu.behind_neighbour.cursor(),
            pending: gpu.pending.cursor(),
            loads: host.loads.cursor(),
            unexplained: Unexplained::default(),
        }
    }

    /// Takes from a gap what is not the job's doing, and gives the parts that are left.
    #[inline]
    pub fn set_aside(&mut self, gap: Interval) -> (Division, &[Interval]) {
        let unexplained = &mut self.unexplained;
        unexplained.parts.clear();
        unexplained.parts.push(gap);
        let helper_kernels = unexplained.take(&mut self.helper_kernels);
        let mut division = Division { helper_kernels, ..Division::default() };
        for wait in 0..FIRST_OWN_WAIT {
            division.waits[wait] = unexplained.take(&mut self.waits[wait]);
        }
        (division, &unexplained.parts)
    }

    /// The causes are tried in the order that they have here.
    pub fn divide(&mut self, gap: Interval) -> Division {
        let (mut division, _) = self.set_aside(gap);
        let unexplained = &mut self.unexplained;
        division.behind_neighbour = unexplained.take(&mut self.behind_neighbour);
        for wait in FIRST_OWN_WAIT..WAITS {
            division.waits[wait] = unexplained.take(&mut self.waits[wait]);
        }
        division.waits[Wait::Launch as usize] += unexplained.take(&mut self.pending);
        division.loading = unexplained.take(&mut self.loads);
        let rest: u64 = unexplained.parts.iter().map(|part| part.length()).sum();
        division.nothing_launched = division.loading + rest;
        division
    }
}
