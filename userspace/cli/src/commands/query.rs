//! `rocprof-bpf query`

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode};

use anyhow::{Result, anyhow};
use rocprof_bpf_analysis::{
    collectives::{self, Participant},
    report::{self, IdleRow},
};
use rocprof_bpf_export::{
    Survey, Table,
    query::{Answer, Query, QueryError, Value},
};
use rocprof_bpf_model::{
    Start,
    names::{self, printable},
    recording::Recording,
};
use rocprof_bpf_render::{text, words::shortened};
use rocprof_bpf_view::{Interval, short_names};
use serde::{Serialize, Serializer};

use crate::{
    output::{stdout, table},
    recordings::{Input, InputFlags},
    usage::UsageError,
};

const MAX_CELL_CHARACTERS: usize = 120;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// An .rpb file, a trace of PyTorch's profiler or of rocprofv3, or a folder of those traces
    #[arg(value_name = "REC")]
    recording: PathBuf,
    /// One statement for SQLite, such as 'SELECT * FROM top_kernels'
    #[arg(value_name = "SQL")]
    sql: String,
    /// Answer in CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Answer in JSON
    #[arg(long)]
    json: bool,
    /// Shorten no name or other text in the table
    #[arg(long)]
    whole_names: bool,
    #[command(flatten)]
    input: InputFlags,
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Integer(number) => number.to_string(),
        Value::Real(number) => number.to_string(),
        Value::Text(text) => text.clone(),
        Value::Blob(bytes) => bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
    }
}

fn as_table(answer: &Answer, survey: &Survey, has_whole_names: bool) -> String {
    let kernels = survey.definitions().kernels.values();
    let kernels: Vec<_> = kernels.map(|kernel| names::demangled(&kernel.symbol)).collect();
    let short: BTreeMap<_, _> = short_names(kernels.iter().map(String::as_str));
    let cell = |value: &Value| match value {
        Value::Real(number) => format!("{number:.3}"),
        Value::Text(text) if !has_whole_names => {
            shortened(short.get(&text[..]).unwrap_or(text), MAX_CELL_CHARACTERS)
        }
        _ => printable(&plain(value)),
    };
    let headings = answer.columns.iter().map(|column| printable(column)).collect();
    let rows = answer.rows.iter().map(|row| row.iter().map(cell).collect());
    let is_text =
        |column: usize| answer.rows.iter().any(|row| matches!(row[column], Value::Text(_)));
    let texts: Vec<_> = (0..answer.columns.len()).map(is_text).collect();
    text::aligned(&Vec::from_iter([headings].into_iter().chain(rows)), |column| texts[column])
}

fn as_csv(answer: &Answer) -> Result<String> {
    let mut bytes = Vec::new();
    let mut csv = Table::new(&mut bytes, answer.columns.iter().map(String::as_str))?;
    for row in &answer.rows {
        for value in row {
            match value {
                // It is printed, so it may reach a terminal as well as a spreadsheet.
                Value::Text(text) => csv.text(&printable(text))?,
                _ => csv.number(&plain(value))?,
            };
        }
        csv.end_row()?;
    }
    csv.finish()?;
    Ok(String::from_utf8(bytes)?)
}

/// An object that keeps the order of the columns.
struct Row<'a>(&'a [String], &'a [Value]);

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(self.1.iter().map(|value| match value {
            Value::Null => serde_json::Value::Null,
            Value::Integer(number) => (*number).into(),
            Value::Real(number) => (*number).into(),
            Value::Text(_) | Value::Blob(_) => plain(value).into(),
        })))
    }
}

fn cells_of(participant: &Participant, row: &collectives::Row, start: &Start) -> [Value; 18] {
    let whole = |number: Option<u64>| Value::from(number.map(|number| number as i64));
    let length = row.ran.map(Interval::length);
    [
        participant.process.pid.host.into(),
        participant.rank().into(),
        whole(Some(row.communicator)),
        whole(Some(row.sequence)),
        row.operation.name().to_owned().into(),
        whole(row.bytes),
        row.ranks.into(),
        whole(Some(row.ranks_seen as u64)),
        row.peer.into(),
        whole(row.ran.map(|ran| start.time_at(ran.start).0)),
        whole(row.ran.map(|ran| start.time_at(ran.end).0)),
        whole(length.filter(|_| !row.is_on_host)),
        whole(length.filter(|_| row.is_on_host)),
        whole(row.waiting_ns),
        whole(row.transfer_ns()),
        row.last_rank.into(),
        row.algorithm_bandwidth().into(),
        row.bus_bandwidth().into(),
    ]
}

fn idle_cells(row: IdleRow) -> [Value; 8] {
    let place = row.place.as_ref();
    [
        row.pid.into(),
        row.gpu.into(),
        row.cause.into(),
        (row.nanoseconds as i64).into(),
        place.map(|frame| frame.function.clone()).into(),
        place.map(|frame| frame.file.clone()).into(),
        place.and_then(|frame| frame.line).into(),
        row.other.into(),
    ]
}

fn answer(sql: &str, input: &Input<'_>) -> Result<(Answer, Survey)> {
    let input = input.filtered()?;
    let file = input.file()?;
    let recording = Recording::new(&file);
    let mut query = Query::plan(sql, recording)?;
    if query.needs_collectives() {
        let start = query.start().clone();
        let add = |participant: &Participant, row| {
            query.add_collective(cells_of(participant, &row, &start))
        };
        collectives::each_row(input.profile()?.take_participants(), add)?;
    }
    if query.needs_steps() {
        for (process, loops) in input.profile()?.into_loops() {
            loops.iter().try_for_each(|one| query.add_steps(process.pid.host, one))?;
        }
    }
    if query.needs_idle_time() {
        for row in report::idle_rows(input.profile()?) {
            query.add_idle_time(idle_cells(row))?;
        }
    }
    Ok(query.answer(recording)?)
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let input = Input::open(&arguments.recording, &arguments.input)?;
    let (answer, survey) =
        answer(&arguments.sql, &input).map_err(|error| match error.downcast() {
            Ok(QueryError::Statement(error)) => {
                let error = printable(&error.to_string());
                UsageError(format!("{error}; 'SELECT name FROM sqlite_schema' lists the tables"))
                    .into()
            }
            Ok(error) => anyhow!(error).context(format!("cannot read {}", input.path.display())),
            Err(error) => error,
        })?;
    table::warnings(&survey).iter().for_each(|warning| log::warn!("{warning}"));
    stdout::print(&if arguments.json {
        stdout::json(&Vec::from_iter(answer.rows.iter().map(|row| Row(&answer.columns, row))))?
    } else if arguments.csv {
        as_csv(&answer)?
    } else {
        as_table(&answer, &survey, arguments.whole_names)
    })?;
    Ok(ExitCode::SUCCESS)
}
