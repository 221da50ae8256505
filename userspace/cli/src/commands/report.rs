//! `rocprof-bpf report`

use std::{
    fs::File,
    io::{self, BufReader, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{Arg, ArgMatches, Command, value_parser};
use flate2::{Compression, write::GzEncoder};
use rocprof_bpf_analysis::{Profile, report::Report};
use rocprof_bpf_export::{FileSet, Files, Format, Options, Survey, export};
use rocprof_bpf_model::names::printable;
use rocprof_bpf_views::{page, text};

use crate::{
    invoker::Invoker,
    output::stdout,
    recordings,
    request::{UsageError, flags},
    say,
};

/// The trace of a longer recording would not fit in the page.
const MAX_EVENTS_CARRIED: u64 = 250_000;

pub fn command() -> Command {
    let html =
        Arg::new("html").long("html").value_name("FILE").value_parser(value_parser!(PathBuf));
    Command::new("report")
        .about("Say where a recording's time went, and what is wrong; needs no root")
        .args([
            recordings::argument(flags::RECORDING, "REC"),
            html.help("Also write a page with plots"),
            stdout::json_flag(),
        ])
}

pub fn profile(path: &Path) -> Result<Profile> {
    let mut profile = Profile::default();
    recordings::each(path, |event| profile.observe(event)).map(|()| profile)
}

fn packed_trace(path: &Path) -> Result<Vec<u8>> {
    let (folder, survey) = (tempfile::tempdir()?, Survey::of(BufReader::new(File::open(path)?))?);
    let set = [FileSet {
        prefix: folder.path().join("page"),
        processes: survey.processes.keys().copied().collect(),
    }];
    let options = Options { formats: vec![Format::Perfetto], ..Options::default() };
    export(&File::open(path)?, &survey, &options, &set, &Files::new(None, true))?;
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    io::copy(&mut File::open(set[0].path("results.pftrace"))?, &mut packed)?;
    Ok(packed.finish()?)
}

pub fn run(matches: &ArgMatches, invoker: &Invoker) -> Result<ExitCode> {
    let (path, html) =
        (recordings::given(matches, flags::RECORDING)?, matches.get_one::<PathBuf>("html"));
    if html.is_some_and(|it| {
        it.extension().is_some_and(|it| it == "rpb")
            || it.canonicalize().ok() == path.canonicalize().ok().or(Some(PathBuf::new()))
    }) {
        return Err(UsageError(
            "--html would replace a recording: name a page, such as report.html".into(),
        )
        .into());
    }
    let report = Report::of(profile(path)?);
    stdout::answer(matches, &report, text::report)?;
    if let Some(html) = html {
        let trace = (report.events <= MAX_EVENTS_CARRIED)
            .then(|| packed_trace(path))
            .transpose()
            .context("cannot make the page's trace")?;
        let page = page::write(
            &report,
            &path.file_name().unwrap_or_default().to_string_lossy(),
            trace.as_deref(),
        );
        let name = printable(&html.to_string_lossy());
        Files::new(invoker.through_sudo, true)
            .create(html)?
            .write_all(page.as_bytes())
            .with_context(|| format!("cannot write {name}"))?;
        say!("wrote {name}");
    }
    Ok(ExitCode::SUCCESS)
}
