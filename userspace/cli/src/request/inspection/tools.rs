//! Finds AMD's decoder and disassembler.

use std::path::PathBuf;

use rocprof_bpf_inspect::decoding::Tools;
use walkdir::WalkDir;

use crate::{
    flags::{Key, Settings},
    invoker::Invoker,
    request::folders::library_folders,
    usage::UsageError,
};

const DECODER: &str = "librocprof-trace-decoder.so";
const COMGR: &str = "libamd_comgr.so";

fn search(folders: &[PathBuf], name: &str, depth: usize) -> Option<PathBuf> {
    let entries = folders.iter().flat_map(|folder| {
        WalkDir::new(folder).max_depth(depth).sort_by_file_name().into_iter().flatten()
    });
    let paths = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(name))
        .map(walkdir::DirEntry::into_path);
    paths.filter_map(|path| path.canonicalize().ok()).find(|it| it.is_file())
}

/// Fails if one is missing that these settings need.
pub fn find(settings: &Settings, invoker: &Invoker) -> Result<Tools, UsageError> {
    let from_flag = settings.list(Key::AttLibraryPath).iter().map(String::as_str);
    let from_variable = invoker
        .variable("ROCPROF_ATT_LIBRARY_PATH")
        .filter(|_| settings.list(Key::AttLibraryPath).is_empty());
    let named: Vec<_> = from_flag.chain(from_variable).flat_map(std::env::split_paths).collect();
    let usual = library_folders(invoker, settings.text(Key::RocmRoot));
    let decoder = if named.is_empty() {
        search(&usual, DECODER, 1)
    } else {
        search(&named, DECODER, usize::MAX)
    };
    let comgr = search(&usual, COMGR, 1).or_else(|| search(&named, COMGR, usize::MAX));
    if settings.is_on(Key::Att) && decoder.is_none() {
        let places = if named.is_empty() {
            "LD_LIBRARY_PATH or ROCm's lib".into()
        } else {
            named.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
        };
        return Err(UsageError(format!(
            "{DECODER} is not under {places}: install AMD's rocprof-trace-decoder, and give its folder with --att-library-path"
        )));
    }
    if comgr.is_none()
        && (settings.is_on(Key::Att) || settings.text(Key::PcSamplingMethod).is_some())
    {
        return Err(UsageError(format!(
            "{COMGR} was not found: install ROCm's comgr, or give --rocm-root"
        )));
    }
    Ok(Tools { decoder, comgr, user: invoker.through_sudo })
}
