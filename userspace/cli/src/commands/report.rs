//! `rocprof-bpf report`

use std::{fs::File, io, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use rayon::prelude::*;
use rocprof_bpf_analysis::report::{self, Folder, Report, ranks::Ranks};
use rocprof_bpf_render::{page, text};

use crate::{
    invoker::Invoker,
    output::{
        page::PageFlag,
        scratch::Scratch,
        stdout::{AnswerForm, DetailFlags},
    },
    recordings::{self, Input, InputFlags},
};

/// The trace of a longer recording would not fit in the page.
const MAX_EVENTS_CARRIED: u64 = 250_000;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// An .rpb file, a trace of PyTorch's profiler or of rocprofv3, or a folder with one for each rank or host
    #[arg(value_name = "REC")]
    recording: PathBuf,
    #[command(flatten)]
    page: PageFlag,
    #[command(flatten)]
    form: AnswerForm,
    #[command(flatten)]
    detail: DetailFlags,
    #[command(flatten)]
    input: InputFlags,
}

fn packed_trace(input: &Input<'_>) -> Result<Vec<u8>> {
    let trace = Scratch::perfetto(input)?;
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    io::copy(&mut File::open(&trace.path)?, &mut packed)?;
    Ok(packed.finish()?)
}

/// Compares the ranks of all the recordings. The rest of the report is of the latest rank's.
fn of_folder<'a>(paths: &'a [PathBuf], flags: &InputFlags) -> Result<(Report, Input<'a>)> {
    let members_in = |(source, path): (usize, &PathBuf)| {
        let members = report::members(Input::open(path, flags)?.profile()?);
        Ok(Vec::from_iter(members.into_iter().map(|member| member.found_in(source))))
    };
    // Each thread has one share, or a thread that waited within a recording would begin ever more.
    let numbered = Vec::from_iter(paths.iter().enumerate());
    let shares = numbered.par_chunks(paths.len().div_ceil(rayon::current_num_threads()));
    let members =
        shares.map(|share| share.iter().copied().map(members_in).collect::<Result<Vec<_>>>());
    let ranks =
        Ranks::of(members.collect::<Result<Vec<_>>>()?.into_iter().flatten().flatten().collect());
    let latest = ranks.jobs.iter().find_map(|job| job.late.first());
    let input = Input::open(&paths[latest.map_or(0, |rank| rank.source)], flags)?;
    let folder = Some(Folder { recordings: paths.len(), shown: input.path.display().to_string() });
    Ok((Report { ranks, folder, ..Report::of(input.profile()?) }, input))
}

pub fn run(arguments: &Arguments, invoker: &Invoker) -> Result<ExitCode> {
    arguments.page.check(&[&arguments.recording])?;
    let in_folder = recordings::in_folder(&arguments.recording)?;
    let (report, input) = if in_folder.is_empty() {
        let input = Input::open(&arguments.recording, &arguments.input)?;
        (Report::of(input.profile()?), input)
    } else {
        of_folder(&in_folder, &arguments.input)?
    };
    let detail = arguments.detail.detail();
    arguments.form.print(&report, |report| text::report(report, detail))?;
    arguments.page.write(invoker, || {
        let trace = (report.events <= MAX_EVENTS_CARRIED).then(|| packed_trace(&input));
        let trace = trace.transpose().context("cannot make the page's trace")?;
        Ok(page::write(&report, &input.name(), trace.as_deref(), detail))
    })?;
    Ok(ExitCode::SUCCESS)
}
