//! Uprobe programs and their links, with `uprobe_multi`, which aya 0.14 does not offer.

use std::{
    ffi::CString,
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type};

use super::{functions, perf_uprobes};

const ATTACH_TYPE: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
const SLEEPABLE: u32 = 1 << 4;
const AT_RETURN: u32 = 1 << 0;
const SET_RESULT_TO_ZERO: u8 = 0xb7;
const EXIT: u8 = 0x95;

/// The probes stay attached until this is dropped, or the collector dies.
pub struct Link(Vec<OwnedFd>);

impl Drop for Link {
    /// Each descriptor waits for the kernel, and some of those waits can overlap.
    fn drop(&mut self) {
        const THREADS: usize = 64;
        let share = self.0.len().div_ceil(THREADS);
        std::thread::scope(|scope| {
            while self.0.len() > share {
                let some = self.0.split_off(self.0.len() - share);
                let _ = std::thread::Builder::new()
                    .stack_size(64 << 10)
                    .spawn_scoped(scope, move || drop(some));
            }
        });
    }
}

/// A program is loaded for one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attaching {
    InBulk,
    OneByOne,
}

pub struct Loaded(OwnedFd, Attaching);

/// # Safety
/// Every address in `attributes` is valid for `command`, which returns a descriptor.
unsafe fn bpf(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: by this function's contract.
    unsafe {
        match libc::syscall(libc::SYS_bpf, command as u32, attributes, size_of::<bpf_attr>()) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor as i32)),
        }
    }
}

fn load_types(btf: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: `bpf_attr` is plain integers, and the address outlives the call.
    unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        let load = &mut attributes.__bindgen_anon_7;
        load.btf = btf.as_ptr() as u64;
        load.btf_size = btf.len() as u32;
        bpf(bpf_cmd::BPF_BTF_LOAD, &mut attributes)
    }
}

fn load_with_log(
    name: &str,
    code: &[bpf_insn],
    sleepable: bool,
    attaching: Attaching,
    log: &mut [u8],
) -> io::Result<Loaded> {
    let (btf, functions) = functions::describe(name, code);
    let types = load_types(&btf)?;
    // SAFETY: `bpf_attr` is plain integers, and the addresses outlive the call.
    unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        let load = &mut attributes.__bindgen_anon_3;
        load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        load.expected_attach_type = if attaching == Attaching::InBulk { ATTACH_TYPE } else { 0 };
        load.prog_flags = if sleepable { SLEEPABLE } else { 0 };
        load.insns = code.as_ptr() as u64;
        load.insn_cnt = code.len() as u32;
        load.prog_btf_fd = types.as_raw_fd() as u32;
        load.func_info = functions.as_ptr() as u64;
        load.func_info_cnt = functions.len() as u32;
        load.func_info_rec_size = size_of_val(&functions[0]) as u32;
        load.license = c"Dual MIT/GPL".as_ptr() as u64;
        for (place, byte) in load.prog_name.iter_mut().zip(name.bytes().take(15)) {
            *place = byte as _;
        }
        if !log.is_empty() {
            load.log_level = 1;
            load.log_buf = log.as_mut_ptr() as u64;
            load.log_size = log.len() as u32;
        }
        bpf(bpf_cmd::BPF_PROG_LOAD, &mut attributes).map(|program| Loaded(program, attaching))
    }
}

/// A refusal ends with the verifier's last words.
pub fn load(
    name: &str,
    code: &[bpf_insn],
    sleepable: bool,
    attaching: Attaching,
) -> io::Result<Loaded> {
    load_with_log(name, code, sleepable, attaching, &mut []).map_err(|error| {
        // Before Linux 6.4, a log that is full keeps its beginning.
        let mut log = vec![0; 15 << 20];
        let _ = load_with_log(name, code, sleepable, attaching, &mut log);
        let log = &log[..log.iter().position(|it| *it == 0).unwrap_or(log.len())];
        let last_words = String::from_utf8_lossy(&log[log.len().saturating_sub(4096)..]);
        io::Error::new(error.kind(), format!("{name}: {error}\n{last_words}"))
    })
}

fn instruction(code: u8) -> bpf_insn {
    // SAFETY: an instruction is plain integers.
    bpf_insn { code, ..unsafe { std::mem::zeroed() } }
}

/// A program that does nothing, for finding out what the kernel can do, and at what cost.
pub fn load_empty(attaching: Attaching) -> io::Result<Loaded> {
    load_with_log("empty", &[SET_RESULT_TO_ZERO, EXIT].map(instruction), false, attaching, &mut [])
}

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub file: BorrowedFd<'a>,
    /// Each probe's offset in the file, and its cookie.
    pub probes: &'a [(u64, u64)],
    /// The offset of a counter that the kernel keeps above zero while the probes are attached.
    pub semaphore: Option<u64>,
    /// Other processes that map the file run as if it had no probes.
    pub process: Option<u32>,
}

/// The link keeps the event open.
fn link_event(program: &OwnedFd, event: &OwnedFd, cookie: u64) -> io::Result<OwnedFd> {
    // SAFETY: `bpf_attr` is plain integers, and this command takes no address.
    unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        let create = &mut attributes.link_create;
        create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        create.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
        create.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
        create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
        bpf(bpf_cmd::BPF_LINK_CREATE, &mut attributes)
    }
}

pub fn attach(
    Loaded(program, attaching): &Loaded,
    target: Target<'_>,
    at_return: bool,
) -> io::Result<Link> {
    let path = CString::new(format!("/proc/self/fd/{}", target.file.as_raw_fd()))?;
    if *attaching == Attaching::OneByOne {
        let events = perf_uprobes::open(&path, target, at_return)?.into_iter().zip(target.probes);
        return events
            .map(|(event, (_, cookie))| link_event(program, &event, *cookie))
            .collect::<io::Result<_>>()
            .map(Link);
    }
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = target.probes.iter().copied().unzip();
    let semaphores = vec![target.semaphore.unwrap_or(0); offsets.len()];
    // SAFETY: `bpf_attr` is plain integers, and the addresses outlive the call.
    unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        let create = &mut attributes.link_create;
        create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        create.attach_type = ATTACH_TYPE;
        let multi = &mut create.__bindgen_anon_3.uprobe_multi;
        multi.path = path.as_ptr() as u64;
        multi.cnt = offsets.len() as u32;
        multi.offsets = offsets.as_ptr() as u64;
        multi.cookies = cookies.as_ptr() as u64;
        multi.ref_ctr_offsets = semaphores.as_ptr() as u64;
        multi.flags = if at_return { AT_RETURN } else { 0 };
        multi.pid = target.process.unwrap_or(0);
        bpf(bpf_cmd::BPF_LINK_CREATE, &mut attributes).map(|link| Link(vec![link]))
    }
}
