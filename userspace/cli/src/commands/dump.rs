//! `rocprof-bpf dump`

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, Command};
use rocprof_bpf_agent::flight;

use super::agent::{config_argument, state_argument};
use crate::{
    invoker::Invoker,
    output::made,
    request::{self, flags, window},
};

pub fn command() -> Command {
    Command::new("dump")
        .about("Write out what the agent's flight recorder holds")
        .args(window::arguments("60s"))
        .args([state_argument(), config_argument()])
        .args(flags::output_arguments())
}

pub fn run(matches: &ArgMatches, invoker: &Invoker) -> Result<ExitCode> {
    let state_dir = match matches.get_one("state-dir").cloned() {
        Some(given) => given,
        None => request::agent::file(matches)?.state_dir,
    };
    let request = window::chosen(matches)?;
    let name = jiff::Timestamp::from_nanosecond(request.to.into())?.strftime("dump-%Y%m%dT%H%M%SZ");
    made::write(matches, invoker, &name.to_string(), |file| {
        flight::fetch(&state_dir, &request, file)
    })
}
