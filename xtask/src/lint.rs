//! Formatters, linters and type checkers for the Rust, C, C++, JavaScript, Python and shell in the project.

use anyhow::{Context, Result};
use testbed::{Rocm, applications, device, paths, programs, pytorch};
use xshell::{Shell, cmd};

use crate::{beside::beside, probes, pytorchs, setup};

const DENY: [&str; 3] = ["--", "-D", "warnings"];

pub fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    setup::rocm(sh, Rocm::V5_2)?;
    setup::debian(
        sh,
        &["clang-format-15", "clang-tidy-15", "eslint", "node-typescript", "shellcheck"],
    )?;
    setup::python(sh, "test.txt")?;
    setup::openmp_and_kokkos(sh)?;
    pytorchs::set_up(sh)?;
    // Advisories need a database from the network, and change without any commit.
    sh.cmd(setup::cargo_deny(sh)?)
        .args(["--locked", "check", "bans", "licenses", "sources"])
        .run()?;
    beside(|| rust(sh), other_languages)
}

fn rust(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo clippy --quiet --locked --workspace --all-targets {DENY...}").run()?;
    cmd!(
        sh,
        "cargo clippy --quiet --locked --workspace --test deployments --test surroundings --test samples {DENY...}"
    )
    .run()?;
    rust_without_std(sh)
}

fn other_languages(sh: &Shell) -> Result<()> {
    c_and_cpp(sh)?;
    javascript(sh)?;
    shell(sh)?;
    python(sh)
}

fn rust_without_std(sh: &Shell) -> Result<()> {
    for manifest in ["ebpf/probes/Cargo.toml", "userspace/job/hook/Cargo.toml"] {
        cmd!(sh, "cargo fmt --all --check --manifest-path {manifest}").run()?;
    }

    cmd!(
        sh,
        "cargo clippy --quiet --locked --workspace --manifest-path userspace/job/hook/Cargo.toml"
    )
    .args(["--target-dir", "target/hook"])
    .args(DENY)
    .run()?;
    for (_, features) in probes::OBJECTS {
        probes::cargo(sh, "clippy", features)?.args(["--quiet", "--locked"]).args(DENY).run()?;
    }
    Ok(())
}

fn c_and_cpp(sh: &Shell) -> Result<()> {
    let hip = ["-xhip", "--cuda-host-only", "-nogpulib", "--rocm-path=/usr"].map(String::from);
    let hip = [&hip[..], &programs::compiler_flags()].concat();
    // Kokkos includes omp.h. The installed one is GCC's, which clang cannot read.
    let releases = sh.read_dir(applications::openmp_root().join("usr/lib/llvm-15/lib/clang"))?;
    let headers = releases.first().context("libomp came with no headers")?.join("include");
    let mut kokkos = applications::kokkos_flags();
    kokkos.push(format!("-idirafter{}", headers.display()));
    for (folder, languages, flags) in [
        (device::sources(), &["c", "cpp"][..], &device::compiler_flags()),
        (programs::workload_sources(), &["c", "cpp"], &hip),
        (programs::stand_in_sources(), &["c", "cpp"], &hip),
        (applications::sources(), &["c"], &Vec::new()),
        (applications::sources(), &["cpp"], &kokkos),
        (pytorch::sources(), &["cpp"], &pytorch::compiler_flags(&pytorch::prefix())?),
    ] {
        let all = paths::files_in(&folder, &[languages, &["h"]].concat())?;
        let sources = paths::files_in(&folder, languages)?;
        eprintln!("$ clang-format and clang-tidy in {}", folder.display());
        cmd!(sh, "clang-format-15 --dry-run --Werror {all...}").quiet().run()?;
        cmd!(sh, "clang-tidy-15 --quiet {sources...} -- {flags...}")
            .quiet()
            .ignore_stderr()
            .run()?;
    }
    Ok(())
}

fn javascript(sh: &Shell) -> Result<()> {
    let script = "userspace/read/render/src/page/page.js";
    let rules = "userspace/read/render/eslint.json";
    let _debians_modules = sh.push_env("NODE_PATH", "/usr/share/nodejs");
    cmd!(sh, "/usr/bin/eslint --format unix --no-eslintrc --config {rules} {script}").run()?;
    Ok(cmd!(
        sh,
        "/usr/bin/tsc --allowJs --checkJs --noEmit --noImplicitAny --target es2017 {script}"
    )
    .run()?)
}

fn shell(sh: &Shell) -> Result<()> {
    let mut scripts = vec![paths::root().join(".ci/run")];
    for folder in ["deploy", "tests/end-to-end/tests/deployments"] {
        scripts.extend(paths::files_in(&paths::root().join(folder), &["sh"])?);
    }
    Ok(cmd!(sh, "shellcheck {scripts...}").run()?)
}

fn python(sh: &Shell) -> Result<()> {
    let (python, folders) = (
        paths::python(),
        [
            "xtask/python",
            "tests/applications",
            "tests/pytorch",
            "tests/readers",
            "tests/stand-ins",
            "tests/workloads",
        ],
    );
    cmd!(sh, "{python} -m ruff format --check {folders...}").run()?;
    cmd!(sh, "{python} -m ruff check {folders...}").run()?;
    Ok(cmd!(sh, "{python} -m mypy --strict --ignore-missing-imports {folders...}").run()?)
}
