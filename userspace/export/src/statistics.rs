//! Counts and durations by name.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::record::Record;

/// Markers can each have a message of their own. Past this many in a domain, the rest share a row.
const MAX_NAMES: usize = 100_000;
const MAX_NAME_BYTES: usize = 32 << 20;
const THE_REST: &str = "(all other names)";

#[derive(Clone, Copy, Debug, Default)]
pub struct Durations {
    pub count: u64,
    pub total: u64,
    pub min: u64,
    pub max: u64,
    pub sum_of_squares: u128,
}

impl Durations {
    fn of(nanoseconds: u64) -> Self {
        let sum_of_squares = u128::from(nanoseconds).pow(2);
        Self { count: 1, total: nanoseconds, min: nanoseconds, max: nanoseconds, sum_of_squares }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            total: self.total.saturating_add(other.total),
            min: if self.count == 0 { other.min } else { self.min.min(other.min) },
            max: self.max.max(other.max),
            sum_of_squares: self.sum_of_squares.saturating_add(other.sum_of_squares),
        }
    }

    pub fn mean(self) -> f64 {
        self.total as f64 / self.count.max(1) as f64
    }

    /// Of a sample. The subtraction is in integers, where it loses nothing.
    pub fn variance(self) -> f64 {
        if self.count < 2 {
            return 0.0;
        }
        let scaled = self.sum_of_squares.saturating_mul(self.count.into());
        scaled.saturating_sub(u128::from(self.total).pow(2)) as f64
            / (self.count as f64 * (self.count - 1) as f64)
    }

    pub fn percent_of(self, total: u64) -> f64 {
        if total == 0 { 0.0 } else { 100.0 * self.total as f64 / total as f64 }
    }
}

#[derive(Default)]
pub struct Statistics {
    /// By [`family`](rocprof_bpf_model::Domain::family) of domains.
    families: BTreeMap<&'static str, FxHashMap<String, Durations>>,
    name_bytes: usize,
}

pub struct Row<'a> {
    pub family: &'static str,
    pub name: &'a str,
    pub durations: Durations,
}

/// The longest total first.
fn sorted<'a>(rows: impl Iterator<Item = Row<'a>>) -> Vec<Row<'a>> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| (std::cmp::Reverse(row.durations.total), row.name));
    rows
}

impl Statistics {
    /// Work with no GPU times is left out: it would pull every average down.
    pub fn add(&mut self, record: &Record<'_>) {
        if record.timing().is_some() && record.caveat.is_some() {
            return;
        }
        let (names, one) = (
            self.families.entry(record.domain.family()).or_default(),
            Durations::of(record.span.nanoseconds),
        );
        if let Some(known) = names.get_mut(&*record.name) {
            *known = known.plus(one);
            return;
        }
        let has_room = names.len() < MAX_NAMES && self.name_bytes < MAX_NAME_BYTES;
        let name = if has_room { &record.name } else { THE_REST };
        self.name_bytes += name.len();
        let entry = names.entry(name.to_owned()).or_default();
        *entry = entry.plus(one);
    }

    pub fn families(&self) -> impl Iterator<Item = &'static str> {
        self.families.keys().copied()
    }

    pub fn by_name(&self, families: &[&str]) -> Vec<Row<'_>> {
        let chosen = self.families.iter().filter(|(family, _)| families.contains(family));
        sorted(chosen.flat_map(|(family, names)| {
            names.iter().map(|(name, it)| Row { family, name, durations: *it })
        }))
    }

    pub fn by_family(&self) -> Vec<Row<'_>> {
        sorted(self.families.iter().map(|(family, names)| {
            let durations = names.values().copied().fold(Durations::default(), Durations::plus);
            Row { family, name: family, durations }
        }))
    }
}

/// As C's `%e` writes it, with a sign and two digits in the exponent.
pub fn scientific(value: f64, decimals: usize) -> String {
    let text = format!("{value:.decimals$e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variance_survives_long_durations_that_barely_differ() {
        let hour = 3_600_000_000_000;
        let all = [hour + 2, hour + 4, hour + 9]
            .map(Durations::of)
            .into_iter()
            .fold(Durations::default(), Durations::plus);
        assert_eq!((all.min, all.max, all.variance()), (hour + 2, hour + 9, 13.0));
    }

    #[test]
    fn exponents_are_written_as_in_c() {
        assert_eq!(
            [scientific(70_020_000.0, 3), scientific(0.0, 8)],
            ["7.002e+07", "0.00000000e+00"]
        );
    }
}
