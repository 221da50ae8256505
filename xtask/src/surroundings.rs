//! Tests among the real systems that are too large for CI.

use anyhow::Result;
use testbed::paths;
use xshell::Shell;

use crate::{
    debian_suites::{self, Packages},
    setup, test,
};

pub fn run(sh: &Shell, names: &[String]) -> Result<()> {
    test::make_ready(sh)?;
    setup::debian(
        sh,
        &[
            "default-jre-headless",
            "iproute2",
            "libgpgme11",
            "libsubid4",
            "libzookeeper-java",
            "openmpi-bin",
        ],
    )?;
    // Not installed, because that would start their daemons.
    let engines =
        ["conmon", "containerd", "docker.io", "golang-github-containers-common", "podman", "tini"];
    setup::unpack(sh, &paths::tools().join("engines"), &engines)?;
    let rccl = Packages {
        suites: debian_suites::NEWEST,
        with_dependencies: &["librccl1"],
        ..Packages::default()
    };
    debian_suites::unpack(sh, &paths::tools().join("rccl"), &rccl)?;
    setup::conda(sh, &paths::tools().join("pytorch"), &["pytorch-cpu=2.9"])?;
    test::of_target(sh, "surroundings", names)
}
