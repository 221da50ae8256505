//! The product among the real systems that its users run, where those are too large for CI.

mod cluster;
mod cri;
mod cupy;
mod engines;
mod gate;
mod kubernetes;
mod launchers;
mod openmp;
mod pytorch;
mod rccl;
mod released;
#[path = "../stories/scenarios/checks.rs"]
mod scenarios;

use end_to_end::{Rocm, Running, Stage};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Gives this thread and its children their own mounts, and a network with only a loopback: these
/// systems would listen on every address.
fn secluded_stage(rocm: Rocm) -> Stage {
    let stage = Stage::new(rocm);
    // SAFETY: the table of descriptors stays shared with the other threads.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWNET) }.unwrap();
    let script = "mount --make-rprivate /; ip link set lo up";
    Running::start(stage.command("sh").args(["-ec", script])).finish().succeeded();
    stage
}
