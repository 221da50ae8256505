//! What each process of a batch did on its GPUs, in one small row.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use rocprof_bpf_analysis::hosts::straggler::COLLECTIVE;
use rocprof_bpf_model::label;
use rocprof_bpf_view::{Activity, Detail, Role, View, Work};
use rustc_hash::FxHashMap;

use super::batch::Batch;
use crate::clickhouse::{Summary, Total};

const MAX_NAMED: usize = 16;
const MAX_NAME_BYTES: usize = 500;

#[derive(Default)]
struct Sums {
    summary: Summary,
    by_name: FxHashMap<&'static str, FxHashMap<String, Total>>,
}

fn count(total: &mut Total, nanoseconds: u64) {
    *total = [total[0] + 1, total[1].saturating_add(nanoseconds)];
}

impl Sums {
    fn of(activity: &Activity<'_>, view: &View) -> Self {
        let process = activity.process;
        let summary = Summary {
            pid: process.pid.host,
            job: view.job(Some(process.id)).to_string(),
            rank: process.label(label::RANK).unwrap_or_default().into(),
            gpu: view.gpu_address(activity.agent()).to_string(),
            ..Summary::default()
        };
        Self { summary, ..Self::default() }
    }

    fn add(&mut self, activity: &Activity<'_>, work: &Work) {
        let (kind, total) = if matches!(activity.detail, Detail::Copy(_)) {
            ("copy", &mut self.summary.copies)
        } else if work.role == Role::Collective {
            (COLLECTIVE, &mut self.summary.collectives)
        } else {
            ("kernel", &mut self.summary.kernels)
        };
        count(total, work.ran.length());
        let name = activity.name();
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        let names = self.by_name.entry(kind).or_default();
        match names.get_mut(name) {
            Some(total) => count(total, work.ran.length()),
            None => drop(names.insert(name.into(), [1, work.ran.length()])),
        }
    }

    fn finish(self) -> Summary {
        let of_kind = |(kind, names): (_, FxHashMap<_, _>)| {
            names.into_iter().map(move |(name, total)| (kind, name, total))
        };
        let mut costliest: Vec<(_, String, Total)> =
            self.by_name.into_iter().flat_map(of_kind).collect();
        // The rank that others wait for spends least in collectives, so those are kept in any case.
        costliest.sort_by_cached_key(|(kind, name, [_, time])| {
            (*kind != COLLECTIVE, Reverse(*time), name.clone())
        });
        costliest.truncate(MAX_NAMED);
        Summary { costliest, ..self.summary }
    }
}

pub fn of(batch: &Batch) -> Result<Vec<Summary>> {
    let mut by_process = BTreeMap::new();
    batch.each(|entry, view| {
        if let Some(activity) =
            entry.into_activity().filter(|activity| activity.duration().is_some())
            && let Some(work) = Work::of(&activity)
        {
            by_process
                .entry(activity.process.id)
                .or_insert_with(|| Sums::of(&activity, view))
                .add(&activity, &work);
        }
        Ok(())
    })?;
    Ok(by_process.into_values().map(Sums::finish).collect())
}
