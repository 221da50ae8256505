//! The ROCm installations that tests run on.

use std::{fmt, path::PathBuf, str::FromStr};

use crate::paths;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rocm {
    /// 5.2.3, from Debian.
    V5_2,
    /// 6.3.3, from conda-forge.
    V6_3,
}

impl Rocm {
    pub const ALL: [Self; 2] = [Self::V6_3, Self::V5_2];

    pub fn prefix(self) -> PathBuf {
        match self {
            Self::V5_2 => "/usr".into(),
            Self::V6_3 => paths::tools().join("rocm-6.3"),
        }
    }

    pub fn libraries(self) -> PathBuf {
        self.prefix().join(match self {
            Self::V5_2 => "lib/x86_64-linux-gnu",
            Self::V6_3 => "lib",
        })
    }
}

impl fmt::Display for Rocm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V5_2 => "5.2",
            Self::V6_3 => "6.3",
        })
    }
}

impl FromStr for Rocm {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.into_iter().find(|rocm| rocm.to_string() == text);
        known.ok_or("choose 6.3 or 5.2")
    }
}
