//! Where ROCm may be.

use std::path::PathBuf;

use rocprof_bpf_collector::host::libraries;

use crate::{
    embedded,
    flags::{Key, Settings},
    invoker::Invoker,
};

/// Where to look for ROCm's libraries and the shim before any process has mapped them.
pub fn library_folders(invoker: &Invoker, rocm_root: Option<&str>) -> Vec<PathBuf> {
    let roots = rocm_root
        .into_iter()
        .chain(invoker.variable("ROCM_PATH"))
        .map(|root| PathBuf::from(root).join("lib"));
    let on_path = invoker.variable("LD_LIBRARY_PATH").into_iter().flat_map(std::env::split_paths);
    roots
        .chain(on_path)
        .chain(libraries::usual_folders())
        .chain(embedded::shim_folders(invoker))
        .collect()
}

/// The same with this release's shim among them, so that it is probed before a process loads it.
pub fn folders_to_probe(invoker: &Invoker, settings: &Settings) -> Vec<PathBuf> {
    if let Err(error) = embedded::unpack(invoker) {
        log::info!("{error:#}");
    }
    library_folders(invoker, settings.text(Key::RocmRoot))
}
