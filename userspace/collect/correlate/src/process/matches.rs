//! Notices when ROCm does its work in a way that the shim does not see: calls that should have led
//! to a kernel or a copy and did not, and times that cannot be true.

use rocprof_bpf_model::{Call, Domain, Domains, Mismatch, Time};
use rocprof_bpf_symbols::actions::Action;

use crate::function::TracedFunction;

/// HIP may make a smaller copy on the CPU.
const MIN_COPY_BYTES: u64 = 256 << 10;
/// Of `hipMemcpyKind`: to a GPU, from one, and between two.
const KINDS_WITH_A_GPU: [u32; 3] = [1, 2, 3];
/// A graph may rightly hold no work for the GPU, so only many such launches mean anything.
const MIN_EMPTY_GRAPHS: u64 = 10;
/// A call's record comes within this long of the shim's word about the same time.
const CALLS_MAY_LAG_NS: u64 = 1_000_000_000;

/// What a call must lead to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expected {
    Kernel,
    Graph,
    Copy,
}

fn is_large_copy(call: &Call, function: &TracedFunction) -> bool {
    let word = |names: &[&str]| call.word(function.signature.word_of(names)?);
    let names_a_gpu = |kind: u64| KINDS_WITH_A_GPU.contains(&(kind as u32));
    function
        .copied_bytes_word
        .and_then(|index| call.word(index))
        .is_some_and(|bytes| bytes >= MIN_COPY_BYTES)
        && word(&["kind"]).is_none_or(names_a_gpu)
        && word(&["dst"]) != word(&["src"])
}

impl Expected {
    /// The call is one of HIP's that succeeded, and was not captured into a graph.
    #[inline]
    pub fn of(call: &Call, function: &TracedFunction, traced: Domains) -> Option<Self> {
        // HIP makes some copies with kernels, and a graph may hold either.
        let sees_all = traced.contains(Domain::Kernel) && traced.contains(Domain::Copy);
        match function.signature.action? {
            Action::Launch(_) if traced.contains(Domain::Kernel) => Some(Self::Kernel),
            Action::LaunchUndescribed if sees_all && function.definition.launches_graph() => {
                Some(Self::Graph)
            }
            Action::Copy if sees_all && is_large_copy(call, function) => Some(Self::Copy),
            _ => None,
        }
    }
}

/// By [`Expected`].
type Counts = [u64; 3];

#[derive(Default)]
pub struct Matches {
    made: Counts,
    /// `made` as it was at a time that the shim has not reported up to yet.
    checkpoint: Option<(Time, Counts)>,
    /// The calls whose work the shim must have reported by now.
    due: Counts,
    answered: Counts,
    /// Work that is tied to no call, as when HIP submits it from its own thread, or that was hidden
    /// or lost. Each may be the answer to a call.
    loose_work: u64,
    false_times: u64,
    excused_until: Time,
}

impl Matches {
    pub fn expect(&mut self, expected: Expected) {
        self.made[expected as usize] += 1;
    }

    pub fn answer(&mut self, expected: Expected) {
        self.answered[expected as usize] += 1;
    }

    pub fn add_loose_work(&mut self, count: u64) {
        self.loose_work = self.loose_work.saturating_add(count);
    }

    pub fn tie_work(&mut self) {
        self.loose_work = self.loose_work.saturating_sub(1);
    }

    pub fn note_false_times(&mut self) {
        self.false_times += 1;
    }

    /// The calls so far may rightly have led to nothing.
    pub fn excuse_all(&mut self) {
        self.answered = self.made;
    }

    /// The shim was between windows at `time`, so calls around then lead to nothing that it reports.
    pub fn excuse_until(&mut self, time: Time) {
        self.excused_until = time.plus(CALLS_MAY_LAG_NS);
    }

    /// The shim has nothing more to say of the time before `horizon`.
    pub fn tick(&mut self, now: Time, horizon: Time) {
        if horizon < self.excused_until {
            self.excuse_all();
        }
        if let Some((_, made)) = self.checkpoint.take_if(|(time, _)| *time < horizon) {
            self.due = made;
        }
        self.checkpoint.get_or_insert((now, self.made));
    }

    pub fn note_all_reported(&mut self, time: Time) {
        if time < self.excused_until {
            self.excuse_all();
        }
        self.due = self.made;
    }

    pub fn mismatches(&self) -> impl Iterator<Item = (Mismatch, u64)> + use<> {
        let unanswered = |expected: Expected| {
            let count =
                self.due[expected as usize].saturating_sub(self.answered[expected as usize]);
            count.saturating_sub(self.loose_work)
        };
        let graphs = unanswered(Expected::Graph);
        let are_many =
            graphs >= MIN_EMPTY_GRAPHS && graphs > self.answered[Expected::Graph as usize];
        let all = [
            (Mismatch::Launches, unanswered(Expected::Kernel) + if are_many { graphs } else { 0 }),
            (Mismatch::Copies, unanswered(Expected::Copy)),
            (Mismatch::Times, self.false_times),
        ];
        all.into_iter().filter(|(_, count)| *count > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_unanswered_only_once_the_shim_has_reported_past_it() {
        let mut matches = Matches::default();
        (0..5).for_each(|_| matches.expect(Expected::Kernel));
        matches.answer(Expected::Kernel);
        matches.add_loose_work(1);
        matches.tick(Time(100), Time(50));
        matches.tick(Time(200), Time(90));
        assert_eq!(matches.mismatches().count(), 0);
        matches.tick(Time(300), Time(110));
        assert_eq!(Vec::from_iter(matches.mismatches()), [(Mismatch::Launches, 3)]);
    }

    #[test]
    fn a_few_empty_graphs_are_no_mismatch() {
        let mut matches = Matches::default();
        for count in 1..=MIN_EMPTY_GRAPHS {
            matches.expect(Expected::Graph);
            matches.note_all_reported(Time(0));
            assert_eq!(matches.mismatches().count(), usize::from(count == MIN_EMPTY_GRAPHS));
        }
    }
}
