//! Fetches a text that was not in memory, for a probe that may not wait for it.

use std::{fs::File, os::unix::fs::FileExt};

use rocprof_bpf_records::ring::{Bytes, MAX_TEXT_BYTES, TextPlace, bytes_flag, kind};

use crate::host::maps;

/// The call has gone on, so only a text in a file, such as a literal, can be trusted to be the same.
fn text_at(pid: u32, address: u64) -> Option<Vec<u8>> {
    maps::files_of(pid).find(|mapping| mapping.addresses.contains(&address))?;
    let mut text = vec![0; MAX_TEXT_BYTES + 1];
    let count = File::open(format!("/proc/{pid}/mem")).ok()?.read_at(&mut text, address).ok()?;
    text.truncate(text[..count].iter().position(|byte| *byte == 0).unwrap_or(count));
    (count > 0).then_some(text)
}

/// The record of the text, if `record` says only where that is.
#[inline]
pub fn fetch(record: &[u8]) -> Option<Vec<u8>> {
    record.first().filter(|first| **first == kind::TEXT_PLACE)?;
    let TextPlace { header, pid, address } = bytemuck::try_pod_read_unaligned(record).ok()?;
    let text = text_at(pid as u32, address);
    let flags = if text.is_none() { bytes_flag::UNREADABLE } else { 0 };
    let text = text.unwrap_or_default();
    let header = Bytes { kind: kind::TEXT, flags, length: text.len() as u16, ..header };
    Some([bytemuck::bytes_of(&header), &text].concat())
}
