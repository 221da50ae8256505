//! Finds ROCm libraries: in the mappings of processes, and in folders.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use rocprof_bpf_symbols::library::Library;

/// Far more ROCm libraries than any real process maps.
const MAX_PER_PROCESS: usize = 64;

pub struct Found {
    pub library: &'static Library,
    /// As its process names it.
    pub path: String,
    pub inode: u64,
    /// Leads to the very file that is mapped, whatever has become of its name.
    location: PathBuf,
}

impl Found {
    pub fn open(&self) -> io::Result<File> {
        // Opening a device or a pipe can have effects, so only a regular file is opened to read.
        let handle = File::options().read(true).custom_flags(libc::O_PATH).open(&self.location)?;
        if !handle.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::open(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&handle)))
    }
}

fn parse(pid: u32, line: &[u8]) -> Option<Found> {
    let library = Library::of_file(line)?;
    let line = String::from_utf8_lossy(line);
    let [range, access, _, _, inode, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (start, end) = range.split_once('-')?;
    let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
    access.contains('x').then_some(Found {
        library,
        path: path.trim_start().to_owned(),
        inode: inode.parse().ok()?,
        location: format!("/proc/{pid}/map_files/{start:x}-{end:x}").into(),
    })
}

/// Empty if the process has gone.
pub fn mapped_by(pid: u32) -> Vec<Found> {
    let Ok(maps) = File::open(format!("/proc/{pid}/maps")) else { return Vec::new() };
    let lines = BufReader::with_capacity(64 << 10, maps).split(b'\n').map_while(Result::ok);
    lines.filter_map(|line| parse(pid, &line)).take(MAX_PER_PROCESS).collect()
}

pub fn in_folder(folder: &Path) -> Vec<Found> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let libraries = entries.filter_map(|entry| {
        let library = Library::of_file(entry.file_name().as_bytes())?;
        let inode = std::os::unix::fs::DirEntryExt::ino(&entry);
        let (path, location) = (entry.path().display().to_string(), entry.path());
        entry.file_type().ok()?.is_file().then_some(Found { library, path, inode, location })
    });
    libraries.collect()
}

/// Where ROCm's packages put its libraries.
pub fn usual_folders() -> Vec<PathBuf> {
    let in_opt = fs::read_dir("/opt").into_iter().flatten().flatten();
    let rocms = in_opt.filter(|entry| entry.file_name().as_bytes().starts_with(b"rocm"));
    let system = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/local/lib"];
    rocms.map(|entry| entry.path().join("lib")).chain(system.map(PathBuf::from)).collect()
}
