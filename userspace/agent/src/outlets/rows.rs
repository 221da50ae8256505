//! Puts a batch into ClickHouse: a row for each event, and then the batch itself.
//!
//! A batch always gives the same rows in the same order. So after any doubt, the server is asked
//! how many of them it has, and is sent the rest.

use std::time::{Duration, Instant};

use anyhow::Result;
use rocprof_bpf_analysis::Catalogue;
use rocprof_bpf_model::{
    Ending, Event, Extent, GapReason, Span, Timing, arguments::is_error, label,
};

use super::{batch::Batch, courier::Destination};
use crate::clickhouse::{Insert, Key, Row, Store};

const ROWS_PER_INSERT: u32 = 250_000;
const UPKEEP: Duration = Duration::from_secs(3600);

pub struct Rows {
    store: Store,
    /// `None` at first, and after a failure.
    sound_since: Option<Instant>,
}

fn describe<'a>(
    event: &'a Event,
    catalogue: &'a Catalogue,
    text: &'a mut String,
    row: &mut Row<'a>,
) -> Option<Span> {
    let (definitions, mut span) = (&catalogue.definitions, event.extent()?);
    row.name = catalogue.name(event);
    row.tid =
        event.thread().and_then(|id| definitions.threads.get(&id)).map_or(0, |it| it.tid.host);
    if let Some(cause) = event.origin().and_then(|it| it.root_cause.or(it.cause)) {
        row.correlation = cause.correlation.0;
        row.cause = catalogue.functions.get(&cause.function).map_or("", |it| &it.0);
    }
    let mut timed = |timing: Timing| {
        span = timing.span_or(span.start);
        timing.caveat().unwrap_or_default()
    };
    match event {
        Event::Call(call) => {
            let has_failed =
                definitions.functions.get(&call.function).is_some_and(|it| is_error(call, it));
            let has_returned = matches!(call.ending, Ending::Returned(_));
            (row.kind, row.correlation) = ("call", call.correlation.0);
            row.caveat = if has_failed {
                "failed"
            } else if has_returned {
                ""
            } else {
                "its end was not seen"
            };
        }
        Event::Marker(marker) => {
            (row.kind, row.correlation) = ("marker", marker.correlation.0);
            row.caveat = if marker.extent == Extent::Whole { "" } else { "one end was not seen" };
        }
        Event::Dispatch(it) => {
            (row.kind, row.gpu, row.caveat) = ("kernel", catalogue.gpu(it.agent), timed(it.timing))
        }
        Event::Copy(it) => {
            (row.kind, row.gpu, row.caveat, row.amount) =
                ("copy", catalogue.gpu_of_copy(it), timed(it.timing), it.bytes)
        }
        Event::Allocation(it) => {
            (row.kind, row.gpu, row.name, row.amount) =
                ("memory", catalogue.gpu(it.agent), it.operation.name(), it.bytes)
        }
        Event::Scratch(it) => {
            (row.kind, row.gpu, row.name, row.amount) =
                ("memory", catalogue.gpu(it.agent), it.operation.name(), it.bytes)
        }
        Event::Loss(loss) => {
            (row.kind, row.name, row.amount) =
                ("gap", "events were lost", loss.calls.saturating_add(loss.activities))
        }
        Event::Gap(gap) => {
            *text = gap.reason.to_string();
            (row.kind, row.name) = ("gap", text);
        }
        Event::ProcessEnd(end) => (row.kind, row.amount) = ("exit", end.wait_status.into()),
        _ => return None,
    }
    Some(span)
}

impl Rows {
    pub fn new(store: Store) -> Self {
        Self { store, sound_since: None }
    }

    fn send_rows(&self, batch: &Batch, key: &Key<'_>, stored: u32) -> Result<()> {
        let (mut insert, mut number) = (Insert::default(), 0);
        let mut add = |row: Row<'_>| {
            number += 1;
            if number > stored {
                insert.event(key, number, &row)?;
                if number % ROWS_PER_INSERT == 0 {
                    self.store.insert("events", key, std::mem::take(&mut insert))?;
                }
            }
            anyhow::Ok(())
        };
        if let Some(start_ns) = batch.gap_since {
            let name = &GapReason::NotKept { host: key.host.into() }.to_string();
            add(Row {
                kind: "gap",
                name,
                start_ns,
                duration_ns: key.batch.saturating_sub(start_ns),
                ..Row::default()
            })?;
        }
        batch.each(|event, process, catalogue| {
            let (mut row, mut text) = (Row::default(), String::new());
            let Some(span) = describe(event, catalogue, &mut text, &mut row) else { return Ok(()) };
            (row.start_ns, row.duration_ns) = (batch.start.unix(span.start), span.nanoseconds);
            if let Some(process) = process {
                (row.job, row.pid) = (catalogue.job(Some(process.id)), process.pid.host);
                row.rank = process.label(label::RANK).unwrap_or_default();
            }
            add(row)
        })?;
        self.store.insert("events", key, insert)
    }
}

impl Destination for Rows {
    fn deliver(&mut self, batch: &Batch) -> Result<u64> {
        let (start, sound_since) =
            (&batch.start, self.sound_since.take().filter(|it| it.elapsed() < UPKEEP));
        let last_ns = start.unix(batch.end);
        let key = Key {
            host: &start.hostname,
            sealed: (last_ns / 1_000_000_000) as u32,
            batch: start.unix_nanoseconds,
        };
        let (mut rows, mut is_stored) = (0, false);
        if sound_since.is_none() {
            self.store.prepare()?;
            (rows, is_stored) =
                (self.store.count("events", &key)?, self.store.count("batches", &key)? > 0);
        }
        if !is_stored {
            self.send_rows(batch, &key, rows)?;
            let mut insert = Insert::default();
            insert.batch(&key, [start.unix(batch.first), last_ns], &batch.jobs, &batch.bytes)?;
            self.store.insert("batches", &key, insert)?;
        }
        self.sound_since = sound_since.or(Some(Instant::now()));
        Ok(0)
    }
}
