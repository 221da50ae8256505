//! `rocprof-bpf install` and `uninstall`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use crate::{
    installation::{changes::Root, contents},
    say,
};

const UNCHANGED: &str = "nothing was changed";

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Change the files under this folder, in place of those under /
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Only print what would change
    #[arg(long)]
    dry_run: bool,
}

pub fn install(arguments: &Arguments) -> Result<ExitCode> {
    let root = Root::new(&arguments.root, arguments.dry_run)?;
    root.install(&contents::all(&root)?)?;
    let next = "new logins and containers get the shim; services do once restarted after `systemctl daemon-reexec`";
    say!("{}", if root.is_dry_run { UNCHANGED } else { next });
    Ok(ExitCode::SUCCESS)
}

pub fn uninstall(arguments: &Arguments) -> Result<ExitCode> {
    let root = Root::new(&arguments.root, arguments.dry_run)?;
    say!(
        "{}",
        match root.uninstall()? {
            false => "nothing is installed",
            true if root.is_dry_run => UNCHANGED,
            true =>
                "run `systemctl daemon-reexec`; running processes keep the shim until they exit",
        }
    );
    Ok(ExitCode::SUCCESS)
}
