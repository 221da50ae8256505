//! `uprobe_multi` programs and links, which aya 0.14 does not offer.

use std::{
    ffi::CString,
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type};

const ATTACH_TYPE: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
const SLEEPABLE: u32 = 1 << 4;
const AT_RETURN: u32 = 1 << 0;
const SET_RESULT_TO_ZERO: u8 = 0xb7;
const EXIT: u8 = 0x95;

/// The probes stay attached until this is dropped, or the collector dies.
pub type Link = OwnedFd;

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

fn load_with_log(
    name: &str,
    code: &[bpf_insn],
    sleepable: bool,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    // SAFETY: `bpf_attr` is plain integers, and the addresses outlive the call.
    unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        let load = &mut attributes.__bindgen_anon_3;
        load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        load.expected_attach_type = ATTACH_TYPE;
        load.prog_flags = if sleepable { SLEEPABLE } else { 0 };
        (load.insns, load.insn_cnt) = (code.as_ptr() as u64, code.len() as u32);
        load.license = c"Dual MIT/GPL".as_ptr() as u64;
        for (place, byte) in load.prog_name.iter_mut().zip(name.bytes().take(15)) {
            *place = byte as _;
        }
        if !log.is_empty() {
            (load.log_level, load.log_buf) = (1, log.as_mut_ptr() as u64);
            load.log_size = log.len() as u32;
        }
        bpf(bpf_cmd::BPF_PROG_LOAD, &mut attributes)
    }
}

/// A refusal ends with the verifier's last words.
pub fn load(name: &str, code: &[bpf_insn], sleepable: bool) -> io::Result<OwnedFd> {
    load_with_log(name, code, sleepable, &mut []).map_err(|error| {
        let mut log = vec![0; 4096];
        let _ = load_with_log(name, code, sleepable, &mut log);
        let log = String::from_utf8_lossy(&log);
        io::Error::new(error.kind(), format!("{name}: {error}\n{}", log.trim_end_matches('\0')))
    })
}

fn instruction(code: u8) -> bpf_insn {
    // SAFETY: an instruction is plain integers.
    bpf_insn { code, ..unsafe { std::mem::zeroed() } }
}

/// A program that does nothing, for finding out what the kernel can do, and at what cost.
pub fn load_empty() -> io::Result<OwnedFd> {
    load_with_log("empty", &[SET_RESULT_TO_ZERO, EXIT].map(instruction), false, &mut [])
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

pub fn attach(program: BorrowedFd<'_>, target: Target<'_>, at_return: bool) -> io::Result<Link> {
    let path = CString::new(format!("/proc/self/fd/{}", target.file.as_raw_fd()))?;
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = target.probes.iter().copied().unzip();
    let semaphores = vec![target.semaphore.unwrap_or(0); offsets.len()];
    // SAFETY: `bpf_attr` is plain integers, and the addresses outlive the call.
    unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        let create = &mut attributes.link_create;
        create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        create.attach_type = ATTACH_TYPE;
        let multi = &mut create.__bindgen_anon_3.uprobe_multi;
        (multi.path, multi.cnt) = (path.as_ptr() as u64, offsets.len() as u32);
        (multi.offsets, multi.cookies) = (offsets.as_ptr() as u64, cookies.as_ptr() as u64);
        multi.ref_ctr_offsets = semaphores.as_ptr() as u64;
        multi.flags = if at_return { AT_RETURN } else { 0 };
        multi.pid = target.process.unwrap_or(0);
        bpf(bpf_cmd::BPF_LINK_CREATE, &mut attributes)
    }
}
