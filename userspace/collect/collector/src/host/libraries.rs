//! Finds ROCm libraries: in the mappings of processes, and in folders.

use std::{
    fs::{self, File},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use rocprof_bpf_records::shim::JOIN_OUTCOME_SYMBOL;
use rocprof_bpf_symbols::{elf::Elf, exports::Exports, files, library::Library};

use super::maps;

/// Far more ROCm libraries than any real process maps.
pub const MAX_PER_PROCESS: usize = 64;

pub struct Found {
    pub library: &'static Library,
    /// As its process names it.
    pub path: String,
    pub inode: u64,
    /// Leads to the very file that is mapped, whatever has become of its name.
    location: PathBuf,
}

/// That of release 0.1.0 can crash a job once it is woken. All later ones have this export.
pub fn is_outdated_shim(shim: &Exports<'_>) -> bool {
    shim.address_of(JOIN_OUTCOME_SYMBOL).is_none()
}

impl Found {
    pub fn open(&self) -> io::Result<File> {
        files::open_regular(&self.location)
    }

    /// One that cannot be read is not taken to be.
    pub fn is_outdated_shim(&self) -> bool {
        let elf = self.library.is_shim().then(|| Elf::new(self.open().ok()?).ok()).flatten();
        elf.is_some_and(|elf| Exports::of(&elf).is_ok_and(|exports| is_outdated_shim(&exports)))
    }
}

/// Empty if the process has gone.
pub fn mapped_by(pid: u32) -> Vec<Found> {
    let libraries = maps::code_of(pid).filter_map(|mapping| {
        let library = Library::of_file(mapping.path.as_bytes())?;
        let location = mapping.location(pid);
        Some(Found { library, path: mapping.path, inode: mapping.inode, location })
    });
    libraries.take(MAX_PER_PROCESS).collect()
}

pub fn has_rocm(pid: u32) -> bool {
    mapped_by(pid).iter().any(|found| !found.library.is_pytorchs())
}

pub fn has_pytorch(pid: u32) -> bool {
    mapped_by(pid).iter().any(|found| found.library.is_pytorchs())
}

pub fn has_rocr(pid: u32) -> bool {
    mapped_by(pid).iter().any(|found| found.library.is_rocr())
}

pub fn has_shim(pid: u32) -> bool {
    mapped_by(pid).iter().any(|found| found.library.is_shim() && !found.is_outdated_shim())
}

pub fn in_folder(folder: &Path) -> Vec<Found> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let libraries = entries.filter_map(|entry| {
        let library = Library::of_file(entry.file_name().as_bytes())?;
        let inode = std::os::unix::fs::DirEntryExt::ino(&entry);
        let path = entry.path().display().to_string();
        let location = entry.path();
        entry.file_type().ok()?.is_file().then_some(Found { library, path, inode, location })
    });
    libraries.collect()
}

/// Where ROCm's packages put its libraries.
pub fn usual_folders() -> Vec<PathBuf> {
    let in_opt = fs::read_dir("/opt").into_iter().flatten().flatten();
    let rocms = in_opt.filter(|entry| entry.file_name().as_bytes().starts_with(b"rocm"));
    let system = [crate::x86_64::MULTIARCH_FOLDER, "/usr/lib64", "/usr/local/lib"];
    rocms.map(|entry| entry.path().join("lib")).chain(system.map(PathBuf::from)).collect()
}
