//! Where the running kernel keeps the fields that the probes read.

use btf_rs::{Btf, Type};
use rocprof_bpf_records::maps::KernelOffsets;

use crate::Error;

/// Looks through anonymous structs and unions too, as C does.
fn find(btf: &Btf, outer: &Type, field: &str) -> Option<u32> {
    let (Type::Struct(outer) | Type::Union(outer)) = outer else { return None };
    outer.members.iter().find_map(|member| {
        let inside = match btf.resolve_name(member).unwrap_or_default().as_str() {
            "" => find(btf, &btf.resolve_chained_type(member).ok()?, field)?,
            name if name == field => 0,
            _ => return None,
        };
        Some(member.bit_offset() / 8 + inside)
    })
}

pub fn read() -> Result<KernelOffsets, Error> {
    let btf = Btf::from_file("/sys/kernel/btf/vmlinux");
    let btf = btf.map_err(|error| Error::NoKernelTypes(error.to_string()))?;
    let offset = |structure: &str, field: &str| {
        let candidates = btf.resolve_types_by_name(structure).unwrap_or_default();
        let found = candidates.iter().find_map(|candidate| find(&btf, candidate, field));
        found.ok_or_else(|| Error::NoKernelTypes(format!("{structure} has no {field}")))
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
