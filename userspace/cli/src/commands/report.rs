//! `rocprof-bpf report`

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use rocprof_bpf_analysis::report::Report;
use rocprof_bpf_export::{FileSet, Files, Format, Options, Recording, Survey, export};
use rocprof_bpf_model::names::printable;
use rocprof_bpf_render::{page, text};

use crate::{
    invoker::Invoker, output::stdout::AnswerForm, recordings::profile, say, usage::UsageError,
};

/// The trace of a longer recording would not fit in the page.
const MAX_EVENTS_CARRIED: u64 = 250_000;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// An .rpb file, as `-f rpb` writes
    #[arg(value_name = "REC")]
    recording: PathBuf,
    /// Also write a page with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    form: AnswerForm,
}

fn packed_trace(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    let recording = Recording::unwatched(&file);
    let options = Options { formats: vec![Format::Perfetto], ..Options::default() };
    let survey = Survey::of(recording, options.kernel_names)?;
    let folder = tempfile::tempdir()?;
    let set = [FileSet {
        prefix: folder.path().join("page"),
        processes: survey.processes.keys().copied().collect(),
    }];
    let files = Files::new(None, true);
    export(recording, &survey, &options, &set, &files)?;
    files.commit()?;
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    io::copy(&mut File::open(set[0].path("results.pftrace"))?, &mut packed)?;
    Ok(packed.finish()?)
}

fn is_a_recording(html: &Path, recording: &Path) -> bool {
    let is_same_file = html
        .canonicalize()
        .is_ok_and(|html| recording.canonicalize().is_ok_and(|other| other == html));
    is_same_file || html.extension().is_some_and(|extension| extension == "rpb")
}

pub fn run(
    Arguments { recording: path, html, form }: &Arguments,
    invoker: &Invoker,
) -> Result<ExitCode> {
    if html.as_ref().is_some_and(|html| is_a_recording(html, path)) {
        return Err(UsageError(
            "--html would replace a recording: name a page, such as report.html".into(),
        )
        .into());
    }
    let report = Report::of(profile(path)?);
    form.print(&report, text::report)?;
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
        let files = Files::new(invoker.through_sudo, true);
        files
            .create(html)?
            .write_all(page.as_bytes())
            .with_context(|| format!("cannot write {name}"))?;
        files.commit()?;
        say!("wrote {name}");
    }
    Ok(ExitCode::SUCCESS)
}
