//! Cuts a stretch of time out of the ring.

use std::{
    fs::File,
    io::{BufReader, Write},
};

use anyhow::{Context, Result};
use rocprof_bpf_analysis::hosts::{Alignment, Joiner, Window};
use rocprof_bpf_model::{
    Event, GapReason, Start,
    recording::{Reader, Writer},
};
use serde::{Deserialize, Serialize};

use crate::parts::Folder;

/// In nanoseconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub from: u64,
    pub to: u64,
    pub job: Option<String>,
}

/// Open, so that the ring may turn meanwhile.
pub struct Parts(Vec<(Start, Reader<BufReader<File>>)>);

impl Parts {
    /// Those numbered below `before` that may hold something of the request.
    pub fn open(ring: &Folder, before: u64, request: &Request) -> Result<Self> {
        let stored =
            ring.list().with_context(|| format!("cannot read {}", ring.path().display()))?;
        let mut parts = Vec::new();
        let mut newest = None::<(Event, Start)>;
        // An event is written when it ends, so every later part may hold one that began in time.
        for stored in
            stored.iter().rev().filter(|part| part.number().is_some_and(|number| number < before))
        {
            let open = || Reader::new(BufReader::new(File::open(&stored.path).ok()?)).ok();
            let head =
                open().into_iter().flatten().map_while(Result::ok).take(2).collect::<Vec<_>>();
            let (Ok([Event::Start(mut start), trace]), Some(reader)) =
                (<[_; 2]>::try_from(head), open())
            else {
                continue;
            };
            // The wall clock may have been set meanwhile. One trace's parts go by its latest reading.
            match &newest {
                Some((same, later)) if *same == trace => {
                    start.unix_nanoseconds = later.unix(start.time)
                }
                _ => newest = Some((trace, start.clone())),
            }
            let is_early_enough = start.unix_nanoseconds <= request.from;
            parts.push((start, reader));
            if is_early_enough {
                break;
            }
        }
        anyhow::ensure!(
            !parts.is_empty(),
            "the flight recorder in {} is empty",
            ring.path().display()
        );
        parts.reverse();
        Ok(Self(parts))
    }

    pub fn write(self, request: &Request, output: impl Write) -> Result<()> {
        let Request { from, to, job } = request.clone();
        let first = self.0[0].0.clone();
        let time = first.time_at(from);
        let start = Start { time, unix_nanoseconds: first.unix(time), ..first.clone() };
        let mut writer = Writer::new(output)?;
        let window = Window { from, to, job, expects_all: true };
        let mut joiner = Joiner::new(start, window, false, |event| writer.write(event))?;
        joiner.gap(from, first.unix_nanoseconds, GapReason::OlderThanKept);
        self.0.into_iter().try_for_each(|(start, reader)| {
            joiner.add(
                [Ok(Event::Start(start))].into_iter().chain(reader.skip(1)),
                Alignment::default(),
            )
        })?;
        joiner.finish()?;
        Ok(writer.flush()?)
    }
}
