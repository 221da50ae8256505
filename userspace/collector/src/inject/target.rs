//! Whether a process can be injected safely, and the addresses needed.

use std::{fs::File, os::unix::fs::FileExt};

use rocprof_bpf_symbols::{
    elf::Elf, exports::Exports, files, hip_hooks::HipHooks, library::Library, sigreturn,
};

use super::Failure;
use crate::host::{
    maps::{self, Mapping},
    process,
};

/// The loader and the start of a thread need far less.
const STACK_NEEDED_BYTES: u64 = 64 << 10;
/// A thread stops just after the instruction that is probed.
const INSTRUCTION_BYTES: u64 = 15;

pub struct Loaded {
    elf: Elf,
    bias: u64,
}

impl Loaded {
    pub fn open(pid: u32, mapping: &Mapping) -> Result<Self, Failure> {
        let elf = Elf::new(files::open_regular(&mapping.location(pid))?)?;
        let bias = elf.bias(mapping.addresses.start, mapping.offset);
        Ok(Self { bias: bias.ok_or_else(|| format!("{} is mapped oddly", mapping.path))?, elf })
    }

    pub fn address_of(&self, symbol: &str) -> Option<u64> {
        Some(Exports::of(&self.elf).ok()?.address_of(symbol)?.wrapping_add(self.bias))
    }
}

pub struct Target {
    pub pid: u32,
    pub memory: File,
    /// Where HIP's functions are probed.
    entries: Vec<u64>,
    pub callback: u64,
    pub correlation: u64,
    pub syscall: u64,
    pub dlopen: u64,
    /// libc's code that returns from a signal handler.
    pub sigreturn: u64,
}

/// A signal that does nothing to this thread, unless it is being traced.
pub fn ignored_signal(tid: u32) -> Result<i32, Failure> {
    let mask = |key| u64::from_str_radix(&process::status_word(tid, key)?, 16).ok();
    let noticed = mask("SigCgt").zip(mask("SigBlk")).map(|(caught, blocked)| caught | blocked);
    let noticed = noticed.ok_or(Failure::Missed)?;
    let free = [libc::SIGURG, libc::SIGWINCH].into_iter().find(|it| noticed >> (it - 1) & 1 == 0);
    Ok(free.ok_or("it handles or blocks both SIGURG and SIGWINCH")?)
}

impl Target {
    pub fn examine(pid: u32) -> Result<Self, Failure> {
        let mappings: Vec<_> = maps::code_of(pid).collect();
        let named = |is_it: &dyn Fn(&Mapping) -> bool| {
            let mut found: Vec<_> = mappings.iter().filter(|it| is_it(it)).collect();
            found.dedup_by_key(|it| (it.inode, it.addresses.start.wrapping_sub(it.offset)));
            found
        };
        let of_glibc = |stem: &str| {
            named(&|it| {
                [".so.", "-2."]
                    .iter()
                    .any(|rest| it.file_name().starts_with(&format!("{stem}{rest}")))
            })
        };
        let is_hip =
            |it: &Mapping| Library::of_file(it.path.as_bytes()).is_some_and(Library::is_hip);
        let [hip] = named(&is_hip)[..] else {
            return Err("it has more than one HIP loaded".into());
        };
        let [libc] = of_glibc("libc")[..] else {
            return Err("it does not use exactly one glibc".into());
        };
        let file_start = hip.addresses.start.wrapping_sub(hip.offset);
        let (hip, libc) = (Loaded::open(pid, hip)?, Loaded::open(pid, libc)?);
        let in_libdl = || Loaded::open(pid, of_glibc("libdl").first()?).ok()?.address_of("dlopen");
        let exports = Exports::of(&hip.elf)?;
        let hooks = HipHooks::of(&exports, &hip.elf)?;
        let sites = exports.sites(|name| name.starts_with("hip"))?;
        let target = Self {
            pid,
            memory: File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))?,
            callback: hooks.callback.wrapping_add(hip.bias),
            correlation: hooks.correlation.wrapping_add(hip.bias),
            entries: sites.iter().map(|it| it.offset.wrapping_add(file_start)).collect(),
            syscall: libc.address_of("syscall").ok_or("its libc has no syscall function")?,
            dlopen: libc.address_of("dlopen").or_else(in_libdl).ok_or("its libc has no dlopen")?,
            sigreturn: sigreturn::find(&libc.elf)
                .ok_or("its libc has no signal return")?
                .wrapping_add(libc.bias),
        };
        match target.word(target.callback)? {
            0 => Ok(target),
            _ => Err("another tool has HIP's activity callback".into()),
        }
    }

    pub fn word(&self, address: u64) -> std::io::Result<u64> {
        let mut bytes = [0; 8];
        self.memory.read_exact_at(&mut bytes, address).map(|()| u64::from_le_bytes(bytes))
    }

    pub fn is_entering_hip(&self, pc: u64) -> bool {
        self.entries.iter().any(|entry| pc.wrapping_sub(*entry) <= INSTRUCTION_BYTES)
    }

    pub fn check_thread(&self, tid: u32, sp: u64) -> Result<(), Failure> {
        if process::status_word(tid, "x86_Thread_features").is_some_and(|it| it == "shstk") {
            return Err("it uses a shadow stack".into());
        }
        match maps::stack_room(self.pid, sp) {
            Some(STACK_NEEDED_BYTES..) => Ok(()),
            _ => Err("the calling thread has too little stack left".into()),
        }
    }
}
