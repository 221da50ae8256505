//! Every lint and test, after setting up what they need.

use std::path::PathBuf;

use anyhow::{Context, Result};
use testbed::{Rocm, device, paths, programs};
use xshell::{Shell, cmd};

use crate::{lint, probes, setup};

/// All but compiling the workspace. Most of it waits for the network, or uses one core.
fn prepare(with_lints: bool) -> Result<()> {
    let sh = &Shell::new()?;
    sh.change_dir(paths::root());
    let readers = [
        "chromium",
        "golang-github-google-pprof-dev",
        "otf2-tools",
        "protobuf-compiler",
        "sqlite3",
    ];
    setup::debian(sh, &[&readers[..], &["runc", "sudo", "systemd", "tmux"]].concat())?;
    setup::servers(sh)?;
    setup::pythons_and_old_glibc(sh)?;
    setup::python(sh, "test.txt")?;
    for rocm in Rocm::ALL {
        setup::rocm(sh, rocm)?;
    }
    if with_lints {
        probes::verify(sh)?;
        lint::outside_the_workspace(sh)?;
    }
    // Built here, as the user, so that the tests leave no file of root's in the checkout.
    for rocm in Rocm::ALL {
        programs::build_all(rocm)?;
    }
    for gpus in [1, 2] {
        device::environment(Rocm::V6_3, gpus)?;
    }
    Ok(())
}

pub fn run(sh: &Shell, filter: Option<&str>) -> Result<()> {
    let cargo_test = || cmd!(sh, "cargo test --release --locked --workspace --no-fail-fast");
    if filter.is_some() {
        probes::refresh(sh)?;
    }
    std::thread::scope(|scope| {
        let prepared = scope.spawn(|| prepare(filter.is_none()));
        crate::compile(sh)?;
        cargo_test().arg("--no-run").run()?;
        if filter.is_none() {
            lint::workspace(sh)?;
        }
        prepared.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    // One at a time: a host-wide trace sees the workloads of every other test.
    let tests = cargo_test().args(["--", "--test-threads=1"]);
    Ok(tests.args(filter).envs(as_root()).run()?)
}

/// Makes cargo run what it has built through sudo.
fn as_root() -> Option<(&'static str, &'static str)> {
    (!rustix::process::geteuid().is_root())
        .then_some(("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", "sudo --preserve-env"))
}

pub fn bench(sh: &Shell, parts: &[String], peer_shim: Option<PathBuf>) -> Result<()> {
    let peer_shim = peer_shim
        .map(|it| it.canonicalize().context("there is no such --peer-shim"))
        .transpose()?;
    setup::debian(sh, &["bpftrace", "ltrace", "strace", "uftrace"])?;
    setup::rocm(sh, Rocm::V6_3)?;
    setup::servers(sh)?;
    crate::build(sh)?;
    programs::build_all(Rocm::V6_3)?;
    device::environment(Rocm::V6_3, 2)?;
    programs::stand_in(Rocm::V6_3, "pass-through")?;
    let bench = cmd!(sh, "cargo bench --locked --workspace --bench costs -- {parts...}");
    Ok(bench.envs(peer_shim.map(|it| ("BENCH_PEER_SHIM", it))).envs(as_root()).run()?)
}
