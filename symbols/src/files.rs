//! Opens files whose paths and contents other users choose.

use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags, ResolveFlags};

/// A path that leads to this very file, whatever has become of its name.
pub fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Keeps hold of a file or folder without opening it.
pub fn handle(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

/// Opening a device or a pipe can have effects, so only a regular file is opened to read.
pub fn open_handle(handle: &File) -> io::Result<File> {
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path_of(handle))
}

pub fn open_regular(path: &Path) -> io::Result<File> {
    open_handle(&handle(path)?)
}

/// No link leads out of `root`.
pub fn handle_within(root: &File, path: &Path) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let confined = ResolveFlags::IN_ROOT;
    Ok(rustix::fs::openat2(root, path, flags, Mode::empty(), confined)?.into())
}

pub fn open_within(root: &File, path: &Path) -> io::Result<File> {
    open_handle(&handle_within(root, path)?)
}
