//! The kernels of one queue that have not finished.

use std::{
    collections::VecDeque,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use hsa_sys::types::{Agent, Signal};
use rocprof_bpf_records::shim::outcome;

use crate::{
    process::lock,
    runtime::{self, Work},
    tracked::{signal_pool, watched},
};

/// Kernels of one queue finish almost in order, so polling stops after this many that have not.
const LOOK_AHEAD: usize = 64;

#[derive(Clone, Copy)]
pub enum Completion {
    /// From the pool.
    Shims(Signal),
    /// It is being watched.
    Jobs(Signal),
}

#[derive(Clone, Copy)]
pub struct Running {
    pub id: u64,
    pub gpu: Agent,
    pub completion: Completion,
    /// It cannot begin before every earlier kernel has ended.
    pub waits_for_earlier: bool,
}

impl Running {
    /// Records its times if it has finished, and says whether it has.
    fn finish(&self) -> bool {
        match self.completion {
            Completion::Jobs(signal) => watched::poll(signal, self.id),
            // SAFETY: the signal is from the pool, and goes back only once the GPU has set it.
            Completion::Shims(signal) => unsafe {
                let is_done = runtime::is_done(signal);
                if is_done {
                    watched::record_times(self.id, Work::Kernel(self.gpu), signal, 0);
                    signal_pool::give_back(signal);
                }
                is_done
            },
        }
    }
}

/// Takes out the kernels for which `finish` says yes, asking about as few as it can.
fn remove_finished(kernels: &mut VecDeque<Running>, mut finish: impl FnMut(&Running) -> bool) {
    let mut unfinished = 0;
    while let Some(kernel) = kernels.get(unfinished) {
        if unfinished == LOOK_AHEAD || (unfinished > 0 && kernel.waits_for_earlier) {
            return;
        }
        if finish(kernel) {
            kernels.remove(unfinished);
        } else {
            unfinished += 1;
        }
    }
}

#[derive(Default)]
pub struct Flight {
    kernels: Mutex<VecDeque<Running>>,
    has_any: AtomicBool,
    is_held_back: AtomicBool,
}

impl Flight {
    pub fn add(&self, kernel: Running) {
        let mut kernels = lock(&self.kernels);
        kernels.push_back(kernel);
        self.has_any.store(true, Ordering::Release);
    }

    /// Records the times of those that have finished. Says whether any has not.
    pub fn collect(&self) -> bool {
        if !self.has_any.load(Ordering::Acquire) {
            return false;
        }
        let mut kernels = lock(&self.kernels);
        if self.is_held_back.load(Ordering::Acquire) {
            return true;
        }
        remove_finished(&mut kernels, Running::finish);
        self.has_any.store(!kernels.is_empty(), Ordering::Release);
        !kernels.is_empty()
    }

    /// Runs `action`, before whose end it is not known whether the newest kernels' times are true.
    pub fn without_collecting(&self, action: impl FnOnce()) {
        self.is_held_back.store(true, Ordering::Release);
        action();
        self.is_held_back.store(false, Ordering::Release);
    }

    /// The queue has been destroyed. The signals of what was cut short are not used again.
    pub fn end(&self) {
        for kernel in lock(&self.kernels).drain(..).filter(|kernel| !kernel.finish()) {
            match kernel.completion {
                Completion::Shims(_) => watched::record_untimed(kernel.id, outcome::DESTROYED),
                Completion::Jobs(signal) => watched::settle(signal, Some(outcome::DESTROYED)),
            }
        }
    }

    /// The runtime has shut down, and its signals have gone with it.
    pub fn forget_all(&self) {
        lock(&self.kernels).clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ids that are asked about, and those that are left.
    fn poll(waits: &[bool], finished: &[u64]) -> (Vec<u64>, Vec<u64>) {
        let kernel = |(id, waits): (u64, &bool)| Running {
            id,
            gpu: Agent(0),
            completion: Completion::Shims(Signal(0)),
            waits_for_earlier: *waits,
        };
        let mut kernels: VecDeque<_> = (0..).zip(waits).map(kernel).collect();
        let mut asked = Vec::new();
        remove_finished(&mut kernels, |kernel| {
            asked.push(kernel.id);
            finished.contains(&kernel.id)
        });
        (asked, kernels.iter().map(|kernel| kernel.id).collect())
    }

    #[test]
    fn looks_past_an_unfinished_kernel_only_at_those_that_may_overlap_it() {
        assert_eq!(poll(&[true; 4], &[0, 1]), (vec![0, 1, 2], vec![2, 3]));
        assert_eq!(poll(&[true, false, false, true], &[2]), (vec![0, 1, 2], vec![0, 1, 3]));
        assert_eq!(poll(&[false; 100], &[]).0.len(), LOOK_AHEAD);
    }
}
