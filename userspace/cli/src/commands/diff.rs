//! `rocprof-bpf diff`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use rocprof_bpf_analysis::diff::{Diff, Verdict};
use rocprof_bpf_render::text;

use crate::{output::stdout::AnswerForm, recordings::profile, say};

const SLOWER: u8 = 3;

fn share(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    percent
        .filter(|it| *it >= 0.0)
        .map(|percent| percent / 100.0)
        .ok_or("give a percentage, such as 5%")
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// An .rpb file, as `-f rpb` writes
    #[arg(value_name = "A")]
    before: PathBuf,
    /// Another, of a later run
    #[arg(value_name = "B")]
    after: PathBuf,
    /// Exit with 3 if anything is slower by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    fail_over: Option<f64>,
    #[command(flatten)]
    form: AnswerForm,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let diff = Diff::of([&profile(&arguments.before)?, &profile(&arguments.after)?]);
    arguments.form.print(&diff, text::diff)?;
    let Some(limit) = arguments.fail_over else { return Ok(ExitCode::SUCCESS) };
    // A gate that has nothing to look at must not pass.
    ensure!(
        diff.compared > 0,
        "nothing occurs five times in both recordings: trace the same work, for longer"
    );
    match diff
        .changes
        .iter()
        .filter(|change| change.verdict == Verdict::Slower && change.change > limit)
        .count()
    {
        0 => Ok(ExitCode::SUCCESS),
        count => {
            say!("{count} slower by more than {}%", (limit * 1e6).round() / 1e4);
            Ok(ExitCode::from(SLOWER))
        }
    }
}
