//! A perf event for each probe, where the kernel has no usable `uprobe_multi`.

use std::{
    ffi::CStr,
    fs, io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use perf_event_open_sys::{bindings, ioctls, perf_event_open};

use super::Target;

pub const KIND_FILE: &str = "/sys/bus/event_source/devices/uprobe/type";
const AT_RETURN: u64 = 1 << 0;
const SEMAPHORE_SHIFT: u32 = 32;

/// In the order of the target's probes.
pub fn open(path: &CStr, target: Target<'_>, at_return: bool) -> io::Result<Vec<OwnedFd>> {
    let kind = fs::read_to_string(KIND_FILE)
        .map_err(|error| io::Error::other(format!("this kernel has no uprobe events ({error})")))?;
    let mut attributes = bindings::perf_event_attr {
        type_: kind.trim().parse().map_err(io::Error::other)?,
        size: size_of::<bindings::perf_event_attr>() as u32,
        config: target.semaphore.unwrap_or(0) << SEMAPHORE_SHIFT
            | if at_return { AT_RETURN } else { 0 },
        ..Default::default()
    };
    attributes.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
    // Whichever thread or core is named, the program runs for the whole process, or host.
    let (pid, core) = target.process.map_or((-1, 0), |pid| (pid as i32, -1));
    let open = |(offset, _): &(u64, u64)| {
        attributes.__bindgen_anon_4.probe_offset = *offset;
        // SAFETY: the path outlives the call, and a result that is no error is a new descriptor.
        unsafe {
            match perf_event_open(
                &mut attributes,
                pid,
                core,
                -1,
                bindings::PERF_FLAG_FD_CLOEXEC.into(),
            ) {
                ..0 => Err(io::Error::last_os_error()),
                descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
            }
        }
    };
    target.probes.iter().map(open).collect()
}

/// The event keeps the program loaded.
pub fn set_program(event: &OwnedFd, program: &OwnedFd) -> io::Result<()> {
    // SAFETY: the request takes a descriptor.
    match unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
