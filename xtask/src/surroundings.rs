//! Tests among the real systems that are too large for CI.

use anyhow::Result;
use testbed::paths;
use xshell::{Shell, cmd};

use crate::{setup, test};

/// The commit of release 0.1.0.
const FIRST_RELEASE: &str = "7499005";

/// Builds that release from this repository's history.
fn build_first_release(sh: &Shell) -> Result<()> {
    let folder = sh.create_dir(paths::tools().join("released"))?;
    if !folder.join("Cargo.toml").exists() {
        let sources = cmd!(sh, "git archive {FIRST_RELEASE}").output()?.stdout;
        cmd!(sh, "tar --extract --directory {folder}").stdin(sources).run()?;
    }
    let _inside = sh.push_dir(folder);
    Ok(cmd!(sh, "cargo build --release --locked --package rocprof-bpf --target-dir target")
        .run()?)
}

pub fn run(sh: &Shell, names: &[String]) -> Result<()> {
    test::make_ready(sh)?;
    setup::debian(
        sh,
        &[
            "clang-19",
            "clang-tools-19",
            "default-jre-headless",
            "libgpgme11",
            "libomp-19-dev",
            "libsubid4",
            "libzookeeper-java",
            "lld-19",
            "openmpi-bin",
        ],
    )?;
    // Not installed, because that would start their daemons.
    let engines =
        ["conmon", "containerd", "docker.io", "golang-github-containers-common", "podman", "tini"];
    setup::unpack(sh, &paths::tools().join("engines"), &engines)?;
    setup::rocm_libraries(sh)?;
    setup::python_packages(sh, &paths::tools().join("cupy"), &["cupy-rocm-7-0==14.2.0"])?;
    build_first_release(sh)?;
    let words = [names, &["--skip", "pytorch::too_old"].map(String::from)].concat();
    test::of_target(sh, "surroundings", &words)
}
