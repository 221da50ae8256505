//! One collective, with the part of each rank that is in the trace.

use rocprof_bpf_view::{
    Interval,
    collectives::{Lane, Operation, Part, Sort},
};

use super::{Participant, matching::TOLERANCE_NS};

pub struct Meeting<'a> {
    /// Counts its communicator's collectives in the trace, from 1.
    pub sequence: u64,
    /// Those of the communicator. Where no call tells, those that were matched.
    pub ranks: Option<u32>,
    /// There is at least one, each with the place of its participant.
    pub parts: Vec<(usize, &'a Lane, &'a Part)>,
    /// When each part began, in order, and whose it is.
    starts: Vec<(u64, usize)>,
    /// A rank that took part in the communicator's other collectives was not traced in this one.
    lacks_a_rank: bool,
}

/// A rank's wait at the beginning of a collective.
#[derive(Clone, Copy)]
pub struct Wait {
    pub interval: Interval,
    /// The participant that came last. It is the rank itself if that did not wait.
    pub until: usize,
}

/// One rank's part, as `query` shows it.
pub struct Row {
    pub communicator: u64,
    pub sequence: u64,
    pub operation: Operation,
    pub is_on_host: bool,
    pub peer: Option<i32>,
    pub bytes: Option<u64>,
    pub ranks: Option<u32>,
    pub ranks_seen: usize,
    /// Since 1970.
    pub ran: Option<Interval>,
    pub waiting_ns: Option<u64>,
    pub last_rank: Option<u32>,
}

impl Row {
    pub fn transfer_ns(&self) -> Option<u64> {
        Some(self.ran?.length() - self.waiting_ns?)
    }

    /// In bytes a second. Where waiting is not known, it counts as part of the transfer.
    pub fn algorithm_bandwidth(&self) -> Option<f64> {
        let time =
            self.transfer_ns().or(self.ran.map(Interval::length)).filter(|time| *time > 0)?;
        Some(self.bytes? as f64 * 1e9 / time as f64)
    }

    pub fn bus_bandwidth(&self) -> Option<f64> {
        Some(self.algorithm_bandwidth()? * self.operation.bus_factor(self.ranks)?)
    }
}

impl<'a> Meeting<'a> {
    pub(super) fn new(
        sequence: u64,
        ranks: Option<u32>,
        ranks_seen: usize,
        parts: Vec<(usize, &'a Lane, &'a Part)>,
    ) -> Self {
        let mut starts = Vec::from_iter(
            parts.iter().filter_map(|(whose, _, part)| Some((part.ran()?.start, *whose))),
        );
        starts.sort_unstable();
        Self { sequence, ranks, lacks_a_rank: parts.len() < ranks_seen, parts, starts }
    }

    /// How many ranks' parts have times.
    pub fn timed(&self) -> usize {
        self.starts.len()
    }

    /// Until the last rank began that did so before this part ended. `None` if peers' parts lack
    /// times, or if the clocks put this one where it cannot have been.
    pub fn wait_of(&self, part: &Part) -> Option<Wait> {
        let ran = part.ran().filter(|_| self.timed() > 1 && !self.lacks_a_rank)?;
        let begun = self
            .starts
            .partition_point(|(start, _)| *start <= ran.end.saturating_add(TOLERANCE_NS));
        let (start, until) = self.starts[begun - 1];
        let is_possible = begun == self.timed() || !part.operation.waits_for_all();
        is_possible.then(|| Wait { interval: Interval::new(ran.start, start.min(ran.end)), until })
    }

    /// The participant that came last, and how long after the median of the others.
    pub fn latecomer(&self) -> Option<(usize, u64)> {
        let (&(start, last), others) = self.starts.split_last()?;
        Some((last, start - others.get(others.len() / 2)?.0))
    }

    /// As rccl-tests counts them: for a gather or a scatter, the shares of all ranks.
    pub fn bytes_of(&self, lane: &Lane, part: &Part) -> Option<u64> {
        match lane.counts_shares && part.operation.is_counted_by_share() {
            true => part.bytes?.checked_mul(self.ranks?.into()),
            false => part.bytes,
        }
    }

    pub fn rows(
        &self,
        communicator: u64,
        participants: &[Participant],
    ) -> impl Iterator<Item = (usize, Row)> {
        self.parts.iter().map(move |&(whose, lane, part)| {
            let wait = self.wait_of(part);
            let row = Row {
                communicator,
                sequence: self.sequence,
                operation: part.operation,
                is_on_host: lane.sort == Sort::Host,
                peer: if let Sort::Send(peer @ 0..) | Sort::Receive(peer @ 0..) = lane.sort {
                    Some(peer)
                } else {
                    None
                },
                bytes: self.bytes_of(lane, part),
                ranks: self.ranks,
                ranks_seen: self.parts.len(),
                ran: part.ran(),
                waiting_ns: wait.map(|wait| wait.interval.length()),
                last_rank: wait.and_then(|wait| participants[wait.until].rank()),
            };
            (whose, row)
        })
    }
}
