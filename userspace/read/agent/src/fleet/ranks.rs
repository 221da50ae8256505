//! What a job's ranks spent their GPU time on.
//!
//! The sums in their summaries point to a few ranks. Only those, and some usual ones, are then
//! compared kernel by kernel.

use std::collections::BTreeSet;

use anyhow::Result;
use rocprof_bpf_analysis::hosts::straggler::{COLLECTIVE, Rank, Spent};
use rocprof_bpf_roofline::collectives;
use serde::Deserialize;

use super::Fleet;
use crate::clickhouse::quoted;

/// By each of three measures.
const SUSPECTS: usize = 8;
const USUAL_RANKS: usize = 40;

pub struct Comparison {
    pub ranks: usize,
    /// Of all the ranks, or in a large job, of those that are worth comparing.
    pub spent: Vec<Spent>,
    /// The last moment at which all of those were seen, in nanoseconds since 1970.
    pub until: u64,
}

#[derive(Deserialize)]
struct Sums {
    host: String,
    pid: u32,
    /// These three are means, and zero where there was nothing.
    kernel: f64,
    copy: f64,
    collective: f64,
}

#[derive(Deserialize)]
struct SpentRow {
    host: String,
    rank: String,
    pid: u32,
    sort: String,
    name: String,
    any_gpu: String,
    runs: f64,
    mean_ns: f64,
    latest: f64,
}

/// Those with the longest kernels and copies and the shortest collectives, and those in the middle.
fn worth_comparing(all: &[Sums]) -> BTreeSet<(&str, u32)> {
    let measures: [fn(&Sums) -> f64; 3] = [
        |it| -it.kernel,
        |it| -it.copy,
        |it| if it.collective > 0.0 { it.collective } else { f64::MAX },
    ];
    let mut sorted = Vec::from_iter(all);
    let mut chosen = Vec::new();
    for measure in measures {
        sorted.sort_by(|one, other| measure(one).total_cmp(&measure(other)));
        chosen.extend(sorted.iter().take(SUSPECTS).copied());
    }
    chosen.extend(sorted.iter().skip(all.len().saturating_sub(USUAL_RANKS) / 2).take(USUAL_RANKS));
    let chosen = if all.len() <= 3 * SUSPECTS + USUAL_RANKS { sorted } else { chosen };
    chosen.into_iter().map(|sums| (&sums.host[..], sums.pid)).collect()
}

impl Comparison {
    /// With no count of `ranks`, the rows are of all.
    fn of(rows: Vec<SpentRow>, ranks: Option<usize>) -> Self {
        let mut latest = std::collections::BTreeMap::<_, f64>::new();
        for row in &rows {
            let own = latest.entry((&row.host, row.pid)).or_default();
            *own = own.max(row.latest);
        }
        let ranks = ranks.unwrap_or(latest.len());
        let until = latest.into_values().reduce(f64::min).unwrap_or(0.0) as u64;
        let spent = |SpentRow { host, rank, pid, sort, name, any_gpu, runs, mean_ns, .. }| Spent {
            rank: Rank { host, rank, pid },
            kind: if collectives::is_collective(&name) { COLLECTIVE.into() } else { sort },
            name,
            gpu: any_gpu,
            count: runs as u64,
            mean_ns,
        };
        Self { ranks, spent: rows.into_iter().map(spent).collect(), until }
    }
}

impl Fleet {
    fn sums_by_rank(&self) -> Result<Vec<Sums>> {
        self.store.rows(&format!(
            "SELECT host, pid, sum(kernel_ns) / greatest(sum(kernels), 1) AS kernel, sum(copy_ns) / greatest(sum(copies), 1) AS copy, \
             sum(collective_ns) / greatest(sum(collectives), 1) AS collective FROM {} GROUP BY host, pid",
            self.summaries("")
        ))
    }

    fn by_summaries(&self, all: &[Sums]) -> Result<Comparison> {
        let chosen = worth_comparing(all);
        let hosts = Vec::from_iter(chosen.iter().map(|(host, _)| quoted(host))).join(", ");
        let pairs =
            Vec::from_iter(chosen.iter().map(|(host, pid)| format!("({}, {pid})", quoted(host))))
                .join(", ");
        let rows = self.store.rows(&format!(
            "SELECT host, rank, pid, sort, name, any(gpu) AS any_gpu, toFloat64(sum(own_runs)) AS runs, \
             sum(own_ns) / sum(own_runs) AS mean_ns, toFloat64(max(last_ns)) AS latest \
             FROM {} AND host IN ({hosts}) AND (host, pid) IN ({pairs}) GROUP BY host, rank, pid, sort, name",
            self.summaries("ARRAY JOIN kinds AS sort, names AS name, counts AS own_runs, totals_ns AS own_ns")
        ))?;
        Ok(Comparison::of(rows, Some(all.len())))
    }

    fn by_events(&self) -> Result<Comparison> {
        let rows = self.store.rows(&format!(
            "SELECT host, rank, pid, if(cause LIKE 'nccl%', '{COLLECTIVE}', kind) AS sort, name, any(gpu) AS any_gpu, \
             toFloat64(count()) AS runs, avg(duration_ns) AS mean_ns, toFloat64(max(start_ns + duration_ns)) AS latest \
             FROM {} GROUP BY host, rank, pid, sort, name",
            self.timed("'kernel', 'copy'")
        ))?;
        Ok(Comparison::of(rows, None))
    }

    /// Agents of earlier releases have stored only events, so those are read unless every host has summaries.
    pub fn compare_ranks(&self) -> Result<Comparison> {
        #[derive(Deserialize)]
        struct Host {
            host: String,
        }
        let sums = if self.has_summaries { self.sums_by_rank()? } else { Vec::new() };
        let summarized = BTreeSet::from_iter(sums.iter().map(|sums| &sums.host));
        let hosts: Vec<Host> = self.store.rows(&format!(
            "SELECT DISTINCT host FROM {} AND {}",
            self.batches(),
            self.its_hosts()
        ))?;
        if sums.len() > 1 && hosts.iter().all(|it| summarized.contains(&it.host)) {
            return self.by_summaries(&sums);
        }
        let by_events = self.by_events()?;
        if sums.len() > by_events.ranks.max(1) { self.by_summaries(&sums) } else { Ok(by_events) }
    }
}
