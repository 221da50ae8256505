//! Where things are in the checkout.

use std::path::{Path, PathBuf};

use crate::device::Kind;

pub fn root() -> &'static Path {
    let testbed = Path::new(env!("CARGO_MANIFEST_DIR"));
    testbed.ancestors().nth(2).unwrap_or(testbed)
}

/// Toolchains and ROCm, kept apart from `target` so that `cargo clean` leaves them.
pub fn tools() -> PathBuf {
    root().join(".tools")
}

pub fn python() -> PathBuf {
    tools().join("python/bin/python")
}

/// Programs for a real GPU have other code objects, so they are kept apart.
pub fn built() -> PathBuf {
    let is_real = Kind::chosen() == Kind::Real;
    root().join(if is_real { "target/testbed-hardware" } else { "target/testbed" })
}

pub fn product_in(profile_folder: &str) -> PathBuf {
    root().join("target").join(profile_folder).join("rocprof-bpf")
}

/// The one that was built as this test was, unless `TEST_PRODUCT` names another.
pub fn product() -> PathBuf {
    let own = || product_in(if cfg!(debug_assertions) { "debug" } else { "release" });
    std::env::var_os("TEST_PRODUCT").map_or_else(own, PathBuf::from)
}

/// The files of `folder` with one of these extensions, sorted.
pub fn files_in(folder: &Path, extensions: &[&str]) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if extensions.iter().any(|e| path.extension() == Some(e.as_ref())) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// Whether `output` is missing or older than any of `inputs`.
pub fn is_stale(output: &Path, inputs: &[PathBuf]) -> bool {
    let modified = |path: &Path| path.metadata().and_then(|m| m.modified()).ok();
    modified(output).is_none_or(|built| inputs.iter().any(|input| modified(input) > Some(built)))
}
