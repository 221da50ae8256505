//! Every lint and test, after setting up what they need.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use testbed::{Gpus, Rocm, applications, device, paths, programs};
use xshell::{Cmd, Shell, cmd};

use crate::{beside::beside, lint, probes, pytorchs, setup};

/// Stories whose names hold one of these would take CI past half an hour. `test-rocms` runs them.
pub const LEFT_TO_SLOW_CHECKS: [&str; 14] = [
    "rocm_5_2",
    "rocm_6_3",
    "exits_cleanly_50_times",
    "named_by_clickhouse_18",
    "that_hang_hold_nothing_else_up",
    "each_planted_fault_is_named",
    "a_launch_matches_every_kind_of_collective",
    "a_hostile_neighbour_costs_little_memory",
    "merge_corrects_a_clock_by_collectives",
    "the_ring_stays_within_its_size",
    "it_is_stopped_for_ten_seconds",
    "a_spin_loses_its_probe_for_a_while",
    "a_clock_that_falls_is_a_finding",
    "the_straggler_is_named_by_the_current_engine",
];

/// All but compiling the workspace. Most of it waits for the network, or uses one core.
fn prepare(sh: &Shell) -> Result<()> {
    let readers = [
        "chromium",
        "golang-github-google-pprof-dev",
        "otf2-tools",
        "protobuf-compiler",
        "sqlite3",
    ];
    setup::debian(
        sh,
        &[&readers[..], &["runc", "gdb", "iproute2", "libfaketime", "sudo", "systemd", "tmux"]]
            .concat(),
    )?;
    setup::servers(sh)?;
    setup::conda(sh, &paths::tools().join("helm"), &["kubernetes-helm=4"])?;
    setup::pythons_and_old_glibc(sh)?;
    setup::openmp_and_kokkos(sh)?;
    setup::python(sh, "test.txt")?;
    for rocm in Rocm::ALL {
        setup::rocm(sh, rocm)?;
    }
    setup::rocm(sh, applications::LLAMA_ROCM)?;
    // Built here, as the user, so that the tests leave no file of root's in the checkout.
    for rocm in Rocm::ALL {
        programs::build_all(rocm)?;
    }
    applications::prepare()?;
    pytorchs::set_up(sh)?;
    testbed::pytorch::ranks(1)?;
    programs::for_mi300x("streams")?;
    // This compiles the modules that the most used reader imports.
    sh.cmd(paths::python()).args(["tests/readers/perfetto_ui.py", "--help"]).quiet().output()?;
    for gpus in [Gpus::Mi60(1), Gpus::Mi60(2), Gpus::Mi60(4), Gpus::PartitionedMi300x] {
        device::environment(Rocm::main(), gpus)?;
    }
    Ok(())
}

pub fn cargo_test(sh: &Shell) -> Cmd<'_> {
    cmd!(sh, "cargo test --locked --workspace --no-fail-fast")
}

/// The program that holds one target's tests.
pub fn program_of(sh: &Shell, target: &str) -> Result<PathBuf> {
    let built = cargo_test(sh).args(["--test", target, "--no-run"]).quiet().read_stderr()?;
    let (_, program) = built.rsplit_once('(').context("cargo named no test program")?;
    Ok(paths::root().join(program.trim_end_matches(')')))
}

pub fn compile(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo build --locked --workspace --exclude xtask").run()?;
    Ok(cargo_test(sh).arg("--no-run").run()?)
}

pub fn make_ready(sh: &Shell) -> Result<()> {
    probes::refresh(sh)?;
    beside(|| compile(sh), prepare)
}

/// A host-wide trace would see the workloads of every other test. Output is not held back, so that
/// a failure is explained where it happens, and a long run shows its progress.
fn one_at_a_time(tests: Cmd<'_>, words: &[impl AsRef<OsStr>]) -> Result<()> {
    Ok(tests.args(["--", "--test-threads=1", "--nocapture"]).args(words).envs(as_root()).run()?)
}

/// Those whose names hold one of these, or with none, all.
pub fn only(sh: &Shell, names: &[&str]) -> Result<()> {
    one_at_a_time(cargo_test(sh), names)
}

pub fn of_target(sh: &Shell, target: &str, names: &[String]) -> Result<()> {
    one_at_a_time(cargo_test(sh).args(["--test", target]), names)
}

pub fn run(sh: &Shell, filter: Option<&str>) -> Result<()> {
    if let Some(filter) = filter {
        return make_ready(sh).and_then(|()| only(sh, &[filter]));
    }
    beside(|| compile(sh), prepare)?;
    lint::run(sh)?;
    probes::verify(sh)?;
    let skipped = LEFT_TO_SLOW_CHECKS.map(|name| ["--skip", name]);
    only(sh, skipped.as_flattened())
}

/// `folder` has traces from hardware, as `CONTRIBUTING.md` describes.
pub fn samples(sh: &Shell, folder: &Path) -> Result<()> {
    let _samples =
        sh.push_env("HARDWARE_SAMPLES", folder.canonicalize().context("there is no such folder")?);
    compile(sh)?;
    of_target(sh, "samples", &[])
}

pub fn fuzz(sh: &Shell, seconds: u64) -> Result<()> {
    make_ready(sh)?;
    let _longer = sh.push_env("FUZZ_SECONDS", seconds.to_string());
    only(sh, &["damaged", "any_bytes", "any_text"])
}

/// Makes cargo run what it has built through sudo.
fn as_root() -> Option<(&'static str, &'static str)> {
    (!rustix::process::geteuid().is_root())
        .then_some(("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", "sudo --preserve-env"))
}

/// `given` are the variables through which parts get their files, each with its path.
pub fn bench(sh: &Shell, parts: &[String], given: [(&str, Option<PathBuf>); 4]) -> Result<()> {
    let mut variables = Vec::new();
    for (name, path) in given.into_iter().filter_map(|(name, path)| Some((name, path?))) {
        ensure!(path.exists(), "there is no {}", path.display());
        variables.push((name, std::path::absolute(path)?));
    }
    setup::debian(sh, &["bpftrace", "ltrace", "strace", "uftrace"])?;
    prepare(sh)?;
    crate::build(sh)?;
    let bench = cmd!(sh, "cargo bench --locked --workspace --bench costs -- {parts...}");
    Ok(bench.envs(variables).envs(as_root()).run()?)
}
