//! The series of one metric: no more than a limit, and none for long after its last use.

use std::sync::Arc;

use rocprof_bpf_model::Time;
use rustc_hash::FxHashMap;

/// Stands for every label of what found no room.
const OTHER: &str = "(other)";
const MAX_LABEL_BYTES: usize = 200;

pub fn label(text: &Arc<str>) -> Arc<str> {
    match text.len() > MAX_LABEL_BYTES {
        true => format!("{}…", &text[..text.floor_char_boundary(MAX_LABEL_BYTES)]).into(),
        false => text.clone(),
    }
}

#[derive(Clone, Copy)]
pub struct Room {
    pub now: Time,
    pub max_series: usize,
}

pub struct Series<const LABELS: usize, T>(FxHashMap<[Arc<str>; LABELS], (T, Time)>);

impl<const LABELS: usize, T> Default for Series<LABELS, T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<const LABELS: usize, T: Default> Series<LABELS, T> {
    #[inline]
    pub fn at(&mut self, labels: [&Arc<str>; LABELS], room: Room) -> &mut T {
        let mut key = labels.map(Arc::clone);
        if self.0.len() >= room.max_series && !self.0.contains_key(&key) {
            key = key.map(|_| OTHER.into());
        }
        let (value, used) = self.0.entry(key).or_default();
        *used = room.now;
        value
    }

    pub fn expire(&mut self, before: Time) {
        self.0.retain(|_, (_, used)| *used >= before);
    }

    pub fn remove_if(&mut self, is_unwanted: impl Fn(&[Arc<str>; LABELS]) -> bool) {
        self.0.retain(|labels, _| !is_unwanted(labels));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[Arc<str>], &T)> {
        self.0.iter().map(|(labels, (value, _))| (&labels[..], value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_finds_no_room_is_still_counted_until_room_is_made() {
        let mut series = Series::<1, u64>::default();
        let mut add = |name: &str, now, expired| {
            series.expire(Time(expired));
            *series.at([&name.into()], Room { now: Time(now), max_series: 2 }) += 1;
            let mut all: Vec<_> =
                series.iter().map(|(it, sum)| format!("{}={sum}", it[0])).collect();
            all.sort();
            all.join(" ")
        };
        ["a", "b", "c", "d"].iter().for_each(|name| drop(add(name, 1, 0)));
        assert_eq!(add("a", 5, 0), "(other)=2 a=2 b=1");
        assert_eq!(add("c", 6, 2), "a=2 c=1");
    }
}
