//! A `torchrun` job of four ranks on the real RCCL, and the faults that can be planted in it.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;
use testbed::{Gpus, Rocm, pytorch};

use crate::{Running, Stage};

pub const RANKS: usize = 4;
/// Each has the name of the cause that `report` should give.
pub const FAULTS: [&str; 9] = [
    "clock",
    "evicted",
    "neighbour",
    "more_work",
    "computing",
    "loader",
    "garbage_collection",
    "core",
    "slow_link",
];
const FULL_CLOCK: &str = "1725000000";
const THROTTLED_CLOCK: &str = "1150000000";
/// By then a fault has taken hold, and the last one's batches are used up.
const SETTLING_STEPS: usize = 5;

/// It has no fault yet.
pub fn stage() -> Stage {
    let mut stage = Stage::new(Rocm::V7_2).with_state().without_log().secluded();
    stage.gpus = Gpus::Mi60(RANKS as u64);
    order(&stage, "none", 0);
    stage
}

/// The ranks read it at any moment, so it must appear whole.
fn replace(stage: &Stage, name: &str, text: &str) {
    fs::write(stage.path("partial"), text).unwrap();
    fs::rename(stage.path("partial"), stage.path(name)).unwrap();
}

pub fn order(stage: &Stage, fault: &str, rank: usize) {
    replace(stage, "fault", &format!("{fault} {rank}"));
    for gpu in 0..RANKS {
        let hertz = if (fault, gpu) == ("clock", rank) { THROTTLED_CLOCK } else { FULL_CLOCK };
        let file = format!(
            "state/sys/bus/pci/devices/0000:{:x}:00.0/hwmon/hwmon3/freq1_input",
            0x43 + gpu
        );
        replace(stage, &file, hertz);
    }
}

/// One that runs until it is dropped.
pub struct Job<'a> {
    stage: &'a Stage,
    torchrun: Running,
}

impl Drop for Job<'_> {
    /// `torchrun` ends its ranks when it is asked to end, and not when it is killed.
    fn drop(&mut self) {
        self.torchrun.signal(Signal::TERM);
        self.torchrun.wait_until("its end", Running::has_ended);
    }
}

impl<'a> Job<'a> {
    pub fn start(stage: &'a Stage) -> Self {
        let torchrun =
            Running::start(&mut stage.application(&pytorch::ranks(RANKS).unwrap(), "grid 0"));
        let mut job = Self { stage, torchrun };
        job.wait_for_steps(SETTLING_STEPS);
        job
    }

    fn wait_for_steps(&mut self, count: usize) {
        let done = |it: &Running| it.stdout().matches("step").count();
        let before = done(&self.torchrun);
        self.torchrun.wait_until("more steps", |it| done(it) > before + count);
    }

    /// Plants a fault, traces the whole host for so many steps, and gives the report's verdict on the job.
    pub fn judge(&mut self, fault: &str, rank: usize, steps: usize) -> Value {
        let stage = self.stage;
        order(stage, fault, rank);
        let _neighbour = (fault == "neighbour").then(|| {
            let mut command = stage.workload_with_shim("@neighbour");
            command
                .env("ROCR_VISIBLE_DEVICES", rank.to_string())
                .env("SIM_DEVICE_SHARED", format!("gpu{rank}"));
            Running::paused_at(&mut command, "ready")
        });
        self.wait_for_steps(SETTLING_STEPS);
        let tracer = stage
            .start_tracing("--all-processes --cpu --operators --max-overhead off -f rpb -o job");
        self.wait_for_steps(steps);
        tracer.interrupt();
        order(stage, "none", 0);
        stage.answer("report job_results.rpb")["jobs"][0].take()
    }
}

/// The first late rank of a verdict, and its first cause.
pub fn blamed(job: &Value) -> Option<(usize, &str)> {
    let late = &job["late"][0];
    Some((
        late["rank"].as_u64()? as usize,
        late["differences"][0]["cause"].as_str().unwrap_or("none"),
    ))
}
