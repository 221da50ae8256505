//! Loads the shim into running processes.
//!
//! One thread is borrowed as it enters a HIP call, where it holds no lock of libc's or HIP's. The
//! probes stop it there with a signal that it ignores. No other thread is touched.
//!
//! - `target`: whether a process can be injected safely, and the addresses needed.
//! - `seccomp`: whether its filter allows what the loader and the shim will do.
//! - `tracee`: making the borrowed thread call functions.
//! - `steps`: those calls.

mod seccomp;
mod steps;
mod target;
mod tracee;

use std::{sync::mpsc, thread::JoinHandle};

use rustc_hash::FxHashMap;

use crate::{host::process, kernel::Probes};
use target::Target;
pub(crate) use tracee::{Stop, Tracee};

const MAX_AT_ONCE: usize = 16;

pub(crate) enum Failure {
    /// The thread made no HIP call in time, or ended. Another may.
    Missed,
    Refused(String),
}

impl<T: ToString> From<T> for Failure {
    fn from(reason: T) -> Self {
        Self::Refused(reason.to_string())
    }
}

struct Attempt {
    /// In the probes' maps.
    thread_key: u32,
    thread: JoinHandle<Result<(), Failure>>,
    /// Dropping it makes the attempt give up, unless it has begun to load the shim.
    goes_on: Option<mpsc::Sender<()>>,
}

pub struct Injector {
    shim: &'static [u8],
    under_way: FxHashMap<u32, Attempt>,
    /// The processes that are not to be tried again, and when each started.
    settled: FxHashMap<u32, Option<u64>>,
    refusals: Vec<(u32, String)>,
}

impl Injector {
    pub fn new(shim: &'static [u8]) -> Self {
        let (under_way, settled, refusals) = Default::default();
        Self { shim, under_way, settled, refusals }
    }

    /// The thread has just made a HIP call.
    pub fn consider(&mut self, pid: u32, tid: u32, thread_key: u32, probes: &mut Probes) {
        if self.under_way.len() >= MAX_AT_ONCE
            || self.under_way.contains_key(&pid)
            || self.settled.contains_key(&pid)
        {
            return;
        }
        let signal = match target::ignored_signal(tid) {
            Ok(signal) => signal,
            Err(failure) => return self.settle(pid, Err(failure)),
        };
        let (shim, (goes_on, may_go_on)) = (self.shim, mpsc::channel());
        // A thread of its own, because its end lets go of the tracee without interrupting it.
        let attempt = move || steps::inject(&Target::examine(pid)?, tid, signal, shim, &may_go_on);
        if let Ok(thread) = std::thread::Builder::new().name("inject".into()).spawn(attempt) {
            probes.set_stop(thread_key, Some(signal));
            self.under_way.insert(pid, Attempt { thread_key, thread, goes_on: Some(goes_on) });
        }
    }

    fn settle(&mut self, pid: u32, outcome: Result<(), Failure>) {
        let started = process::start_ticks(pid);
        match outcome {
            Ok(()) => log::info!("injected the shim into process {pid}"),
            Err(Failure::Refused(reason)) if started.is_some() => {
                log::info!("left process {pid} alone: {reason}");
                self.refusals.push((pid, reason));
            }
            Err(_) => return,
        }
        self.settled.insert(pid, started);
    }

    /// Returns the processes that were left alone, and why.
    pub fn poll(&mut self, probes: &mut Probes) -> Vec<(u32, String)> {
        let finished: Vec<_> = self.under_way.extract_if(|_, it| it.thread.is_finished()).collect();
        for (pid, Attempt { thread_key, thread, .. }) in finished {
            probes.set_stop(thread_key, None);
            self.settle(pid, thread.join().unwrap_or(Err(Failure::Missed)));
        }
        std::mem::take(&mut self.refusals)
    }

    pub fn tidy(&mut self) {
        self.settled.retain(|pid, started| process::start_ticks(*pid) == *started);
    }

    /// Says whether any attempt is still under way.
    pub fn wind_down(&mut self) -> bool {
        self.under_way.values_mut().for_each(|attempt| attempt.goes_on = None);
        !self.under_way.is_empty()
    }
}
