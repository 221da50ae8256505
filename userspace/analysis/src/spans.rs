//! Sets of instants.

use rocprof_bpf_model::Span;

/// From the first nanosecond up to the second.
pub type Stretch = (u64, u64);

pub fn stretch(span: Span) -> Stretch {
    (span.start.0, span.end().0)
}

/// In order, and no two touch.
#[derive(Debug, Default)]
pub struct Spans(Vec<Stretch>);

impl Spans {
    pub fn of(mut all: Vec<Stretch>) -> Self {
        all.retain(|(start, end)| start < end);
        all.sort_unstable();
        all.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(all)
    }

    /// The instants that two or more of the sets have.
    pub fn shared<'a>(sets: impl Iterator<Item = &'a Self>) -> Self {
        let (mut all, mut reached) = (sets.flat_map(Self::all).copied().collect::<Vec<_>>(), 0);
        all.sort_unstable();
        for (_, end) in &mut all {
            (*end, reached) = (reached.min(*end), reached.max(*end));
        }
        Self::of(all)
    }

    pub fn all(&self) -> &[Stretch] {
        &self.0
    }

    pub fn within(&self, (from, to): Stretch) -> impl Iterator<Item = Stretch> {
        clipped(&self.0[self.0.partition_point(|it| it.1 <= from)..], (from, to))
    }

    pub fn covered(&self, stretch: Stretch) -> u64 {
        self.within(stretch).map(|(start, end)| end - start).sum()
    }

    pub fn cursor(&self, from: u64) -> Cursor<'_> {
        Cursor(&self.0[self.0.partition_point(|it| it.1 <= from)..])
    }
}

fn clipped(spans: &[Stretch], (from, to): Stretch) -> impl Iterator<Item = Stretch> {
    spans.iter().take_while(move |it| it.0 < to).map(move |it| (it.0.max(from), it.1.min(to)))
}

/// For questions that come in order of time.
pub struct Cursor<'a>(&'a [Stretch]);

impl Cursor<'_> {
    /// Calls `each` with the parts of `stretch` in order, and whether the set has them.
    pub fn split(&mut self, (mut from, to): Stretch, mut each: impl FnMut(Stretch, bool)) {
        while self.0.first().is_some_and(|it| it.1 <= from) {
            self.0 = &self.0[1..];
        }
        for inside in clipped(self.0, (from, to)) {
            if from < inside.0 {
                each((from, inside.0), false);
            }
            each(inside, true);
            from = inside.1;
        }
        if from < to {
            each((from, to), false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_marking_each_instant() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let mut any = || {
                let start = random.u64(..90);
                (start, start + random.u64(..12))
            };
            let lists = [(); 3].map(|()| (0..6).map(|_| any()).collect::<Vec<_>>());
            let has = |list: &[Stretch], at: u64| list.iter().any(|it| (it.0..it.1).contains(&at));
            let (sets, asked) = (lists.clone().map(Spans::of), any());
            let twice = (0..110).filter(|at| lists.iter().filter(|it| has(it, *at)).count() > 1);
            assert_eq!(Spans::shared(sets.iter()).covered((0, 110)), twice.count() as u64);
            let mut marks = Vec::new();
            sets[0]
                .cursor(0)
                .split(asked, |(from, to), is_in| marks.extend((from..to).map(|_| is_in)));
            assert_eq!(marks, (asked.0..asked.1).map(|at| has(&lists[0], at)).collect::<Vec<_>>());
        }
    }
}
