//! The part of a recording that a command is asked about, as a recording of its own.
//!
//! A `planner` finds the processes and the windows of time that a [`Filter`] means, mostly from the
//! recording's index. A `sieve` then passes on the events that lie in those. Each says which chunks
//! it needs.

mod planner;
mod sieve;

use std::ops::RangeInclusive;

use planner::Planner;
use rocprof_bpf_model::{
    Event,
    recording::{Index, ReadError, Recording},
};

use crate::NoMatch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Nanoseconds since the recording began.
    SinceStart(u64),
    /// Nanoseconds since 1970.
    Unix(u64),
}

/// An event must match one entry of each list that has any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub from: Option<Moment>,
    pub to: Option<Moment>,
    /// Ids on the host, or names.
    pub processes: Vec<String>,
    /// Numbers from 0, or PCI addresses.
    pub gpus: Vec<String>,
    /// Messages of ranges. A `#` stands for any number.
    pub markers: Vec<String>,
    /// Of the steps that are found, counted from 1.
    pub steps: Option<RangeInclusive<usize>>,
    /// The kernel or marker that begins each step. By itself it leaves nothing out.
    pub step_start: Option<String>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self { step_start: self.step_start.clone(), ..Self::default() }
    }

    /// Gives `take` the events that match.
    pub fn read<E: From<ReadError> + From<NoMatch>>(
        &self,
        recording: Recording<'_>,
        index: &Index,
        mut take: impl FnMut(&Event) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut planner = Planner::new(self);
        recording.read_parts(&index.choose(|label| Planner::needs(self, label)), |events| {
            events.iter().for_each(|event| planner.observe(event));
            Ok::<_, E>(())
        })?;
        index.labels().for_each(|label| planner.observe_label(label));

        let mut sieve = planner.finish()?;
        recording.read_parts(&index.choose(|label| sieve.needs(label)), |events| {
            events
                .iter_mut()
                .try_for_each(|event| if sieve.pass(event) { take(event) } else { Ok(()) })
        })?;
        sieve.finish()?.iter().try_for_each(take)
    }
}
