//! Where the running kernel keeps the fields that the probes read.

use rocprof_bpf_records::maps::KernelOffsets;

use super::types::Types;
use crate::Error;

pub fn read() -> Result<KernelOffsets, Error> {
    let bytes = std::fs::read("/sys/kernel/btf/vmlinux")
        .map_err(|error| Error::NoKernelTypes(error.to_string()))?;
    let types =
        Types::parse(&bytes).ok_or_else(|| Error::NoKernelTypes("it is cut short".into()))?;
    let offset = |structure: &str, field: &str| {
        types
            .offset(structure, field)
            .ok_or_else(|| Error::NoKernelTypes(format!("{structure} has no {field}")))
    };
    Ok(KernelOffsets {
        task_pid: offset("task_struct", "thread_pid")?,
        task_leader: offset("task_struct", "group_leader")?,
        task_parent: offset("task_struct", "real_parent")?,
        task_start: offset("task_struct", "start_boottime")?,
        task_name: offset("task_struct", "comm")?,
        task_signal: offset("task_struct", "signal")?,
        task_exit_code: offset("task_struct", "exit_code")?,
        task_memory: offset("task_struct", "mm")?,
        task_thread_pointer: offset("task_struct", "thread")? + offset("thread_struct", "fsbase")?,
        padding: 0,
        signal_live: offset("signal_struct", "live")?,
        pid_level: offset("pid", "level")?,
        pid_numbers: offset("pid", "numbers")?,
        namespace_inode: offset("pid_namespace", "ns")? + offset("ns_common", "inum")?,
        memory_trampolines: offset("mm_struct", "uprobes_state")?
            + offset("uprobes_state", "xol_area")?,
        trampolines_address: offset("xol_area", "vaddr")?,
    })
}
