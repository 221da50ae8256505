//! The memory that holds the unsent batch and the mail. A collector keeps it open, so it outlives
//! the process.

use std::{
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    ptr::null_mut,
};

use rocprof_bpf_records::{
    operators::Leases,
    outbox::{LARGE_RING_BYTES, LEASES_OFFSET, Mail, SMALL_RING_BYTES, outbox_bytes},
    shim::{UNSENT_FILE_NAME, Unsent},
};

/// All of it begins as zeros.
pub struct SharedMemory {
    pub unsent: &'static mut Unsent,
    pub mail: Option<&'static Mail>,
    pub leases: Option<&'static Leases>,
    /// Without root, a descriptor is a collector's only way to the file.
    pub file: Option<OwnedFd>,
}

fn new_file(bytes: usize) -> Option<OwnedFd> {
    let name = std::ffi::CString::new(UNSENT_FILE_NAME).ok()?;
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
    // SAFETY: the name is terminated, and the other calls touch only the file that the first makes.
    unsafe {
        let number = libc::syscall(libc::SYS_memfd_create, name.as_ptr(), flags) as libc::c_int;
        let file = (number >= 0).then(|| OwnedFd::from_raw_fd(number))?;
        let is_ready = rocprof_bpf_limits::largest_file() >= bytes as u64
            && libc::ftruncate(file.as_raw_fd(), bytes as libc::off_t) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) == 0;
        is_ready.then_some(file)
    }
}

/// The job's children and core dumps get no mapping.
fn map_new_file(bytes: usize) -> Option<SharedMemory> {
    let file = new_file(bytes)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the mapping is a new one, of a file that long, and is never removed. It has room for
    // an `Unsent`, and if it has mail, for the leases. Any bytes are those.
    unsafe {
        let mapping = libc::mmap(null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
        if mapping == libc::MAP_FAILED {
            return None;
        }
        libc::madvise(mapping, bytes, libc::MADV_DONTFORK);
        libc::madvise(mapping, bytes, libc::MADV_DONTDUMP);
        let mail = Mail::in_outbox(mapping.cast(), bytes);
        let leases = mail.map(|_| &*mapping.byte_add(LEASES_OFFSET).cast());
        Some(SharedMemory { unsent: &mut *mapping.cast(), mail, leases, file: Some(file) })
    }
}

/// A process that may make only a small file gets no mail. If it may make none, the batch is in
/// ordinary memory, and the collector says so when the process ends abruptly.
pub fn allocate() -> SharedMemory {
    let large = (!rocprof_bpf_limits::is_memory_limited()).then(|| outbox_bytes(LARGE_RING_BYTES));
    let mut sizes = large.into_iter().chain([outbox_bytes(SMALL_RING_BYTES), size_of::<Unsent>()]);
    sizes.find_map(map_new_file).unwrap_or_else(|| SharedMemory {
        unsent: Box::leak(Box::new(bytemuck::Zeroable::zeroed())),
        mail: None,
        leases: None,
        file: None,
    })
}

/// Gives the pages of the mail's ring back to the system. Nobody may be reading or posting.
pub fn release(mail: &Mail) {
    const PAGE_BYTES: usize = 4096;
    let ring = mail.ring().as_ptr_range();
    let first = (ring.start as usize).next_multiple_of(PAGE_BYTES);
    let bytes = (ring.end as usize - first) / PAGE_BYTES * PAGE_BYTES;
    // SAFETY: those pages lie within the ring, which holds only atomics, and they become zeros.
    unsafe { libc::madvise(first as *mut libc::c_void, bytes, libc::MADV_REMOVE) };
}
