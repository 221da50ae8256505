//! How long each rank of a job waited for others in each step, with nothing of its own to compute.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_view::{
    Interval,
    collectives::{Operation, Part, Sort},
};
use rustc_hash::FxHashMap;

use super::Team;
use crate::collectives::{Group, Meeting};

/// With more steps, each window holds several.
const MAX_WINDOWS: usize = 256;
const MIN_STEPS: usize = 3;
/// A job with no steps is cut into at most so many equal windows, each with a few of each rank's collectives.
const MAX_EQUAL_WINDOWS: usize = 40;
const COLLECTIVES_PER_WINDOW: usize = 3;
/// A rank is held up by another if it waits for it for this share of the other's lateness.
const HELD_UP_SHARE: f64 = 0.25;

#[derive(Default)]
pub struct Waits {
    pub windows: Vec<Interval>,
    /// How many steps those hold.
    pub steps: Option<usize>,
    /// By rank and window. `None` where the rank finished no collective, as when it was not traced.
    pub waited_ns: Vec<Vec<Option<u64>>>,
    /// By rank: its time in moving data, as far as its computing did not hide that.
    pub transfer_ns: Vec<u64>,
    /// By the rank that was waited for, and then the rank that waited.
    edges: BTreeMap<(usize, usize), u64>,
    /// How late each rank came to each kind of collective, in all.
    late_to: FxHashMap<(usize, Operation), u64>,
    parts: u64,
    unmatched: u64,
    /// The most ranks that any of its communicators is known to have.
    most_ranks: usize,
}

fn timed_parts<'a>(team: &Team<'a>, place: usize) -> impl Iterator<Item = Interval> + use<'a> {
    team.participants[place].lanes.iter().flat_map(|lane| &lane.parts).filter_map(Part::ran)
}

/// Within the time in which every rank was running collectives, from the end of its first.
fn windows(team: &Team<'_>) -> (Vec<Interval>, Option<usize>) {
    let places = 0..team.participants.len();
    let ends = |place| timed_parts(team, place).map(|ran| ran.end);
    let from = places.clone().filter_map(|place| ends(place).min()).max().unwrap_or(0);
    let to = places.clone().filter_map(|place| ends(place).max()).min().unwrap_or(0);
    // The ranks' steps begin at different moments, but any one rank's cut the time into whole steps.
    let within = |traits: &&super::Traits| {
        Vec::from_iter(
            traits
                .steps
                .iter()
                .copied()
                .filter(|step| step.start >= from && step.start.midpoint(step.end) <= to),
        )
    };
    let steps = team.traits.iter().map(within).max_by_key(Vec::len).unwrap_or_default();
    if steps.len() >= MIN_STEPS {
        let joined = steps.chunks(steps.len().div_ceil(MAX_WINDOWS));
        return (
            joined.map(|few| Interval::new(few[0].start, few[few.len() - 1].end)).collect(),
            Some(steps.len()),
        );
    }
    let fewest =
        places.map(|place| ends(place).count()).filter(|count| *count > 0).min().unwrap_or(0);
    let count = (fewest / COLLECTIVES_PER_WINDOW).min(MAX_EQUAL_WINDOWS) as u64;
    let length = to.saturating_sub(from).checked_div(count).filter(|length| *length > 0);
    let window = |number: u64| {
        length.map(|length| Interval::new(from + number * length, from + (number + 1) * length))
    };
    ((0..count).filter_map(window).collect(), None)
}

impl Waits {
    fn window_at(&self, time: u64) -> Option<usize> {
        let place = self.windows.partition_point(|window| window.end <= time);
        self.windows.get(place).filter(|window| window.start <= time).map(|_| place)
    }

    /// `exposed` gets each rank's waits, each with the window that it counts towards.
    fn add(
        &mut self,
        meeting: &Meeting<'_>,
        places: &FxHashMap<usize, usize>,
        exposed: &mut [Vec<(Interval, usize)>],
    ) {
        self.most_ranks = self.most_ranks.max(meeting.ranks.unwrap_or(0) as usize);
        // All parts of a collective count towards one window.
        let ends = meeting.parts.iter().filter_map(|(.., part)| part.ran()).map(|ran| ran.end);
        let Some(window) = ends.min().and_then(|end| self.window_at(end.saturating_sub(1))) else {
            return;
        };
        for (participant, lane, part) in &meeting.parts {
            let Some(ran) = part.ran() else { continue };
            let place = places[participant];
            // Kernels with no calls may be of several communicators, whose other ranks are not here.
            let is_trusted =
                !matches!(lane.sort, Sort::Kernels(_)) || meeting.parts.len() == places.len();
            let wait = meeting.wait_of(part).filter(|_| is_trusted);
            let until = wait.map_or(ran.end, |wait| wait.interval.end);
            // Its own kernels were launched before the collective, so they hide the beginning of it.
            let from = ran.start + part.hidden_ns.min(ran.length());
            let waited = Interval::new(from.min(until), until);
            exposed[place].push((waited, window));
            self.transfer_ns[place] =
                self.transfer_ns[place].saturating_add(ran.end - until.max(from));
            self.parts += 1;
            match wait {
                Some(wait) if waited.length() > 0 => {
                    let sum = self.edges.entry((places[&wait.until], place)).or_default();
                    *sum = sum.saturating_add(waited.length());
                }
                Some(_) => {}
                None => self.unmatched += 1,
            }
        }
        if let Some((last, late_ns)) = meeting.latecomer() {
            let own = meeting
                .parts
                .iter()
                .find(|(participant, ..)| *participant == last)
                .unwrap_or(&meeting.parts[0]);
            let sum = self.late_to.entry((places[&last], own.2.operation)).or_default();
            *sum = sum.saturating_add(late_ns);
        }
    }

    /// `members` are the places of the team's ranks among all participants.
    pub(super) fn of(team: &Team<'_>, members: &[usize], groups: &[Group<'_>]) -> Self {
        let (windows, steps) = windows(team);
        let places = members.iter().copied().zip(0..).collect();
        let mut waits =
            Self { windows, steps, transfer_ns: vec![0; members.len()], ..Self::default() };
        let mut exposed = vec![Vec::new(); members.len()];
        groups
            .iter()
            .flat_map(Group::meetings)
            .for_each(|meeting| waits.add(&meeting, &places, &mut exposed));
        for mut own in exposed {
            own.sort_unstable();
            let mut sums = vec![None; waits.windows.len()];
            let mut reached = 0;
            // A rank may wait in several collectives at once.
            for (waited, window) in own {
                *sums[window].get_or_insert(0) +=
                    waited.end.saturating_sub(waited.start.max(reached));
                reached = waited.end.max(reached);
            }
            waits.waited_ns.push(sums);
        }
        waits
    }

    pub fn length(&self) -> u64 {
        self.windows.iter().map(|window| window.length()).fold(0, u64::saturating_add)
    }

    pub fn latest_to(&self, place: usize) -> Option<Operation> {
        let own = self.late_to.iter().filter(|((whose, _), _)| *whose == place);
        own.max_by_key(|(key, late_ns)| (**late_ns, **key)).map(|((_, operation), _)| *operation)
    }

    /// The ranks that wait for this one, and those that it holds up through them, the nearest first.
    pub fn held_up_by(&self, place: usize, late_ns: u64) -> [Vec<usize>; 2] {
        let waiting_for = |last: usize| {
            let all = self.edges.range((last, 0)..(last + 1, 0));
            all.filter(move |(_, waited)| **waited as f64 >= HELD_UP_SHARE * late_ns as f64)
                .map(|((_, waiter), _)| *waiter)
        };
        let mut known = BTreeSet::from([place]);
        let mut reached = Vec::from_iter(waiting_for(place).filter(|waiter| known.insert(*waiter)));
        let directly = reached.len();
        let mut next = 0;
        while let Some(&last) = reached.get(next) {
            reached.extend(waiting_for(last).filter(|waiter| known.insert(*waiter)));
            next += 1;
        }
        let further = reached.split_off(directly);
        [reached, further]
    }

    pub fn caveats(&self, ranks: usize) -> Vec<String> {
        let Self { parts, unmatched, most_ranks, .. } = *self;
        let lacks_ranks = (most_ranks > ranks).then(|| {
            format!("only {ranks} of at least {most_ranks} ranks are in the trace, so waiting for the others counts as transfer")
        });
        // The first and the last collective of a trace often lack a rank.
        let lacks_peers = (unmatched > parts / 20).then(|| {
            format!("{unmatched} of the ranks' {parts} parts in collectives could not be matched with their peers', so all their time counts as waiting")
        });
        lacks_ranks.into_iter().chain(lacks_peers).collect()
    }
}
