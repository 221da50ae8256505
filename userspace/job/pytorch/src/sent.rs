//! The definitions that the collector has. One that is forgotten here is only sent again.

use core::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

use rocprof_bpf_records::{operators::DEFINITIONS_PER_ROUND, stacks::mix};

const WAYS: usize = 4;
const SETS: usize = DEFINITIONS_PER_ROUND as usize / WAYS;

#[repr(align(32))]
struct Set([AtomicU64; WAYS]);

static TABLE: [Set; SETS] = [const { Set([const { AtomicU64::new(0) }; WAYS]) }; SETS];
static COUNT: AtomicU64 = AtomicU64::new(0);

/// Those that one audience has heard in this round.
#[derive(Clone, Copy)]
pub struct Sent {
    salt: u64,
}

impl Sent {
    #[inline(always)]
    pub fn to(audience: u64) -> Self {
        Self { salt: mix(mix(1, audience), COUNT.load(Relaxed) / DEFINITIONS_PER_ROUND) }
    }

    #[inline(always)]
    fn places(key: u64) -> &'static [AtomicU64] {
        TABLE.get(key as usize % SETS).map_or(&[], |set| &set.0)
    }

    #[inline(always)]
    pub fn has(self, key: u64) -> bool {
        Self::places(key).iter().any(|place| place.load(Acquire) == key ^ self.salt)
    }

    /// In a full set it takes the place of any other, so that two keys cannot keep driving each other out.
    pub fn add(self, key: u64) {
        let count = COUNT.fetch_add(1, Relaxed);
        let places = Self::places(key);
        let empty = places.iter().find(|place| place.load(Relaxed) == 0);
        if let Some(place) = empty.or(places.get(mix(count, key) as usize % WAYS)) {
            place.store(key ^ self.salt, Release);
        }
    }
}
