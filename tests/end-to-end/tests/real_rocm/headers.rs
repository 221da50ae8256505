//! Compares `hsa-sys` with the headers of each installed ROCm, through the C++ compiler.

use std::{
    fmt::Write as _,
    mem::offset_of,
    process::Command,
    ptr::{from_mut, null_mut},
};

use hsa_sys::{
    extensions::Loader,
    slot::{self, Part},
    table::{Root, Table, Unknown, Version},
    types::*,
};
use testbed::Rocm;

#[repr(C)]
struct Entries(Version, [usize; 128]);

/// Calls `inspect` with a table of these versions: root, core and AMD's, and AMD's size and step.
fn with_table<T>(
    majors: [u32; 3],
    (entries, step): (u32, u32),
    inspect: impl FnOnce(Result<Table, Unknown>, [usize; 3]) -> T,
) -> T {
    let part = |major, entries: u32| {
        Entries(Version { major, bytes: 16 + 8 * entries, step, reserved: 0 }, [0; 128])
    };
    let mut parts = [part(majors[1], 125), part(majors[2], entries), part(1, 6)];
    let [core, amd, tools] = parts.each_mut().map(|part| from_mut(part).cast::<Version>());
    let version = Version { major: majors[0], ..Version::default() };
    let root = Root { version, core, amd, finalizer: null_mut(), image: null_mut(), tools };
    // SAFETY: the table and its parts outlive `inspect`.
    inspect(unsafe { Table::recognize(&root) }, [core, amd, tools].map(|part| part as usize))
}

fn slots(majors: [u32; 3], amd: (u32, u32)) -> Vec<(String, u64)> {
    with_table(majors, amd, |table, [core, amd, tools]| {
        let table = table.unwrap();
        let present = slot::ALL.iter().filter_map(|(name, slot)| {
            let (c_table, base) = match slot.part {
                Part::Core => ("CoreApiTable", core),
                Part::Amd => ("AmdExtTable", amd),
                Part::Tools => ("ToolsApiTable", tools),
            };
            let offset = table.entry(*slot)? as usize - base;
            Some((format!("offsetof({c_table}, {name}_fn)"), offset as u64))
        });
        present.collect()
    })
}

fn layouts() -> Vec<(String, u64)> {
    macro_rules! fields {
        ($($ours:ident . $field:ident = $theirs:ident . $their_field:ident,)*) => {[$((
            format!("offsetof({}, {})", stringify!($theirs), stringify!($their_field)),
            offset_of!($ours, $field) as u64,
        )),*]};
    }
    macro_rules! values {
        ($($ours:expr => $theirs:literal,)*) => { [$(($theirs.to_owned(), $ours as u64)),*] };
    }
    let fields = fields! {
        Root.core = HsaApiTable.core_,
        Root.amd = HsaApiTable.amd_ext_,
        Version.bytes = ApiTableVersion.minor_id,
        Version.step = ApiTableVersion.step_id,
        SignalBody.value = amd_signal_t.value,
        SignalBody.end_ticks = amd_signal_t.end_ts,
        AmdQueue.read_index_offset = amd_queue_t.read_dispatch_id_field_base_byte_offset,
        AmdQueue.properties = amd_queue_t.queue_properties,
        Loader.query_executable = hsa_ven_amd_loader_1_01_pfn_t.hsa_ven_amd_loader_query_executable,
        Queue.size = hsa_queue_t.size,
        Queue.id = hsa_queue_t.id,
        AmdQueue.write_index = amd_queue_t.write_dispatch_id,
        AmdQueue.read_index = amd_queue_t.read_dispatch_id,
        Packet.workgroup = hsa_kernel_dispatch_packet_t.workgroup_size_x,
        Packet.grid = hsa_kernel_dispatch_packet_t.grid_size_x,
        Packet.scratch_bytes = hsa_kernel_dispatch_packet_t.private_segment_size,
        Packet.lds_bytes = hsa_kernel_dispatch_packet_t.group_segment_size,
        Packet.kernel_object = hsa_kernel_dispatch_packet_t.kernel_object,
        Packet.completion = hsa_kernel_dispatch_packet_t.completion_signal,
        Packet.completion = hsa_barrier_and_packet_t.completion_signal,
        PointerInfo.kind = hsa_amd_pointer_info_t.type,
        PointerInfo.owner = hsa_amd_pointer_info_t.agentOwner,
        PitchedPointer.slice = hsa_pitched_ptr_t.slice,
        Times.end = hsa_amd_profiling_dispatch_time_t.end,
        Times.end = hsa_amd_profiling_async_copy_time_t.end,
        KernelDescriptor.resources_1 = amd_kernel_code_t.compute_pgm_rsrc1,
        KernelDescriptor.properties = amd_kernel_code_t.kernel_code_properties,
    };
    let values = values! {
        size_of::<Packet>() => "sizeof(hsa_kernel_dispatch_packet_t)",
        packet::KERNEL_DISPATCH => "HSA_PACKET_TYPE_KERNEL_DISPATCH",
        packet::BARRIER_AND => "HSA_PACKET_TYPE_BARRIER_AND",
        packet::BARRIER_BIT => "(1 << HSA_PACKET_HEADER_BARRIER)",
        packet::RELEASE_TO_SYSTEM => "(HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE)",
        POINTER_UNKNOWN => "HSA_EXT_POINTER_TYPE_UNKNOWN",
        POINTER_LOCKED => "HSA_EXT_POINTER_TYPE_LOCKED",
        PROFILING_BIT => "AMD_QUEUE_PROPERTIES_ENABLE_PROFILING",
        FEATURE_KERNEL_DISPATCH => "HSA_QUEUE_FEATURE_KERNEL_DISPATCH",
        SIGNAL_KIND_USER => "AMD_SIGNAL_KIND_USER",
        packet::INVALID => "HSA_PACKET_TYPE_INVALID",
        symbol_info::AGENT => "HSA_EXECUTABLE_SYMBOL_INFO_AGENT",
        QUEUE_COOPERATIVE => "HSA_QUEUE_TYPE_COOPERATIVE",
        SIGNAL_GPU_ONLY => "HSA_AMD_SIGNAL_AMD_GPU_ONLY",
        DEVICE_CPU => "HSA_DEVICE_TYPE_CPU",
        DEVICE_GPU => "HSA_DEVICE_TYPE_GPU",
        SYMBOL_KERNEL => "HSA_SYMBOL_KIND_KERNEL",
        LOADER_EXTENSION => "HSA_EXTENSION_AMD_LOADER",
        TIMESTAMP_FREQUENCY => "HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY",
        agent_info::NAME => "HSA_AGENT_INFO_NAME",
        agent_info::WAVEFRONT_SIZE => "HSA_AGENT_INFO_WAVEFRONT_SIZE",
        agent_info::DEVICE => "HSA_AGENT_INFO_DEVICE",
        agent_info::COMPUTE_UNITS => "HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT",
        agent_info::NODE => "HSA_AMD_AGENT_INFO_DRIVER_NODE_ID",
        agent_info::PCI_LOCATION => "HSA_AMD_AGENT_INFO_BDFID",
        agent_info::PRODUCT => "HSA_AMD_AGENT_INFO_PRODUCT_NAME",
        agent_info::PCI_DOMAIN => "HSA_AMD_AGENT_INFO_DOMAIN",
        symbol_info::KIND => "HSA_EXECUTABLE_SYMBOL_INFO_TYPE",
        symbol_info::NAME_LENGTH => "HSA_EXECUTABLE_SYMBOL_INFO_NAME_LENGTH",
        symbol_info::NAME => "HSA_EXECUTABLE_SYMBOL_INFO_NAME",
        symbol_info::ARGUMENT_BYTES => "HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE",
        symbol_info::ARGUMENT_ALIGNMENT => "HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_ALIGNMENT",
        symbol_info::KERNEL_OBJECT => "HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT",
    };
    fields.into_iter().chain(values).collect()
}

fn compare(rocm: Rocm, majors: [u32; 3], amd: (u32, u32), more: &[(&str, usize)]) {
    let mut facts = [layouts(), slots(majors, amd)].concat();
    facts.push(("HSA_API_TABLE_MAJOR_VERSION".into(), majors[0].into()));
    facts.push(("sizeof(AmdExtTable)".into(), (16 + 8 * amd.0).into()));
    facts.extend(more.iter().map(|(expression, value)| ((*expression).into(), *value as u64)));
    let mut source = "#include <cstddef>\n".to_owned();
    for header in ["hsa_api_trace", "amd_hsa_signal", "amd_hsa_kernel_code", "hsa_ven_amd_loader"] {
        writeln!(source, "#include <hsa/{header}.h>").unwrap();
    }
    for (expression, value) in facts {
        writeln!(source, "static_assert({expression} == {value}, \"{expression}\");").unwrap();
    }
    let file = tempfile::NamedTempFile::with_suffix(".cpp").unwrap();
    std::fs::write(&file, source).unwrap();
    let mut compiler = Command::new("c++");
    compiler.args(["-fsyntax-only", "-DAMD_INTERNAL_BUILD", "-I"]);
    let output = compiler.arg(rocm.prefix().join("include")).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn matches_rocm_5_2() {
    compare(Rocm::V5_2, [1, 1, 1], (48, 0), &[]);
}

#[test]
fn matches_rocm_6_3_and_7_2() {
    let newer = [
        ("offsetof(HsaApiTable, tools_)", offset_of!(Root, tools)),
        ("offsetof(hsa_amd_event_scratch_alloc_end_t, flags)", offset_of!(ScratchEvent, flags)),
        ("offsetof(hsa_amd_event_scratch_alloc_end_t, size)", offset_of!(ScratchEvent, bytes)),
        ("HSA_AMD_AGENT_INFO_DRIVER_UID", agent_info::DRIVER_ID as usize),
        ("HSA_STATUS_ERROR", ERROR as usize),
        ("HSA_STATUS_ERROR_OUT_OF_RESOURCES", OUT_OF_RESOURCES as usize),
        ("HSA_AMD_GPU_MEMORY_FAULT_EVENT", MEMORY_FAULT_EVENT as usize),
        ("HSA_AMD_GPU_HW_EXCEPTION_EVENT", HARDWARE_EXCEPTION_EVENT as usize),
        (
            "offsetof(hsa_amd_event_t, memory_fault.virtual_address)",
            offset_of!(SystemEvent, address),
        ),
        (
            "offsetof(hsa_amd_event_t, memory_fault.fault_reason_mask)",
            offset_of!(SystemEvent, reasons),
        ),
        (
            "offsetof(hsa_amd_event_t, hw_exception.reset_cause)",
            offset_of!(SystemEvent, address) + 4,
        ),
        ("HSA_AMD_QUEUE_INFO_DOORBELL_ID", QUEUE_INFO_DOORBELL as usize),
    ];
    compare(Rocm::V6_3, [3, 2, 2], (71, 4), &newer);
    compare(Rocm::V7_2, [3, 2, 2], (76, 8), &newer);
}

#[test]
fn knows_each_released_table() {
    // Release, major versions, AMD's entries and step; then whether it has `on_engine`, and
    // whether it has `hsa_amd_queue_create`.
    for (release, majors, amd, expected) in [
        ("5.4", [1, 1, 1], (48, 0), (false, false)),
        ("5.5", [1, 1, 1], (51, 0), (false, false)),
        ("5.7", [1, 1, 1], (55, 0), (true, false)),
        ("6.0", [2, 2, 2], (67, 0), (true, false)),
        ("7.0", [3, 2, 2], (74, 7), (true, false)),
        ("7.2", [3, 2, 2], (76, 8), (true, false)),
        ("10", [3, 2, 2], (87, 0x10), (true, true)),
    ] {
        let found = with_table(majors, amd, |table, _| {
            let table = table.unwrap();
            let on_engine = table.entry(slot::hsa_amd_memory_async_copy_on_engine).is_some();
            let create = table.entry(slot::hsa_amd_queue_create).is_some();
            (on_engine, create)
        });
        assert_eq!(found, expected, "ROCm {release}");
    }
    assert_eq!(size_of::<QueueRequest>(), 96);
}

#[test]
fn refuses_other_tables() {
    for (majors, entries) in [([4, 2, 2], 90), ([3, 2, 3], 90), ([1, 1, 1], 50), ([3, 2, 2], 9)] {
        let refusal = with_table(majors, (entries, 0), |table, _| table.err());
        assert_eq!(refusal, Some(Unknown { major: majors[0] }));
    }
}
