//! A part of a spool, as read back for sending.

use anyhow::{Result, bail};
use rocprof_bpf_analysis::Catalogue;
use rocprof_bpf_model::{Event, Process, Start, Time, recording::Reader};

pub struct Batch {
    pub bytes: Vec<u8>,
    pub start: Start,
    pub trace: u64,
    /// The earliest start of anything in it, and when it was sealed or cut short.
    pub first: Time,
    pub end: Time,
    pub is_whole: bool,
    pub jobs: Vec<String>,
    pub events: u64,
    /// If nothing was kept of some time before it: when that began, in nanoseconds since 1970.
    pub gap_since: Option<u64>,
}

impl Batch {
    pub fn read(bytes: Vec<u8>) -> Result<Self> {
        let mut events = Reader::new(&bytes[..])?;
        let (Some(Ok(Event::Start(start))), Some(Ok(Event::PartOf(trace)))) =
            (events.next(), events.next())
        else {
            bail!("it has no beginning");
        };
        let (mut first, mut latest, mut end, mut is_open) = (start.time, start.time, None, false);
        let (mut jobs, mut count) = (Vec::new(), 0);
        for event in events {
            match event? {
                Event::Process(process) => jobs.push(process.job()),
                Event::End(time) => end = Some(time),
                Event::StillOpen => is_open = true,
                Event::Coverage(_) => {}
                event if !is_open && let Some(extent) = event.extent() => {
                    (first, latest) = (first.min(extent.start), latest.max(extent.end()));
                    count += u64::from(event.thread().is_some());
                }
                _ => {}
            }
        }
        jobs.sort();
        jobs.dedup();
        let (end, is_whole) = (end.unwrap_or(latest), end.is_some());
        Ok(Self { bytes, start, trace, first, end, is_whole, jobs, events: count, gap_since: None })
    }

    /// Each event that has a time and is over, with its process.
    pub fn each(
        &self,
        mut take: impl FnMut(&Event, Option<&Process>, &Catalogue) -> Result<()>,
    ) -> Result<()> {
        let mut catalogue = Catalogue::default();
        for event in Reader::new(&self.bytes[..])? {
            let event = event?;
            if matches!(event, Event::StillOpen) {
                break;
            }
            catalogue.observe(&event);
            if event.extent().is_some() {
                let definitions = &catalogue.definitions;
                take(
                    &event,
                    definitions.owner(&event).and_then(|id| definitions.processes.get(&id)),
                    &catalogue,
                )?;
            }
        }
        Ok(())
    }
}
