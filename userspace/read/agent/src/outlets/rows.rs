//! Puts a batch into ClickHouse: a row for each event, one for each process, and then the batch itself.
//!
//! A batch always gives the same rows in the same order. So after any doubt, the server is asked
//! how many of them it has, and is sent the rest. A replica that lags may count too few. Each
//! insert therefore has the same bounds every time, and a token by which the server knows it.

use std::time::{Duration, Instant};

use anyhow::Result;
use rocprof_bpf_model::{Event, Gap, GapReason, ProcessId, Span, label, recording::Writer};
use rocprof_bpf_view::{Activity, Detail, Entry, Subject, View};

use super::{batch::Batch, ledger::Share, sender::Destination, summaries};
use crate::clickhouse::{
    Insert, Key, Row, Store,
    schema::{ONLY_SUMMARIES, SUMMARIES},
};

const ROWS_PER_INSERT: u32 = 250_000;
const UPKEEP: Duration = Duration::from_secs(3600);

pub struct Rows {
    store: Store,
    sends_events: bool,
    sends_summaries: bool,
    /// `None` at first, and after a failure.
    sound_since: Option<Instant>,
}

fn row_at<'a>(span: Span, process: Option<ProcessId>, view: &'a View) -> Row<'a> {
    let definitions = view.definitions();
    let known = process.and_then(|id| definitions.processes.get(&id));
    Row {
        start_ns: definitions.start.unix(span.start),
        duration_ns: span.nanoseconds,
        job: view.job(process),
        pid: known.map_or(0, |process| process.pid.host),
        rank: known.and_then(|process| process.label(label::RANK)).unwrap_or_default(),
        ..Row::default()
    }
}

/// Users' queries know the words for kinds and caveats, so they stay as they are.
fn activity_row<'a>(activity: &Activity<'a>, view: &'a View) -> Row<'a> {
    let caveat = activity.caveat();
    let (kind, caveat, amount) = match activity.detail {
        Detail::Call(..) if activity.is_error() => ("call", Some("failed"), 0),
        Detail::Call(..) => ("call", caveat.and(Some("its end was not seen")), 0),
        Detail::Marker(_) => ("marker", caveat.and(Some("one end was not seen")), 0),
        Detail::Kernel(_) => ("kernel", caveat, 0),
        Detail::Copy(copy) => ("copy", caveat, copy.bytes),
        Detail::Allocation(allocation) => ("memory", caveat, allocation.bytes),
        Detail::Scratch(scratch) => ("memory", caveat, scratch.bytes),
        Detail::Command(_) => ("command", caveat, 0),
        Detail::Operator(..) => ("operator", caveat, 0),
    };
    let mut row = Row {
        kind,
        amount,
        name: activity.name(),
        caveat: caveat.unwrap_or_default(),
        tid: activity.thread.tid.host,
        gpu: view.gpu_address(activity.agent()),
        correlation: activity.correlation().unwrap_or_default().0,
        ..row_at(activity.span, Some(activity.process.id), view)
    };
    if let Some(call) = activity.origin().and_then(|origin| origin.outermost_call()) {
        row.correlation = call.correlation.0;
        row.cause = activity.outermost_function().map_or("", |function| &function.name);
    }
    row
}

fn row_of<'a>(entry: Entry<'a>, view: &'a View) -> Option<Row<'a>> {
    match entry {
        Entry::Activity(activity) => Some(activity_row(&activity, view)),
        Entry::Remark(remark) => {
            let (name, amount) = match remark.subject {
                Subject::Gap(reason) => (reason.to_string().into(), 0),
                Subject::Loss(loss) => ("events were lost".into(), loss.total()),
                Subject::Coverage(_) => return None,
            };
            Some(Row { kind: "gap", name, amount, ..row_at(remark.span, remark.process, view) })
        }
        Entry::Exit(exit) => {
            let row = row_at(Span::at(exit.time), Some(exit.process), view);
            Some(Row { kind: "exit", amount: exit.wait_status.into(), ..row })
        }
        Entry::Incident(incident) => Some(Row {
            kind: "gpu_event",
            name: incident.what.to_string().into(),
            gpu: view.gpu_address(incident.gpu),
            amount: incident.what.bytes().unwrap_or(0),
            ..row_at(incident.span, Some(incident.process), view)
        }),
        Entry::Start(_)
        | Entry::GpuState(_)
        | Entry::End(_)
        | Entry::Process(_)
        | Entry::Inspection(_)
        | Entry::Measurement(_)
        | Entry::Cpu(_)
        | Entry::Nothing => None,
    }
}

/// A recording of the same time as the batch, which says only that nothing was kept.
fn emptied(batch: &Batch) -> Result<Vec<u8>> {
    let reason = GapReason::NotKept { host: batch.start.hostname.clone() };
    let gap = Gap { process: None, span: Span::between(batch.start.time, batch.end), reason };
    let mut writer = Writer::new(Vec::new())?;
    for event in [
        Event::Start(batch.start.clone()),
        Event::PartOf(batch.trace),
        Event::Gap(gap),
        Event::End(batch.end),
    ] {
        writer.write(event)?;
    }
    writer.flush()?;
    Ok(std::mem::take(writer.get_mut()))
}

impl Rows {
    pub fn new(store: Store, sends_events: bool) -> Self {
        Self { store, sends_events, sends_summaries: false, sound_since: None }
    }

    fn send_rows(&self, batch: &Batch, key: &Key<'_>, stored: u32) -> Result<()> {
        let mut insert = Insert::default();
        let mut number = 0;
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
            let name = GapReason::NotKept { host: key.host.into() }.to_string().into();
            add(Row {
                kind: "gap",
                name,
                start_ns,
                duration_ns: key.batch.saturating_sub(start_ns),
                ..Row::default()
            })?;
        }
        if !self.sends_events {
            let duration_ns = batch.end.since(batch.start.time);
            add(Row {
                kind: "gap",
                name: ONLY_SUMMARIES.into(),
                start_ns: key.batch,
                duration_ns,
                ..Row::default()
            })?;
        }
        batch.each(|entry, view| {
            if matches!(entry, Entry::Activity(_)) && !self.sends_events {
                return Ok(());
            }
            row_of(entry, view).map_or(Ok(()), &mut add)
        })?;
        self.store.insert("events", key, insert)
    }

    fn send_summaries(&self, batch: &Batch, key: &Key<'_>) -> Result<()> {
        let mut insert = Insert::default();
        let first_and_last = [key.batch, batch.start.unix(batch.end)];
        for summary in summaries::of(batch)? {
            insert.summary(key, first_and_last, self.sends_events, &summary)?;
        }
        self.store.insert(SUMMARIES, key, insert)
    }
}

impl Destination for Rows {
    fn deliver(&mut self, batch: &Batch, _: Share, _: &mut dyn FnMut(Share)) -> Result<()> {
        let start = &batch.start;
        let sound_since = self.sound_since.take().filter(|since| since.elapsed() < UPKEEP);
        let last_ns = start.unix(batch.end);
        let key = Key {
            host: &start.hostname,
            sealed: (last_ns / 1_000_000_000) as u32,
            batch: start.unix_nanoseconds,
        };
        let mut rows = 0;
        let mut is_summarized = false;
        let mut is_stored = false;
        if sound_since.is_none() {
            self.store.prepare()?;
            self.sends_summaries = self.store.has_summaries()?;
            is_summarized = self.sends_summaries && self.store.count(SUMMARIES, &key)? > 0;
            rows = self.store.count("events", &key)?;
            is_stored = self.store.count("batches", &key)? > 0;
        }
        if !is_stored {
            self.send_rows(batch, &key, rows)?;
            if self.sends_summaries && !is_summarized {
                self.send_summaries(batch, &key)?;
            }
            let recording = if self.sends_events { &batch.bytes } else { &emptied(batch)? };
            let mut insert = Insert::default();
            insert.batch(&key, [start.unix(batch.first), last_ns], &batch.jobs, recording)?;
            self.store.insert("batches", &key, insert)?;
        }
        self.sound_since = sound_since.or(Some(Instant::now()));
        Ok(())
    }
}
