//! `rocprof-bpf diff`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
use rocprof_bpf_analysis::diff::{Diff, Gate};
use rocprof_bpf_render::{Detail, page, text};

use crate::{
    invoker::Invoker,
    output::{page::PageFlag, stdout::AnswerForm},
    recordings::Input,
    request::filter::FilterFlags,
    say,
};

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
    /// The .rpb file of the earlier run
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The .rpb file of the later run
    #[arg(value_name = "B")]
    after: PathBuf,
    /// Exit with 3 if anything is slower by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    fail_over: Option<f64>,
    #[command(flatten)]
    page: PageFlag,
    #[command(flatten)]
    form: AnswerForm,
    /// Give kernels their whole names
    #[arg(long)]
    whole_names: bool,
    #[command(flatten)]
    filters: FilterFlags,
}

fn judge(diff: &Diff, limit: f64) -> Result<ExitCode> {
    let percent = (limit * 1e6).round() / 1e4;
    match diff.gate(limit) {
        Gate::Passed => {}
        Gate::TooNoisy(totals) => say!("too noisy to judge at {percent}%: {}", totals.join(", ")),
        Gate::CannotJudge(why) => bail!(why),
        Gate::Slower(mut totals, names) => {
            totals.extend((names > 0).then(|| format!("{names} of the kernels, calls and ranges")));
            say!("slower by more than {percent}%: {}", totals.join(", "));
            return Ok(ExitCode::from(SLOWER));
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn run(arguments: &Arguments, invoker: &Invoker) -> Result<ExitCode> {
    arguments.page.check(&[&arguments.before, &arguments.after])?;
    let filter = arguments.filters.filter();
    let before = Input::open(&arguments.before, &filter)?;
    let after = Input::open(&arguments.after, &filter)?;
    let diff = Diff::of([before.profile()?, after.profile()?]);
    let detail = Detail { has_all_rows: true, has_whole_names: arguments.whole_names };
    arguments.form.print(&diff, |diff| text::diff(diff, detail))?;
    let title = format!("{} → {}", before.name(), after.name());
    arguments.page.write(invoker, || Ok(page::of_diff(&diff, &title, detail)))?;
    arguments.fail_over.map_or(Ok(ExitCode::SUCCESS), |limit| judge(&diff, limit))
}
