//! The sentences about a job's ranks and its collectives.

use rocprof_bpf_analysis::report::{
    Folder,
    ranks::{Collective, Job, LateRank, Rank, Verdict},
};

use super::{bytes, counted, duration, percent, share, shortened};

const MAX_LISTED: usize = 6;
/// A smaller collective takes its time for other reasons than bandwidth.
const MIN_BYTES_FOR_BANDWIDTH: u64 = 1 << 20;
/// Of the links' peak. rccl-tests reaches more than half of it.
const POOR_SHARE: f64 = 0.1;

pub const HEADINGS: [&str; 9] =
    ["Total", "Count", "Each", "Waiting", "Size", "Ranks", "Algorithm", "Bus", "Collective"];

pub fn name(rank: &Rank) -> String {
    rank.rank.map_or(format!("pid {}", rank.pid), |number| format!("rank {number}"))
}

fn list(ranks: &[Rank]) -> String {
    let names = Vec::from_iter(ranks.iter().take(MAX_LISTED).map(name)).join(", ");
    match ranks.len().saturating_sub(MAX_LISTED) {
        0 => names,
        more => format!("{names} and {more} more"),
    }
}

/// Such as `11 ms in each step`.
fn regularly(nanoseconds: u64, job: &Job) -> String {
    match job.steps {
        Some(steps) => format!("{} in each step", duration(nanoseconds / steps as u64)),
        None => {
            format!("{} in each second", duration((share(nanoseconds, job.length_ns) * 1e9) as u64))
        }
    }
}

pub fn heading(job: &Job) -> String {
    let steps =
        job.steps.map(|steps| format!(", {}", counted(steps as u64, "step"))).unwrap_or_default();
    format!(
        "Job {}: {} ranks, compared for {}{steps}",
        shortened(&job.job, 100),
        job.ranks.len(),
        duration(job.length_ns)
    )
}

/// The sentence about one late rank, and the lines that go under it.
pub fn late(late: &LateRank, job: &Job) -> (String, Vec<String>) {
    let to = late
        .collective
        .map(|operation| format!(", mostly to {}", operation.name()))
        .unwrap_or_default();
    let why =
        late.differences.first().map_or("for no reason that the trace shows".into(), |first| {
            format!("because {}", shortened(&first.words, 300))
        });
    let who = format!("{} on {}", name(&late.rank), shortened(&late.rank.host, 80));
    let sentence = format!("{who} is late by {}{to}, {why}.", regularly(late.late_ns, job));
    let mut lines = vec![format!(
        "It was late in {} of the steps. It is compared with {}.",
        percent(late.share_of_steps),
        name(&late.peer)
    )];
    lines.extend(late.differences.iter().skip(1).map(|further| {
        format!("Also, {}: {}.", shortened(&further.words, 300), regularly(further.cost_ns, job))
    }));
    if !late.holds_up.is_empty() {
        let further = (!late.passed_on_to.is_empty())
            .then(|| format!(", and through that {}", list(&late.passed_on_to)));
        lines.push(format!("It holds up {}{}.", list(&late.holds_up), further.unwrap_or_default()));
    }
    (sentence, lines)
}

pub fn conclusion(job: &Job) -> String {
    let gain =
        format!("{} ({})", regularly(job.gain_ns, job), percent(share(job.gain_ns, job.length_ns)));
    let more = match job.late_count - job.late.len() {
        0 => String::new(),
        more => format!("{more} more ranks are late too. "),
    };
    match job.verdict {
        Verdict::Late => format!("{more}With no late rank, the job would gain {gain}."),
        Verdict::Moving => format!(
            "No one rank is late: lateness moves about. Without it, the job would gain {gain}."
        ),
        Verdict::Alike => "The ranks are alike: none holds the others up.".into(),
        Verdict::TooShort => {
            "The ranks share too few steps to be compared: trace them for longer, at the same time."
                .into()
        }
    }
}

fn bandwidth(bytes_per_second: Option<f64>) -> String {
    bytes_per_second.map_or("-".into(), |rate| {
        format!("{:.*} GB/s", if rate < 1e10 { 2 } else { 0 }, rate / 1e9)
    })
}

/// In the order of [`HEADINGS`].
pub fn cells(row: &Collective) -> [String; 9] {
    [
        duration(row.total_ns),
        row.count.to_string(),
        duration(row.total_ns / row.count),
        row.waiting_ns.map_or("-".into(), |waiting| percent(share(waiting, row.total_ns))),
        row.bytes.map_or("-".into(), |count| bytes(count as f64)),
        row.ranks.map_or("-".into(), |ranks| ranks.to_string()),
        bandwidth(row.algorithm_bytes_per_second),
        bandwidth(row.bus_bytes_per_second),
        format!("{}{}", row.name.name(), if row.is_on_host { ", on the host" } else { "" }),
    ]
}

fn poor_bandwidth(row: &Collective) -> Option<String> {
    let size = row.bytes.filter(|size| *size >= MIN_BYTES_FOR_BANDWIDTH)?;
    let peak = row.link_bytes_per_second?;
    let reached = Some(row.bus_bytes_per_second? / peak).filter(|share| *share < POOR_SHARE)?;
    Some(format!(
        "The {} of {} is poor: its bus bandwidth is {} of the {} that the links of {} such GPUs in one host carry.",
        row.name.name(),
        bytes(size as f64),
        percent(reached),
        bandwidth(Some(peak)),
        row.ranks?
    ))
}

/// What goes under the table.
pub fn remarks(rows: &[Collective]) -> Vec<String> {
    let time_of = |rows: &mut dyn Iterator<Item = &Collective>| {
        rows.map(|row| row.total_ns).fold(0, u64::saturating_add)
    };
    let alone =
        time_of(&mut rows.iter().filter(|row| row.waiting_ns.is_none() && row.ranks != Some(1)));
    let lacks_peers = (alone > time_of(&mut rows.iter()) / 10).then(|| {
        "One rank's trace cannot tell waiting for a peer from a slow link, so where waiting has no figure, it counts as transfer. Give `report` all the ranks.".into()
    });
    rows.iter().find_map(poor_bandwidth).into_iter().chain(lacks_peers).collect()
}

pub fn of_folder(folder: &Folder) -> String {
    format!(
        "The ranks and the collectives are those of {}. All the rest is of {}.",
        counted(folder.recordings as u64, "recording"),
        shortened(&folder.shown, 300)
    )
}
