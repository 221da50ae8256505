//! rocprofv2's text trace: a line for each record, on standard output.

use std::io::{self, BufWriter, Stdout, Write};

use rocprof_bpf_model::{Domain, Event, names::printable};

use super::Exporter;
use crate::{
    context::Context,
    record::{Record, Remark},
};

pub struct LegacyText<'a> {
    context: &'a Context<'a>,
    output: BufWriter<Stdout>,
    lines: u64,
}

impl<'a> LegacyText<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, output: BufWriter::new(io::stdout()), lines: 0 }
    }

    fn line(
        &mut self,
        domain: &str,
        subject: &str,
        record: &Record<'_>,
        correlation: u64,
    ) -> io::Result<()> {
        let (number, start, end) = (self.lines, record.span.start.0, record.span.end().0);
        self.lines += 1;
        writeln!(
            self.output,
            "Record({number}), Domain({domain}_DOMAIN), {subject}, Start_Timestamp({start}), \
             End_Timestamp({end}), Correlation_ID({correlation})"
        )
    }
}

impl Exporter for LegacyText<'_> {
    fn record(&mut self, record: &Record<'_>) -> io::Result<()> {
        let (wanted, name) = (self.context.options.legacy, printable(&record.name));
        let outermost = record.event.origin().and_then(|origin| origin.root_cause);
        let hip_id = outermost.map_or(record.correlation, |call| call.correlation.0);
        let is_in = |domains: &[Domain]| domains.contains(&record.domain);
        match record.event {
            Event::Call(_) if wanted.hip_calls && is_in(&Domain::HIP) => {
                self.line("HIP_API", &format!("Function({name})"), record, record.correlation)
            }
            Event::Call(_) if wanted.hsa_calls && is_in(&Domain::HSA) => {
                self.line("HSA_API", &format!("Function({name})"), record, record.correlation)
            }
            Event::Marker(_) if wanted.markers => {
                self.line("ROCTX", &format!("ROCTX_Message({name})"), record, record.correlation)
            }
            Event::Dispatch(_) if wanted.hip_activity => self.line(
                "HIP_OPS",
                &format!("Operation_Name(DISPATCH), Kernel_Name({name})"),
                record,
                hip_id,
            ),
            Event::Copy(_) => {
                let domains = [
                    (wanted.hsa_activity, "HSA_OPS", record.correlation),
                    (wanted.hip_activity, "HIP_OPS", hip_id),
                ];
                let mut domains = domains.into_iter().filter(|(is_wanted, ..)| *is_wanted);
                domains.try_for_each(|(_, domain, id)| {
                    self.line(domain, "Operation_Name(COPY)", record, id)
                })
            }
            _ => Ok(()),
        }
    }

    fn remark(&mut self, _: &Remark) -> io::Result<()> {
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.output.flush()
    }
}
