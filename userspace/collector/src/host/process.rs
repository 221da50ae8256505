//! What `/proc` says about a process.

use std::{
    fs::{self, File},
    io::Read,
};

/// Empty if the process has gone.
pub fn read(pid: u32, file: &str, limit: u64) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(format!("/proc/{pid}/{file}"))
        .and_then(|file| file.take(limit).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The first word after `key:` in the status of a process or thread.
pub fn status_word(pid: u32, key: &str) -> Option<String> {
    let status = read(pid, "status", 64 << 10);
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(String::from)
}

pub fn status(pid: u32, key: &str) -> Option<u32> {
    status_word(pid, key)?.parse().ok()
}

/// In clock ticks. With its id, this tells a process from a later one. `None` once it has ended.
pub fn start_ticks(pid: u32) -> Option<u64> {
    let stat = read(pid, "stat", 4096);
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let is_over = *fields.first()? == "Z" && *fields.get(17)? == "1";
    fields.get(19).filter(|_| !is_over)?.parse().ok()
}

fn numbers_in(folder: String) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn all() -> impl Iterator<Item = u32> {
    numbers_in("/proc".into())
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    numbers_in(format!("/proc/{pid}/task"))
}

/// `pid`, its parent, and so on.
pub fn lineage(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(pid), |pid| status(*pid, "PPid").filter(|parent| *parent != 0))
        .take(256)
}
