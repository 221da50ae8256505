//! `rocprof-bpf merge`

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use rocprof_bpf_analysis::{
    collectives::{Participant, Participants, clocks},
    hosts::{Alignment, Joiner, Window},
};
use rocprof_bpf_model::{Event, Inspection, Start, Time, recording::Writer};
use rocprof_bpf_render::{text::table, words::time};
use rocprof_bpf_view::View;

use crate::{
    flags::OutputFlags,
    invoker::Invoker,
    output::{made, stdout},
    recordings,
    usage::UsageError,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// .rpb files, or any traces that `report` takes. The first one's clock is kept
    #[arg(value_name = "REC", required = true)]
    recordings: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputFlags,
}

struct Input<'a> {
    path: &'a Path,
    recording: recordings::Input<'a>,
    start: Start,
    inspection: Option<Inspection>,
    /// Counts hosts from 0.
    host: usize,
    alignment: Alignment,
}

/// A bound on the error of a host's wall clock, and its processes' collectives.
type Clock = (Option<u64>, Vec<Participant>);

fn read(path: &Path) -> Result<(Input<'_>, Clock)> {
    let recording = recordings::Input::whole(path)?;
    let mut view = View::default();
    let mut participants = Participants::default();
    let mut inspection = None;
    recording.each(|event| {
        view.observe(event);
        participants.observe(event, &view.entry(event), &view);
        if let Event::Inspection(own) = event {
            inspection = Some(own.clone());
        }
    })?;
    let start = view.definitions().start.clone();
    ensure!(
        recording.is_imported || start.unix_nanoseconds != 0,
        "{} is empty: leave it out",
        path.display()
    );
    let clock = (participants.max_error, participants.take(view.definitions()));
    Ok((
        Input { path, recording, start, inspection, host: 0, alignment: Alignment::default() },
        clock,
    ))
}

fn align(paths: &[PathBuf]) -> Result<Vec<Input<'_>>> {
    let mut inputs = Vec::<Input<'_>>::new();
    let mut hosts = Vec::<Clock>::new();
    for path in paths {
        let (input, (max_error, participants)) = read(path)?;
        if let Some(same) = inputs.iter().find(|other| other.start == input.start) {
            let one = same.path.display();
            let other = path.display();
            return Err(UsageError(format!(
                "{one} and {other} are the same recording: give it once"
            ))
            .into());
        }
        let of_same_host =
            inputs.iter().find(|other| other.start.is_of_host(&input.start.hostname));
        let host = of_same_host.map_or(hosts.len(), |other| other.host);
        if host == hosts.len() {
            hosts.push((max_error, Vec::new()));
        }
        hosts[host].1.extend(participants);
        inputs.push(Input { host, ..input });
    }
    let alignments = clocks::of_hosts(hosts);
    inputs.iter_mut().for_each(|input| input.alignment = alignments[input.host].clone());
    Ok(inputs)
}

fn describe(inputs: &[Input<'_>]) -> String {
    let row = |Input { path, start, host, alignment, .. }: &Input<'_>| {
        let by = match alignment.collectives {
            _ if *host == 0 => "reference".into(),
            0 => "wall clock".into(),
            count => format!("{count} collectives"),
        };
        let uncertainty = alignment
            .uncertainty
            .map_or("unknown".into(), |nanoseconds| format!("± {}", time(nanoseconds as f64)));
        [
            start.hostname.clone(),
            time(alignment.correction_at(start.unix_nanoseconds) as f64),
            uncertainty,
            by,
            path.display().to_string(),
        ]
    };
    table(["HOST", "MOVED", "UNCERTAINTY", "BY", "RECORDING"], inputs.iter().map(row))
}

fn join(mut inputs: Vec<Input<'_>>, output: &File) -> Result<()> {
    let began = |it: &Input<'_>| it.alignment.corrected(it.start.unix_nanoseconds);
    let from = inputs.iter().map(began).min().unwrap_or(0);
    let domains = inputs.iter().flat_map(|input| input.start.domains.iter()).collect();
    let omits_chatty_calls = inputs.iter().any(|input| input.start.omits_chatty_calls);
    let start = Start {
        time: Time(from),
        unix_nanoseconds: from,
        domains,
        omits_chatty_calls,
        follows_cpu: inputs.iter().any(|input| input.start.follows_cpu),
        ..inputs[0].start.clone()
    };
    let mut writer = Writer::new(output)?;
    let window = Window { from: 0, to: u64::MAX, job: None, expects_all: false };
    let mut joiner = Joiner::new(start, window, true, |event| writer.write(event))?;
    joiner.expect_inspections(inputs.iter().filter_map(|input| input.inspection.as_ref()))?;
    inputs.sort_by_key(|input| (input.start.hostname.clone(), began(input)));
    for input in inputs {
        joiner.add(input.recording.reader()?, input.alignment)?;
    }
    joiner.finish()?;
    Ok(writer.flush()?)
}

pub fn run(arguments: &Arguments, invoker: &Invoker) -> Result<ExitCode> {
    let inputs = align(&arguments.recordings)?;
    stdout::print(&describe(&inputs))?;
    if inputs.iter().any(|input| input.alignment.uncertainty.is_none()) {
        log::warn!(
            "no time service vouched for some clocks, and no collectives tie them: those hosts may be off by any amount"
        );
    }
    made::write(arguments.output.settings()?, invoker, "merged", |file| join(inputs, file))
}
