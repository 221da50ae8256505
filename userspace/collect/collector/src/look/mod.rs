//! Looks at a process that is not being traced. It loads no probe, and runs nothing in the process.
//!
//! - `threads`: their stacks, and the ROCm call that each is in. `pause` gets their registers, and
//!   `python` their CPython frames.
//! - `queues`: the packets that the GPU has not finished. `kernel_names` says what those run.
//! - `earlier`: those of them that were there before a trace began.

mod earlier;
mod kernel_names;
mod pause;
mod python;
mod queues;
mod threads;

use std::{fs::File, io, os::unix::fs::FileExt, sync::Arc};

use bytemuck::Pod;
pub(crate) use earlier::EarlierKernels;
pub use queues::{Queue, Unfinished};
use rocprof_bpf_model::{Process, SystemId, command_lines};
use rocprof_bpf_symbols::{exports::Exports, library::Library};
pub use threads::Thread;

use crate::{
    code::{Module, Space, Spaces},
    host::{self, libraries, process, workload},
};

pub struct Subject {
    pid: u32,
    memory: File,
    space: Arc<Space>,
}

/// Those that have a ROCm library loaded.
pub fn candidates() -> impl Iterator<Item = u32> {
    process::all().filter(|pid| libraries::has_rocm(*pid))
}

fn library_of(module: &Module) -> Option<&'static Library> {
    Library::of_file(module.mapping.path.as_bytes()).filter(|library| !library.is_pytorchs())
}

impl Subject {
    pub fn open(pid: u32) -> io::Result<Self> {
        let memory = File::open(format!("/proc/{pid}/mem"))?;
        Ok(Self { pid, memory, space: Arc::new(Spaces::once(pid).ok_or(io::ErrorKind::NotFound)?) })
    }

    pub fn describe(&self) -> Process {
        let pid = self.pid;
        let uid = process::status(self.pid, "Uid").unwrap_or(0);
        let labels = workload::labels(pid, uid, &host::roots()).into_iter();
        let line = process::read(pid, "cmdline", 4096);
        let words = Vec::from_iter(line.split_terminator('\0').map(String::from));
        Process {
            pid: SystemId { host: pid, inner: pid },
            uid,
            name: process::read(pid, "comm", 64).trim_end().into(),
            command: if command_lines::are_wanted_whole() {
                words
            } else {
                command_lines::shortened(&words)
            },
            labels: labels.map(|(key, value)| (key.into(), value)).collect(),
            ..Process::default()
        }
    }

    /// By a signal, such as Ctrl-Z sends, or by a debugger.
    pub fn is_stopped(&self) -> bool {
        process::status_word(self.pid, "State").is_some_and(|state| state.eq_ignore_ascii_case("T"))
    }

    fn read<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.memory.read_exact_at(bytemuck::bytes_of_mut(&mut value), address).ok().map(|()| value)
    }

    fn word(&self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.read(base.wrapping_add(offset.into()))
    }

    fn bytes(&self, address: u64, count: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count as usize];
        self.memory.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    /// Where each ROCm library that exports `symbol` has it.
    fn addresses_of(&self, symbol: &str) -> impl Iterator<Item = u64> {
        let libraries = self.space.modules.iter().filter(|module| library_of(module).is_some());
        libraries.filter_map(move |module| {
            Some(Exports::of(&module.elf).ok()?.address_of(symbol)?.wrapping_add(module.bias))
        })
    }
}
