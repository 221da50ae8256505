//! The memory that holds the unsent batch and the mail. A collector keeps it open, so it outlives
//! the process.

use std::{
    os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd},
    ptr::null_mut,
};

use rocprof_bpf_records::{
    outbox::{Mail, Outbox},
    shim::{UNSENT_FILE_NAME, Unsent},
};

/// A job that has closed one of its standard streams may still write to that number.
const FIRST_ORDINARY_DESCRIPTOR: libc::c_int = 3;

fn new_file(bytes: usize) -> Option<OwnedFd> {
    let name = std::ffi::CString::new(UNSENT_FILE_NAME).ok()?;
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
    // SAFETY: the name is terminated, and the other calls touch only the file that the first makes.
    unsafe {
        let own = |number: libc::c_int| (number >= 0).then(|| OwnedFd::from_raw_fd(number));
        let first = own(libc::syscall(libc::SYS_memfd_create, name.as_ptr(), flags) as _)?;
        let file =
            own(libc::fcntl(first.as_raw_fd(), libc::F_DUPFD_CLOEXEC, FIRST_ORDINARY_DESCRIPTOR))?;
        // Writing past a limit on the size of files would raise SIGXFSZ.
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit);
        let is_ready = limit.rlim_cur >= bytes as u64
            && libc::ftruncate(file.as_raw_fd(), bytes as libc::off_t) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) == 0;
        is_ready.then_some(file)
    }
}

/// The job's children and core dumps get no mapping.
fn map_new_file<T>() -> Option<*mut T> {
    let bytes = size_of::<T>();
    let file = new_file(bytes)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the mapping is a new one, of a file that long.
    unsafe {
        let mapping = libc::mmap(null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
        if mapping == libc::MAP_FAILED {
            return None;
        }
        libc::madvise(mapping, bytes, libc::MADV_DONTFORK);
        libc::madvise(mapping, bytes, libc::MADV_DONTDUMP);
        // Without root, the descriptor is the only way to the file. The shim never uses it again.
        let _ = file.into_raw_fd();
        Some(mapping.cast())
    }
}

/// Zeroed. A process that may not make so large a file gets no mail. If it may make none, the batch
/// is in ordinary memory, and the collector says so when the process ends abruptly.
pub fn allocate() -> (&'static mut Unsent, Option<&'static Mail>) {
    // SAFETY: each mapping is new, large enough and never removed, and any bytes are its type.
    unsafe {
        if let Some(outbox) = map_new_file::<Outbox>() {
            return (&mut (*outbox).unsent, Some(&(*outbox).mail));
        }
        match map_new_file::<Unsent>() {
            Some(unsent) => (&mut *unsent, None),
            None => (Box::leak(Box::new(bytemuck::Zeroable::zeroed())), None),
        }
    }
}
