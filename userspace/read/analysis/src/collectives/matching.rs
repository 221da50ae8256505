//! Finds the lanes that are of one communicator, and which of their parts go together.
//!
//! Lanes that were seen from their communicator's birth go together by its identity, part for part.
//! Any other lane must have the same sequence as its peers, and meet them in time at each collective.

use std::{collections::BTreeMap, ops::Range};

use rocprof_bpf_view::{
    Interval,
    collectives::{Lane, Part, Sort},
};

use super::{
    Job, Meeting, Participant,
    kinship::{self, Kinship},
};

/// Two ranks may seem to miss each other by so much, through their clocks.
pub(super) const TOLERANCE_NS: u64 = 50_000;
/// One collective in so many may miss by more.
const COLLECTIVES_PER_MISFIT: usize = 50;
/// With fewer in common, two lanes of no known communicator may have met by chance.
const MIN_IN_COMMON: usize = 3;

struct Member<'a> {
    participant: usize,
    lane: &'a Lane,
    /// The number of its first part in the group's sequence.
    first: i64,
}

impl Member<'_> {
    fn numbers(&self) -> Range<i64> {
        self.first..self.first + self.lane.parts.len() as i64
    }
}

/// One collective, as far as the group's members know it.
#[derive(Clone, Copy)]
struct Slot<'a> {
    part: &'a Part,
    /// The latest start and the earliest end, which may be the earlier of the two.
    core: Option<(u64, u64)>,
}

/// The lanes of one communicator, or of one sender and its receiver.
pub struct Group<'a> {
    members: Vec<Member<'a>>,
    /// Each member's participant, and the rank that it has in the communicator if that is known.
    seats: BTreeMap<usize, Option<u32>>,
    /// From the number `first` on.
    slots: Vec<Slot<'a>>,
    first: i64,
}

impl<'a> Group<'a> {
    fn lane(&self) -> &'a Lane {
        self.members[0].lane
    }

    /// How many ranks it has, where a call or an imported trace says so.
    pub(super) fn stated_ranks(&self) -> Option<u32> {
        let stated = || self.members.iter().find_map(|member| member.lane.communicator.ranks);
        if kinship::is_pair(self.lane()) { Some(2) } else { stated() }
    }

    pub fn participants(&self) -> impl ExactSizeIterator<Item = usize> {
        self.seats.keys().copied()
    }

    fn add(&mut self, member: Member<'a>) {
        let before = usize::try_from(self.first - member.first).unwrap_or(0);
        self.slots
            .splice(..0, member.lane.parts[..before].iter().map(|part| Slot { part, core: None }));
        self.first = self.first.min(member.first);
        for (place, part) in ((member.first - self.first) as usize..).zip(&member.lane.parts) {
            if place == self.slots.len() {
                self.slots.push(Slot { part, core: None });
            }
            if let Some(ran) = part.ran() {
                let (start, end) = self.slots[place].core.unwrap_or((ran.start, ran.end));
                self.slots[place].core = Some((start.max(ran.start), end.min(ran.end)));
            }
        }
        self.seats.insert(member.participant, member.lane.communicator.own_rank);
        self.members.push(member);
    }

    fn has_room_for(&self, participant: usize, lane: &Lane, ranks: Option<u32>) -> bool {
        let own_rank = lane.communicator.own_rank;
        let is_taken = own_rank.is_some() && self.seats.values().any(|taken| *taken == own_rank);
        self.seats.contains_key(&participant)
            || (!is_taken && ranks.is_none_or(|ranks| self.seats.len() < ranks as usize))
    }

    /// The lane's peer among the members. A later stretch of a sender's lane is kin to the receiver's.
    fn kinship(&self, participant: usize, lane: &Lane) -> Kinship {
        let peer = self.members.iter().find(|member| member.participant != participant);
        peer.map_or(Kinship::None, |peer| Kinship::of(peer.lane, lane))
    }

    /// The numbers that the lane's first part may have, by the slots that are near some of its parts in time.
    fn likely_firsts(&self, lane: &Lane) -> Vec<i64> {
        let time_of = |part: &Part| part.ran().map_or(part.called, |ran| ran.end);
        let slot_time = |slot: &Slot<'_>| slot.core.map_or(time_of(slot.part), |(_, end)| end);
        let (Some(first), Some(last)) = (self.slots.first(), self.slots.last()) else {
            return Vec::new();
        };
        let from =
            lane.parts.partition_point(|part| time_of(part) < slot_time(first)).saturating_sub(1);
        let to = lane
            .parts
            .partition_point(|part| time_of(part) < slot_time(last))
            .min(lane.parts.len() - 1);
        let mut firsts = Vec::new();
        for anchor in [from, from.midpoint(to), to] {
            let next =
                self.slots.partition_point(|slot| slot_time(slot) < time_of(&lane.parts[anchor]))
                    as i64;
            firsts.extend([next - 1, next].map(|place| self.first + place - anchor as i64));
        }
        firsts.sort_unstable();
        firsts.dedup();
        firsts
    }

    /// How far from the others the lane finishes on average. `None` if it cannot lie there.
    fn distance(&self, member: &Member<'_>, least_in_common: usize) -> Option<u64> {
        let Member { participant, lane, first } = *member;
        let numbers = member.numbers();
        let is_doubled = |other: &Member<'_>| {
            other.participant == participant
                && other.first < numbers.end
                && numbers.start < other.numbers().end
        };
        if self.seats.contains_key(&participant) && self.members.iter().any(is_doubled) {
            return None;
        }
        let slots = self.slots.get(usize::try_from(first - self.first).unwrap_or(0)..)?;
        let parts = lane.parts.get(usize::try_from(self.first - first).unwrap_or(0)..)?;
        let mut misfits_left = slots.len().min(parts.len()) / COLLECTIVES_PER_MISFIT;
        let mut met = 0;
        let mut sum = 0u64;
        for (slot, part) in slots.iter().zip(parts) {
            let Some(((start, end), ran)) = slot.core.zip(part.ran()) else { continue };
            if !kinship::agree(lane, slot.part, part) {
                return None;
            }
            if meets(start, end, ran) {
                met += 1;
                sum = sum.saturating_add(end.abs_diff(ran.end));
            } else if part.operation.waits_for_all() || kinship::is_pair(lane) {
                misfits_left = misfits_left.checked_sub(1)?;
            }
        }
        (met >= least_in_common).then(|| sum / met as u64)
    }

    /// The best place for the lane, and how far from its peers it finishes there.
    fn fit(&self, participant: usize, lane: &'a Lane) -> Option<(u64, Member<'a>)> {
        let kinship =
            Some(self.kinship(participant, lane)).filter(|kinship| *kinship != Kinship::None)?;
        let ranks = if kinship::is_pair(lane) {
            Some(2)
        } else {
            self.lane().communicator.ranks.or(lane.communicator.ranks)
        };
        if !self.has_room_for(participant, lane, ranks) {
            return None;
        }
        if let Some(peer) = self
            .members
            .iter()
            .find(|peer| peer.lane.is_from_birth)
            .filter(|_| kinship == Kinship::SameSequence)
        {
            return Some((0, Member { participant, lane, first: peer.first }));
        }
        let least_in_common = if kinship == Kinship::Possible { MIN_IN_COMMON } else { 1 };
        let members =
            self.likely_firsts(lane).into_iter().map(|first| Member { participant, lane, first });
        let fits =
            members.filter_map(|member| Some((self.distance(&member, least_in_common)?, member)));
        fits.min_by_key(|(distance, _)| *distance)
    }

    /// In order.
    pub fn meetings(&self) -> impl Iterator<Item = Meeting<'a>> {
        let seen = self.seats.len() as u32;
        let ranks = self.stated_ranks().or(Some(seen).filter(|seen| *seen > 1));
        (self.first..self.first + self.slots.len() as i64).map(move |number| {
            let of_member = |member: &Member<'a>| {
                let part = member.lane.parts.get(usize::try_from(number - member.first).ok()?)?;
                Some((member.participant, member.lane, part))
            };
            Meeting::new(
                (number - self.first) as u64 + 1,
                ranks,
                self.seats.len(),
                self.members.iter().filter_map(of_member).collect(),
            )
        })
    }
}

fn meets(latest_start: u64, earliest_end: u64, ran: Interval) -> bool {
    latest_start.max(ran.start) <= earliest_end.min(ran.end).saturating_add(TOLERANCE_NS)
}

/// Every lane of the job is in one group, which may have no other. The lanes are on one clock.
pub fn groups<'a>(participants: &'a [Participant], job: &Job) -> Vec<Group<'a>> {
    let of_member = |place: &usize| {
        participants[*place].lanes.iter().map({
            let place = *place;
            move |lane| (place, lane)
        })
    };
    let mut lanes = Vec::from_iter(job.members.iter().flat_map(of_member));
    // A lane chooses among the groups that there are. So senders come first, and each communicator's first rank.
    // Where ranks are not known, those that wait least come first: their parts fit the fewest others.
    lanes.sort_by_cached_key(|(_, lane)| {
        let lengths = lane.parts.iter().filter_map(Part::ran).map(Interval::length);
        let mean = lengths.fold(0, u64::saturating_add) / lane.parts.len().max(1) as u64;
        (matches!(lane.sort, Sort::Receive(_)), lane.communicator.own_rank, mean)
    });
    let mut groups = Vec::<Group<'a>>::new();
    for (participant, lane) in lanes {
        let fits = groups
            .iter()
            .enumerate()
            .filter_map(|(place, group)| Some((group.fit(participant, lane)?, place)));
        let (member, place) = match fits.min_by_key(|((distance, _), _)| *distance) {
            Some(((_, member), place)) => (member, place),
            None => {
                groups.push(Group {
                    members: Vec::new(),
                    seats: BTreeMap::new(),
                    slots: Vec::new(),
                    first: 0,
                });
                (Member { participant, lane, first: 0 }, groups.len() - 1)
            }
        };
        groups[place].add(member);
    }
    groups
}
