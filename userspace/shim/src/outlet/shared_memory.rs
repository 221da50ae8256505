//! The memory that holds the unsent batch. A collector keeps it open, so it outlives the process.

use std::ptr::null_mut;

use rocprof_bpf_records::shim::{UNSENT_FILE_NAME, Unsent};

const BYTES: usize = size_of::<Unsent>();

/// The job is left with no descriptor for it, and its children with no mapping.
fn map_new_file() -> Option<*mut Unsent> {
    let name = std::ffi::CString::new(UNSENT_FILE_NAME).ok()?;
    let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the name is terminated, and the other calls touch only the file that the first makes.
    unsafe {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        let file = libc::syscall(libc::SYS_memfd_create, name.as_ptr(), flags) as libc::c_int;
        if file < 0 {
            return None;
        }
        // Writing past a limit on the size of files would raise SIGXFSZ.
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit);
        let is_ready = limit.rlim_cur >= BYTES as u64
            && libc::ftruncate(file, BYTES as libc::off_t) == 0
            && libc::fcntl(file, libc::F_ADD_SEALS, seals) == 0;
        let mapping = match is_ready {
            true => libc::mmap(null_mut(), BYTES, access, libc::MAP_SHARED, file, 0),
            false => libc::MAP_FAILED,
        };
        libc::close(file);
        if mapping == libc::MAP_FAILED {
            return None;
        }
        libc::madvise(mapping, BYTES, libc::MADV_DONTFORK);
        Some(mapping.cast())
    }
}

/// Zeroed. If the process may not make such a file, it is ordinary memory, and the collector says
/// so when the process ends abruptly.
pub fn allocate() -> &'static mut Unsent {
    match map_new_file() {
        // SAFETY: the mapping is new, large enough and never removed, and any bytes are an `Unsent`.
        Some(mapping) => unsafe { &mut *mapping },
        None => Box::leak(Box::new(bytemuck::Zeroable::zeroed())),
    }
}
