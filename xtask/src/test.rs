//! Every lint and test, after setting up what they need.

use std::path::PathBuf;

use anyhow::{Context, Result};
use testbed::{Rocm, device, paths, programs};
use xshell::{Cmd, Shell, cmd};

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
    setup::debian(
        sh,
        &[&readers[..], &["runc", "gdb", "libfaketime", "sudo", "systemd", "tmux"]].concat(),
    )?;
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

fn cargo_test(sh: &Shell) -> Cmd<'_> {
    cmd!(sh, "cargo test --release --locked --workspace --no-fail-fast")
}

pub fn make_ready(sh: &Shell, with_lints: bool) -> Result<()> {
    if !with_lints {
        probes::refresh(sh)?;
    }
    std::thread::scope(|scope| {
        let prepared = scope.spawn(|| prepare(with_lints));
        crate::compile(sh)?;
        cargo_test(sh).arg("--no-run").run()?;
        if with_lints {
            lint::workspace(sh)?;
        }
        prepared.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Those whose names hold one of these, or with none, all.
pub fn only(sh: &Shell, names: &[&str]) -> Result<()> {
    // One at a time: a host-wide trace sees the workloads of every other test.
    Ok(cargo_test(sh).args(["--", "--test-threads=1"]).args(names).envs(as_root()).run()?)
}

pub fn run(sh: &Shell, filter: Option<&str>) -> Result<()> {
    make_ready(sh, filter.is_none())?;
    only(sh, filter.as_slice())
}

pub fn fuzz(sh: &Shell, seconds: u64) -> Result<()> {
    make_ready(sh, false)?;
    let _longer = sh.push_env("FUZZ_SECONDS", seconds.to_string());
    only(sh, &["--nocapture", "damaged", "any_bytes", "any_text"])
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
