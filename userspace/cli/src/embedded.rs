//! The shim, the loader hook and the adapter, which this program carries and keeps in a cache folder.

use std::{
    ffi::{OsStr, OsString},
    fs,
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rocprof_bpf_agent::pods;
use rocprof_bpf_collector::host;
use rocprof_bpf_records::in_process::HOOK_FILE_NAME;
use rocprof_bpf_symbols::library::{ADAPTER_FILE_NAME, SHIM_FILE_NAME};
use rustix::process::geteuid;

use crate::invoker::Invoker;

/// Where `install` puts the shim, under the root. Containers get it at the same place.
pub const INSTALLED_FOLDER: &str = "usr/local/lib/rocprof-bpf";

pub const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
const HOOK: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hook.so"));
const ADAPTER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/adapter.so"));
pub const TOOLS_VARIABLE: &str = "HSA_TOOLS_LIB";
const CACHE_VARIABLE: &str = "ROCPROF_BPF_CACHE_DIR";
const SYSTEM_CACHE: &str = "/var/cache/rocprof-bpf";

pub struct Libraries {
    pub shim: PathBuf,
    pub hook: PathBuf,
    pub adapter: PathBuf,
}

/// Where `uid` keeps the libraries, in order of preference.
fn caches(invoker: &Invoker, uid: u32) -> Vec<PathBuf> {
    if let Some(chosen) = invoker.variable(CACHE_VARIABLE) {
        return std::path::absolute(chosen).into_iter().collect();
    }
    let in_home = invoker.variable("HOME").map(|home| Path::new(home).join(".cache"));
    let of_user = invoker.variable("XDG_CACHE_HOME").map(PathBuf::from).or(in_home);
    let first =
        if uid == 0 { Some(SYSTEM_CACHE.into()) } else { of_user.map(|it| it.join("rocprof-bpf")) };
    first.into_iter().chain([format!("/tmp/rocprof-bpf-{uid}").into()]).collect()
}

/// The folders of every release's shim that root or the invoking user may have handed out.
pub fn shim_folders(invoker: &Invoker) -> Vec<PathBuf> {
    let users = [0].into_iter().chain(invoker.through_sudo.map(|(uid, _)| uid));
    let releases =
        users.flat_map(|uid| caches(invoker, uid)).filter_map(|cache| cache.read_dir().ok());
    let installed = host::roots().into_iter().map(|root| root.join(INSTALLED_FOLDER));
    releases.flatten().flatten().map(|entry| entry.path()).chain(installed).collect()
}

/// Whoever can write to this folder chooses code that runs in the traced processes.
fn make_own_folder(folder: &Path) -> io::Result<()> {
    if !folder.exists() {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, fs::Permissions::from_mode(0o755))?;
    }
    let owners = [folder.symlink_metadata()?.uid(), folder.metadata()?.uid()];
    match owners.iter().all(|owner| [0, geteuid().as_raw()].contains(owner)) {
        true => Ok(()),
        false => Err(io::Error::other("it belongs to another user")),
    }
}

/// By renaming: writing in place would corrupt the processes that have it loaded.
pub fn put(path: &Path, contents: &[u8]) -> io::Result<()> {
    let is_there = || fs::read(path).is_ok_and(|found| found == contents);
    if is_there() {
        return Ok(());
    }
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(contents)?;
    file.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
    match file.persist_noclobber(path) {
        Err(refused) if !is_there() => refused.file.persist(path).map(drop).map_err(|it| it.error),
        _ => Ok(()),
    }
}

fn unpack_into(cache: &Path) -> Result<Libraries> {
    let mut checksum = crc32fast::Hasher::new();
    [SHIM, HOOK, ADAPTER].iter().for_each(|contents| checksum.update(contents));
    let folder = cache.join(format!("{}-{:08x}", env!("CARGO_PKG_VERSION"), checksum.finalize()));
    ensure!(
        !folder.to_string_lossy().contains([' ', ':']),
        "the loader would split its path at a space or colon"
    );
    make_own_folder(cache)?;
    make_own_folder(&folder)?;
    let flags = rustix::fs::statvfs(&folder)?.f_flag;
    ensure!(!flags.contains(rustix::fs::StatVfsMountFlags::NOEXEC), "it is mounted noexec");
    let libraries = Libraries {
        shim: folder.join(SHIM_FILE_NAME),
        hook: folder.join(HOOK_FILE_NAME),
        adapter: folder.join(ADAPTER_FILE_NAME),
    };
    put(&libraries.shim, SHIM)?;
    put(&libraries.hook, HOOK)?;
    put(&libraries.adapter, ADAPTER)?;
    Ok(libraries)
}

pub fn unpack(invoker: &Invoker) -> Result<Libraries> {
    let mut attempts = caches(invoker, geteuid().as_raw()).into_iter().map(|cache| {
        unpack_into(&cache).with_context(|| {
            format!(
                "set {CACHE_VARIABLE} to another folder: cannot keep the shim in {}",
                cache.display()
            )
        })
    });
    let first = attempts.next().context("there is no folder to keep the shim in")?;
    first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))
}

/// Where an agent keeps the shim that it gives to pods.
pub fn folder_for_pods(state_dir: &Path) -> PathBuf {
    state_dir.join("shim")
}

/// A running container sees the new file in its folder, and its running processes keep the old.
pub fn unpack_for_pods(state_dir: &Path) -> Result<pods::Shim> {
    let folder = folder_for_pods(&state_dir.canonicalize()?);
    let path = folder.join(SHIM_FILE_NAME);
    make_own_folder(&folder)
        .and_then(|()| put(&path, SHIM))
        .with_context(|| format!("cannot keep the pods' shim in {}", folder.display()))?;
    let variables = |shim: &Path, others: Option<&str>| {
        let variables = shim_variables(shim, others);
        variables.map(|(key, value)| (key.into(), value.display().to_string())).into()
    };
    let host_root = host::roots().pop().unwrap_or_default();
    Ok(pods::Shim { path, host_root, variables })
}

/// `library`, then what `list` has already, less any other release's copy of it.
fn put_first(library: &Path, list: Option<&str>, separator: &str) -> OsString {
    let others = list.unwrap_or_default().split([' ', ':']).map(Path::new);
    let others = others
        .filter(|other| other.file_name().is_some_and(|name| Some(name) != library.file_name()));
    let all: Vec<_> = [library].into_iter().chain(others).map(Path::as_os_str).collect();
    all.join(OsStr::new(separator))
}

/// The variables that load the shim. It goes first, so that other tools wrap it and keep working.
pub fn shim_variables(shim: &Path, other_tools: Option<&str>) -> [(&'static str, OsString); 2] {
    [
        (TOOLS_VARIABLE, put_first(shim, other_tools, " ")),
        // Without this, AMD's builds ignore that list when a rocprofiler-sdk tool is present.
        ("HSA_TOOLS_ROCPROFILER_V1_TOOLS", "1".into()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_other_tools_and_drops_an_older_shim() {
        let list = put_first(Path::new("/new/shim.so"), Some("/old/shim.so  libother.so"), " ");
        assert_eq!(list, "/new/shim.so libother.so");
    }
}
