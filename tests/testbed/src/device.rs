//! Builds the simulated device and names the environment that puts a program on it.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    Rocm, paths,
    topology::{self, Gpus},
};

/// Every habit that `SIM_DEVICE_HABITS` can give the device.
pub const AWKWARD: &str = "doorbell,lagging,latched";

/// What RCCL needs on the simulated device. Debian's has no code for an MI60, so that plays an MI100.
pub const RCCL_VARIABLES: [(&str, &str); 4] = [
    ("HSA_OVERRIDE_GFX_VERSION", "9.0.8"),
    ("NCCL_SOCKET_IFNAME", "lo"),
    ("NCCL_IB_DISABLE", "1"),
    // Otherwise it would listen on a fixed port.
    ("NCCL_RAS_ENABLE", "0"),
];

/// How a story that needs the simulator, or a program that is not there, begins its last words.
pub const CANNOT_RUN: &str = "this story cannot run here: it needs ";

/// What the tests run on. `cargo xtask test-hardware` chooses through `TEST_DEVICE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Simulated,
    /// The simulated device, of which the tests know no more than they would of a real one.
    Hidden,
    Real,
}

impl Kind {
    pub fn chosen() -> Self {
        match std::env::var("TEST_DEVICE").as_deref() {
            Ok("hidden") => Self::Hidden,
            Ok("real") => Self::Real,
            _ => Self::Simulated,
        }
    }
}

/// Whether tests may read the device's log, and change how it behaves.
pub fn is_open_to_tests() -> bool {
    Kind::chosen() == Kind::Simulated
}

/// Fails a story on hardware, where it cannot have `what`.
#[track_caller]
pub fn needs(what: &str) {
    assert!(is_open_to_tests(), "{CANNOT_RUN}{what}");
}

pub fn sources() -> PathBuf {
    paths::root().join("tests/device")
}

pub fn compiler_flags() -> Vec<String> {
    let own_headers = format!("-I{}", sources().display());
    let fixed = ["-D_GNU_SOURCE", "-std=gnu11", "-isystem/usr/include/libdrm"];
    fixed.map(String::from).into_iter().chain([own_headers]).collect()
}

fn build() -> Result<PathBuf> {
    let library = paths::built().join("libsimdevice.so");
    if paths::is_stale(&library, &paths::files_in(&sources(), &["c", "h"])?) {
        let sh = Shell::new()?;
        sh.create_dir(paths::built())?;
        let files = paths::files_in(&sources(), &["c"])?;
        let flags = compiler_flags();
        cmd!(sh, "cc {flags...} -O2 -g -Wall -Wextra -Werror -shared -fPIC -fvisibility=hidden")
            .args(files)
            .args(["-pthread", "-o"])
            .arg(&library)
            .quiet()
            .run()?;
    }
    Ok(library)
}

/// The variables under which a program uses `rocm` and sees these simulated GPUs.
pub fn environment(rocm: Rocm, gpus: Gpus) -> Result<Vec<(&'static str, String)>> {
    let root = paths::built().join(format!("sysfs-{}-{}", gpus.count(), gpus.name()));
    topology::write(&root, gpus)?;
    let mut variables = vec![
        ("LD_PRELOAD", build()?.display().to_string()),
        ("SIM_DEVICE_ROOT", root.display().to_string()),
        ("SIM_DEVICE_GPUS", gpus.count().to_string()),
    ];
    if rocm.own_loader().is_none() {
        variables.push(("LD_LIBRARY_PATH", rocm.libraries().display().to_string()));
    }
    Ok(variables)
}
