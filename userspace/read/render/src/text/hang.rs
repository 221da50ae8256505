//! `hang`

use rocprof_bpf_analysis::stalls::{Collective, Process, Rank, Stalls};

use super::{for_what, notes};
use crate::words::{duration, shortened};

fn how_long(for_ns: Option<u64>, is_still: Option<bool>) -> String {
    match (for_ns, is_still) {
        (Some(time), _) => format!(", for {}", duration(time)),
        (_, Some(true)) => ", in both of two looks".into(),
        (_, Some(false)) => ", but is moving".into(),
        _ => String::new(),
    }
}

fn process(stuck: &Process) -> String {
    let mut text = format!("{} (pid {})\n", shortened(&stuck.name, 200), stuck.pid);
    if stuck.is_stopped {
        text += "  it is stopped, by a signal or a debugger: `kill -CONT` resumes it\n";
    }
    for waiting in &stuck.queues {
        let queue =
            if waiting.queue == 0 { "copies".into() } else { format!("queue {}", waiting.queue) };
        let what = shortened(&waiting.unfinished, 400);
        let since = how_long(waiting.for_ns, waiting.is_still) + &for_what(&waiting.model);
        text += &format!("  GPU {}, {queue}: {what} has not finished{since}", waiting.gpu);
        text += &if waiting.behind > 0 {
            format!("; {} more wait behind it\n", waiting.behind)
        } else {
            "\n".into()
        };
    }
    for thread in &stuck.threads {
        let place = thread
            .call
            .as_ref()
            .map_or("outside ROCm".into(), |call| format!("in {}", shortened(call, 200)));
        text += &format!(
            "  thread {} ({}) is {place}{}\n",
            thread.tid,
            shortened(&thread.name, 60),
            how_long(thread.for_ns, thread.is_still) + &for_what(&thread.model)
        );
        text.extend(thread.stack.iter().map(|frame| format!("      {}\n", shortened(frame, 240))));
    }
    text + &notes("  ", &stuck.notes)
}

fn collective(collective: &Collective) -> String {
    let lines = |mark: &str, ranks: &[Rank]| {
        let line = |rank: &Rank| {
            format!(
                "  {mark}  {} (pid {}) {}{}\n",
                shortened(&rank.name, 200),
                rank.pid,
                shortened(&rank.state, 200),
                how_long(rank.for_ns, None)
            )
        };
        ranks.iter().map(line).collect::<String>()
    };
    let reached = collective.reached.len();
    let all = collective.reached.len() + collective.missing.len();
    let size = collective.bytes.map(|bytes| format!(" of {bytes} bytes")).unwrap_or_default();
    let name =
        collective.name.map_or("a collective".into(), |name| format!("the {}{size}", name.name()));
    let number = collective
        .sequence
        .map(|number| format!(", which is number {number} of their communicator in the trace"));
    let unseen = collective
        .ranks
        .and_then(|ranks| (ranks as usize).checked_sub(all))
        .filter(|unseen| *unseen > 0);
    let unseen = unseen.map(|unseen| {
        format!("  {unseen} more of its ranks have finished it, or are not in the trace.\n")
    });
    let disagreement =
        if collective.disagree { "  They disagree about its kind or its size.\n" } else { "" };
    format!(
        "Job {}: {reached} of the {all} ranks seen here are waiting in {name}{}\n{disagreement}{}{}{}",
        shortened(&collective.job, 200),
        number.unwrap_or_default(),
        unseen.unwrap_or_default(),
        lines("MISSING", &collective.missing),
        lines("reached", &collective.reached)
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
