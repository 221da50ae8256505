//! The collectives that some rank is waiting in.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_view::collectives::Progress;

use super::{Collective, MIN_AGE_NS, Rank};
use crate::collectives::{self, Group, Job, Meeting, Participant, clocks};

pub struct Member {
    pub rank: Rank,
    /// It is waiting in a collective of RCCL's.
    pub has_reached: bool,
    /// Its GPU is stuck in another kernel.
    pub is_blocked: bool,
}

fn age(progress: Progress) -> Option<u64> {
    if let Progress::Unfinished { for_ns } = progress {
        Some(for_ns).filter(|age| *age >= MIN_AGE_NS)
    } else {
        None
    }
}

/// When the participant called the oldest collective that it has not finished.
fn stuck_since(participant: &Participant) -> Option<u64> {
    let parts = participant.lanes.iter().flat_map(|lane| &lane.parts);
    parts.filter(|part| age(part.progress).is_some()).map(|part| part.called).min()
}

struct Ranks<'a> {
    members: &'a [Member],
    stuck_since: Vec<Option<u64>>,
}

impl Ranks<'_> {
    /// `None` unless some rank is waiting in it. A rank waits only in its oldest collective.
    fn of_meeting(
        &self,
        job: &Job,
        group: &Group<'_>,
        meeting: &Meeting<'_>,
    ) -> Option<Collective> {
        let mut entered = BTreeMap::new();
        let mut finished = BTreeSet::new();
        for &(place, lane, part) in &meeting.parts {
            let is_oldest =
                Some(part.called) == self.stuck_since[place] && !self.members[place].is_blocked;
            if let Some(for_ns) = age(part.progress).filter(|_| is_oldest) {
                entered.insert(place, (part.operation, meeting.bytes_of(lane, part), for_ns));
            }
            finished.extend(part.ran().map(|_| place));
        }
        let &(name, bytes, _) = entered.values().next()?;
        let is_pair = meeting.parts.iter().all(|(_, lane, _)| collectives::is_pair(lane));
        let disagree =
            entered.values().any(|other| other.1 != bytes || (other.0 != name && !is_pair));
        let reached = entered.iter().map(|(place, (name, bytes, for_ns))| {
            let size = bytes.map(|bytes| format!(" of {bytes} bytes")).unwrap_or_default();
            Rank {
                state: format!("in {}{size}", name.name()),
                for_ns: Some(*for_ns),
                ..self.members[*place].rank.clone()
            }
        });
        let missing = group
            .participants()
            .filter(|place| !entered.contains_key(place) && !finished.contains(place));
        Some(Collective {
            job: job.name.clone(),
            name: Some(name).filter(|_| !disagree),
            bytes: bytes.filter(|_| !disagree),
            sequence: Some(meeting.sequence),
            ranks: meeting.ranks,
            disagree,
            reached: reached.collect(),
            missing: missing.map(|place| self.members[place].rank.clone()).collect(),
        })
    }

    /// Where the trace does not say which communicator they wait in, all the job's ranks are listed.
    fn of_whole_job(&self, job: &Job) -> Collective {
        let members = job.members.iter().map(|place| &self.members[*place]);
        let (reached, missing): (Vec<_>, _) = members.partition(|member| member.has_reached);
        let [reached, missing] = [reached, missing]
            .map(|all| all.into_iter().map(|member| member.rank.clone()).collect());
        Collective { job: job.name.clone(), reached, missing, ..Collective::default() }
    }
}

/// Each participant goes with the member in the same place.
pub fn collectives(mut participants: Vec<Participant>, members: &[Member]) -> Vec<Collective> {
    let jobs = collectives::jobs(&participants);
    clocks::correct(&mut participants, &jobs);
    let ranks = Ranks { members, stuck_since: participants.iter().map(stuck_since).collect() };
    let mut all = Vec::new();
    for job in &jobs {
        let mut unexplained = BTreeSet::from_iter(
            job.members.iter().filter(|place| members[**place].has_reached).copied(),
        );
        for group in collectives::groups(&participants, job)
            .iter()
            .filter(|group| group.participants().len() > 1)
        {
            for meeting in group.meetings() {
                let Some(stuck) = ranks.of_meeting(job, group, &meeting) else { continue };
                unexplained.retain(|place| {
                    !meeting
                        .parts
                        .iter()
                        .any(|(whose, _, part)| whose == place && age(part.progress).is_some())
                });
                all.push(stuck);
            }
        }
        all.extend((!unexplained.is_empty()).then(|| ranks.of_whole_job(job)));
    }
    let rank_of = BTreeMap::from_iter(
        members.iter().zip(&participants).map(|(member, it)| (member.rank.pid, it.rank())),
    );
    for stuck in &mut all {
        stuck.reached.sort_by_key(|rank| rank_of[&rank.pid]);
        stuck.missing.sort_by_key(|rank| rank_of[&rank.pid]);
    }
    all
}
