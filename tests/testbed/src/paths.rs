//! Where things are in the checkout.

use std::path::{Path, PathBuf};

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

pub fn built() -> PathBuf {
    root().join("target/testbed")
}

/// `TEST_PRODUCT` names an installed one in its place.
pub fn product() -> PathBuf {
    std::env::var_os("TEST_PRODUCT")
        .map_or_else(|| root().join("target/release/rocprof-bpf"), PathBuf::from)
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
