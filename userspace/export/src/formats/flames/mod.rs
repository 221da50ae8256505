//! Flame graphs: each kernel and copy on top of the stack that submitted it, weighted by GPU time.

mod pprof;

use std::{
    collections::BTreeMap,
    io::{self, BufWriter, Write},
};

use rocprof_bpf_model::{Frame, ProcessId, StackId, Timing, names::printable};
use rustc_hash::FxHashMap;

use super::Exporter;
use crate::{
    FileSet, Format,
    context::Context,
    record::{Record, Remark, RemarkKind},
};

const MAX_REMARKS: usize = 64;

#[derive(Clone, Copy, Default)]
struct Weight {
    nanoseconds: u64,
    count: u64,
}

struct Sample {
    /// The innermost first: the kernel, then its callers, then the process.
    frames: Vec<Frame>,
    weight: Weight,
}

pub struct Flames<'a> {
    context: &'a Context<'a>,
    set: &'a FileSet,
    format: Format,
    weights: FxHashMap<(ProcessId, Option<StackId>), BTreeMap<String, Weight>>,
    remarks: Vec<String>,
}

fn heading(text: String) -> Frame {
    Frame { function: text, ..Frame::default() }
}

fn write_folded(samples: &[Sample], output: impl Write) -> io::Result<()> {
    let mut lines = BTreeMap::<String, u64>::new();
    for Sample { frames, weight } in samples.iter().filter(|it| it.weight.nanoseconds > 0) {
        let text =
            |it: &Frame| if it.file.is_empty() { it.function.clone() } else { it.to_string() };
        let names: Vec<_> =
            frames.iter().rev().map(|it| printable(&text(it)).replace(';', ",")).collect();
        *lines.entry(names.join(";")).or_default() += weight.nanoseconds;
    }
    let mut output = BufWriter::new(output);
    lines.iter().try_for_each(|(stack, nanoseconds)| writeln!(output, "{stack} {nanoseconds}"))?;
    output.flush()
}

impl<'a> Flames<'a> {
    pub fn new(context: &'a Context<'a>, set: &'a FileSet, format: Format) -> Self {
        Self { context, set, format, weights: FxHashMap::default(), remarks: Vec::new() }
    }

    fn samples(&self) -> Vec<Sample> {
        let (definitions, mut samples) = (self.context.definitions, Vec::new());
        // Stacks that differ only in addresses, as in an unrolled loop, are one sample.
        let mut places = FxHashMap::default();
        for ((process, stack), leaves) in self.weights.iter().collect::<BTreeMap<_, _>>() {
            let stack = stack.and_then(|id| definitions.stacks.get(&id));
            let mut callers = stack.map(|it| it.frames.clone()).unwrap_or_default();
            match stack {
                Some(stack) if stack.is_cut => {
                    callers.push(heading("(outer frames not found)".into()))
                }
                Some(_) => {}
                None => callers.push(heading("(no stack)".into())),
            }
            callers.extend(definitions.processes.get(process).map(|it| heading(it.title())));
            for (name, weight) in leaves {
                let frames = [&[heading(name.clone())], &callers[..]].concat();
                let place = *places.entry(frames.clone()).or_insert_with(|| {
                    samples.push(Sample { frames, weight: Weight::default() });
                    samples.len() - 1
                });
                let sum = &mut samples[place].weight;
                sum.count += weight.count;
                sum.nanoseconds = sum.nanoseconds.saturating_add(weight.nanoseconds);
            }
        }
        samples
    }
}

impl Exporter for Flames<'_> {
    fn record(&mut self, record: &Record<'_>) -> io::Result<()> {
        let Some((timing, origin)) = record.timing().zip(record.event.origin()) else {
            return Ok(());
        };
        let leaves = self.weights.entry((record.process.id, origin.stack)).or_default();
        let weight = match leaves.get_mut(&*record.name) {
            Some(weight) => weight,
            None => leaves.entry(record.name.to_string()).or_default(),
        };
        weight.count += 1;
        if let Timing::Ran(span) = timing {
            weight.nanoseconds = weight.nanoseconds.saturating_add(span.nanoseconds);
        }
        Ok(())
    }

    fn remark(&mut self, remark: &Remark) -> io::Result<()> {
        if remark.kind != RemarkKind::Coverage
            && self.remarks.len() < MAX_REMARKS
            && !self.remarks.contains(&remark.text)
        {
            self.remarks.push(remark.text.clone());
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        let create = |kind| self.context.files.create(&self.set.path(kind));
        match self.format {
            Format::Folded => write_folded(&self.samples(), create("results.folded")?),
            _ => {
                pprof::write(&self.samples(), &self.remarks, self.context, create("results.pprof")?)
            }
        }
    }
}
