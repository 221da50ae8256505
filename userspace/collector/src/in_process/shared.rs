//! A file in memory that a traced process has made, mapped here too.
//!
//! The process may write anything into it at any time. It is sealed, so it cannot vanish.

use std::{fs::File, io, os::fd::AsRawFd, path::Path, ptr::NonNull};

use rocprof_bpf_symbols::files;
use rustix::{fs::SealFlags, mm};

pub struct Shared<T>(NonNull<T>);

impl<T> Shared<T> {
    pub fn open(location: &Path) -> io::Result<Self> {
        // Opening a device or a pipe could have effects, and only a file in memory has seals.
        let regular = files::open_regular(location)?;
        let is_sealed = rustix::fs::fcntl_get_seals(&regular)?.contains(SealFlags::SHRINK);
        if !is_sealed || regular.metadata()?.len() != size_of::<T>() as u64 {
            return Err(io::Error::other("its shared memory is not of this release's kind"));
        }
        let path = format!("/proc/self/fd/{}", regular.as_raw_fd());
        let file = File::options().read(true).write(true).open(path)?;
        let access = mm::ProtFlags::READ | mm::ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choosing, which is never zero.
        unsafe {
            let address = mm::mmap(
                std::ptr::null_mut(),
                size_of::<T>(),
                access,
                mm::MapFlags::SHARED,
                file,
                0,
            )?;
            Ok(Self(NonNull::new_unchecked(address.cast())))
        }
    }

    /// Valid, and aligned to a page, as long as this lives.
    pub fn pointer(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and nothing refers to it.
        let _ = unsafe { mm::munmap(self.pointer().cast(), size_of::<T>()) };
    }
}
