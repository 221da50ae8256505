//! What `top` knows of one process, beside the sums of the last window.

use std::collections::BTreeSet;

use rocprof_bpf_model::{Level, Time};
use rocprof_bpf_view::{Interval, Remark, Subject, View, window};

use super::{idling::Idling, pace::Pace};

#[derive(Default)]
pub struct Usage {
    /// It also has what earlier windows held that was not settled then.
    pub sums: window::Usage,
    pub idling: Idling,
    pub pace: Pace,
    pub has_gpu_times: bool,
    pub is_live: bool,
    pub lacks_waits: bool,
    pub notes: BTreeSet<String>,
}

impl Usage {
    pub fn add_remark(&mut self, remark: &Remark<'_>, view: &View) {
        self.lacks_waits |= remark.hides_waits(view);
        match remark.subject {
            Subject::Coverage(level) => {
                self.has_gpu_times = level == Level::GpuTimes;
                self.is_live = true;
            }
            Subject::Gap(reason) => drop(self.notes.insert(reason.to_string())),
            Subject::Loss(_) => drop(self.notes.insert("events were lost".into())),
        }
    }

    pub fn add_window(&mut self, mut sums: window::Usage) {
        sums.gpus.retain(|_, gpu| {
            gpu.memory_bytes = gpu.memory_bytes.filter(|bytes| *bytes > 0);
            gpu.memory_bytes.is_some() || !gpu.kernels.is_empty() || !gpu.copies.is_empty()
        });
        let earlier = std::mem::replace(&mut self.sums, sums);
        self.sums.blocked.extend(earlier.blocked);
        for (agent, gpu) in earlier.gpus {
            self.sums.gpus.entry(agent).or_default().busy.extend(gpu.busy);
        }
    }

    /// Forgets all but what lies beyond `reported_until`. What was open at `now` will come again.
    pub fn begin_next_snapshot(&mut self, reported_until: u64, now: Time) {
        let is_kept = |interval: Interval| interval.end > reported_until && interval.end != now.0;
        let Self { sums, idling, pace, .. } = std::mem::take(self);
        self.pace = pace;
        self.idling = idling;
        self.idling.fade();
        self.sums.blocked.extend(sums.blocked.into_iter().filter(|wait| is_kept(*wait)));
        for (agent, gpu) in sums.gpus {
            let busy = gpu.busy.into_iter().filter(|span| is_kept((*span).into()));
            self.sums.gpus.entry(agent).or_default().busy.extend(busy);
        }
    }
}
