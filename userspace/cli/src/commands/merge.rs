//! `rocprof-bpf merge`

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use clap::{Arg, ArgMatches, Command, value_parser};
use rocprof_bpf_analysis::hosts::{
    Joiner, Window,
    alignment::{Alignment, Clock},
};
use rocprof_bpf_model::{Start, Time, recording::Writer};
use rocprof_bpf_views::{text::table, words::time};

use crate::{
    invoker::Invoker,
    output::{made, stdout},
    recordings,
    request::{UsageError, flags},
};

pub fn command() -> Command {
    let recordings = Arg::new(flags::RECORDING).value_name("REC").required(true).num_args(1..);
    Command::new("merge")
        .about("Join recordings from many hosts into one timeline; needs no root")
        .arg(
            recordings
                .value_parser(value_parser!(PathBuf))
                .help(".rpb files. The first one's clock is kept"),
        )
        .args(flags::output_arguments())
}

struct Input<'a> {
    path: &'a Path,
    start: Start,
    alignment: Alignment,
}

fn align<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Result<Vec<Input<'a>>> {
    let (mut inputs, mut first) = (Vec::<Input<'_>>::new(), None::<Clock>);
    for path in paths {
        let mut clock = Clock::default();
        recordings::each(path, |event| clock.observe(event))?;
        let start = clock.start().clone();
        ensure!(start.unix_nanoseconds != 0, "{} is empty: leave it out", path.display());
        if let Some(same) = inputs.iter().find(|it| it.start == start) {
            let (one, other) = (same.path.display(), path.display());
            return Err(UsageError(format!(
                "{one} and {other} are the same recording: give it once"
            ))
            .into());
        }
        let of_same_host = inputs.iter().find(|it| it.start.hostname == start.hostname);
        let alignment = match (of_same_host, &first) {
            (Some(input), _) => input.alignment,
            (None, Some(first)) => clock.align_to(first),
            (None, None) => Alignment { correction: 0, uncertainty: Some(0), collectives: 0 },
        };
        first.get_or_insert(clock);
        inputs.push(Input { path, start, alignment });
    }
    Ok(inputs)
}

fn describe(inputs: &[Input<'_>]) -> String {
    let row = |Input { path, start, alignment }: &Input<'_>| {
        let by = match alignment.collectives {
            _ if start.hostname == inputs[0].start.hostname => "reference".into(),
            0 => "wall clock".into(),
            count => format!("{count} collectives"),
        };
        let uncertainty =
            alignment.uncertainty.map_or("unknown".into(), |it| format!("± {}", time(it as f64)));
        [
            start.hostname.clone(),
            time(alignment.correction as f64),
            uncertainty,
            by,
            path.display().to_string(),
        ]
    };
    table(["HOST", "MOVED", "UNCERTAINTY", "BY", "RECORDING"], inputs.iter().map(row))
}

fn join(mut inputs: Vec<Input<'_>>, output: &File) -> Result<()> {
    let began =
        |it: &Input<'_>| it.start.unix_nanoseconds.saturating_add_signed(it.alignment.correction);
    let from = inputs.iter().map(began).min().unwrap_or(0);
    let domains = inputs.iter().flat_map(|it| it.start.domains.iter()).collect();
    let omits_chatty_calls = inputs.iter().any(|it| it.start.omits_chatty_calls);
    let start = Start {
        time: Time(from),
        unix_nanoseconds: from,
        domains,
        omits_chatty_calls,
        ..inputs[0].start.clone()
    };
    let (mut writer, window) =
        (Writer::new(output)?, Window { from: 0, to: u64::MAX, job: None, expects_all: false });
    let mut joiner = Joiner::new(start, window, true, |event| writer.write(event))?;
    inputs.sort_by_key(|it| (it.start.hostname.clone(), began(it)));
    for input in inputs {
        joiner.add(recordings::open(input.path)?, input.alignment)?;
    }
    joiner.finish()?;
    Ok(writer.flush()?)
}

pub fn run(matches: &ArgMatches, invoker: &Invoker) -> Result<ExitCode> {
    let inputs = align(matches.get_many(flags::RECORDING).into_iter().flatten())?;
    stdout::print(&describe(&inputs))?;
    if inputs.iter().any(|it| it.alignment.uncertainty.is_none()) {
        log::warn!(
            "no time service vouched for some clocks, and no collectives tie them: those hosts may be off by any amount"
        );
    }
    made::write(matches, invoker, "merged", |file| join(inputs, file))
}
