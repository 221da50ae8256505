//! Finds the functions that a thread calls too fast for `--max-overhead`.

use std::cmp::Reverse;

use rocprof_bpf_model::{FunctionId, Purpose, Time};
use rocprof_bpf_symbols::catalogue::Role;

use crate::function::TracedFunction;

#[derive(Clone, Copy)]
pub struct Budget {
    /// Of a thread's time.
    pub share: f64,
    /// A thread may spend its share of this long in probes, however unevenly.
    pub period_ns: u64,
    pub call_ns: f64,
    /// Where the kernel single-steps the instruction under one of the function's probes.
    pub stepped_call_ns: f64,
    /// What a call with a stack costs, in plain ones.
    pub stack_factor: f64,
    /// They then cost what they cost.
    pub keeps_markers: bool,
}

impl Budget {
    fn cost_of(&self, function: &TracedFunction) -> f64 {
        let has_stack = function.signature.action.is_some_and(|it| it.has_stack());
        let for_stack = if has_stack { self.call_ns * (self.stack_factor - 1.0) } else { 0.0 };
        for_stack + if function.is_stepped { self.stepped_call_ns } else { self.call_ns }
    }
}

/// The shim sees kernels, copies and allocations without their calls. Only its call shows a wait.
fn usefulness(function: &TracedFunction) -> u8 {
    match function.definition.purpose {
        _ if function.is_marker() => 4,
        Purpose::Other => 0,
        Purpose::Allocate => 1,
        Purpose::Copy => 2,
        Purpose::Launch | Purpose::Decode => 3,
        Purpose::Synchronize | Purpose::Collective => 4,
    }
}

/// A range's two ends mean nothing apart, so all their functions go if one does. Those that open a
/// range go first, so that none is left open.
fn with_all_of_ranges(
    mut excess: Vec<FunctionId>,
    functions: &[TracedFunction],
) -> Vec<FunctionId> {
    let role = |id: &FunctionId| functions[id.0 as usize].signature.role;
    let bounds_range = |id: &FunctionId| role(id).is_some_and(Role::bounds_range);
    if excess.iter().any(bounds_range) {
        excess.retain(|id| !bounds_range(id));
        excess.extend(functions.iter().map(|function| function.definition.id).filter(bounds_range));
        excess.sort_by_key(|id| !role(id).is_some_and(Role::opens_range));
    }
    excess
}

/// A thread's calls in the present period.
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

    /// The functions that the thread must do without. The most useful are kept, as far as they fit.
    pub fn excess(
        &mut self,
        budget: &Budget,
        functions: &[TracedFunction],
        now: Time,
    ) -> Vec<FunctionId> {
        let mut costs = Vec::new();
        for (count, function) in self.by_function.iter().zip(functions) {
            let is_kept = budget.keeps_markers && function.is_marker();
            if *count > 0 && function.may_be_dropped() && !is_kept {
                costs.push((f64::from(*count) * budget.cost_of(function), function));
            }
        }
        let spent: f64 = costs.iter().map(|(cost, _)| cost).sum();
        let elapsed = now.since(self.since);
        let mut excess = Vec::new();
        if spent > budget.share * elapsed.max(budget.period_ns) as f64 {
            costs.sort_by_key(|(cost, function)| (Reverse(usefulness(function)), *cost as u64));
            let mut left = budget.share * elapsed as f64;
            for (cost, function) in costs {
                if cost <= left {
                    left -= cost;
                } else {
                    excess.push(function.definition.id);
                }
            }
        }
        if elapsed >= budget.period_ns || !excess.is_empty() {
            *self = Self::default();
        }
        with_all_of_ranges(excess, functions)
    }
}

#[cfg(test)]
mod tests {
    use rocprof_bpf_model::Domain;

    use super::*;

    fn excess(counts: [u32; 4], milliseconds: u64) -> Vec<u32> {
        let names = ["hipEventQuery", "hipLaunchKernel", "roctxRangePushA", "hipStreamSynchronize"];
        let functions: Vec<_> = (0..)
            .zip(names)
            .map(|(id, it)| TracedFunction::new(FunctionId(id), Domain::HipRuntime, it))
            .collect();
        let mut spending = Spending::default();
        for (id, count) in (0..).zip(counts) {
            (0..count).for_each(|_| spending.count(FunctionId(id), Time(0)));
        }
        let budget = Budget {
            share: 0.02,
            period_ns: 1_000_000_000,
            call_ns: 1000.0,
            stepped_call_ns: 9000.0,
            stack_factor: 1.0,
            keeps_markers: true,
        };
        spending
            .excess(&budget, &functions, Time(milliseconds * 1_000_000))
            .iter()
            .map(|it| it.0)
            .collect()
    }

    #[test]
    fn drops_the_least_useful_until_the_rest_fit_and_forgives_a_short_burst() {
        assert_eq!(excess([19_000, 0, 0, 0], 30), [0; 0]);
        assert_eq!(excess([50_000, 1_000, 0, 0], 100), [0]);
        assert_eq!(excess([11_000, 12_000, 0, 0], 1000), [0]);
        assert_eq!(excess([30_000, 25_000, 0, 0], 1000), [1, 0]);
        assert_eq!(excess([30_000, 0, 0, 0], 2000), [0; 0]);
        assert_eq!(excess([0, 100, 900_000, 0], 1000), [0; 0]);
    }

    #[test]
    fn waits_go_last_and_take_nothing_with_them_that_fits() {
        assert_eq!(excess([3_000, 4_000, 0, 18_000], 1000), [1, 0]);
        assert_eq!(excess([3_000, 4_000, 0, 28_000], 1000), [3]);
    }
}
