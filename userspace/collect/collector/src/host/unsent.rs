//! The batch that each shim is filling, held open so that it outlives its process.

use std::{
    fs::File,
    os::{fd::AsRawFd, unix::fs::FileExt},
};

use rocprof_bpf_records::{
    outbox::{ANY_ORDER, MAIL_OFFSET, ORDER_BY_PROBE},
    shim::{UNSENT_FILE_NAME, Unsent},
};
use rocprof_bpf_symbols::files;
use rustc_hash::FxHashMap;
use rustix::fs::SealFlags;

use super::maps::{self, Mapping};

/// One for each program that a process has run since the collector last read its records.
const MAX_PER_PROCESS: usize = 4;

#[derive(Default)]
pub struct UnsentBatches {
    /// By process id: each file, and its inode's number.
    files: FxHashMap<u32, Vec<(File, u64)>>,
}

pub fn mapping_in(pid: u32) -> Option<Mapping> {
    let name = format!("memfd:{UNSENT_FILE_NAME}");
    maps::files_of(pid).find(|mapping| mapping.file_name() == name)
}

/// Only a file in memory has seals. Reading one can neither block nor have effects.
fn open(pid: u32, mapping: &Mapping) -> Option<File> {
    let file = files::open_regular(&mapping.location(pid)).ok()?;
    let seals = rustix::fs::fcntl_get_seals(&file).ok()?;
    seals.contains(SealFlags::SHRINK).then_some(file)
}

/// `None` unless the process's shim has one with room for leases.
pub fn outbox_to_write(pid: u32) -> Option<File> {
    let sealed = open(pid, &mapping_in(pid)?)?;
    let has_room = sealed.metadata().ok()?.len() >= MAIL_OFFSET as u64;
    let path = format!("/proc/self/fd/{}", sealed.as_raw_fd());
    has_room.then(|| File::options().read(true).write(true).open(path).ok())?
}

/// Whether a collector with no probes has given the process's shim an order.
pub fn has_order_by_mail(pid: u32) -> bool {
    let mut listeners = [0; 8];
    if let Some(file) = mapping_in(pid).and_then(|mapping| open(pid, &mapping)) {
        let _ = file.read_exact_at(&mut listeners, MAIL_OFFSET as u64);
    }
    u64::from_le_bytes(listeners) & ANY_ORDER & !ORDER_BY_PROBE != 0
}

fn read(file: &File) -> Option<Vec<u8>> {
    let mut unsent: Unsent = bytemuck::Zeroable::zeroed();
    file.read_exact_at(bytemuck::bytes_of_mut(&mut unsent), 0).ok()?;
    Some(unsent.batch.get(..usize::try_from(unsent.length).ok()?)?.to_vec())
}

impl UnsentBatches {
    pub fn hold(&mut self, pid: u32) {
        let Some(mapping) = mapping_in(pid) else { return };
        let held = self.files.entry(pid).or_default();
        let is_new = held.iter().all(|(_, inode)| *inode != mapping.inode);
        if is_new && held.len() < MAX_PER_PROCESS {
            held.extend(open(pid, &mapping).map(|file| (file, mapping.inode)));
        }
    }

    /// Lets go of the batches for which `has_ended` says yes, and returns the newest of them.
    pub fn take(&mut self, pid: u32, has_ended: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        let held = self.files.get_mut(&pid)?;
        let mut newest = None;
        held.retain(|(file, _)| {
            let Some(batch) = read(file) else { return false };
            let is_over = has_ended(&batch);
            if is_over {
                newest = Some(batch);
            }
            !is_over
        });
        if held.is_empty() {
            self.files.remove(&pid);
        }
        newest
    }

    pub fn keep_only(&mut self, is_wanted: impl Fn(u32) -> bool) {
        self.files.retain(|pid, _| is_wanted(*pid));
    }
}
