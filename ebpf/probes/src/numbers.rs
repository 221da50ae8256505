//! Counters that several cores change at once.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

#[inline(always)]
pub fn add(counter: *mut u64, amount: u64) {
    // SAFETY: every caller passes a field of a live map value.
    unsafe { atomic_xadd::<_, _, { AtomicOrdering::Relaxed }>(counter, amount) };
}

/// Adds one, and returns a sum that no other caller gets. `name` tells the counter from all others.
#[cfg(not(feature = "linux-5-10"))]
#[inline(always)]
pub fn next(counter: *mut u64, _name: u32) -> Option<u64> {
    // SAFETY: as above.
    Some(unsafe { atomic_xadd::<_, _, { AtomicOrdering::SeqCst }>(counter, 1u64) }.wrapping_add(1))
}

/// Before Linux 5.12 an atomic addition has no result. So a number goes to whoever first puts it
/// into a map. `None` if too many others were first.
#[cfg(feature = "linux-5-10")]
#[inline(always)]
pub fn next(counter: *mut u64, name: u32) -> Option<u64> {
    let number = claimed::first_free(counter, name);
    (number != 0).then(|| add(counter, 1))?;
    Some(number)
}

#[cfg(feature = "linux-5-10")]
mod claimed {
    use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::LruHashMap};

    const ATTEMPTS: u64 = 16;

    /// A claim matters only for the moment until its counter has passed it.
    #[map]
    static CLAIMS: LruHashMap<[u64; 2], u8> = LruHashMap::with_max_entries(1 << 16, 0);

    /// Zero for none.
    #[inline(never)]
    pub fn first_free(counter: *const u64, name: u32) -> u64 {
        let mut number = 0;
        for _ in 0..ATTEMPTS {
            // SAFETY: it is a field of a live map value. It may have run far ahead meanwhile.
            number = unsafe { counter.read_volatile() }.max(number) + 1;
            if CLAIMS.insert([name.into(), number], 0, BPF_NOEXIST.into()).is_ok() {
                return number;
            }
        }
        0
    }
}
