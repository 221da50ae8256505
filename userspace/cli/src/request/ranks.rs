//! Which rank of a job this copy of the program launches, and whether that one is to be traced.

use std::ops::RangeInclusive;

use rocprof_bpf_collector::host::workload::{RANK_VARIABLES, SIZE_VARIABLES};

use super::template::Template;
use crate::{
    flags::{Key, Settings},
    invoker::Invoker,
    usage::UsageError,
};

/// The number in the variable that `flag` names. `None` without the flag.
fn named(flag: Key, settings: &Settings, invoker: &Invoker) -> Result<Option<u32>, UsageError> {
    settings.one(flag, |name| {
        let value = invoker.variable(name).ok_or("that variable is not set")?;
        value.trim().parse().map_err(|_| "that variable holds no number")
    })
}

fn usual(names: &[&str], invoker: &Invoker) -> Option<u32> {
    names.iter().find_map(|name| invoker.variable(name)?.trim().parse().ok())
}

fn ranges(text: &str) -> Result<Vec<RangeInclusive<u32>>, &'static str> {
    let range = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
        (!range.is_empty()).then_some(range)
    };
    let words = text.split(',').filter(|word| !word.trim().is_empty());
    let found = words.map(range).collect::<Option<Vec<_>>>();
    found.filter(|ranges| !ranges.is_empty()).ok_or("give ranks such as 0-3,8")
}

pub fn is_chosen(
    settings: &Settings,
    launches: bool,
    invoker: &Invoker,
) -> Result<bool, UsageError> {
    let chosen = settings.each(Key::ProfileMpiRanks, ranges)?.concat();
    let Some(highest) = chosen.iter().map(|range| *range.end()).max() else { return Ok(true) };
    if !launches {
        return Err(UsageError("--profile-mpi-ranks needs an application: add -- APP".into()));
    }
    let rank = named(Key::MpiWorldRankVariable, settings, invoker)?;
    let size = named(Key::MpiWorldSizeVariable, settings, invoker)?;
    let size = size.or_else(|| usual(&SIZE_VARIABLES, invoker));
    if let Some(size) = size.filter(|size| highest >= *size) {
        return Err(UsageError(format!(
            "--profile-mpi-ranks has {highest}, but the job has {size} ranks, which count from 0"
        )));
    }
    let Some(rank) = rank.or_else(|| usual(&RANK_VARIABLES, invoker)) else {
        log::warn!(
            "no variable gives a rank, so everything is traced: put mpirun or srun before rocprof-bpf, or give --mpi-world-rank-variable"
        );
        return Ok(true);
    };
    Ok(chosen.iter().any(|range| range.contains(&rank)))
}

/// The variables that the flags name take the place of the usual ones.
pub fn name_files(
    template: &mut Template,
    settings: &Settings,
    invoker: &Invoker,
) -> Result<(), UsageError> {
    if let Some(rank) = named(Key::MpiWorldRankVariable, settings, invoker)? {
        template.settle("rank", rank);
        template.settle("nid", rank);
    }
    if let Some(size) = named(Key::MpiWorldSizeVariable, settings, invoker)? {
        template.settle("size", size);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_numbers_and_ranges() {
        assert_eq!(ranges("0-3, 8,"), Ok(vec![0..=3, 8..=8]));
        for wrong in ["", "3-1", "-1", "one", "1-2-3"] {
            assert!(ranges(wrong).is_err(), "{wrong}");
        }
    }
}
