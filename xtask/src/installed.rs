//! Installs the program in each way, outside the checkout, and runs the main job with each.

use std::path::Path;

use anyhow::{Result, ensure};
use testbed::{paths, python};
use xshell::{Shell, cmd};

use crate::{installer, package, test};

const MAIN_JOB: [&str; 3] = [
    "four_processes_are_traced_exactly::main_rocm",
    "the_self_test_passes",
    "a_user_without_root_gets_native_and_python_stacks",
];

fn runs_the_main_job(sh: &Shell, program: &Path) -> Result<()> {
    let _installed = sh.push_env("TEST_PRODUCT", program);
    test::only(sh, &MAIN_JOB)
}

pub fn run(sh: &Shell) -> Result<()> {
    test::make_ready(sh)?;
    let package::Packages { deb, rpm, tarball } = package::run(sh)?;
    let scratch = sh.create_temp_dir()?;
    // One of the stories runs the program as an ordinary user.
    cmd!(sh, "chmod a+rx").arg(scratch.path()).quiet().run()?;
    let [of_deb, of_rpm, of_tar, of_git] =
        ["deb", "rpm", "tar", "git"].map(|name| scratch.path().join(name));
    sh.write_file(of_deb.join("var/lib/dpkg/status"), "")?;
    sh.create_dir(of_deb.join("var/lib/dpkg/updates"))?;
    cmd!(sh, "dpkg --root {of_deb} --log /dev/null --force-depends,not-root --install {deb}")
        .run()?;
    installer::as_root(sh, "rpm")
        .arg("--root")
        .arg(&of_rpm)
        .args(["--nodeps", "--install"])
        .arg(rpm)
        .run()?;
    sh.create_dir(of_tar.join("usr"))?;
    cmd!(sh, "tar -C {of_tar}/usr --strip-components 1 -xf {tarball}").run()?;

    let old = python::old_glibc_prefix().join("x86_64-conda-linux-gnu/sysroot/lib64");
    for root in [&of_deb, &of_rpm, &of_tar] {
        let program = root.join("usr/bin/rocprof-bpf");
        for file in ["man/man1/rocprof-bpf-agent.1.gz", "bash-completion/completions/rocprof-bpf"] {
            ensure!(root.join("usr/share").join(file).exists(), "{} has no {file}", root.display());
        }
        cmd!(sh, "{old}/ld-linux-x86-64.so.2 --library-path {old} {program} --version")
            .env("LD_BIND_NOW", "1")
            .run()?;
        runs_the_main_job(sh, &program)?;
    }
    installer::as_root(sh, "rm").arg("-r").arg(of_rpm).run()?;

    let url = format!("file://{}", paths::root().display());
    cmd!(sh, "cargo install --git {url} --root {of_git} rocprof-bpf").run()?;
    runs_the_main_job(sh, &of_git.join("bin/rocprof-bpf"))
}
