//! Where the collector's events go: the recording, and a live status line.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    time::Instant,
};

use rocprof_bpf_collector::Sink;
use rocprof_bpf_model::{Event, recording::Writer};

#[derive(Default)]
struct Counts {
    processes: u64,
    calls: u64,
    kernels: u64,
    copies: u64,
    lost: u64,
}

pub struct Recorder {
    writer: Writer<File>,
    counts: Counts,
    last_process: u32,
    /// When the status line began, if there is one.
    status_since: Option<Instant>,
}

impl Recorder {
    pub fn new(file: File, shows_status: bool) -> io::Result<Self> {
        let status_since = (shows_status && io::stderr().is_terminal()).then(Instant::now);
        Ok(Self {
            writer: Writer::new(file)?,
            counts: Counts::default(),
            last_process: 0,
            status_since,
        })
    }

    fn show(&self, text: &str) {
        if self.status_since.is_some() {
            let _ = write!(io::stderr(), "\r\x1b[K{text}");
        }
    }
}

impl Sink for Recorder {
    fn write(&mut self, event: Event) -> io::Result<()> {
        match &event {
            Event::Call(_) => self.counts.calls += 1,
            Event::Dispatch(dispatch) if dispatch.copy.is_some() => self.counts.copies += 1,
            Event::Dispatch(_) => self.counts.kernels += 1,
            Event::Copy(_) => self.counts.copies += 1,
            Event::Loss(loss) => self.counts.lost = self.counts.lost.saturating_add(loss.total()),
            Event::Process(process) if process.id.0 > self.last_process => {
                self.counts.processes += 1;
                self.last_process = process.id.0;
            }
            _ => {}
        }
        self.writer.write(event)
    }

    fn flush(&mut self) -> io::Result<()> {
        let Counts { processes, calls, kernels, copies, lost } = self.counts;
        let seconds = self.status_since.map_or(0, |since| since.elapsed().as_secs());
        self.show(&format!("{seconds}s  {processes} processes  {calls} calls  {kernels} kernels  {copies} copies  {lost} lost"));
        self.writer.flush()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.show("");
    }
}
