//! What the agent keeps of root's powers. `docs/security.md` says why each is needed.

use std::io;

use rocprof_bpf_collector::kernel::Capabilities;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

fn needed() -> CapabilitySet {
    let always = CapabilitySet::BPF
        | CapabilitySet::PERFMON
        | CapabilitySet::SYS_PTRACE
        | CapabilitySet::DAC_READ_SEARCH
        | CapabilitySet::CHECKPOINT_RESTORE;
    // Debian and Ubuntu have levels above Linux's own, at which `PERFMON` is not enough. Nor is it
    // for probes that are perf events.
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    match level.trim().parse::<i32>() {
        Ok(..=2) if Capabilities::detect().has_uprobe_multi => always,
        _ => always | CapabilitySet::SYS_ADMIN,
    }
}

/// Each thread has its own, so this must come before any other is started.
pub fn keep_only_needed() -> io::Result<()> {
    let kept = thread::capabilities(None)?.permitted & needed();
    // With this, no program that it starts can have more.
    thread::set_no_new_privs(true)?;
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(thread::set_capabilities(None, sets)?)
}
