//! The time that spans cover. They may overlap, and come in any order.

use std::collections::BTreeMap;

use rocprof_bpf_model::Span;

/// Past these, the older ones are joined in pairs, which remember how much of them is covered.
const MAX_BLOCKS: usize = 2048;

#[derive(Clone, Copy, Debug)]
struct Block {
    end: u64,
    covered: u64,
}

#[derive(Debug, Default)]
pub struct Busy {
    /// By their starts. No two overlap.
    blocks: BTreeMap<u64, Block>,
}

impl Busy {
    /// Returns the nanoseconds that were not covered before. That is an estimate only for a span
    /// that begins or ends among others that are a thousand gaps old.
    pub fn add(&mut self, span: Span) -> u64 {
        let (start, end) = (span.start.0, span.end().0);
        let (mut first, mut joined, mut new) = (start, Block { end, covered: 0 }, end - start);
        while let Some((&from, &block)) = self.blocks.range(..end).next_back()
            && block.end > start
        {
            let overlap = u128::from(block.end.min(end) - from.max(start));
            new -= (overlap * u128::from(block.covered) / u128::from(block.end - from)) as u64;
            joined =
                Block { end: joined.end.max(block.end), covered: joined.covered + block.covered };
            first = first.min(from);
            self.blocks.remove(&from);
        }
        if first < joined.end {
            let covered = (joined.covered + new).min(joined.end - first);
            self.blocks.insert(first, Block { covered, ..joined });
        }
        if self.blocks.len() > MAX_BLOCKS {
            self.coarsen();
        }
        new
    }

    fn coarsen(&mut self) {
        let older: Vec<_> = (0..MAX_BLOCKS / 2).filter_map(|_| self.blocks.pop_first()).collect();
        self.blocks.extend(older.as_chunks().0.iter().map(|[(start, first), (_, second)]| {
            (*start, Block { end: second.end, covered: first.covered + second.covered })
        }));
    }
}

#[cfg(test)]
mod tests {
    use rocprof_bpf_model::Time;

    use super::*;

    fn span(start: u64, nanoseconds: u64) -> Span {
        Span { start: Time(start), nanoseconds }
    }

    #[test]
    fn agrees_with_marking_each_instant() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let (mut busy, mut instants) = (Busy::default(), [false; 300]);
            for _ in 0..40 {
                let (start, length) = (random.usize(..270), random.usize(..30));
                let marked = instants[start..start + length].iter_mut();
                let new = marked.map(|it| u64::from(!std::mem::replace(it, true))).sum::<u64>();
                assert_eq!(busy.add(span(start as u64, length as u64)), new);
            }
        }
    }

    #[test]
    fn a_long_kernel_over_many_short_ones_adds_only_their_gaps() {
        let mut busy = Busy::default();
        let short: u64 = (0..100_000).map(|it| busy.add(span(it * 10, 3))).sum();
        assert!(busy.blocks.len() <= MAX_BLOCKS);
        assert_eq!(short + busy.add(span(0, 1_000_000)), 1_000_000);
    }
}
