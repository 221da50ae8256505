//! Describes the processes that the probes meet, and says which are wanted.

use std::path::PathBuf;

use rocprof_bpf_correlate::{Description, Occupants, ShimKind, Source, Verdict};
use rocprof_bpf_model::{Agent, Time, command_lines, label};
use rocprof_bpf_records::ring::ThreadSeen;
use rocprof_bpf_symbols::library::INJECTED_SHIM_NAME;
use rustc_hash::FxHashMap;

use super::{
    libraries::{self, Found},
    occupants, process,
    unsent::{self, UnsentBatches},
    workload,
};
use crate::{Config, Scope, Selection, kernel::now, selection::Candidate};

const MAX_COMMAND_BYTES: u64 = 8 << 10;
const MAX_REMEMBERED: usize = 8192;

#[derive(Clone)]
struct Snapshot {
    start_ticks: u64,
    name: String,
    /// When it was found to have ended.
    ended: Option<Time>,
    /// `None` if it is not selected.
    description: Option<Description>,
}

type Hider = fn(&[String]) -> Vec<String>;

pub struct Procfs {
    hide_secrets: Option<Hider>,
    has_hook: bool,
    selection: Selection,
    roots: Vec<PathBuf>,
    /// Of each ROCm process, in case it or a fork of it ends before its first record is read.
    remembered: FxHashMap<u32, Snapshot>,
    unsent: UnsentBatches,
}

/// How far the process's `CLOCK_BOOTTIME` is ahead of the host's.
pub fn clock_offset(pid: u32) -> Option<i64> {
    let offsets = process::read(pid, "timens_offsets", 4096);
    let mut numbers =
        offsets.lines().find_map(|line| line.strip_prefix("boottime"))?.split_whitespace();
    let (seconds, nanoseconds): (i64, i64) =
        (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
    seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
}

/// An injected shim counts only once it is at work, which is when it makes its shared memory.
pub fn shim_of(pid: u32) -> Option<ShimKind> {
    let mut shims = libraries::mapped_by(pid);
    shims.retain(|found| found.library.is_shim());
    let is_at_work =
        |shim: &Found| !shim.path.contains(INJECTED_SHIM_NAME) || unsent::mapping_in(pid).is_some();
    match shims.iter().filter(|shim| is_at_work(shim)).map(Found::is_outdated_shim).min()? {
        true => Some(ShimKind::Outdated),
        false => Some(ShimKind::Current),
    }
}

impl Procfs {
    pub fn new(config: &Config) -> Self {
        let hide_secrets = match config.scope {
            _ if config.keeps_whole_commands => None,
            Scope::LaunchedBy(_) => Some(command_lines::masked as Hider),
            Scope::Host | Scope::Processes(_) => Some(command_lines::shortened as Hider),
        };
        Self {
            hide_secrets,
            has_hook: config.has_hook(),
            selection: config.selection.clone(),
            roots: super::roots(),
            remembered: FxHashMap::default(),
            unsent: UnsentBatches::default(),
        }
    }

    /// `None` unless the process was whole from the first read to the last.
    fn snapshot(&self, pid: u32) -> Option<Snapshot> {
        let start_ticks = process::start_ticks(pid)?;
        let uid = process::status(pid, "Uid")?;
        let mut labels = workload::labels(pid, uid, &self.roots);
        for (label, key) in [(label::PROCESS_GROUP, "NSpgid"), (label::SESSION, "NSsid")] {
            labels.extend(process::status(pid, key).map(|id| (label, id.to_string())));
        }
        let name = process::read(pid, "comm", 64);
        let cgroups = workload::cgroups(pid);
        let shim = shim_of(pid);
        let clock_offset = clock_offset(pid).unwrap_or(0);
        // It is empty from the moment that a process begins to exit.
        let command = process::read(pid, "cmdline", MAX_COMMAND_BYTES);
        if command.is_empty() || process::start_ticks(pid)? != start_ticks {
            return None;
        }
        let command: Vec<_> = command.split_terminator('\0').map(String::from).collect();
        let name = name.trim_end_matches('\n');
        let program = command[0].as_str();
        let is_wanted = self.selection.admits(&Candidate {
            uid,
            name,
            program,
            cgroups: &cgroups,
            labels: &labels,
        });
        let labels = labels.into_iter().map(|(key, value)| (key.into(), value)).collect();
        let mapped = libraries::mapped_by(pid);
        let description = is_wanted.then(|| Description {
            keeps_whole_command: self.hide_secrets.is_none(),
            command: self.hide_secrets.map(|hide| hide(&command)).unwrap_or(command),
            labels,
            clock_offset,
            shim,
            rocm: mapped.iter().find_map(|found| found.library.version_of(&found.path)),
            needs_shim_for_operators: !self.has_hook
                && mapped.iter().any(|found| found.library.is_pytorchs()),
        });
        Some(Snapshot { start_ticks, name: name.into(), ended: None, description })
    }

    /// The process has loaded a ROCm library, and may soon call it.
    pub fn preview(&mut self, pid: u32) {
        if self.remembered.len() < MAX_REMEMBERED || self.remembered.contains_key(&pid) {
            let snapshot = self.snapshot(pid);
            let description = snapshot.as_ref().and_then(|known| known.description.as_ref());
            if description.is_some_and(|description| description.shim == Some(ShimKind::Current)) {
                self.hold_unsent_batch(pid);
            }
            self.remembered.extend(snapshot.map(|snapshot| (pid, snapshot)));
        }
    }

    pub fn hold_unsent_batch(&mut self, pid: u32) {
        self.unsent.hold(pid);
    }

    /// Every record sent before `time` has been read.
    pub fn tidy(&mut self, time: Time) {
        self.remembered.retain(|pid, known| {
            if known.ended.is_none() && process::start_ticks(*pid) != Some(known.start_ticks) {
                known.ended = Some(now());
            }
            known.ended.is_none_or(|ended| ended > time)
        });
        let is_known =
            |pid| self.remembered.contains_key(&pid) || process::start_ticks(pid).is_some();
        self.unsent.keep_only(is_known);
    }
}

impl Source for Procfs {
    fn occupants(&mut self, gpu: &Agent, pid: u32) -> Occupants {
        occupants::of(gpu, pid, &self.roots)
    }

    fn may_want(&self, pid: u32) -> bool {
        let snapshot = || self.remembered.get(&pid).cloned().or_else(|| self.snapshot(pid));
        self.selection.is_empty()
            || snapshot().is_none_or(|snapshot| snapshot.description.is_some())
    }

    fn unsent_batch(&mut self, pid: u32, has_ended: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        self.unsent.take(pid, has_ended)
    }

    fn describe(&mut self, seen: &ThreadSeen) -> Verdict {
        let pid = seen.pid.outer;
        // Zero is a process outside the collector's PID namespace.
        if pid == 0 {
            return Verdict::Unwanted;
        }
        let ticks = seen.process_start / process::nanoseconds_per_tick();
        self.preview(pid);
        let own =
            self.remembered.get(&pid).filter(|snapshot| snapshot.start_ticks == ticks).cloned();
        // After an `exec` it would have loaded ROCm itself, and have a name of its own.
        let of_parent = || {
            let parent = self.remembered.get(&seen.parent.outer)?;
            (seen.process_name.starts_with(parent.name.as_bytes())).then(|| parent.clone())
        };
        match own
            .or_else(|| self.snapshot(pid).filter(|snapshot| snapshot.start_ticks == ticks))
            .or_else(of_parent)
        {
            Some(Snapshot { description: Some(description), .. }) => Verdict::Wanted(description),
            Some(_) => Verdict::Unwanted,
            None => Verdict::Gone { is_wanted: self.selection.is_empty() },
        }
    }
}
