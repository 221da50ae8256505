//! A `.deb`, an `.rpm` and a tarball, in `target/package`, that run on glibc 2.28 and later.

use std::path::{Path, PathBuf};

use anyhow::Result;
use testbed::paths;
use xshell::{Shell, cmd};

use crate::setup;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SUMMARY: &str = "Traces every AMD ROCm process on a host, from API call to GPU completion";
const TARGET: &str = "x86_64-unknown-linux-gnu";

pub struct Packages {
    pub deb: PathBuf,
    pub rpm: PathBuf,
    pub tarball: PathBuf,
}

fn compile(sh: &Shell) -> Result<PathBuf> {
    let compiler = setup::compiler_for_old_glibc(sh)?;
    // Paths of this machine would otherwise be in the program's messages.
    let home = sh.var("CARGO_HOME").or_else(|_| sh.var("HOME").map(|home| home + "/.cargo"))?;
    cmd!(sh, "cargo build --release --locked --package rocprof-bpf --target-dir target/portable")
        .env(format!("CARGO_TARGET_{}_LINKER", TARGET.to_uppercase().replace('-', "_")), &compiler)
        .env("CC", &compiler)
        .env("RUSTFLAGS", format!("--remap-path-prefix={home}=cargo"))
        .env("CARGO_PROFILE_RELEASE_STRIP", "symbols")
        .run()?;
    Ok(paths::root().join("target/portable/release/rocprof-bpf"))
}

fn lay_out(sh: &Shell, program: &Path, root: &Path) -> Result<()> {
    let install = |mode: &str, from: &Path, to: &str| {
        cmd!(sh, "install -D -m {mode} {from} {root}/{to}").quiet().run()
    };
    install("755", program, "usr/bin/rocprof-bpf")?;
    install("644", "deploy/agent.toml".as_ref(), "etc/rocprof-bpf/agent.toml")?;
    install(
        "644",
        "deploy/rocprof-bpf.service".as_ref(),
        "usr/lib/systemd/system/rocprof-bpf.service",
    )?;
    let docs = sh.create_dir(root.join("usr/share/doc/rocprof-bpf"))?;
    cmd!(sh, "cp -r README.md ARCHITECTURE.md CONTRIBUTING.md LICENSE-APACHE LICENSE-MIT docs deploy {docs}")
        .run()?;
    cmd!(sh, "{program} __manual {root}/usr/share").run()?;
    cmd!(sh, "gzip -rn9 {root}/usr/share/man").run()?;
    Ok(cmd!(sh, "chmod -R u=rwX,go=rX {root}").run()?)
}

fn rpm(sh: &Shell, folder: &Path, root: &Path) -> Result<PathBuf> {
    let files = cmd!(sh, "find {root}/usr ! -type d -printf '/usr/%P\\n'").read()?;
    let top = folder.join("rpm");
    let spec = format!(
        "Name: rocprof-bpf\nVersion: {VERSION}\nRelease: 1\nSummary: {SUMMARY}\nLicense: MIT OR Apache-2.0\n\
         %global __os_install_post %{{nil}}\n%global _build_id_links none\n\
         %description\n{SUMMARY}.\n%install\ncp -a '{}'/. '%{{buildroot}}'\n\
         %files\n%config(noreplace) /etc/rocprof-bpf/agent.toml\n{files}\n",
        root.display()
    );
    sh.write_file(top.join("spec"), spec)?;
    let places = [
        format!("--define=_topdir {}", top.display()),
        format!("--define=_rpmdir {}", top.display()),
    ];
    cmd!(sh, "rpmbuild --quiet -bb {places...} {top}/spec").run()?;
    let name = format!("rocprof-bpf-{VERSION}-1.x86_64.rpm");
    std::fs::rename(top.join("x86_64").join(&name), folder.join(&name))?;
    sh.remove_path(top)?;
    Ok(folder.join(name))
}

fn deb(sh: &Shell, folder: &Path, root: &Path) -> Result<PathBuf> {
    let control = format!(
        "Package: rocprof-bpf\nVersion: {VERSION}\nArchitecture: amd64\nSection: devel\nPriority: optional\n\
         Maintainer: The rocprof-bpf project\nDepends: libc6 (>= 2.28)\nDescription: {SUMMARY}\n"
    );
    sh.write_file(root.join("DEBIAN/control"), control)?;
    sh.write_file(root.join("DEBIAN/conffiles"), "/etc/rocprof-bpf/agent.toml\n")?;
    let path = folder.join(format!("rocprof-bpf_{VERSION}_amd64.deb"));
    cmd!(sh, "dpkg-deb --root-owner-group -Zxz --build {root} {path}").run()?;
    Ok(path)
}

pub fn run(sh: &Shell) -> Result<Packages> {
    setup::debian(sh, &["rpm"])?;
    let program = compile(sh)?;
    let folder = paths::root().join("target/package");
    let name = format!("rocprof-bpf-{VERSION}");
    let root = folder.join("root");
    sh.remove_path(&folder)?;
    lay_out(sh, &program, &root)?;
    let tarball = folder.join(format!("{name}-x86_64.tar.gz"));
    let rename = format!("--transform=s,^usr,{name},");
    cmd!(sh, "tar --owner=0 --group=0 {rename} -C {root} -czf {tarball} usr").run()?;
    let packages =
        Packages { rpm: rpm(sh, &folder, &root)?, deb: deb(sh, &folder, &root)?, tarball };
    sh.remove_path(root)?;
    [&packages.deb, &packages.rpm, &packages.tarball]
        .iter()
        .for_each(|package| println!("{}", package.display()));
    Ok(packages)
}
