//! Flame graphs: each kernel and copy on top of the stack that submitted it, weighted by GPU time.

mod pprof;

use std::{
    collections::BTreeMap,
    io::{self, BufWriter, Write},
};

use rocprof_bpf_model::{Frame, names::printable};
use rocprof_bpf_view::{self as view, Remark, Weight, heading};
use rustc_hash::FxHashMap;

use super::Exporter;
use crate::{FileSet, Format, context::Context, record::Record};

const MAX_REMARKS: usize = 64;

struct Sample {
    /// The innermost first: the kernel, then its callers, then the process.
    frames: Vec<Frame>,
    weight: Weight,
}

pub struct Flames<'a> {
    context: &'a Context<'a>,
    set: &'a FileSet,
    format: Format,
    weights: view::Flames,
    remarks: Vec<String>,
}

fn write_folded(samples: &[Sample], output: impl Write) -> io::Result<()> {
    let mut lines = BTreeMap::<String, u64>::new();
    for Sample { frames, weight } in samples.iter().filter(|it| it.weight.nanoseconds > 0) {
        let name = |frame: &Frame| printable(&frame.to_string()).replace(';', ",");
        let names: Vec<_> = frames.iter().rev().map(name).collect();
        *lines.entry(names.join(";")).or_default() += weight.nanoseconds;
    }
    let mut output = BufWriter::new(output);
    lines.iter().try_for_each(|(stack, nanoseconds)| writeln!(output, "{stack} {nanoseconds}"))?;
    output.flush()
}

impl<'a> Flames<'a> {
    pub fn new(context: &'a Context<'a>, set: &'a FileSet, format: Format) -> Self {
        Self { context, set, format, weights: view::Flames::default(), remarks: Vec::new() }
    }

    fn samples(&self) -> Vec<Sample> {
        let mut samples = Vec::new();
        // Stacks that differ only in addresses, as in an unrolled loop, are one sample.
        let mut places = FxHashMap::default();
        for sample in self.weights.samples(self.context.view) {
            let mut callers = sample.callers.unwrap_or_else(|| vec![heading("(no stack)")]);
            callers.reverse();
            callers.push(heading(&sample.process_title));
            for (name, weight) in sample.leaves {
                let frames = [&[heading(name)], &callers[..]].concat();
                let place = *places.entry(frames.clone()).or_insert(samples.len());
                match samples.get_mut(place) {
                    Some(Sample { weight: sum, .. }) => sum.add(weight),
                    None => samples.push(Sample { frames, weight }),
                }
            }
        }
        samples
    }
}

impl Exporter for Flames<'_> {
    fn record(&mut self, record: &Record<'_>) -> io::Result<()> {
        self.weights.add(record, &record.name);
        Ok(())
    }

    fn remark(&mut self, remark: &Remark<'_>) -> io::Result<()> {
        if !remark.is_coverage()
            && self.remarks.len() < MAX_REMARKS
            && !self.remarks.contains(&remark.text())
        {
            self.remarks.push(remark.text());
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        let create = |kind| self.context.files.create(&self.set.path(kind));
        if self.format == Format::Folded {
            write_folded(&self.samples(), create("results.folded")?)
        } else {
            pprof::write(&self.samples(), &self.remarks, self.context, create("results.pprof")?)
        }
    }
}
