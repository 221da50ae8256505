//! Runs the programs that install things.

use std::{ffi::OsStr, process::Command};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell};

pub fn install(command: Cmd<'_>) -> Result<()> {
    let text = command.to_string();
    eprintln!("$ {text}");
    let status = Command::from(command).stdout(std::io::stderr()).status();
    let status = status.with_context(|| format!("cannot run {text}"))?;
    ensure!(status.success(), "{text} failed with {status}");
    Ok(())
}

/// `program`, through sudo unless this is root already.
pub fn as_root(sh: &Shell, program: impl AsRef<OsStr>) -> Cmd<'_> {
    if rustix::process::geteuid().is_root() {
        sh.cmd(program.as_ref())
    } else {
        sh.cmd("sudo").arg(program)
    }
}
