//! Where a job's steps begin.
//!
//! Waits, and copies to or from the host, cut the launches into bursts. Each kernel is tried as an
//! anchor: a step then begins with every burst that holds it. An anchor fits if most of the job's
//! kernels lie in steps that are like a neighbour. The shortest step that fits is taken, which is
//! a token and not a request.
//!
//! A job that never waits, or waits after every kernel, has no telling bursts. Any kernel may then
//! begin a step, and the longest step that fits is taken, which is an iteration and not a layer.
//! No step begins inside a graph.

use rocprof_bpf_tape::Sorted;
use rustc_hash::FxHashMap;

use super::MIN_STEPS;
use crate::Work;

/// Bursts that hold fewer kernels than this on average say nothing about steps.
const MIN_KERNELS_PER_BURST: usize = 2;

/// Some kernels that follow one another: how many, and the sum of their signatures.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Contents {
    kernels: usize,
    signature: u64,
}

type Likeness = fn(Contents, Contents) -> bool;

fn are_the_same(one: Contents, other: Contents) -> bool {
    one == other
}

/// A server's kernels change with the size of each batch, and their number hardly does.
fn are_of_a_size(one: Contents, other: Contents) -> bool {
    one.kernels.abs_diff(other.kernels) <= one.kernels / 4
}

/// The strictest first.
const LIKENESSES: [Likeness; 2] = [are_the_same, are_of_a_size];
const SAME: usize = 0;
const OF_A_SIZE: usize = 1;

/// The steps that one kernel would make.
#[derive(Default)]
struct Anchor {
    /// How many bursts hold it.
    holders: usize,
    /// All that came before the last of those.
    before_holder: Contents,
    last_step: Option<Contents>,
    /// By likeness: the kernels in steps that are like a neighbour, and whether the last step is one.
    regular_kernels: [usize; LIKENESSES.len()],
    is_last_regular: [bool; LIKENESSES.len()],
}

impl Anchor {
    fn add_step(&mut self, step: Contents) {
        let Some(last) = self.last_step.replace(step) else { return };
        for (likeness, are_alike) in LIKENESSES.into_iter().enumerate() {
            if !self.is_last_regular[likeness] && are_alike(last, step) {
                self.regular_kernels[likeness] += last.kernels;
            }
            self.is_last_regular[likeness] = are_alike(step, last);
            if self.is_last_regular[likeness] {
                self.regular_kernels[likeness] += step.kernels;
            }
        }
    }

    /// It was met in the burst that has this before it.
    #[inline]
    fn meet(&mut self, before_burst: Contents) {
        if self.holders > 0 {
            if before_burst == self.before_holder {
                return;
            }
            self.add_step(Contents {
                kernels: before_burst.kernels - self.before_holder.kernels,
                signature: before_burst.signature.wrapping_sub(self.before_holder.signature),
            });
        }
        self.holders += 1;
        self.before_holder = before_burst;
    }
}

/// Anchors by their [identities](Work::identity), each with the number of bursts that hold it.
type Candidates = FxHashMap<u64, usize>;

struct Bursts<'a> {
    work: &'a Sorted<Work>,
    /// With none, each kernel is a burst of its own.
    waits: Option<&'a Sorted<u64>>,
    count: usize,
    kernels: usize,
    anchors: FxHashMap<u64, Anchor>,
}

/// Calls `each` with the job's own kernels, and whether each begins a burst.
fn each_kernel(
    work: &Sorted<Work>,
    waits: Option<&Sorted<u64>>,
    mut each: impl FnMut(&Work, bool),
) {
    let mut later_waits = waits.into_iter().flat_map(Sorted::iter).peekable();
    let mut has_ended = true;
    let mut last_launch = None;
    for work in work.iter() {
        has_ended |= work.crosses_bus || waits.is_none();
        while later_waits.peek().is_some_and(|wait| *wait < work.submitted) {
            later_waits.next();
            has_ended = true;
        }
        if work.is_own_kernel() {
            let is_within_graph = work.graph_launch.is_some() && work.graph_launch == last_launch;
            last_launch = work.graph_launch;
            each(&work, !is_within_graph && std::mem::take(&mut has_ended));
        }
    }
}

impl<'a> Bursts<'a> {
    fn of(work: &'a Sorted<Work>, waits: Option<&'a Sorted<u64>>, least_kernels: usize) -> Self {
        let mut count = 0;
        let mut anchors = FxHashMap::<_, Anchor>::default();
        let mut so_far = Contents::default();
        let mut before_burst = so_far;
        each_kernel(work, waits, |kernel, begins_burst| {
            if begins_burst {
                count += 1;
                before_burst = so_far;
            }
            anchors.entry(kernel.identity()).or_default().meet(before_burst);
            so_far.kernels += 1;
            so_far.signature = so_far.signature.wrapping_add(kernel.signature());
        });
        anchors.retain(|_, anchor| so_far.kernels / anchor.holders >= least_kernels);
        Self { work, waits, count, kernels: so_far.kernels, anchors }
    }

    /// The candidates make the same steps, cut in other places. The job's loop begins with the earliest,
    /// so each drops out at the first burst that holds another and not it.
    fn firsts_of_earliest(&self, mut candidates: Candidates) -> Vec<usize> {
        let mut firsts = Vec::new();
        let mut in_burst = Candidates::default();
        let mut first_of_burst = 0;
        let mut place = 0;
        each_kernel(self.work, self.waits, |kernel, begins_burst| {
            if begins_burst {
                first_of_burst = place;
            }
            if begins_burst && !in_burst.is_empty() {
                std::mem::swap(&mut candidates, &mut in_burst);
                in_burst.clear();
                if candidates.values().any(|holders| *holders == firsts.len()) {
                    candidates.clear();
                }
            }
            if let Some(holders) = candidates.get(&kernel.identity()) {
                firsts.extend(in_burst.is_empty().then_some(first_of_burst));
                in_burst.insert(kernel.identity(), *holders);
            }
            place += 1;
        });
        firsts
    }

    /// `choose` is given how many steps two anchors that fit would make.
    fn first_kernels(
        &self,
        likeness: usize,
        choose: fn(usize, usize) -> usize,
    ) -> Option<Vec<usize>> {
        let fitting = self.anchors.iter().filter(|(_, anchor)| {
            anchor.holders >= MIN_STEPS && 2 * anchor.regular_kernels[likeness] > self.kernels
        });
        let mut candidates: Candidates =
            fitting.map(|(kernel, anchor)| (*kernel, anchor.holders)).collect();
        let count = candidates.values().copied().reduce(choose)?;
        candidates.retain(|_, holders| holders.abs_diff(count) <= 1 + count / 10);
        Some(self.firsts_of_earliest(candidates))
    }
}

/// What to beware of in a short part of a run, whose repeats may all lie within one step.
#[derive(Clone, Copy, Default)]
pub struct Caution {
    /// It may be less than five steps of a job that waits in each, so only bursts are believed.
    pub needs_bursts: bool,
    /// A step is known to have at least so many kernels.
    pub least_kernels: usize,
}

/// Each step's first kernel, by its place among the job's own kernels.
pub fn first_kernels(work: &Sorted<Work>, waits: &Sorted<u64>, caution: Caution) -> Vec<usize> {
    let bursts = Bursts::of(work, Some(waits), caution.least_kernels);
    let are_telling = bursts.kernels >= MIN_KERNELS_PER_BURST * bursts.count;
    if are_telling
        && let Some(found) = bursts
            .first_kernels(SAME, usize::max)
            .or_else(|| bursts.first_kernels(OF_A_SIZE, usize::max))
    {
        return found;
    }
    if are_telling && caution.needs_bursts {
        return Vec::new();
    }
    let kernels = Bursts::of(work, None, caution.least_kernels);
    kernels.first_kernels(SAME, usize::min).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use rocprof_bpf_model::KernelId;

    use super::*;

    /// Each letter is a kernel, and each `|` a wait. Gives the text of each step.
    fn steps_of(job: &str) -> Vec<String> {
        let mut work = Vec::new();
        let mut waits = Vec::new();
        for (time, letter) in (0..).zip(job.chars()) {
            let kernel = Some(KernelId(letter.into()));
            match letter {
                '|' => waits.push(time),
                _ => work.push(Work { submitted: time, kernel, ..Work::default() }),
            }
        }
        let waits = waits.into_iter().collect();
        let firsts = first_kernels(&work.iter().copied().collect(), &waits, Caution::default());
        let starts: Vec<_> = firsts.iter().map(|first| work[*first].submitted as usize).collect();
        starts.windows(2).map(|pair| job[pair[0]..pair[1]].into()).collect()
    }

    #[test]
    fn a_token_is_the_step_and_not_its_layers_or_its_request() {
        let request = "pqpqpqh|".to_owned() + &"eabababh||".repeat(8);
        let steps = steps_of(&request.repeat(6));
        assert_eq!(steps.iter().filter(|step| *step == "eabababh||").count(), 47);
        assert_eq!(steps.iter().filter(|step| *step == "pqpqpqh|").count(), 6);
    }

    #[test]
    fn an_iteration_with_several_waits_is_one_step() {
        assert_eq!(steps_of(&"fxfx|bxbx|ox|".repeat(7)), ["fxfx|bxbx|ox|"; 6]);
    }

    #[test]
    fn an_iteration_is_found_with_no_waits_and_with_a_wait_after_each_kernel() {
        assert_eq!(steps_of(&("iii".to_owned() + &"eababababh".repeat(6))), ["eababababh"; 5]);
        assert_eq!(steps_of(&"e|a|a|a|a|h|".repeat(6)), ["e|a|a|a|a|h|"; 5]);
    }

    #[test]
    fn steps_whose_kernels_change_with_each_batch_are_found_by_their_size() {
        let job = "naaan|nbbbn|nccccn|naaan|ndddn|nbbbn|naaan|";
        assert_eq!(steps_of(job).len(), 6);
    }

    #[test]
    fn nothing_is_found_where_little_repeats() {
        assert_eq!(steps_of("abcdefg|hijklmn|opqrstu|vw|vw|vw|vw|vw|"), [""; 0]);
        assert_eq!(steps_of("ab|ab|ab|"), [""; 0]);
    }
}
