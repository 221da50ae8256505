//! The CPythons and the old glibc that tests run on.

use std::path::PathBuf;

use crate::paths;

/// The product does not know the first.
pub const VERSIONS: [&str; 6] = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"];
/// These come from conda-forge. Debian has 3.11.
pub const FROM_CONDA: [&str; 5] = ["3.9", "3.10", "3.12", "3.13", "3.14"];

pub fn prefix(version: &str) -> PathBuf {
    match FROM_CONDA.contains(&version) {
        true => paths::tools().join(format!("cpython-{version}")),
        false => "/usr".into(),
    }
}

pub fn interpreter(version: &str) -> PathBuf {
    prefix(version).join(format!("bin/python{version}"))
}

pub fn old_glibc_prefix() -> PathBuf {
    paths::tools().join("glibc-2.28")
}
