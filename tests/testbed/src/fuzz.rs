//! Seeded random tests. With `FUZZ_SECONDS` set, each goes on for that long with new seeds.

use std::time::{Duration, Instant};

pub use fastrand::Rng;

struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("to repeat this, set FUZZ_SEED={}", self.0);
        }
    }
}

pub fn rounds(count: u64, mut round: impl FnMut(&mut Rng)) {
    let number = |name| std::env::var(name).ok().and_then(|text| text.parse::<u64>().ok());
    let deadline =
        number("FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let first =
        number("FUZZ_SEED").unwrap_or_else(|| deadline.map_or(0, |_| fastrand::u64(..1 << 60)));
    let goes_on =
        |seed: &u64| deadline.map_or(*seed < first + count, |deadline| Instant::now() < deadline);
    let done = (first..)
        .take_while(goes_on)
        .map(Seed)
        .map(|seed| round(&mut Rng::with_seed(seed.0)))
        .count();
    println!("{done} rounds");
}

/// Changes a few bytes, or runs of them, and keeps the length.
pub fn damage(bytes: &mut [u8], random: &mut Rng) {
    for _ in 0..random.usize(1..6) {
        let place = random.usize(..bytes.len());
        let from = random.usize(..bytes.len());
        let count = random.usize(1..9);
        let count = count.min(bytes.len() - place.max(from));
        match random.u8(..4) {
            0 => bytes[place] ^= 1 << random.u8(..8),
            1 => bytes[place] = random.u8(..),
            2 => bytes[place..place + count].fill([0, 0x7f, 0x80, 0xff][random.usize(..4)]),
            _ => bytes.copy_within(from..from + count, place),
        }
    }
}
