//! `hang`

use rocprof_bpf_analysis::stalls::{Collective, Process, Rank, Stalls};

use super::notes;
use crate::words::{duration, shortened};

fn how_long(for_ns: Option<u64>, is_still: Option<bool>) -> String {
    match (for_ns, is_still) {
        (Some(time), _) => format!(", for {}", duration(time)),
        (_, Some(true)) => ", in both of two looks".into(),
        (_, Some(false)) => ", but is moving".into(),
        _ => String::new(),
    }
}

fn process(it: &Process) -> String {
    let mut text = format!("{} (pid {})\n", shortened(&it.name, 200), it.pid);
    for it in &it.queues {
        let queue = if it.queue == 0 { "copies".into() } else { format!("queue {}", it.queue) };
        let (what, since) = (shortened(&it.unfinished, 400), how_long(it.for_ns, it.is_still));
        text += &format!("  GPU {}, {queue}: {what} has not finished{since}", it.gpu);
        text += &if it.behind > 0 {
            format!("; {} more wait behind it\n", it.behind)
        } else {
            "\n".into()
        };
    }
    for it in &it.threads {
        let place = it
            .call
            .as_ref()
            .map_or("outside ROCm".into(), |call| format!("in {}", shortened(call, 200)));
        text += &format!(
            "  thread {} ({}) is {place}{}\n",
            it.tid,
            shortened(&it.name, 60),
            how_long(it.for_ns, it.is_still)
        );
        text.extend(it.stack.iter().map(|frame| format!("      {}\n", shortened(frame, 240))));
    }
    text + &notes("  ", &it.notes)
}

fn collective(it: &Collective) -> String {
    let lines = |mark: &str, ranks: &[Rank]| {
        let line = |it: &Rank| {
            format!(
                "  {mark}  {} (pid {}) {}{}\n",
                shortened(&it.name, 200),
                it.pid,
                shortened(&it.state, 200),
                how_long(it.for_ns, None)
            )
        };
        ranks.iter().map(line).collect::<String>()
    };
    let (reached, all) = (it.reached.len(), it.reached.len() + it.missing.len());
    format!(
        "Job {}: {reached} of the {all} ranks seen here are waiting in a collective\n{}{}",
        shortened(&it.job, 200),
        lines("MISSING", &it.missing),
        lines("reached", &it.reached)
    )
}

pub fn hang(stalls: &Stalls) -> String {
    let parts: Vec<_> = stalls
        .collectives
        .iter()
        .map(collective)
        .chain(stalls.processes.iter().map(process))
        .collect();
    if parts.is_empty() {
        "No ROCm call, kernel or copy is stuck.".into()
    } else {
        parts.join("\n")
    }
}
