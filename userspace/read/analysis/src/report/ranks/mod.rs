//! A job's collectives, which rank holds it up, and why.
//!
//! - `member`: what is kept of each rank. `conduct`: how it spent its time.
//! - `table`: the collectives by kind and size. `waits`: how long each rank waited in each step.
//! - `lateness`: the ranks that wait least, and so are waited for. `differences`: why one is.

mod conduct;
mod differences;
mod lateness;
mod member;
mod table;
mod waits;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

pub use differences::Difference;
pub use member::Member;
pub(super) use member::{Surroundings, steady_time};
use rocprof_bpf_view::collectives::Operation;
use serde::Serialize;
pub use table::Collective;

use crate::collectives::{self, Participant, clocks};
use lateness::Lateness;
use member::Traits;
use table::Table;
use waits::Waits;

/// Any more late ranks are only counted.
const MAX_DESCRIBED: usize = 8;
const MAX_CAVEATS: usize = 8;

#[derive(Clone, Debug, Serialize)]
pub struct Rank {
    /// `None` if its launcher gave it none.
    pub rank: Option<u32>,
    pub host: String,
    pub pid: u32,
}

#[derive(Debug, Serialize)]
pub struct LateRank {
    #[serde(flatten)]
    pub rank: Rank,
    /// How much less it waited than the median of the others, in all the steps.
    pub late_ns: u64,
    /// The share of the steps in which it was late.
    pub share_of_steps: f64,
    /// The collective that it was late to for longest.
    pub collective: Option<Operation>,
    /// Those that waited for it, and those that then waited for these.
    pub holds_up: Vec<Rank>,
    pub passed_on_to: Vec<Rank>,
    /// A rank with the same kernels, which is not late.
    pub peer: Rank,
    /// From that peer. The costliest is first.
    pub differences: Vec<Difference>,
    /// The place of its recording, among those that were given.
    #[serde(skip)]
    pub source: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The same ranks are late again and again.
    Late,
    /// Ranks wait for each other, and for another one each time.
    Moving,
    Alike,
    TooShort,
}

#[derive(Debug, Serialize)]
pub struct Job {
    pub job: String,
    pub verdict: Verdict,
    pub ranks: Vec<Rank>,
    /// The time in which they were compared, and the steps in it. With no steps, it is cut into equal parts.
    pub length_ns: u64,
    pub steps: Option<usize>,
    /// What the job would gain in that time if no rank were late.
    pub gain_ns: u64,
    pub late_count: usize,
    /// The latest first.
    pub late: Vec<LateRank>,
    pub caveats: Vec<String>,
    /// For each rank and each step or few steps: how late it was, as a share of that time.
    #[serde(skip)]
    pub map: Vec<Vec<f32>>,
}

/// Each list has its costliest first.
#[derive(Debug, Default, Serialize)]
pub struct Ranks {
    /// Those of which two ranks or more are in the trace.
    pub jobs: Vec<Job>,
    pub collectives: Vec<Collective>,
}

/// One job's ranks. Everything that describes them goes by their places here.
struct Team<'a> {
    participants: Vec<&'a Participant>,
    traits: Vec<&'a Traits>,
}

impl Team<'_> {
    fn rank(&self, place: usize) -> Rank {
        let participant = self.participants[place];
        Rank {
            rank: participant.rank(),
            host: participant.host.clone(),
            pid: participant.process.pid.host,
        }
    }

    /// Of those that are on time, the one in the middle. It runs the same kernels, if any does.
    fn peer_of(&self, late: usize, lateness: &Lateness) -> usize {
        let is_alike = |place: &usize| {
            self.traits[*place].conduct.fingerprint == self.traits[late].conduct.fingerprint
        };
        let alike = Vec::from_iter(lateness.on_time.iter().copied().filter(is_alike));
        let peers = if alike.is_empty() { &lateness.on_time } else { &alike };
        peers[peers.len() / 2]
    }

    fn describe(&self, place: usize, waits: &Waits, lateness: &Lateness) -> LateRank {
        let peer = self.peer_of(place, lateness);
        let late_ns = lateness.late_ns[place] as u64;
        let [holds_up, passed_on_to] = waits
            .held_up_by(place, late_ns)
            .map(|all| all.into_iter().map(|it| self.rank(it)).collect());
        let [own, peers] =
            [place, peer].map(|it| (&self.traits[it].conduct, waits.transfer_ns[it]));
        LateRank {
            rank: self.rank(place),
            late_ns,
            share_of_steps: lateness.share_of_steps(place),
            collective: waits.latest_to(place),
            holds_up,
            passed_on_to,
            peer: self.rank(peer),
            differences: differences::between(own, peers, waits.length(), late_ns),
            source: self.traits[place].source,
        }
    }

    fn caveats(&self, waits: &Waits) -> Vec<String> {
        // Ranks lack the same things, each in its own number.
        let without_count = |text: &String| match text.split_once(' ') {
            Some((count, rest)) if count.parse::<u64>().is_ok() => format!("some {rest}"),
            _ => text.clone(),
        };
        let mut counts = BTreeMap::<_, usize>::new();
        for traits in &self.traits {
            for text in BTreeSet::from_iter(traits.caveats.iter().map(without_count)) {
                *counts.entry(text).or_default() += 1;
            }
        }
        let all = self.traits.len();
        let of_ranks = counts
            .iter()
            .take(MAX_CAVEATS)
            .map(|(text, count)| format!("in {count} of {all} ranks: {text}"));
        let more = (counts.len() > MAX_CAVEATS)
            .then(|| format!("and {} more gaps in its ranks", counts.len() - MAX_CAVEATS));
        waits.caveats(all).into_iter().chain(of_ranks).chain(more).collect()
    }

    fn judge(&self, job: String, waits: &Waits) -> Job {
        let lateness = Lateness::of(waits);
        let late = lateness
            .late
            .iter()
            .take(MAX_DESCRIBED)
            .map(|place| self.describe(*place, waits, &lateness));
        Job {
            job,
            verdict: lateness.verdict,
            ranks: (0..self.participants.len()).map(|place| self.rank(place)).collect(),
            length_ns: waits.length(),
            steps: waits.steps,
            gain_ns: lateness.gain_ns,
            late_count: lateness.late.len(),
            late: late.collect(),
            caveats: self.caveats(waits),
            map: lateness.map,
        }
    }
}

impl Ranks {
    /// The members may be of many recordings, and of many hosts.
    pub fn of(members: Vec<Member>) -> Self {
        let (mut participants, mut traits): (Vec<_>, Vec<_>) =
            members.into_iter().map(|it| (it.participant, it.traits)).unzip();
        let jobs = collectives::jobs(&participants);
        let alignments = clocks::correct(&mut participants, &jobs);
        for (traits, alignment) in traits.iter_mut().zip(alignments) {
            traits.move_times(|time| alignment.corrected(time));
        }
        let mut table = Table::default();
        let mut ranks = Self::default();
        for job in jobs {
            let groups = collectives::groups(&participants, &job);
            groups.iter().for_each(|group| table.add(group, &participants, &traits));
            let team = Team {
                participants: job.members.iter().map(|place| &participants[*place]).collect(),
                traits: job.members.iter().map(|place| &traits[*place]).collect(),
            };
            if job.members.len() > 1 {
                let waits = Waits::of(&team, &job.members, &groups);
                ranks.jobs.push(team.judge(job.name, &waits));
            }
        }
        ranks.collectives = table.into_rows();
        ranks.jobs.sort_by_key(|job| Reverse((job.gain_ns, job.ranks.len())));
        ranks
    }
}
