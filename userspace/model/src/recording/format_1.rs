//! Format 1 did not store what a function is for. For its recordings, that is told by the names
//! that ROCm's functions had then.

use crate::{Domain, Function, Purpose};

const HIP_ERROR_NOT_READY: u32 = 600;
const NCCL_IN_PROGRESS: u32 = 7;

/// The first row with a word that a function's name has gives its purpose.
const PURPOSES: [(&[&str], Purpose); 8] = [
    (&["hipGraphLaunch"], Purpose::Launch),
    (&["hipGraph", "hipDrvGraph", "LaunchHostFunc", "Attribute"], Purpose::Other),
    (&["Launch"], Purpose::Launch),
    (&["Memcpy", "Memset"], Purpose::Copy),
    (
        &["Malloc", "Alloc", "Free", "hipMemCreate", "hipMemRelease", "hipMemMap", "hipMemUnmap"],
        Purpose::Allocate,
    ),
    (&["Synchronize"], Purpose::Synchronize),
    (&["rocJpegDecode", "rocDecDecode", "rocDecGetVideoFrame"], Purpose::Decode),
    (&["ncclGroupEnd"], Purpose::Collective),
];

fn purpose(function: &Function) -> Purpose {
    if Domain::HSA.contains(&function.domain) {
        return Purpose::Other;
    }
    let takes_stream = function.parameters.iter().any(|parameter| parameter.name == "stream");
    if function.domain == Domain::Rccl && takes_stream {
        return Purpose::Collective;
    }
    let is_in_name = |word: &&str| function.name.contains(word);
    let row = PURPOSES.iter().find(|(words, _)| words.iter().any(is_in_name));
    row.map_or(Purpose::Other, |(_, purpose)| *purpose)
}

/// Fills in the fields that format 1 lacked.
pub fn complete(function: &mut Function) {
    function.purpose = purpose(function);
    function.harmless_results = match function.domain {
        _ if !function.has_status() => Vec::new(),
        // The runtime compiler has a kind of status of its own.
        _ if function.name.starts_with("hiprtc") => Vec::new(),
        Domain::HipRuntime | Domain::HipCompiler => vec![HIP_ERROR_NOT_READY],
        Domain::Rccl => vec![NCCL_IN_PROGRESS],
        _ => Vec::new(),
    };
}
