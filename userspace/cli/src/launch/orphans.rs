//! The processes that outlive the launched application. They become this process's children, so
//! the trace can go on until the last one that uses ROCm has ended.

use std::{
    collections::BTreeMap,
    io,
    time::{Duration, Instant},
};

use rocprof_bpf_collector::host::{libraries, process};
use rustix::{
    event::{PollFd, PollFlags},
    process::{Pid, WaitOptions, getpid, set_child_subreaper, waitpid},
};

use super::signals::{self, ENDING_SIGNALS, Inbox};
use crate::{request::children::listed, say};

const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
/// Helpers that end with their parent take about this long, and are not worth a word.
const SILENT_FOR: Duration = Duration::from_millis(200);
/// A process without ROCm may be about to load it. It is waited for until it has been idle so long,
const LONGEST_IDLE: Duration = Duration::from_secs(10);
/// or for so long in all.
const LONGEST_WITHOUT_ROCM: Duration = Duration::from_secs(120);
/// A job that was told to end gets only this long, since whoever told it is waiting.
pub const LONGEST_AFTER_SIGNAL: Duration = Duration::from_secs(2);

/// The children that this process had before the job began. As the first process of a container,
/// it has even the collector for one.
pub struct Strangers(Vec<u32>);

pub fn begin_adopting() -> io::Result<Strangers> {
    set_child_subreaper(Some(getpid()))?;
    Ok(Strangers(process::children(std::process::id())))
}

pub fn stop_adopting() -> io::Result<()> {
    Ok(set_child_subreaper(None)?)
}

/// Waits for the children that have ended, of those for which `is_orphan` says yes.
pub fn bury(is_orphan: impl Fn(u32) -> bool) {
    for child in process::children(std::process::id()).into_iter().filter(|pid| is_orphan(*pid)) {
        let _ = waitpid(Pid::from_raw(child as i32), WaitOptions::NOHANG);
    }
}

/// Each with the processor time that it has used.
fn living(strangers: &Strangers) -> BTreeMap<u32, u64> {
    let mut children = process::children(std::process::id());
    children.retain(|child| !strangers.0.contains(child));
    let all = children
        .into_iter()
        .flat_map(|child| [child].into_iter().chain(process::descendants(child)));
    let living = all.filter(|pid| process::start_ticks(*pid).is_some());
    living.filter_map(|pid| Some((pid, process::used_ticks(pid)?))).collect()
}

fn uses_rocm(pid: &u32) -> bool {
    libraries::has_rocm(*pid)
}

fn is_interrupted(inbox: &Inbox) -> io::Result<bool> {
    signals::wait_for(&mut [PollFd::new(inbox, PollFlags::IN)], Some(BETWEEN_LOOKS))?;
    Ok(std::iter::from_fn(|| inbox.next()).any(|signal| ENDING_SIGNALS.contains(&signal.number)))
}

/// The application has ended. Returns the processes that are left running as the trace ends.
///
/// `bury_application` is called once the collector has had time to see how that ended. A worker may
/// be waiting for it to be gone.
pub fn follow(
    application: u32,
    strangers: &Strangers,
    deadline: Option<Instant>,
    inbox: &Inbox,
    mut bury_application: impl FnMut(),
) -> io::Result<Vec<u32>> {
    let began = Instant::now();
    let mut last_use_of_rocm = began;
    let mut last_change = began;
    let mut known = BTreeMap::new();
    let mut has_spoken = false;
    loop {
        bury(|pid| pid != application || has_spoken);
        // A process that forks and exits while the tree is read is missed, and is found the next time.
        let now = Some(living(strangers))
            .filter(|found| !found.is_empty())
            .unwrap_or_else(|| living(strangers));
        let pids = Vec::from_iter(now.keys().copied());
        let has_rocm = pids.iter().any(uses_rocm);
        if has_rocm {
            last_use_of_rocm = Instant::now();
        }
        if has_rocm || now != known {
            last_change = Instant::now();
        }
        known = now;
        let has_waited_enough = last_change.elapsed() > LONGEST_IDLE
            || last_use_of_rocm.elapsed() > LONGEST_WITHOUT_ROCM
            || deadline.is_some_and(|deadline| Instant::now() > deadline);
        if pids.is_empty() || has_waited_enough {
            return Ok(pids);
        }
        if !has_spoken && began.elapsed() > SILENT_FOR {
            has_spoken = true;
            bury_application();
            say!("waiting for the rest of the job (pid {}): Ctrl-C ends the trace", listed(&pids));
        }
        if is_interrupted(inbox)? {
            return Ok(pids);
        }
    }
}
