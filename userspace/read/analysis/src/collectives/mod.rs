//! Which of the ranks' parts are one collective, and who waited for whom in it.
//!
//! - `jobs`: which processes are the ranks of one job.
//! - `kinship`: whether two lanes can be of one communicator.
//! - `clocks`: how far the hosts' clocks are apart. `matching`: the lanes of each communicator.
//! - `meeting`: one collective, with all of its ranks.

pub mod clocks;
mod jobs;
mod kinship;
mod matching;
mod meeting;

use rocprof_bpf_model::{Definitions, Event, Process, ProcessId, Start, label};
use rocprof_bpf_view::{
    View,
    collectives::{Collectives, Lane},
};

pub(crate) use jobs::{Job, jobs};
pub(crate) use kinship::is_pair;
pub(crate) use matching::{Group, groups};
pub(crate) use meeting::Meeting;
pub use meeting::Row;

/// A process, and its parts in collectives.
#[derive(Clone, Debug, Default)]
pub struct Participant {
    pub process: Process,
    pub host: String,
    /// How far its wall clock may be off. `None` if nothing bounds that.
    pub max_error: Option<u64>,
    pub lanes: Vec<Lane>,
}

impl Participant {
    pub fn rank(&self) -> Option<u32> {
        self.process.label(label::RANK)?.parse().ok()
    }

    /// `None` for an imported trace that names no host. Two of those may be of two hosts.
    pub(crate) fn known_host(&self) -> Option<&str> {
        Some(&self.host[..]).filter(|host| *host != Start::UNKNOWN_HOST)
    }
}

/// Finds the participants of one recording.
#[derive(Default)]
pub struct Participants {
    collectives: Collectives,
    pub max_error: Option<u64>,
}

impl Participants {
    /// The view has observed the event.
    #[inline]
    pub fn observe(&mut self, event: &Event, entry: &rocprof_bpf_view::Entry<'_>, view: &View) {
        if let Event::WallClock(clock) = event {
            self.max_error = clock.max_error_nanoseconds;
        }
        self.collectives.observe(entry, view);
    }

    /// A process that took part in no collective.
    pub(crate) fn bystander(&self, process: &Process, definitions: &Definitions) -> Participant {
        let of_merged = process.label(label::CLOCK_UNCERTAINTY).map(|text| text.parse().ok());
        Participant {
            process: process.clone(),
            host: process.label(label::HOST).unwrap_or(&definitions.start.hostname).into(),
            max_error: of_merged.unwrap_or(self.max_error),
            lanes: Vec::new(),
        }
    }

    /// Those that took part in any collective. It then knows of none.
    pub fn take(&mut self, definitions: &Definitions) -> Vec<Participant> {
        let lanes = std::mem::take(&mut self.collectives).into_lanes();
        let participant = |(id, lanes): (ProcessId, _)| {
            Some(Participant {
                lanes,
                ..self.bystander(definitions.processes.get(&id)?, definitions)
            })
        };
        lanes.into_iter().filter_map(participant).collect()
    }
}

/// Gives `take` each rank's part in each collective. The participants are of one recording.
pub fn each_row<E>(
    mut participants: Vec<Participant>,
    mut take: impl FnMut(&Participant, Row) -> Result<(), E>,
) -> Result<(), E> {
    let jobs = jobs(&participants);
    clocks::correct(&mut participants, &jobs);
    let groups = jobs.iter().flat_map(|job| groups(&participants, job));
    for (number, group) in (1..).zip(groups) {
        for meeting in group.meetings() {
            meeting
                .rows(number, &participants)
                .try_for_each(|(place, row)| take(&participants[place], row))?;
        }
    }
    Ok(())
}
