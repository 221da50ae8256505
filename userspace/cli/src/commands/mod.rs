//! One file for each thing that the program does, with its arguments.

mod agent;
mod attach;
mod convert;
mod crash;
mod diff;
mod doctor;
mod dump;
mod fleet;
mod hang;
mod install;
mod list_counters;
mod manual;
mod merge;
mod open;
mod query;
mod report;
mod self_test;
mod shim_env;
mod top;
mod trace;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{ArgAction, Command, CommandFactory, Parser, Subcommand};
use rocprof_bpf_collector::code::helper as naming;
use rocprof_bpf_inspect::decoding::helper as decoding;
use rocprof_bpf_model::command_lines;
use rocprof_bpf_symbols::{files, source_lines::SourceLines};

use crate::{installation::oci_hook, invoker::Invoker, launch};

const USAGE: &str = "sudo rocprof-bpf --all-processes [--duration 10s] [OPTIONS]
       sudo rocprof-bpf --pid PID [OPTIONS]
       rocprof-bpf [OPTIONS] -- APP [ARGS]...
       rocprof-bpf COMMAND";

#[derive(Parser)]
#[command(name = "rocprof-bpf", version, about, override_usage = USAGE, disable_version_flag = true)]
#[command(args_override_self = true, args_conflicts_with_subcommands = true)]
pub struct CommandLine<C: Subcommand = AnyCommand> {
    /// Print the version
    #[arg(short = 'v', short_alias = 'V', long, action = ArgAction::Version)]
    version: (),
    /// Record and show whole command lines, which may hold secrets
    #[arg(long, global = true)]
    whole_command_lines: bool,
    #[command(flatten)]
    trace: trace::Arguments,
    #[command(subcommand)]
    command: Option<C>,
}

#[derive(Subcommand)]
pub enum AnyCommand {
    #[command(flatten)]
    Public(Box<Public>),
    #[command(flatten)]
    Internal(Internal),
}

#[derive(Subcommand)]
pub enum Public {
    /// Write a recording in other formats; needs no root
    Convert(convert::Arguments),
    /// Show live what each GPU, container and process is doing
    Top(top::Arguments),
    /// Say where a recording's time went, and what is wrong; needs no root
    Report(report::Arguments),
    /// Say where stuck jobs are stuck
    Hang(hang::Arguments),
    /// Say how a job died: which kernel faulted, and on whose memory; needs no root
    Crash(crash::Arguments),
    /// Say what became slower or faster between two recordings; needs no root
    Diff(diff::Arguments),
    /// Ask a recording anything, in SQL; needs no root
    Query(query::Arguments),
    /// Show a recording in Perfetto; needs no root
    Open(open::Arguments),
    /// Run all day: flight recorder, metrics, OTLP and ClickHouse
    Agent(agent::Arguments),
    /// Write out what the agent's flight recorder holds
    Dump(dump::Arguments),
    /// Ask ClickHouse about all hosts; needs no root
    Fleet(fleet::Arguments),
    /// Join recordings from many hosts into one timeline; needs no root
    Merge(merge::Arguments),
    /// Check the kernel, privileges and shim, and say which process maps which ROCm
    Doctor(doctor::Arguments),
    /// Print the KEY=VALUE lines that give any process GPU times
    ShimEnv,
    /// Give the shim to every login shell, service and container
    Install(install::Arguments),
    /// Undo `install`, and restore every file that it changed
    Uninstall(install::Arguments),
    // Installed hooks name it, so it is promised as the others are.
    #[command(name = oci_hook::COMMAND, hide = true)]
    OciHook,
}

// Only this program and its packaging use these. Shell completions would list even a hidden one.
#[derive(Subcommand)]
pub enum Internal {
    #[command(name = launch::helper::COMMAND, hide = true)]
    Collect { socket: String },
    #[command(name = launch::witness::COMMAND, hide = true)]
    Witness { _words: Vec<OsString> },
    #[command(name = self_test::COMMAND, hide = true)]
    Exercise { hip: PathBuf },
    #[command(name = "__manual", hide = true)]
    Manual { share: PathBuf },
    #[command(name = naming::COMMAND, hide = true)]
    Name,
    #[command(name = decoding::COMMAND, hide = true)]
    Decode,
}

fn public_command() -> Command {
    CommandLine::<Public>::command()
}

impl Public {
    fn run(self, invoker: Invoker) -> Result<ExitCode> {
        match self {
            Self::Convert(arguments) => convert::run(&arguments, &invoker),
            Self::Top(arguments) => top::run(&arguments, &invoker),
            Self::Report(arguments) => report::run(&arguments, &invoker),
            Self::Hang(arguments) => hang::run(&arguments),
            Self::Crash(arguments) => crash::run(&arguments),
            Self::Diff(arguments) => diff::run(&arguments, &invoker),
            Self::Query(arguments) => query::run(&arguments),
            Self::Open(arguments) => open::run(&arguments, &invoker),
            Self::Agent(arguments) => agent::run(&arguments, &invoker),
            Self::Dump(arguments) => dump::run(&arguments, &invoker),
            Self::Fleet(arguments) => fleet::run(&arguments, &invoker),
            Self::Merge(arguments) => merge::run(&arguments, &invoker),
            Self::Doctor(arguments) => Ok(doctor::run(&arguments, invoker)),
            Self::ShimEnv => shim_env::run(&invoker),
            Self::Install(arguments) => install::install(&arguments),
            Self::Uninstall(arguments) => install::uninstall(&arguments),
            Self::OciHook => Ok(oci_hook::run().map(|()| ExitCode::SUCCESS)?),
        }
    }
}

impl Internal {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Collect { socket } => return launch::helper::serve(&socket),
            Self::Witness { .. } => return Ok(launch::witness::serve()?),
            Self::Exercise { hip } => return self_test::exercise(&hip),
            Self::Manual { share } => manual::write(public_command, &share)?,
            Self::Name => naming::serve()?,
            Self::Decode => {
                let lines = SourceLines::default();
                decoding::serve(Box::new(move |code, address| {
                    lines.at(&files::path_of(code), address).into_iter().next()
                }))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl CommandLine {
    pub fn run(self) -> Result<ExitCode> {
        if self.whole_command_lines {
            command_lines::want_whole();
        }
        match self.command {
            None => trace::run(&self.trace, Invoker::find()),
            Some(AnyCommand::Public(command)) => command.run(Invoker::find()),
            Some(AnyCommand::Internal(command)) => command.run(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::table::all;

    #[test]
    fn the_table_makes_a_valid_command() {
        <CommandLine>::command().debug_assert();
    }

    fn spellings(command: &Command) -> Vec<String> {
        let mut all = vec![String::new()];
        for argument in command.get_arguments() {
            let long = argument
                .get_long()
                .into_iter()
                .chain(argument.get_all_aliases().into_iter().flatten());
            all.extend(
                long.map(|name| format!(" --{name}"))
                    .chain(argument.get_short().map(|letter| format!(" -{letter}"))),
            );
            all.extend(argument.get_env().map(|variable| format!(" ${}", variable.display())));
        }
        all.extend(
            command.get_subcommands().flat_map(spellings).map(|spelling| format!(" {spelling}")),
        );
        all.into_iter().map(|rest| format!("{}{rest}", command.get_name())).collect()
    }

    #[test]
    fn no_command_flag_or_variable_of_a_release_is_gone() {
        let variables =
            all().filter_map(|(flag, _)| Some(format!("rocprof-bpf ${}", flag.variable()?)));
        testbed::promises::keep("flags", spellings(&public_command()).into_iter().chain(variables));
    }

    #[test]
    fn the_manual_lists_every_flag() {
        let manual = concat!(
            include_str!("../../../../docs/rocprofv3.md"),
            include_str!("../../../../docs/containers.md"),
            include_str!("../../../../docs/crashes.md"),
            include_str!("../../../../docs/kernels.md"),
            include_str!("../../../../docs/pytorch.md"),
            include_str!("../../../../docs/tracing.md")
        );
        for (flag, _) in all() {
            for name in flag
                .long_names()
                .map(|name| format!("`--{name}"))
                .chain(flag.variable().map(String::from))
            {
                assert!(manual.contains(&name), "{name} is not in the docs");
            }
        }
    }
}
