//! Unpacks packages of Debian's other suites into `.tools`, without installing them.
//!
//! Each set of packages becomes one prefix, with `bin`, `include` and `lib`.

use std::path::Path;

use anyhow::{Context, Result};
use testbed::paths;
use xshell::{Shell, cmd};

use crate::installer::install;

/// A package comes from the last of these that has it.
pub const NEWEST: &[&str] = &["sid", "experimental"];
pub const DEBIAN_11: &[&str] = &["bullseye"];
pub const DEBIAN_13: &[&str] = &["trixie"];
pub const DEBIAN_14: &[&str] = &["forky"];

/// Names the packages in a prefix, one on each line, with their versions.
const CONTENTS: &str = "packages.txt";
/// Names what was asked for, so that a prefix is made again when that changes.
const REQUEST: &str = "request.txt";

#[derive(Debug, Default)]
pub struct Packages<'a> {
    pub suites: &'a [&'a str],
    pub with_dependencies: &'a [&'a str],
    pub alone: &'a [&'a str],
}

/// Where this machine gets Debian's packages.
pub fn mirror(sh: &Shell) -> Result<String> {
    let format = "$(REPO_URI)";
    let only = ["Codename: bookworm", "Identifier: Packages"];
    let mirrors = cmd!(sh, "apt-get indextargets --format {format} {only...}").quiet().read()?;
    Ok(mirrors.lines().next().context("apt knows no Debian 12: run apt-get update")?.into())
}

/// The options of an apt that has its own lists in `scratch`, and believes nothing is installed.
fn private_apt(sh: &Shell, suites: &[&str], scratch: &Path) -> Result<Vec<String>> {
    let mirror = mirror(sh)?;
    let sources: String =
        suites.iter().map(|suite| format!("deb {mirror} {suite} main\n")).collect();
    sh.write_file(scratch.join("list"), sources)?;
    sh.write_file(scratch.join("status"), "")?;
    sh.create_dir(scratch.join("lists/partial"))?;
    let places = [
        ("Etc::SourceList", scratch.join("list")),
        ("Etc::SourceParts", scratch.join("lists/partial")),
        ("State::Lists", scratch.join("lists")),
        ("State::status", scratch.join("status")),
        ("Cache", scratch.into()),
        ("Cache::archives", scratch.into()),
    ];
    let mut options: Vec<_> =
        places.iter().map(|(key, place)| format!("-oDir::{key}={}", place.display())).collect();
    options.extend(["-qq", "-oDebug::NoLocking=1", "-oAPT::Sandbox::User=root"].map(String::from));
    Ok(options)
}

fn download(sh: &Shell, packages: &Packages<'_>, scratch: &Path) -> Result<()> {
    let Packages { suites, with_dependencies, alone } = *packages;
    let options = &private_apt(sh, suites, scratch)?;
    let preferred = suites.last().context("no suite was named")?;
    let _inside = sh.push_dir(scratch);
    install(cmd!(sh, "apt-get {options...} update"))?;
    if !with_dependencies.is_empty() {
        let flags = ["--download-only", "--no-install-recommends"];
        install(cmd!(
            sh,
            "apt-get {options...} -t {preferred} install {flags...} {with_dependencies...}"
        ))?;
    }
    if !alone.is_empty() {
        install(cmd!(sh, "apt-get {options...} -t {preferred} download {alone...}"))?;
    }
    Ok(())
}

/// Unpacks the kernel that `newest` depends on, as it would lie under the root. Returns its release.
/// With no suite, it comes from this machine's own sources.
pub fn unpack_kernel(sh: &Shell, root: &Path, suites: &[&str], newest: &str) -> Result<String> {
    if !root.exists() {
        let scratch = sh.create_temp_dir()?;
        let _inside = sh.push_dir(scratch.path());
        let mut options = Vec::new();
        if !suites.is_empty() {
            options = private_apt(sh, suites, scratch.path())?;
            install(sh.cmd("apt-get").args(&options).arg("update"))?;
        }
        let options = &options;
        let described = cmd!(sh, "apt-cache {options...} show {newest}").quiet().read()?;
        let depends = described.lines().find_map(|line| line.strip_prefix("Depends: "));
        let package = depends.and_then(|list| list.split(' ').next());
        let package = package.with_context(|| format!("{suites:?} has no {newest}"))?;
        install(cmd!(sh, "apt-get {options...} download {package}"))?;
        let partial = root.with_added_extension("partial");
        let files = paths::files_in(scratch.path(), &["deb"])?;
        install(cmd!(sh, "dpkg-deb --extract {files...} {partial}"))?;
        std::fs::rename(partial, root)?;
    }
    let modules = sh.read_dir(root.join("lib/modules"))?;
    let release =
        modules.first().and_then(|folder| folder.file_name()).context("it has no modules")?;
    Ok(release.to_string_lossy().into_owned())
}

/// Some libraries look for theirs in `$ORIGIN/../lib`, so all go straight into `lib`. A link under
/// the folder's old name keeps the packages' own links working.
fn make_lib_the_multiarch_folder(sh: &Shell, prefix: &Path) -> Result<()> {
    let lib = sh.create_dir(prefix.join("lib"))?;
    Ok(std::os::unix::fs::symlink(".", lib.join("x86_64-linux-gnu"))?)
}

fn extract(sh: &Shell, package: &Path, prefix: &Path) -> Result<()> {
    let script = "dpkg-deb --fsys-tarfile \"$1\" | tar -x -C \"$2\" --strip-components=2 \
        --keep-directory-symlink --no-same-owner --exclude=./usr/share/doc \
        --exclude='*gfx1[0-9][0-9][0-9]*' --exclude='*gfx9[0-9][a2]*' --exclude='*gfx803*' \
        --exclude='*rocblas*gfx908*'";
    Ok(cmd!(sh, "bash -o pipefail -c {script} bash {package} {prefix}").quiet().run()?)
}

pub fn unpack(sh: &Shell, prefix: &Path, packages: &Packages<'_>) -> Result<()> {
    let request = format!("{packages:?}\n");
    if sh.read_file(prefix.join(REQUEST)).is_ok_and(|earlier| earlier == request) {
        return Ok(());
    }
    let scratch = sh.create_temp_dir()?;
    download(sh, packages, scratch.path())?;
    sh.remove_path(prefix)?;
    make_lib_the_multiarch_folder(sh, prefix)?;
    let mut contents = String::new();
    for package in paths::files_in(scratch.path(), &["deb"])? {
        extract(sh, &package, prefix)?;
        let format = "${Package} ${Version}";
        contents += &cmd!(sh, "dpkg-deb --show --showformat {format} {package}").quiet().read()?;
        contents += "\n";
    }
    sh.write_file(prefix.join(CONTENTS), contents)?;
    Ok(sh.write_file(prefix.join(REQUEST), request)?)
}

/// The line for the first package in the prefix whose name begins so.
pub fn version_of(sh: &Shell, prefix: &Path, package: &str) -> Result<String> {
    let contents = sh.read_file(prefix.join(CONTENTS))?;
    let line = contents.lines().find(|line| line.starts_with(package));
    Ok(line.with_context(|| format!("{} has no {package}", prefix.display()))?.into())
}
