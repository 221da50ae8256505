//! Finds the functions that a thread calls too fast for `--max-overhead`.

use rocprof_bpf_model::{FunctionId, Time};

use crate::function::TracedFunction;

/// A thread may spend its share of this long in probes, however unevenly.
const WINDOW_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct Budget {
    /// Of a thread's time.
    pub share: f64,
    pub call_ns: f64,
    /// Where the kernel single-steps the function's first instruction.
    pub stepped_call_ns: f64,
    /// What a call with a stack costs, in plain ones.
    pub stack_factor: f64,
}

impl Budget {
    fn cost_of(&self, function: &TracedFunction) -> f64 {
        let has_stack = function.signature.action.is_some_and(|it| it.has_stack());
        let for_stack = if has_stack { self.call_ns * (self.stack_factor - 1.0) } else { 0.0 };
        for_stack + if function.is_stepped { self.stepped_call_ns } else { self.call_ns }
    }
}

/// A thread's calls in the present window.
#[derive(Default)]
pub struct Spending {
    since: Time,
    by_function: Vec<u32>,
}

impl Spending {
    #[inline]
    pub fn count(&mut self, function: FunctionId, time: Time) {
        let index = function.0 as usize;
        if self.by_function.len() <= index {
            self.since = if self.by_function.is_empty() { time } else { self.since };
            self.by_function.resize(index + 1, 0);
        }
        self.by_function[index] += 1;
    }

    /// The fewest functions without which the thread would keep to the budget.
    pub fn excess(
        &mut self,
        budget: &Budget,
        functions: &[TracedFunction],
        now: Time,
    ) -> Vec<FunctionId> {
        let mut costs = Vec::new();
        for (count, function) in self.by_function.iter().zip(functions) {
            if *count > 0 && function.may_be_dropped() {
                costs.push((f64::from(*count) * budget.cost_of(function), function.definition.id));
            }
        }
        let mut spent: f64 = costs.iter().map(|(cost, _)| cost).sum();
        let elapsed = now.since(self.since);
        let mut excess = Vec::new();
        if spent > budget.share * elapsed.max(WINDOW_NS) as f64 {
            costs.sort_by(|(one, _), (other, _)| one.total_cmp(other));
            while spent > budget.share * elapsed as f64
                && let Some((cost, dearest)) = costs.pop()
            {
                spent -= cost;
                excess.push(dearest);
            }
        }
        if elapsed >= WINDOW_NS || !excess.is_empty() {
            *self = Self::default();
        }
        excess
    }
}

#[cfg(test)]
mod tests {
    use rocprof_bpf_model::Domain;

    use super::*;

    fn excess(counts: [u32; 3], milliseconds: u64) -> Vec<u32> {
        let names = ["hipEventQuery", "hipLaunchKernel", "roctxRangePushA"];
        let functions: Vec<_> = (0..)
            .zip(names)
            .map(|(id, it)| TracedFunction::new(FunctionId(id), Domain::HipRuntime, it))
            .collect();
        let mut spending = Spending::default();
        for (id, count) in (0..).zip(counts) {
            (0..count).for_each(|_| spending.count(FunctionId(id), Time(0)));
        }
        let budget =
            Budget { share: 0.02, call_ns: 1000.0, stepped_call_ns: 9000.0, stack_factor: 1.0 };
        spending
            .excess(&budget, &functions, Time(milliseconds * 1_000_000))
            .iter()
            .map(|it| it.0)
            .collect()
    }

    #[test]
    fn drops_the_dearest_until_the_rest_fit_and_forgives_a_short_burst() {
        assert_eq!(excess([19_000, 0, 0], 30), [0; 0]);
        assert_eq!(excess([50_000, 1_000, 0], 100), [0]);
        assert_eq!(excess([11_000, 12_000, 0], 1000), [1]);
        assert_eq!(excess([30_000, 25_000, 0], 1000), [0, 1]);
        assert_eq!(excess([30_000, 0, 0], 2000), [0; 0]);
        assert_eq!(excess([0, 100, 900_000], 1000), [0; 0]);
    }
}
