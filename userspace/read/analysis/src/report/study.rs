//! What a report and a comparison of ranks both begin with.

use std::collections::BTreeMap;

use rayon::prelude::*;
use rocprof_bpf_model::{AgentId, ProcessId};
use rocprof_bpf_view::idle::Blames;

use super::{
    gpus::{self, Gpu, Occupancy},
    ranks::{self, Member, Surroundings},
};
use crate::{
    Profile,
    profile::{MAIN_LOOP, Ranges, Timeline},
};

pub struct Study {
    pub profile: Profile,
    pub timelines: Vec<Timeline>,
    pub ranges: BTreeMap<ProcessId, Ranges>,
    /// Those of each process's warm-up are first.
    pub blames: Blames,
    pub warm_up_blames: usize,
    pub gpus: Vec<Gpu>,
    pub occupancies: BTreeMap<AgentId, Occupancy>,
    pub members: Vec<Member>,
}

impl Study {
    pub fn of(mut profile: Profile) -> Self {
        let timelines = profile.take_timelines();
        let ranges = profile.take_ranges();
        let timeline_of = |id| {
            timelines.binary_search_by_key(&id, |it| it.process).ok().map(|place| &timelines[place])
        };
        let participants = profile.take_participants().into_iter();
        let participants =
            Vec::from_iter(participants.filter_map(|it| Some((timeline_of(it.process.id)?, it))));
        let steady_since = BTreeMap::from_iter(participants.iter().map(|(timeline, it)| {
            (timeline.process, ranks::steady_time(it, timeline, &profile).start)
        }));
        let steady_since = |process| steady_since.get(&process).copied().unwrap_or(u64::MAX);
        let warm_since = |process| {
            let warm_up = timeline_of(process).map(|timeline| timeline.warm_up(MAIN_LOOP));
            warm_up.map_or(0, |warm_up| warm_up.end).min(steady_since(process))
        };
        let mut blames = profile.idle_causes.until(warm_since, &profile.view);
        let warm_up_blames = blames.len();
        blames.extend(profile.idle_causes.until(steady_since, &profile.view));
        let steady_blames = std::mem::take(&mut profile.idle_causes).of_recording(&profile.view);
        let (gpus, occupancies) = gpus::all(&timelines, &profile);
        let member = |(timeline, participant): (&Timeline, _)| {
            let ranges = ranges.get(&timeline.process);
            Member::new(
                participant,
                &Surroundings {
                    profile: &profile,
                    timeline,
                    gpus: &occupancies,
                    ranges,
                    blames: &steady_blames,
                },
            )
        };
        let members = participants.into_par_iter().map(member).collect();
        blames.extend(steady_blames);
        Self { profile, timelines, ranges, blames, warm_up_blames, gpus, occupancies, members }
    }
}

/// The ranks in one recording, to be compared with those of others.
pub fn members(profile: Profile) -> Vec<Member> {
    Study::of(profile).members
}
