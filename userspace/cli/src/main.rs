//! The command line.
//!
//! - [`request`]: flags, variables and job files become a `Request`.
//! - [`commands`]: one file for each thing that the program does.
//! - [`recordings`]: reading those that a command is given.
//! - [`launch`]: running an application as its user, beside a collector that is root.
//! - [`installation`]: giving the shim to everything that a host starts.
//! - [`output`]: naming the files, writing them, and saying what was traced.
//! - [`invoker`], [`embedded`] and [`logging`]: who asked, the libraries carried, and the log.
//! - [`privileges`]: what the agent keeps of root's powers.

mod commands;
mod embedded;
mod installation;
mod invoker;
mod launch;
mod logging;
mod output;
mod privileges;
mod recordings;
mod request;

use std::process::ExitCode;

use anyhow::Result;
use clap::ArgMatches;
use rocprof_bpf_collector::code::helper;
use rocprof_bpf_export::inspect::helper as decoding;
use rocprof_bpf_model::names::printable;

use installation::oci_hook;
use invoker::Invoker;
use request::{UsageError, flags};

fn run(matches: &ArgMatches) -> Result<ExitCode> {
    let invoker = Invoker::find();
    match matches.subcommand() {
        Some(("convert", matches)) => commands::convert::run(matches, &invoker),
        Some(("top", matches)) => commands::top::run(matches, &invoker),
        Some(("report", matches)) => commands::report::run(matches, &invoker),
        Some(("hang", matches)) => commands::hang::run(matches),
        Some(("diff", matches)) => commands::diff::run(matches),
        Some(("agent", matches)) => commands::agent::run(matches, &invoker),
        Some(("dump", matches)) => commands::dump::run(matches, &invoker),
        Some(("fleet", matches)) => commands::fleet::run(matches, &invoker),
        Some(("merge", matches)) => commands::merge::run(matches, &invoker),
        Some(("doctor", matches)) => Ok(commands::doctor::run(matches, invoker)),
        Some((commands::self_test::COMMAND, matches)) => commands::self_test::exercise(matches),
        Some((commands::manual::COMMAND, matches)) => commands::manual::run(matches),
        Some(("shim-env", _)) => commands::shim_env::run(&invoker),
        Some((launch::helper::COMMAND, matches)) => launch::helper::serve(matches),
        Some((helper::COMMAND, _)) => Ok(helper::serve().map(|()| ExitCode::SUCCESS)?),
        Some((decoding::COMMAND, _)) => Ok(decoding::serve().map(|()| ExitCode::SUCCESS)?),
        Some(("install", matches)) => commands::install::install(matches),
        Some(("uninstall", matches)) => commands::install::uninstall(matches),
        Some((oci_hook::COMMAND, _)) => Ok(oci_hook::run().map(|()| ExitCode::SUCCESS)?),
        _ => commands::trace::run(matches, invoker),
    }
}

fn main() -> ExitCode {
    logging::start();
    run(&flags::command().get_matches()).unwrap_or_else(|error| {
        let lines: Vec<_> = format!("{error:#}").lines().map(printable).collect();
        say!("rocprof-bpf: {}", lines.join("\n"));
        ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
    })
}
