//! What `/proc` says about a process.

use std::{
    fs::{self, File},
    io::Read,
};

use rocprof_bpf_model::label;
use rocprof_bpf_records::ring::ThreadSeen;

use crate::correlate::{Describe, Description};

const MAX_COMMAND_BYTES: u64 = 8 << 10;

/// Empty if the process has gone.
pub fn read(pid: u32, file: &str, limit: u64) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(format!("/proc/{pid}/{file}"))
        .and_then(|it| it.take(limit).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The first number after `key:` in the process's status.
pub fn status(pid: u32, key: &str) -> Option<u32> {
    let status = read(pid, "status", 64 << 10);
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

/// In clock ticks. With its id, this tells a process from a later one. `None` once it has ended.
pub fn start_ticks(pid: u32) -> Option<u64> {
    let stat = read(pid, "stat", 4096);
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let is_over = *fields.first()? == "Z" && *fields.get(17)? == "1";
    fields.get(19).filter(|_| !is_over)?.parse().ok()
}

pub fn all() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// `pid`, its parent, and so on.
pub fn lineage(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(pid), |pid| status(*pid, "PPid").filter(|parent| *parent != 0))
        .take(256)
}

/// How far the process's `CLOCK_BOOTTIME` is ahead of the host's.
fn clock_offset(pid: u32) -> Option<i64> {
    let offsets = read(pid, "timens_offsets", 4096);
    let mut numbers =
        offsets.lines().find_map(|line| line.strip_prefix("boottime"))?.split_whitespace();
    let (seconds, nanoseconds): (i64, i64) =
        (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
    seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
}

/// Describes the processes that the probes meet.
pub struct Procfs;

impl Describe for Procfs {
    fn describe(&mut self, seen: &ThreadSeen) -> Option<Description> {
        let pid = seen.pid.outer;
        // Zero is a process outside the collector's PID namespace.
        if pid == 0 {
            return None;
        }
        let command = read(pid, "cmdline", MAX_COMMAND_BYTES);
        let ids = [(label::PROCESS_GROUP, "NSpgid"), (label::SESSION, "NSsid")];
        let labelled =
            |(label, key): &(&str, &str)| Some(((*label).into(), status(pid, key)?.to_string()));
        Some(Description {
            command: command.split_terminator('\0').map(String::from).collect(),
            labels: ids.iter().filter_map(labelled).collect(),
            clock_offset: clock_offset(pid).unwrap_or(0),
        })
    }
}
