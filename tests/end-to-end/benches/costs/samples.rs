//! Repeated measurements. Those of one round were made within moments of each other, so they are
//! compared round by round, which cancels the machine's slow changes.

#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

/// Each round measures every contender once, starting with another each time.
pub fn interleave(
    rounds: usize,
    contenders: usize,
    mut measure: impl FnMut(usize) -> f64,
) -> Vec<Samples> {
    let mut all = vec![Samples::default(); contenders];
    (0..contenders).for_each(|index| _ = measure(index));
    for round in 0..rounds {
        for index in (0..contenders).map(|it| (it + round) % contenders) {
            all[index].0.push(measure(index));
        }
    }
    all
}

impl From<f64> for Samples {
    fn from(only: f64) -> Self {
        Self(vec![only])
    }
}

impl Samples {
    pub fn of(count: usize, measure: impl FnMut() -> f64) -> Self {
        Self(std::iter::repeat_with(measure).take(count).collect())
    }

    pub fn map(&self, change: impl Fn(f64) -> f64) -> Self {
        Self(self.0.iter().copied().map(change).collect())
    }

    pub fn minus(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a - b).collect())
    }

    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect())
    }

    pub fn quartiles(&self) -> [f64; 3] {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quarter| sorted[((sorted.len() - 1) * quarter + 2) / 4])
    }
}
