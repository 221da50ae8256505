//! The second reading of a recording, which feeds the exporters.

use std::{
    cmp::Reverse,
    fs::File,
    io::{self, BufReader, Seek},
    path::PathBuf,
    sync::mpsc,
};

use rocprof_bpf_model::{
    Event, Finding, Found, ProcessId, Span,
    recording::{ReadError, Reader},
};
use rustc_hash::FxHashMap;

use crate::{
    Files, Options, Survey,
    context::Context,
    formats::{self, Exporter},
    inspect,
    record::{self, Record, Remark, RemarkKind, Sampled},
};

/// So many sets of files are open at once. More take further readings.
const SETS_PER_READING: usize = 32;
/// Records are put in order of their starts within blocks of this many.
const BLOCK: usize = 1 << 16;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Write(#[from] io::Error),
    #[error("instructions could not be decoded: {0}")]
    Undecoded(io::Error),
}

/// The files `<prefix>_<kind>`, and the processes that go in them.
#[derive(Clone, Debug)]
pub struct FileSet {
    pub prefix: PathBuf,
    pub processes: Vec<ProcessId>,
}

impl FileSet {
    pub fn path(&self, kind: &str) -> PathBuf {
        let mut path = self.prefix.clone().into_os_string();
        path.push(format!("_{kind}"));
        path.into()
    }
}

#[derive(Default)]
struct Block {
    records: Vec<Event>,
    /// Indices into `records`, by start, with an outer record before those inside it.
    order: Vec<usize>,
    remarks: Vec<Remark>,
    samples: Vec<Finding>,
}

/// `exchange` takes a full block and gives one to fill, or `None` to stop early.
fn read_blocks(
    recording: &File,
    exchange: impl Fn(Block) -> Option<Block>,
) -> Result<(), ReadError> {
    let mut events = Reader::new(BufReader::new(recording))?;
    let (mut block, mut keys) = (Block::default(), Vec::new());
    loop {
        block.records.clear();
        block.remarks.clear();
        block.samples.clear();
        let mut count = 0;
        while count < BLOCK
            && let Some(event) = events.next()
        {
            let event = event?;
            count += 1;
            if let Some(span) = record::span_of(&event) {
                keys.push((span.start, Reverse(span.nanoseconds), block.records.len()));
                block.records.push(event);
            } else if let Event::Finding(finding) = event {
                if let Found::Samples { samples, .. } = &finding.content {
                    count += samples.len();
                    block.samples.push(finding);
                }
            } else {
                block.remarks.extend(Remark::of(&event));
            }
        }
        // The stable sort, since it makes use of each thread's records being in order already.
        keys.sort();
        block.order = keys.drain(..).map(|(_, _, index)| index).collect();
        match exchange(block) {
            Some(next) if count >= BLOCK => block = next,
            _ => return Ok(()),
        }
    }
}

struct Reading<'a> {
    context: &'a Context<'a>,
    exporters: Vec<Vec<Box<dyn Exporter + 'a>>>,
    /// The process's set of files, and the last correlation id that it has used.
    processes: FxHashMap<ProcessId, (usize, u64)>,
}

impl Reading<'_> {
    fn remark(&mut self, remark: &Remark) -> io::Result<()> {
        let only = remark.process.map(|process| self.processes.get(&process).map(|(set, _)| *set));
        let sets = self
            .exporters
            .iter_mut()
            .enumerate()
            .filter(|(set, _)| only.is_none_or(|only| only == Some(*set)));
        sets.flat_map(|(_, exporters)| exporters).try_for_each(|exporter| exporter.remark(remark))
    }

    fn block(&mut self, block: &Block) -> io::Result<()> {
        block.remarks.iter().try_for_each(|remark| self.remark(remark))?;
        for sample in block.samples.iter().filter_map(|it| Sampled::all(it, self.context)).flatten()
        {
            if let Some((set, _)) = self.processes.get(&sample.process.id) {
                self.exporters[*set]
                    .iter_mut()
                    .try_for_each(|exporter| exporter.sample(&sample))?;
            }
        }
        for index in &block.order {
            let Some(mut record) = Record::of(&block.records[*index], self.context) else {
                continue;
            };
            let Some((set, last_correlation)) = self.processes.get_mut(&record.process.id) else {
                continue;
            };
            if record.correlation == 0 {
                *last_correlation += 1;
                record.correlation = *last_correlation;
            }
            self.exporters[*set].iter_mut().try_for_each(|exporter| exporter.record(&record))?;
        }
        Ok(())
    }
}

fn read_into(
    context: &Context<'_>,
    sets: &[FileSet],
    mut recording: &File,
) -> Result<(), ExportError> {
    let survey = context.survey;
    let last_correlation =
        |process| survey.processes.get(process).map_or(0, |it| it.last_correlation);
    let members = sets
        .iter()
        .enumerate()
        .flat_map(|(index, set)| set.processes.iter().map(move |id| (index, id)));
    let mut reading = Reading {
        context,
        exporters: sets
            .iter()
            .map(|set| formats::exporters(context, set))
            .collect::<io::Result<_>>()?,
        processes: members
            .map(|(set, process)| (*process, (set, last_correlation(process))))
            .collect(),
    };
    recording.rewind()?;
    // One thread decodes and sorts the next block while this one writes the last.
    std::thread::scope(|scope| {
        let ((send_full, full), (send_spent, spent)) = (mpsc::channel(), mpsc::channel());
        let _ = send_spent.send(Block::default());
        let exchange = move |block| send_full.send(block).ok().and_then(|()| spent.recv().ok());
        let reader = scope.spawn(move || read_blocks(recording, exchange));
        for block in full {
            reading.block(&block)?;
            let _ = send_spent.send(block);
        }
        let read = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        read.map_err(ExportError::Read)
    })?;
    if survey.is_cut_short {
        let text =
            "the recording was cut short here, and the second before may be incomplete".into();
        reading.remark(&Remark {
            process: None,
            kind: RemarkKind::Gap,
            span: Span::at(survey.end),
            text,
        })?;
    }
    Ok(reading.exporters.into_iter().flatten().try_for_each(|exporter| exporter.finish())?)
}

/// `survey` is of the same recording.
pub fn export(
    recording: &File,
    survey: &Survey,
    options: &Options,
    sets: &[FileSet],
    files: &Files,
) -> Result<(), ExportError> {
    let (mut context, decoding) = (
        Context::new(survey, options, files),
        inspect::save_and_decode(recording, survey, sets, &options.tools, files)?,
    );
    context.decoded = decoding.0;
    sets.chunks(SETS_PER_READING).try_for_each(|sets| read_into(&context, sets, recording))?;
    decoding.1.map_err(ExportError::Undecoded)
}
