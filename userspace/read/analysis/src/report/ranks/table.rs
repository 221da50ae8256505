//! The collectives of each kind and size, with their waiting apart from their transfers.

use std::{cmp::Reverse, collections::BTreeMap};

use rocprof_bpf_view::collectives::{Operation, Sort};
use serde::Serialize;

use super::member::Traits;
use crate::collectives::{Group, Participant};

/// Its times are sums over the collectives, of the mean over each one's ranks.
#[derive(Debug, Serialize)]
pub struct Collective {
    pub name: Operation,
    pub is_on_host: bool,
    pub bytes: Option<u64>,
    pub ranks: Option<u32>,
    pub count: u64,
    pub total_ns: u64,
    /// `None` if only one rank's part is in the trace.
    pub waiting_ns: Option<u64>,
    /// Where waiting is not known, these two count it as part of the transfer.
    pub algorithm_bytes_per_second: Option<f64>,
    pub bus_bytes_per_second: Option<f64>,
    /// The most that the links of so many of these GPUs carry, within one host.
    pub link_bytes_per_second: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    name: Operation,
    is_on_host: bool,
    bytes: Option<u64>,
    ranks: Option<u32>,
    knows_waiting: bool,
    link_bytes_per_second: Option<u64>,
}

#[derive(Default)]
struct Sums {
    count: u64,
    total_ns: u64,
    waiting_ns: u64,
}

#[derive(Default)]
pub struct Table(BTreeMap<Key, Sums>);

impl Table {
    pub fn add(&mut self, group: &Group<'_>, participants: &[Participant], traits: &[Traits]) {
        let mut hosts = group.participants().filter_map(|place| participants[place].known_host());
        let is_in_one_host = hosts.next().is_none_or(|first| hosts.all(|host| host == first));
        for meeting in group.meetings() {
            let timed = || {
                meeting
                    .parts
                    .iter()
                    .filter_map(|(.., part)| Some((part.ran()?, meeting.wait_of(part))))
            };
            let Some(count) = std::num::NonZeroU64::new(timed().count() as u64) else { continue };
            let (whose, lane, part) = meeting.parts[0];
            let is_on_host = lane.sort == Sort::Host;
            let peaks = traits[whose].peaks.filter(|_| is_in_one_host && !is_on_host);
            let key = Key {
                name: part.operation,
                is_on_host,
                bytes: meeting.bytes_of(lane, part),
                ranks: meeting.ranks,
                knows_waiting: timed().all(|(_, wait)| wait.is_some()),
                link_bytes_per_second: peaks
                    .and_then(|peaks| Some(peaks.link_bytes_per_second(meeting.ranks?)? as u64)),
            };
            let sums = self.0.entry(key).or_default();
            sums.count += 1;
            for (ran, wait) in timed() {
                sums.total_ns = sums.total_ns.saturating_add(ran.length() / count);
                sums.waiting_ns = sums
                    .waiting_ns
                    .saturating_add(wait.map_or(0, |wait| wait.interval.length() / count));
            }
        }
    }

    pub fn into_rows(self) -> Vec<Collective> {
        let row = |(key, sums): (Key, Sums)| {
            let waiting_ns = key.knows_waiting.then_some(sums.waiting_ns);
            let transfer_ns = (sums.total_ns - waiting_ns.unwrap_or(0)).max(1);
            let algorithm =
                key.bytes.map(|bytes| bytes as f64 * sums.count as f64 * 1e9 / transfer_ns as f64);
            Collective {
                name: key.name,
                is_on_host: key.is_on_host,
                bytes: key.bytes,
                ranks: key.ranks,
                count: sums.count,
                total_ns: sums.total_ns,
                waiting_ns,
                algorithm_bytes_per_second: algorithm,
                bus_bytes_per_second: algorithm
                    .zip(key.name.bus_factor(key.ranks))
                    .map(|(rate, factor)| rate * factor),
                link_bytes_per_second: key.link_bytes_per_second.map(|rate| rate as f64),
            }
        };
        let mut rows = Vec::from_iter(self.0.into_iter().map(row));
        rows.sort_by_key(|row| Reverse(row.total_ns));
        rows
    }
}
