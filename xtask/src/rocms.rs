//! Runs the main stories on further ROCm releases, each mounted where the tests look for 6.3.

use std::path::Path;

use anyhow::Result;
use testbed::{Rocm, paths};
use xshell::{Shell, cmd};

use crate::{setup, test};

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
const TESTS: &str = "application_faults budget gpu_work hanging harmless host_wide other_tables \
    scenarios stacks unprepared::injection has_a_fast_site really_lead --skip rocm_5_2";

/// `mounts` are made in a namespace of each test program's own.
fn run_after(sh: &Shell, mounts: &str, more: &[&str]) -> Result<()> {
    let script = format!("{mounts}; exec \"$@\"");
    let runner = ["sudo", "--preserve-env", "unshare", "--mount", "sh", "-ec", &script, "sh"];
    let runner = &runner[if rustix::process::geteuid().is_root() { 2 } else { 0 }..];
    Ok(test::cargo_test(sh)
        .args(["--config", &format!("target.x86_64-unknown-linux-gnu.runner={runner:?}")])
        .args(["--test", "stories", "--test", "real_libraries", "--", "--test-threads=1"])
        .args(TESTS.split_whitespace())
        .args(more)
        .run()?)
}

fn in_place_of_6_3(libraries: &Path) -> String {
    format!("mount --bind {} {}", libraries.display(), Rocm::V6_3.libraries().display())
}

pub fn run(sh: &Shell) -> Result<()> {
    test::make_ready(sh)?;
    let older = paths::tools().join("rocm-6.1");
    setup::conda(sh, &older, &["rocr-runtime=6.1.0", "hip-runtime-amd=6.1.0"])?;
    // It has no PC sampling.
    run_after(sh, &in_place_of_6_3(&older.join("lib")), &["scenario_e", "its_own_counters"])?;

    let newer = paths::tools().join("debian-14");
    setup::unpack_with_dependencies(sh, "forky", &newer, "libamdhip64-6")?;
    let libraries = newer.join(LIBRARIES);
    for (name, version) in [("libamdhip64.so", "6"), ("libhsa-runtime64.so", "1")] {
        cmd!(sh, "ln -sf {name}.{version} {libraries}/{name}").quiet().run()?;
    }
    // It needs its own glibc too.
    let over_ours = format!(
        "mount -t overlay overlay -o lowerdir={}:/{LIBRARIES} /{LIBRARIES}",
        libraries.display()
    );
    // Even untraced, this ROCr does not start a second time on the simulated device.
    run_after(
        sh,
        &format!("{}; {over_ours}", in_place_of_6_3(&libraries)),
        &["inside_kernels", "--skip", "it_shuts_hsa_down"],
    )
}
