//! What a shim found inside the dispatches that it chose.

use std::collections::BTreeMap;

use rocprof_bpf_model::{Blob, Event, Finding, Found, GapReason, Sample, Span, Time};
use rocprof_bpf_records::order::{self, NO_COUNTERS_FOR, Piece, Shape, what};

use super::{output::Output, process::ProcessTrace, split, text_of};

const MAX_CHOSEN: usize = 1 << 17;
const MAX_COUNTERS: u32 = 1024;
const MAX_BLOB_BYTES: u64 = 4 << 30;

#[derive(Default)]
pub struct Findings {
    /// The latest chosen dispatches' numbers and times, by the shim's ids.
    chosen: BTreeMap<u64, (u64, Time)>,
    /// The dispatch whose counters are arriving, and their instances.
    counted: (u64, BTreeMap<usize, Vec<f64>>),
}

fn sample(bytes: &[u8]) -> Sample {
    let order::Sample {
        pc,
        exec_mask,
        workgroup_and_place: [x, y, z, ..],
        snapshot: [first, second, _],
        time,
        ..
    } = bytemuck::pod_read_unaligned(bytes);
    Sample {
        time: Time(time),
        address: pc,
        exec_mask,
        workgroup: [x, y, z],
        snapshot: [first, second],
    }
}

impl ProcessTrace {
    fn found(&self, content: Found, output: &mut Output) {
        output.push(Event::Finding(Finding { process: self.definition.id, content }));
    }

    pub fn chosen(&mut self, shim_id: u64, dispatch: u64, submitted: Time, output: &mut Output) {
        if output.plan.is_some() {
            let chosen = &mut self.shim.findings.chosen;
            chosen.insert(shim_id, (dispatch, submitted));
            (chosen.len() > MAX_CHOSEN).then(|| chosen.pop_first());
            self.found(Found::Chosen { dispatch }, output);
        }
    }

    pub fn failure(&mut self, mut reason: String, output: &mut Output) {
        if let Some((target, plan)) = reason.strip_prefix(NO_COUNTERS_FOR).zip(output.plan.as_ref())
        {
            reason = match plan.formulas.get(target) {
                Some(Err(names)) => {
                    format!("{target} has no {}: see --list-avail", names.join(", "))
                }
                _ => format!(
                    "no counter is defined for {target}: install a newer ROCm, or give --extra-counters"
                ),
            };
        }
        output.orders_ended.insert(self.pid());
        self.shortfall(None, GapReason::InspectionFailed { reason }, output);
    }

    fn counter_values(&mut self, shim_id: u64, shape: &Shape, output: &Output) -> Option<Vec<f64>> {
        let (counted, instances) = std::mem::take(&mut self.shim.findings.counted);
        let target = &output.known_agent(*self.shim.agents.get(&shape.node)?)?.name;
        let formulas = output.plan.as_ref()?.formulas.get(target)?.as_ref().ok()?;
        let instances = if counted == shim_id { instances } else { BTreeMap::new() };
        formulas.iter().map(|formula| formula.value(&instances, shape)).collect()
    }

    pub fn finding(
        &mut self,
        (piece, bytes): (Piece, &[u8]),
        time: Time,
        output: &mut Output,
    ) -> Option<()> {
        output.plan.as_ref()?;
        let Piece { index, offset, total, .. } = piece;
        let chosen = self.shim.findings.chosen.get(&piece.dispatch).copied();
        let part_of = |of| {
            (total <= MAX_BLOB_BYTES).then(|| Found::Bytes {
                of,
                offset,
                total,
                bytes: bytes.into(),
            })
        };
        let incomplete = |this: &mut Self, reason: String, output: &mut Output| {
            let reason =
                chosen.map_or(reason.clone(), |(number, _)| format!("dispatch {number}: {reason}"));
            let span = chosen.map(|(_, submitted)| Span::between(submitted, time));
            this.shortfall(span, GapReason::InspectionIncomplete { reason }, output);
            None
        };
        let content = match piece.what {
            what::FAILURE => {
                self.failure(text_of(bytes), output);
                return None;
            }
            what::FULFILLED => return Some(_ = output.orders_ended.insert(self.pid())),
            what::SHORTFALL => incomplete(self, text_of(bytes), output)?,
            what::CODE_OBJECT => part_of(Blob::CodeObject(index))?,
            what::THREAD_TRACE => {
                part_of(Blob::ThreadTrace { dispatch: chosen?.0, engine: index })?
            }
            what::SAMPLES => {
                let samples = bytes.chunks_exact(size_of::<order::Sample>()).map(sample).collect();
                Found::Samples { dispatch: chosen?.0, code_object: index, samples }
            }
            what::COUNTER if index < MAX_COUNTERS && total == bytes.len() as u64 => {
                let (counted, instances) = &mut self.shim.findings.counted;
                if std::mem::replace(counted, piece.dispatch) != piece.dispatch {
                    instances.clear();
                }
                let values = bytes.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it) as f64);
                return Some(_ = instances.insert(index as usize, values.collect()));
            }
            what::COUNTERS_END => {
                match (chosen?, self.counter_values(piece.dispatch, &split(bytes)?.0, output)) {
                    ((dispatch, _), Some(values)) => Found::Counters { dispatch, values },
                    _ => incomplete(
                        self,
                        "its counters were lost, or an expression mixes blocks without reduce()"
                            .into(),
                        output,
                    )?,
                }
            }
            _ => return None,
        };
        self.found(content, output);
        Some(())
    }
}
