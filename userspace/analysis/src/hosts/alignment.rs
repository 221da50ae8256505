//! How far two hosts' clocks are apart, from the collectives that they ran together.
//!
//! No rank finishes an all-reduce before every rank has begun it. So each one that two hosts share
//! bounds the difference of their clocks from both sides.

use rocprof_bpf_model::{
    Call, Definitions, Dispatch, Event, ProcessId, Span, Start, Timing,
    arguments::{self, Value},
};
use rustc_hash::FxHashMap;

const MEETINGS: [&str; 4] = ["ncclAllReduce", "ncclAllGather", "ncclReduceScatter", "ncclAllToAll"];
/// Of each recording. The first ones are used, since clocks drift apart.
const MAX_COLLECTIVES: usize = 1 << 14;
const MAX_MATCHED: usize = 256;
const MIN_MATCHED: usize = 3;
/// What is taken to bound a clock that no time service keeps.
const UNKEPT_ERROR_NS: u64 = 60_000_000_000;

#[derive(Clone, Debug)]
struct Collective {
    /// Which of `MEETINGS`, and how many elements.
    shape: (usize, u64),
    /// Of its kernels, since 1970.
    ran: Option<(i64, i64)>,
}

#[derive(Default)]
struct Communicator {
    is_seen_from_birth: bool,
    /// With their correlation ids.
    collectives: Vec<(u64, (usize, u64))>,
}

/// What one recording says about its clock.
#[derive(Default)]
pub struct Clock {
    definitions: Definitions,
    pub max_error: Option<u64>,
    communicators: FxHashMap<(ProcessId, u64), Communicator>,
    calls: usize,
    kernels: FxHashMap<(ProcessId, u64), Span>,
}

/// What to add to a wall clock, to give the first host's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alignment {
    pub correction: i64,
    /// Either way. `None` if nothing bounds it.
    pub uncertainty: Option<u64>,
    pub collectives: usize,
}

impl Clock {
    pub fn start(&self) -> &Start {
        &self.definitions.start
    }

    pub fn observe(&mut self, event: &Event) {
        self.definitions.observe(event);
        match event {
            Event::WallClock(clock) => self.max_error = clock.max_error_nanoseconds,
            Event::Call(call) if self.calls < MAX_COLLECTIVES => drop(self.call(call)),
            Event::Dispatch(it) if self.kernels.len() < MAX_COLLECTIVES => drop(self.kernel(it)),
            _ => {}
        }
    }

    fn call(&mut self, call: &Call) -> Option<()> {
        let function = self
            .definitions
            .functions
            .get(&call.function)
            .filter(|it| it.name.starts_with("nccl"))?;
        let number = |ending: &str| {
            let mut all = arguments::of(call, function, &self.definitions);
            match all.find(|(name, _)| name.ends_with(ending))?.1 {
                Value::Address(number) | Value::Unsigned(number) => Some(number),
                _ => None,
            }
        };
        let key = (self.definitions.process_of(call.thread)?, number("comm")?);
        if function.name.starts_with("ncclCommInitRank") {
            self.communicators
                .insert(key, Communicator { is_seen_from_birth: true, ..Default::default() });
        }
        let shape = (MEETINGS.iter().position(|it| *it == function.name)?, number("count")?);
        self.communicators.entry(key).or_default().collectives.push((call.correlation.0, shape));
        self.calls += 1;
        Some(())
    }

    fn kernel(&mut self, dispatch: &Dispatch) -> Option<()> {
        let Timing::Ran(span) = dispatch.timing else { return None };
        let cause = dispatch.origin.root_cause.or(dispatch.origin.cause)?;
        if MEETINGS.contains(&&self.definitions.functions.get(&cause.function)?.name[..]) {
            let key = (self.definitions.process_of(dispatch.origin.thread)?, cause.correlation.0);
            let known = self.kernels.entry(key).or_insert(span);
            *known = Span::between(known.start.min(span.start), known.end().max(span.end()));
        }
        Some(())
    }

    /// Of the communicator that is used most: its job, whether it was seen from its birth, and
    /// its collectives.
    fn busiest(&self) -> Option<(String, bool, Vec<Collective>)> {
        let (&(process, _), communicator) =
            self.communicators.iter().max_by_key(|(key, it)| (it.collectives.len(), **key))?;
        let unix = |time| self.start().unix(time) as i64;
        let collectives = communicator.collectives.iter().map(|&(correlation, shape)| {
            let span = self.kernels.get(&(process, correlation));
            Collective { shape, ran: span.map(|it| (unix(it.start), unix(it.end()))) }
        });
        let job = self.definitions.processes.get(&process)?.job();
        Some((job, communicator.is_seen_from_birth, collectives.collect()))
    }

    pub fn align_to(&self, first: &Self) -> Alignment {
        let uncertainty = first.max_error.zip(self.max_error).map(|(one, other)| one + other);
        let tightened = || {
            let ((job, is_whole, theirs), (own_job, is_own_whole, own)) =
                (first.busiest()?, self.busiest()?);
            let limit = uncertainty.unwrap_or(UNKEPT_ERROR_NS) as i64;
            (job == own_job).then(|| only_match(&theirs, &own, is_whole && is_own_whole, limit))?
        };
        tightened().unwrap_or(Alignment { correction: 0, uncertainty, collectives: 0 })
    }
}

/// If the two are the same collectives, in order.
fn matching(theirs: &[Collective], own: &[Collective], limit: i64) -> Option<Alignment> {
    let (mut least, mut most, mut collectives) = (-limit, limit, 0);
    for (theirs, own) in theirs.iter().zip(own).take(MAX_MATCHED) {
        if let Some(((their_start, their_end), (start, end))) = theirs.ran.zip(own.ran) {
            (least, most) = (least.max(their_start - end), most.min(their_end - start));
            collectives += 1;
        }
        if theirs.shape != own.shape || least > most {
            return None;
        }
    }
    let (correction, uncertainty) = (least.midpoint(most), Some(most.abs_diff(least).div_ceil(2)));
    (collectives >= MIN_MATCHED).then_some(Alignment { correction, uncertainty, collectives })
}

/// Recordings may begin at different collectives. If several pairings fit, none is trusted.
fn only_match(
    theirs: &[Collective],
    own: &[Collective],
    begin_together: bool,
    limit: i64,
) -> Option<Alignment> {
    if begin_together {
        return matching(theirs, own, limit);
    }
    let pairings = (0..theirs.len())
        .map(|skip| (&theirs[skip..], own))
        .chain((1..own.len()).map(|skip| (theirs, &own[skip..])));
    // A few at the very end of one recording fit the first few of any other.
    let enough = theirs.len().min(own.len()).div_ceil(2).min(MAX_MATCHED);
    let mut fits = pairings
        .filter(|(theirs, own)| theirs.len().min(own.len()) >= enough)
        .filter_map(|(theirs, own)| matching(theirs, own, limit));
    fits.next().filter(|_| fits.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(starts: impl IntoIterator<Item = i64>, clock_ahead: i64) -> Vec<Collective> {
        let ran = |start| Some((start + clock_ahead, start + clock_ahead + 10));
        starts.into_iter().map(|start| Collective { shape: (0, 8), ran: ran(start) }).collect()
    }

    #[test]
    fn finds_where_a_later_recording_joins_in() {
        let starts = (0..40).map(|step| step * step * 30);
        let found = only_match(&at(starts.clone(), 0), &at(starts.skip(7), 5000), false, 1 << 30);
        assert_eq!(
            found,
            Some(Alignment { correction: -5000, uncertainty: Some(10), collectives: 33 })
        );
    }

    #[test]
    fn even_steps_are_matched_only_if_the_clocks_or_the_beginnings_tell_them_apart() {
        let steps = |ahead| at((0..40).map(|step| step * 1000), ahead);
        let correction =
            |together, limit| Some(only_match(&steps(0), &steps(300), together, limit)?.correction);
        assert_eq!(correction(false, 5000), None);
        assert_eq!(correction(false, 400), Some(-300));
        assert_eq!(correction(true, 5000), Some(-300));
    }
}
