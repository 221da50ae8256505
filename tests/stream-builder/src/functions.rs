//! The few functions that tests call, as a recording describes them.

use rocprof_bpf_model::{
    Domain, Enumeration, EnumerationId, Format, Function, FunctionId, Parameter, Purpose,
};

const RESULTS: EnumerationId = EnumerationId(0);
const NOT_READY: u32 = 600;

pub fn results() -> Enumeration {
    let names = [(0, "hipSuccess"), (2, "hipErrorOutOfMemory"), (600, "hipErrorNotReady")];
    Enumeration { id: RESULTS, names: names.map(|(value, name)| (value, name.into())).into() }
}

/// A parameter whose name begins with `*` is one that the function writes.
pub fn described(id: FunctionId, name: &str) -> Function {
    let (purpose, parameters): (_, &[&str]) = match name {
        "hipGraphLaunch" => (Purpose::Launch, &["graphExec"]),
        "hipModuleLaunchKernel" => (
            Purpose::Launch,
            &["f", "gridDimX", "gridDimY", "blockDimX", "blockDimY", "sharedMemBytes", "stream"],
        ),
        "hipLaunchKernel" => (Purpose::Launch, &[]),
        "hipStreamSynchronize" | "hipDeviceSynchronize" => (Purpose::Synchronize, &[]),
        "hipMemcpy" => (Purpose::Copy, &["dst", "src", "sizeBytes", "kind"]),
        "hipMalloc" => (Purpose::Allocate, &["*ptr", "size"]),
        "hipFree" => (Purpose::Allocate, &["ptr"]),
        "ncclAllReduce" => (Purpose::Collective, &["comm", "bytes"]),
        "ncclCommInitRank" => (Purpose::Other, &["*comm", "nranks", "rank", "root_address"]),
        "hipSetDevice"
        | "hipStreamQuery"
        | "hipEventQuery"
        | "hipGetLastError"
        | "hipLaunchHostFunc"
        | "hipModuleLoad"
        | "hipPointerGetAttributes"
        | "hiprtcCompileProgram" => (Purpose::Other, &[]),
        _ => panic!("add {name} to the builder's functions"),
    };
    let parameters = parameters.iter().zip(0..).map(|(name, word)| Parameter {
        name: name.trim_start_matches('*').into(),
        format: if name.contains("Dim") { Format::Unsigned { bytes: 4 } } else { Format::Address },
        word,
        is_output: name.starts_with('*'),
    });
    Function {
        id,
        domain: if name.starts_with("nccl") { Domain::Rccl } else { Domain::HipRuntime },
        name: name.into(),
        parameters: parameters.collect(),
        returns: Some(Format::Named(RESULTS)),
        harmless_results: vec![NOT_READY],
        purpose,
    }
}
