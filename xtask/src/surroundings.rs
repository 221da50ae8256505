//! Tests among the real systems that are too large for CI.

use anyhow::Result;
use testbed::paths;
use xshell::Shell;

use crate::{setup, test};

pub fn run(sh: &Shell, names: &[String]) -> Result<()> {
    test::make_ready(sh)?;
    setup::debian(sh, &["default-jre-headless", "libgpgme11", "libsubid4", "libzookeeper-java"])?;
    // Not installed, because that would start their daemons.
    let engines =
        ["conmon", "containerd", "docker.io", "golang-github-containers-common", "podman", "tini"];
    setup::unpack(sh, &paths::tools().join("engines"), &engines)?;
    test::of_target(sh, "surroundings", names)
}
