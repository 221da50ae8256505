//! The ROCm installations that tests run on.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use crate::paths;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rocm {
    /// From Debian 12.
    V5_2,
    /// From conda-forge.
    V6_1,
    /// From conda-forge.
    V6_3,
    /// From Debian 14, with the llama.cpp that is built on it.
    V6_4,
    /// Or a later 7.x: whichever Debian's newest suites have.
    V7_2,
}

impl Rocm {
    /// Those that the main stories run on in CI.
    pub const ALL: [Self; 3] = [Self::V7_2, Self::V6_3, Self::V5_2];
    /// Those that the slow checks add.
    pub const FURTHER: [Self; 2] = [Self::V6_4, Self::V6_1];

    /// The one that the whole suite runs on, unless `TEST_ROCM` names another.
    pub fn main() -> Self {
        match std::env::var("TEST_ROCM") {
            Ok(version) => version.parse().unwrap_or_else(|advice| panic!("TEST_ROCM: {advice}")),
            Err(_) => Self::V7_2,
        }
    }

    /// The one whose ways are nearest to those of this release of ROCm.
    pub fn nearest(major: u32, minor: u32) -> Self {
        match (major, minor) {
            (7.., _) => Self::V7_2,
            (6, 4..) => Self::V6_4,
            (6, 2..) => Self::V6_3,
            (6, _) => Self::V6_1,
            _ => Self::V5_2,
        }
    }

    /// On hardware, `TEST_ROCM_PREFIX` puts the machine's own ROCm in the place of the main one.
    fn machines_prefix(self) -> Option<PathBuf> {
        let prefix = std::env::var_os("TEST_ROCM_PREFIX")?;
        (self == Self::main()).then(|| prefix.into())
    }

    pub fn prefix(self) -> PathBuf {
        self.machines_prefix().unwrap_or_else(|| match self {
            Self::V5_2 => "/usr".into(),
            _ => paths::tools().join(format!("rocm-{self}")),
        })
    }

    pub fn libraries_under(prefix: &Path) -> PathBuf {
        let is_debians = prefix == Path::new("/usr");
        prefix.join(if is_debians { "lib/x86_64-linux-gnu" } else { "lib" })
    }

    pub fn libraries(self) -> PathBuf {
        Self::libraries_under(&self.prefix())
    }

    /// Debian's newer suites need a newer glibc, which lies among their libraries. A program uses
    /// them by naming this loader and that folder itself: `LD_LIBRARY_PATH` would give that glibc
    /// to this machine's own programs too.
    pub fn own_loader(self) -> Option<PathBuf> {
        let has_own_glibc =
            matches!(self, Self::V6_4 | Self::V7_2) && self.machines_prefix().is_none();
        has_own_glibc.then(|| self.libraries().join("ld-linux-x86-64.so.2"))
    }

    /// The real `libroctx64`. The older installations have none, and use that of Debian 13.
    pub fn roctx(self) -> PathBuf {
        let has_its_own = self.own_loader().is_some() || self.machines_prefix().is_some();
        let folder = if has_its_own { self.libraries() } else { paths::tools().join("roctx/lib") };
        folder.join("libroctx64.so.4")
    }

    /// Of the installations that tests set up, only the newest has it.
    pub fn rccl(self) -> PathBuf {
        self.libraries().join("librccl.so.1")
    }

    /// The file name by which programs ask for its HIP.
    pub fn hip_soname(self) -> String {
        let version = self.to_string();
        format!("libamdhip64.so.{}", &version[..1])
    }
}

impl fmt::Display for Rocm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V5_2 => "5.2",
            Self::V6_1 => "6.1",
            Self::V6_3 => "6.3",
            Self::V6_4 => "6.4",
            Self::V7_2 => "7.2",
        })
    }
}

impl FromStr for Rocm {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut known = Self::ALL.into_iter().chain(Self::FURTHER);
        known.find(|rocm| rocm.to_string() == text).ok_or("choose 7.2, 6.4, 6.3, 6.1 or 5.2")
    }
}
