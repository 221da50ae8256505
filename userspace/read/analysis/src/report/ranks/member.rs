//! What is kept of each rank. It is small, so that thousands of recordings can be compared.

use std::collections::BTreeMap;

use rocprof_bpf_model::AgentId;
use rocprof_bpf_roofline::Peaks;
use rocprof_bpf_view::{
    Interval, Role, Spans, Started, collectives::Part, idle::Blames, steps::Ending,
};

use super::conduct::Conduct;
use crate::{
    Profile,
    collectives::Participant,
    profile::{MAIN_LOOP, Ranges, Timeline},
    report::gpus::Occupancy,
};

pub struct Member {
    pub(super) participant: Participant,
    pub(super) traits: Traits,
}

#[derive(Default)]
pub(super) struct Traits {
    pub source: usize,
    /// Since 1970.
    pub steps: Vec<Interval>,
    pub peaks: Option<Peaks>,
    pub conduct: Conduct,
    pub caveats: Vec<String>,
}

/// What a recording says of one process, apart from its collectives.
pub struct Surroundings<'a> {
    pub profile: &'a Profile,
    pub timeline: &'a Timeline,
    pub gpus: &'a BTreeMap<AgentId, Occupancy>,
    pub ranges: Option<&'a Ranges>,
    /// Only of its steady time.
    pub blames: &'a Blames,
}

/// From the end of its warm-up and of its first collective to the end of its last, by the recording's clock.
pub fn steady_time(participant: &Participant, timeline: &Timeline, profile: &Profile) -> Interval {
    let start = &profile.view.definitions().start;
    let ends = || {
        participant
            .lanes
            .iter()
            .flat_map(|lane| &lane.parts)
            .filter_map(Part::ran)
            .map(|ran| start.time_at(ran.end).0)
    };
    let last = ends().max().unwrap_or(0);
    Interval::new(ends().min().unwrap_or(0).max(timeline.warm_up(MAIN_LOOP).end).min(last), last)
}

impl Traits {
    pub fn move_times(&mut self, correct: impl Fn(u64) -> u64) {
        self.steps
            .iter_mut()
            .for_each(|step| *step = Interval::new(correct(step.start), correct(step.end)));
    }
}

impl Member {
    pub(in crate::report) fn new(mut participant: Participant, around: &Surroundings<'_>) -> Self {
        let Surroundings { profile, timeline, .. } = *around;
        let definitions = profile.view.definitions();
        let start = &definitions.start;
        let of_gpus = Vec::from_iter(timeline.gpus.values().map(|kernels| {
            let all = kernels.own.iter().map(|Started(kernel)| kernel);
            Spans::of_sorted(
                all.filter(|kernel| kernel.role != Role::Collective).map(|kernel| kernel.ran),
            )
        }));
        let computing = Spans::union(&of_gpus);
        let mut in_collectives = Vec::new();
        for lane in &mut participant.lanes {
            let mut computing = computing.cursor();
            for part in &mut lane.parts {
                let Some(ran) = part.ran() else { continue };
                let own = Interval::new(start.time_at(ran.start).0, start.time_at(ran.end).0);
                part.hidden_ns = computing.covered(own);
                in_collectives.push(own);
            }
        }
        let since_1970 = |time| start.unix(rocprof_bpf_model::Time(time));
        let steps = timeline.steps_ending_in(MAIN_LOOP, Ending::Next);
        let steady = steady_time(&participant, timeline, profile);
        let traits = Traits {
            source: 0,
            steps: steps
                .map(|(_, step)| {
                    Interval::new(since_1970(step.ran.start), since_1970(step.ran.end))
                })
                .collect(),
            peaks: timeline.gpus.keys().find_map(|gpu| Peaks::of(definitions.agents.get(gpu)?)),
            conduct: Conduct::of(around, steady, &computing, &Spans::of(in_collectives)),
            caveats: profile.caveats(Some(timeline.process)).all(),
        };
        Self { participant, traits }
    }

    /// `source` is the place of its recording, among those that were given.
    pub fn found_in(mut self, source: usize) -> Self {
        self.traits.source = source;
        self
    }
}
