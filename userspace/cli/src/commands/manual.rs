//! Writes the man pages and shell completions, for packages.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;

use crate::request::flags;

pub const COMMAND: &str = "__manual";

pub fn command() -> Command {
    Command::new(COMMAND)
        .hide(true)
        .arg(Arg::new("share").required(true).value_parser(value_parser!(PathBuf)))
}

pub fn run(matches: &ArgMatches) -> Result<ExitCode> {
    let share: &PathBuf = matches.get_one("share").context("no folder")?;
    let folder = |name| std::fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(flags::public_command(), folder("man/man1")?)?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "rocprof-bpf"),
        (Shell::Zsh, "zsh/vendor-completions", "_rocprof-bpf"),
        (Shell::Fish, "fish/vendor_completions.d", "rocprof-bpf.fish"),
    ] {
        let mut file = std::fs::File::create(folder(place)?.join(name))?;
        clap_complete::generate(shell, &mut flags::public_command(), "rocprof-bpf", &mut file);
    }
    Ok(ExitCode::SUCCESS)
}
