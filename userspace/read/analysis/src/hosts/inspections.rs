//! Makes one inspection of those of several recordings, which may have asked for other counters.

use rocprof_bpf_model::{Inspection, Measured, Measurement};

/// `None` if there are none.
pub fn joined<'a>(all: impl IntoIterator<Item = &'a Inspection>) -> Option<Inspection> {
    let mut all = all.into_iter();
    let mut joined = all.next()?.clone();
    for counter in all.flat_map(|inspection| &inspection.counters) {
        match joined.counters.iter_mut().find(|known| known.name == counter.name) {
            Some(known) => {
                let further =
                    counter.definitions.iter().filter(|it| !known.definitions.contains(it));
                known.definitions.extend(further.cloned().collect::<Vec<_>>());
            }
            None => joined.counters.push(counter.clone()),
        }
    }
    Some(joined)
}

/// Puts a measurement of `own` in the terms of `joined`. Says whether that can be done: samples and
/// thread traces mean something else if they were taken in another way.
pub fn translate(measurement: &mut Measurement, own: &Inspection, joined: &Inspection) -> bool {
    match &mut measurement.content {
        Measured::Counters { values, .. } => {
            let value_of = |name: &String| {
                values.get(own.counters.iter().position(|it| it.name == *name)?).copied()
            };
            *values = joined
                .counters
                .iter()
                .map(|counter| value_of(&counter.name).unwrap_or(f64::NAN))
                .collect();
            true
        }
        Measured::Samples { .. } => own.is_stochastic == joined.is_stochastic,
        Measured::Bytes { .. } => own.trace_counters == joined.trace_counters,
        Measured::Chosen { .. } => true,
    }
}
