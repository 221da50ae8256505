//! `rocprof-bpf install` and `uninstall`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use crate::{
    installation::{changes::Root, contents, oci_hook},
    say,
};

const UNCHANGED: &str = "nothing was changed";

pub fn commands() -> [Command; 3] {
    let root = Arg::new("root")
        .long("root")
        .value_name("DIR")
        .default_value("/")
        .value_parser(value_parser!(PathBuf));
    let dry_run = Arg::new("dry-run").long("dry-run").action(ArgAction::SetTrue);
    let flags = [
        root.help("Change the system under this folder"),
        dry_run.help("Only print what would change"),
    ];
    [
        Command::new("install")
            .about("Give the shim to every login shell, service and container")
            .args(&flags),
        Command::new("uninstall").about("Undo `install`, to the byte").args(&flags),
        Command::new(oci_hook::COMMAND).hide(true),
    ]
}

fn root(matches: &ArgMatches) -> Result<Root> {
    Root::new(matches.get_one::<PathBuf>("root").context("no root")?, matches.get_flag("dry-run"))
}

pub fn install(matches: &ArgMatches) -> Result<ExitCode> {
    let root = root(matches)?;
    root.install(&contents::all(&root)?)?;
    let next = "new logins and containers get the shim; services do once restarted after `systemctl daemon-reexec`";
    say!("{}", if root.is_dry_run { UNCHANGED } else { next });
    Ok(ExitCode::SUCCESS)
}

pub fn uninstall(matches: &ArgMatches) -> Result<ExitCode> {
    let root = root(matches)?;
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
