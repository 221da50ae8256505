//! The command line. Each module uses only those that are listed after it.
//!
//! - [`commands`]: one file for each thing that the program does.
//! - [`launch`]: running an application as its user, beside a collector that is root.
//! - [`installation`]: giving the shim to everything that a host starts.
//! - [`output`]: naming the files, writing them, and saying what was traced.
//! - [`request`]: what to collect and what to write. [`logging`]: the log.
//! - [`flags`]: the tracing flags, from the command line, job files and variables.
//! - [`embedded`]: the libraries that it carries. [`invoker`] and [`inheritance`]: who asked, and with what.
//! - [`recordings`], [`text_file`], [`privileges`], [`waiting`] and [`usage`]: small shared jobs.

mod commands;
mod embedded;
mod flags;
mod inheritance;
mod installation;
mod invoker;
mod launch;
mod logging;
mod output;
mod privileges;
mod recordings;
mod request;
mod text_file;
mod usage;
mod waiting;

use std::{os::unix::ffi::OsStrExt, process::ExitCode};

use clap::{
    Parser,
    error::{ContextKind, ErrorKind},
};
use rocprof_bpf_model::names::printable;

use commands::CommandLine;
use output::Interrupted;
use usage::UsageError;

const FAILED: u8 = 1;
const BAD_REQUEST: u8 = 2;

fn parse() -> CommandLine {
    CommandLine::try_parse().unwrap_or_else(|error| {
        let traces = std::env::args_os().nth(1).is_some_and(|word| word.as_bytes().starts_with(b"-"));
        let word = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        if error.kind() != ErrorKind::UnknownArgument || !traces || !word.starts_with('-') {
            error.exit();
        }
        let _ = error.print();
        say!(
            "If {} is a flag of rocprofv3, this release has never heard of it: leave it out, or upgrade.",
            printable(&word)
        );
        std::process::exit(BAD_REQUEST.into())
    })
}

/// The C library reserves 64 MiB of addresses for each thread's own heap. Under `ulimit -v` that
/// succeeds now and then, and leaves too little for anything else.
fn share_one_heap_under_a_limit() {
    if rocprof_bpf_limits::is_memory_limited() {
        // SAFETY: it only sets a number of the allocator's, and no other thread exists yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

fn main() -> ExitCode {
    share_one_heap_under_a_limit();
    logging::start();
    parse().run().unwrap_or_else(|error| {
        let lines: Vec<_> = format!("{error:#}").lines().map(printable).collect();
        say!("rocprof-bpf: {}", lines.join("\n"));
        ExitCode::from(match error.downcast_ref::<Interrupted>() {
            Some(interrupted) => interrupted.exit_status(),
            None if error.is::<UsageError>() => BAD_REQUEST,
            None => FAILED,
        })
    })
}
