//! How far the hosts' clocks are apart, from the collectives that they ran together.
//!
//! No rank finishes an all-reduce before every rank has begun it. So each one that two hosts share
//! bounds the difference of their clocks from both sides, and a limit on drift carries those bounds
//! to the next. Within the bounds, the ranks are taken to finish at the same moment.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use rocprof_bpf_view::{Interval, collectives::Lane};

use super::{
    Job, Participant,
    kinship::{self, Kinship},
};

/// Two clocks are taken to part by at most a nanosecond in so many.
const NS_PER_NS_OF_DRIFT: u64 = 4000;
/// A GPU's times are converted to the host's to within this.
const CONVERSION_ERROR_NS: i64 = 5000;
/// What is taken to bound a clock that no time service keeps.
const UNKEPT_ERROR_NS: u64 = 60_000_000_000;
const MIN_MATCHED: usize = 3;
/// So many collectives decide which go together.
const TRIED: usize = 256;
/// One pairing is believed if its ranks finish so many times more evenly than in any other.
const CLEARLY_BETTER: u64 = 5;
/// The estimate is smoothed over at least so long, and so many collectives.
const SMOOTHED_NS: u64 = 1_000_000_000;
const SMOOTHED_COLLECTIVES: usize = 16;
/// Of hosts that share no collective with the first, so many become the reference for others.
const MAX_FURTHER_REFERENCES: usize = 4;

/// What to add to a host's wall clock, to give the first host's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Alignment {
    /// Times by the host's own clock, in order, each with its correction.
    knots: Vec<(u64, i64)>,
    /// Either way. `None` if nothing bounds it.
    pub uncertainty: Option<u64>,
    pub collectives: usize,
}

impl Alignment {
    pub fn constant(correction: i64, uncertainty: Option<u64>) -> Self {
        Self { knots: vec![(0, correction)], uncertainty, collectives: 0 }
    }

    #[inline]
    pub fn correction_at(&self, time: u64) -> i64 {
        between(&self.knots, time)
    }

    pub fn corrected(&self, time: u64) -> u64 {
        time.saturating_add_signed(self.correction_at(time))
    }
}

/// On the line between the two knots around the time. Beyond the ends it is level.
fn between(knots: &[(u64, i64)], time: u64) -> i64 {
    let next = knots.partition_point(|(known, _)| *known <= time);
    match (next.checked_sub(1).map(|last| knots[last]), knots.get(next)) {
        (Some((from, low)), Some(&(to, high))) => {
            let rise = (i128::from(high) - i128::from(low)) * i128::from(time - from);
            low.saturating_add((rise / i128::from(to - from)) as i64)
        }
        (Some((_, only)), None) | (None, Some(&(_, only))) => only,
        (None, None) => 0,
    }
}

/// What one collective says of the correction.
#[derive(Clone, Copy)]
struct Bound {
    time: u64,
    least: i64,
    most: i64,
    /// The correction with which both ranks finish together.
    even: i64,
}

fn difference(one: u64, other: u64) -> i64 {
    one.wrapping_sub(other) as i64
}

impl Bound {
    fn of(theirs: Interval, own: Interval) -> Self {
        Self {
            time: own.end,
            least: difference(theirs.start, own.end).saturating_sub(CONVERSION_ERROR_NS),
            most: difference(theirs.end, own.start).saturating_add(CONVERSION_ERROR_NS),
            even: difference(theirs.end, own.end),
        }
    }

    fn narrow_by(&mut self, other: Self) {
        let drift = (self.time.abs_diff(other.time) / NS_PER_NS_OF_DRIFT) as i64;
        self.least = self.least.max(other.least.saturating_sub(drift));
        self.most = self.most.min(other.most.saturating_add(drift));
    }
}

/// Two lanes, and the first part of each that the other has too.
#[derive(Clone, Copy)]
struct Pairing<'a> {
    theirs: (&'a Lane, usize),
    own: (&'a Lane, usize),
}

impl Pairing<'_> {
    fn length(&self) -> usize {
        (self.theirs.0.parts.len() - self.theirs.1).min(self.own.0.parts.len() - self.own.1)
    }

    /// Those of the first so many parts, as far as they agree. Also says whether they all do.
    fn bounds(&self, parts: usize, limit: i64) -> (Vec<Bound>, bool) {
        let mut bounds = Vec::<Bound>::new();
        let lane = self.own.0;
        for (theirs, own) in
            self.theirs.0.parts[self.theirs.1..].iter().zip(&lane.parts[self.own.1..]).take(parts)
        {
            let Some((their_run, own_run)) = theirs.ran().zip(own.ran()) else { continue };
            if !kinship::agree(lane, theirs, own) {
                return (bounds, false);
            }
            if own.operation.waits_for_all() {
                let mut bound = Bound::of(their_run, own_run);
                bound.narrow_by(bounds.last().copied().unwrap_or(Bound {
                    least: -limit,
                    most: limit,
                    ..bound
                }));
                if bound.least > bound.most {
                    return (bounds, false);
                }
                bounds.push(bound);
            }
        }
        (bounds, true)
    }

    /// How unevenly the two ranks finish, on average. `None` if these cannot be the same collectives.
    fn unevenness(&self, limit: i64) -> Option<u64> {
        let (bounds, agree) = self.bounds(TRIED, limit);
        let changes = bounds.windows(2).map(|two| two[0].even.abs_diff(two[1].even));
        (agree && bounds.len() >= MIN_MATCHED)
            .then(|| changes.fold(0, u64::saturating_add) / bounds.len() as u64)
    }
}

/// Recordings may begin at different collectives. If several pairings fit as well, none is trusted.
fn only_pairing<'a>(
    theirs: &'a Lane,
    own: &'a Lane,
    kinship: Kinship,
    limit: i64,
) -> Option<(u64, Pairing<'a>)> {
    let skipping = |of_theirs, of_own| Pairing { theirs: (theirs, of_theirs), own: (own, of_own) };
    if kinship == Kinship::SameSequence {
        return Some((skipping(0, 0).unevenness(limit)?, skipping(0, 0)));
    }
    let all = (0..theirs.parts.len())
        .map(|skip| skipping(skip, 0))
        .chain((1..own.parts.len()).map(|skip| skipping(0, skip)));
    // A few at the very end of one recording fit the first few of any other.
    let enough = theirs.parts.len().min(own.parts.len()).div_ceil(2).min(TRIED);
    let long = all.filter(|pairing| pairing.length() >= enough);
    let mut fits =
        Vec::from_iter(long.filter_map(|pairing| Some((pairing.unevenness(limit)?, pairing))));
    fits.sort_by_key(|(unevenness, _)| *unevenness);
    let best = *fits.first()?;
    fits.get(1)
        .is_none_or(|(next, _)| *next > best.0.saturating_mul(CLEARLY_BETTER))
        .then_some(best)
}

/// The median of each stretch, at its middle. The first and the last slope go on to the ends.
fn smoothed(bounds: &[Bound]) -> Vec<(u64, i64)> {
    let mut knots = Vec::new();
    let mut rest = bounds;
    while let Some(first) = rest.first() {
        let within =
            rest.partition_point(|bound| bound.time < first.time.saturating_add(SMOOTHED_NS));
        let count = within.max(SMOOTHED_COLLECTIVES);
        let (stretch, later) = rest.split_at(if rest.len() < count + SMOOTHED_COLLECTIVES {
            rest.len()
        } else {
            count
        });
        let mut evens = Vec::from_iter(stretch.iter().map(|bound| bound.even));
        knots.push((
            stretch[stretch.len() / 2].time,
            *evens.select_nth_unstable(stretch.len() / 2).1,
        ));
        rest = later;
    }
    let onwards = |near: (u64, i64), far: (u64, i64), time: u64| {
        let slope = (near.1 as f64 - far.1 as f64) / difference(near.0, far.0) as f64;
        (time, near.1.saturating_add((slope * difference(time, near.0) as f64) as i64))
    };
    if let (&[first, second, ..], &[.., last_but_one, last]) = (&knots[..], &knots[..]) {
        knots.insert(0, onwards(first, second, bounds[0].time));
        knots.push(onwards(last, last_but_one, bounds[bounds.len() - 1].time));
    }
    knots
}

impl Alignment {
    /// `theirs` is that of the host which the pairing's other lane is of.
    fn by(pairing: Pairing<'_>, theirs: &Self, limit: i64) -> Self {
        let (mut bounds, _) = pairing.bounds(usize::MAX, limit);
        bounds.sort_by_key(|bound| bound.time);
        for place in (1..bounds.len()).rev() {
            let later = bounds[place];
            bounds[place - 1].narrow_by(later);
        }
        let smooth = smoothed(&bounds);
        let mut uncertainty = 0;
        let knots = Vec::from_iter(bounds.iter().map(|bound| {
            let own = between(&smooth, bound.time).max(bound.least).min(bound.most);
            uncertainty = own.abs_diff(bound.least).max(own.abs_diff(bound.most)).max(uncertainty);
            (
                bound.time,
                own.saturating_add(theirs.correction_at(bound.time.saturating_add_signed(own))),
            )
        }));
        let uncertainty = theirs.uncertainty.map(|theirs| theirs.saturating_add(uncertainty));
        Self { knots, uncertainty, collectives: bounds.len() }
    }
}

#[derive(Default)]
struct Host<'a> {
    max_error: Option<u64>,
    /// Its processes' lanes, each with the number of its job.
    ranks: Vec<(usize, &'a [Lane])>,
}

impl Host<'_> {
    /// By the first of its ranks that shares collectives with the other host.
    fn align_to(&self, other: &Self, others: &Alignment) -> Option<Alignment> {
        let limit = self
            .max_error
            .zip(other.max_error)
            .map_or(UNKEPT_ERROR_NS, |(own, others)| own.saturating_add(others));
        let limit = limit.min(i64::MAX as u64) as i64;
        let (_, pairing) = self.ranks.iter().find_map(|(job, lanes)| {
            let of_job = other
                .ranks
                .iter()
                .filter(|(theirs, _)| theirs == job)
                .flat_map(|(_, lanes)| *lanes);
            let pairs = of_job.flat_map(|theirs| {
                lanes.iter().map(move |own| (theirs, own, Kinship::of(theirs, own)))
            });
            let fits = pairs.filter(|(.., kinship)| *kinship != Kinship::None).filter_map(
                |(theirs, own, kinship)| {
                    let (unevenness, pairing) = only_pairing(theirs, own, kinship, limit)?;
                    Some(((kinship == Kinship::Possible, unevenness), pairing))
                },
            );
            fits.min_by_key(|(merit, _)| *merit)
        })?;
        Some(Alignment::by(pairing, others, limit))
    }
}

/// One for each host. A host that shares no collective with another keeps its wall clock.
fn align(hosts: &[Host<'_>]) -> Vec<Alignment> {
    let mut found = vec![None; hosts.len()];
    let mut references = 0;
    for (root, host) in hosts.iter().enumerate() {
        if found[root].is_some() {
            continue;
        }
        let by_wall_clock =
            host.max_error.zip(hosts[0].max_error).map(|(own, first)| own.saturating_add(first));
        let alignment = Alignment::constant(0, if root == 0 { Some(0) } else { by_wall_clock });
        found[root] = Some(alignment.clone());
        references += 1;
        let mut queue = VecDeque::from_iter(
            (references <= 1 + MAX_FURTHER_REFERENCES).then_some((host, alignment)),
        );
        while let Some((reference, its_alignment)) = queue.pop_front() {
            for (host, found) in hosts.iter().zip(&mut found).filter(|(_, found)| found.is_none()) {
                *found = host.align_to(reference, &its_alignment);
                queue.extend(found.clone().map(|alignment| (host, alignment)));
            }
        }
    }
    found.into_iter().flatten().collect()
}

/// Puts the lanes of all participants on one clock, and gives each one's alignment by its place.
pub(crate) fn correct(participants: &mut [Participant], jobs: &[Job]) -> Vec<Rc<Alignment>> {
    let mut numbers = BTreeMap::new();
    let mut hosts = Vec::<Host<'_>>::new();
    let mut host_of = vec![0; participants.len()];
    for (job, place) in jobs
        .iter()
        .enumerate()
        .flat_map(|(number, job)| job.members.iter().map(move |place| (number, *place)))
    {
        let participant = &participants[place];
        host_of[place] =
            *numbers.entry(participant.known_host().ok_or(place)).or_insert_with(|| {
                hosts.push(Host { max_error: participant.max_error, ranks: Vec::new() });
                hosts.len() - 1
            });
        hosts[host_of[place]].ranks.push((job, &participant.lanes));
    }
    let of_hosts = Vec::from_iter(align(&hosts).into_iter().map(Rc::new));
    let alignments = Vec::from_iter(host_of.into_iter().map(|host| of_hosts[host].clone()));
    for (participant, alignment) in participants.iter_mut().zip(&alignments) {
        participant
            .lanes
            .iter_mut()
            .for_each(|lane| lane.move_times(|time| alignment.corrected(time)));
    }
    alignments
}

/// The same for whole hosts, each with its bound and its participants. It changes none of them.
pub fn of_hosts(hosts: Vec<(Option<u64>, Vec<Participant>)>) -> Vec<Alignment> {
    let mut clocked = Vec::from_iter(
        hosts.iter().map(|(max_error, _)| Host { max_error: *max_error, ranks: Vec::new() }),
    );
    let numbered = hosts
        .into_iter()
        .enumerate()
        .flat_map(|(number, (_, own))| own.into_iter().map(move |it| (number, it)));
    let (host_of, participants): (Vec<_>, Vec<_>) = numbered.unzip();
    for (number, job) in super::jobs(&participants).iter().enumerate() {
        for place in &job.members {
            clocked[host_of[*place]].ranks.push((number, &participants[*place].lanes));
        }
    }
    align(&clocked)
}
