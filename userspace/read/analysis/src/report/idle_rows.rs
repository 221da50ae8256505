//! Idle time as the rows of a table, for `query`.

use rocprof_bpf_model::Frame;
use rocprof_bpf_view::idle::Use;

use super::{idle::Idle, study::Study};
use crate::Profile;

/// Some of the time in which a GPU ran none of a process's kernels. No instant is in two rows.
pub struct IdleRow {
    pub pid: u32,
    pub gpu: String,
    /// As the report's JSON names it: with `--cpu` by what the CPU did, and else by the calls.
    pub cause: String,
    pub nanoseconds: u64,
    pub place: Option<Frame>,
    /// Who had what was waited for.
    pub other: Option<String>,
}

pub fn idle_rows(profile: Profile) -> Vec<IdleRow> {
    let Study { profile, timelines, blames, occupancies, .. } = Study::of(profile);
    let row = |process, gpu, cause: &str, nanoseconds| IdleRow {
        pid: profile.pid_and_title(process).0,
        gpu: occupancies.get(&gpu).map(|gpu| gpu.name.clone()).unwrap_or_default(),
        cause: cause.into(),
        nanoseconds,
        place: None,
        other: None,
    };
    if profile.view.definitions().start.follows_cpu {
        let rows = blames.iter().map(|(blame, nanoseconds)| IdleRow {
            place: blame.place(&profile.view).cloned(),
            other: blame.other(&profile.view),
            ..row(blame.process, blame.gpu, blame.cause.name(), *nanoseconds)
        });
        return rows.collect();
    }
    let mut rows = Vec::new();
    for timeline in &timelines {
        for (gpu, kernels) in &timeline.gpus {
            let uses = Idle::of(timeline, kernels, &occupancies[gpu]).map(|idle| idle.uses());
            for (how, nanoseconds) in uses.into_iter().flatten() {
                if how != Use::Running && nanoseconds > 0 {
                    rows.push(row(timeline.process, *gpu, how.name(), nanoseconds));
                }
            }
        }
    }
    rows
}
