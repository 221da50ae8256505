//! `rocprof-bpf diff`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Arg, ArgMatches, Command};
use rocprof_bpf_analysis::diff::{Diff, Verdict};
use rocprof_bpf_views::text;

use super::report::profile;
use crate::{output::stdout, recordings, say};

const SLOWER: u8 = 3;

fn share(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').and_then(|it| it.trim().parse::<f64>().ok());
    percent.filter(|it| *it >= 0.0).map(|it| it / 100.0).ok_or("give a percentage, such as 5%")
}

pub fn command() -> Command {
    let limit = Arg::new("fail-over").long("fail-over").value_name("PERCENT").value_parser(share);
    Command::new("diff")
        .about("Say what became slower or faster between two recordings; needs no root")
        .args([
            recordings::argument("before", "A"),
            recordings::argument("after", "B"),
            limit.help("Exit with 3 if anything is slower by more than this, such as 5%"),
            stdout::json_flag(),
        ])
}

pub fn run(matches: &ArgMatches) -> Result<ExitCode> {
    let [before, after] = ["before", "after"].map(|it| profile(recordings::given(matches, it)?));
    let diff = Diff::of([&before?, &after?]);
    stdout::answer(matches, &diff, text::diff)?;
    let Some(limit) = matches.get_one::<f64>("fail-over") else { return Ok(ExitCode::SUCCESS) };
    // A gate that has nothing to look at must not pass.
    ensure!(
        diff.compared > 0,
        "nothing occurs five times in both recordings: trace the same work, for longer"
    );
    match diff
        .changes
        .iter()
        .filter(|it| it.verdict == Verdict::Slower && it.change > *limit)
        .count()
    {
        0 => Ok(ExitCode::SUCCESS),
        count => {
            say!("{count} slower by more than {}%", (limit * 1e6).round() / 1e4);
            Ok(ExitCode::from(SLOWER))
        }
    }
}
