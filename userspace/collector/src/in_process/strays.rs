//! Finds launched processes that use ROCm without the hook, so that the trace can say so.

use rocprof_bpf_model::GapReason;
use rocprof_bpf_records::in_process::{COLLECTOR_VARIABLE, HOOK_FILE_NAME};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    functions::Functions,
    host::{libraries, maps, process},
    pipeline::Pipeline,
};

const WHY: &str = "it was started without the LD_PRELOAD and ROCPROF_BPF_COLLECTOR of the launch; keep those, or use --calls uprobes";
const MAX_ENVIRONMENT_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Strays {
    /// Those that need no further look while they run the same program, by what tells that.
    settled: FxHashMap<u32, String>,
    reported: FxHashSet<u32>,
}

pub fn has_wanted_library(pid: u32, functions: &Functions) -> bool {
    let mapped = libraries::mapped_by(pid);
    mapped.iter().any(|found| !found.library.is_shim() && functions.wants(found.library))
}

fn has_working_hook(pid: u32, socket_name: &str) -> bool {
    let environment = process::read(pid, "environ", MAX_ENVIRONMENT_BYTES);
    let own = format!("{COLLECTOR_VARIABLE}={socket_name}");
    // One that has written a title over its variables shows neither.
    let has_lost_name = environment.contains(HOOK_FILE_NAME) && !environment.contains(&own);
    !has_lost_name && maps::code_of(pid).any(|mapping| mapping.file_name() == HOOK_FILE_NAME)
}

impl Strays {
    pub fn report(&mut self, pid: u32, pipeline: &mut Pipeline<'_>) {
        if self.reported.insert(pid) {
            log::info!("process {pid} has lost the hook");
            pipeline.shortfall(pid, GapReason::NotWrapped { pid, reason: WHY.into() });
        }
    }

    pub fn look(
        &mut self,
        launcher: u32,
        socket_name: &str,
        functions: &Functions,
        pipeline: &mut Pipeline<'_>,
    ) {
        let mut earlier = std::mem::take(&mut self.settled);
        for pid in process::descendants(launcher) {
            // It holds addresses, which are drawn anew for each program.
            let program = process::read(pid, "auxv", 1024);
            if earlier.remove(&pid).as_ref() == Some(&program) || has_working_hook(pid, socket_name)
            {
                self.settled.insert(pid, program);
            } else if has_wanted_library(pid, functions)
                // The loader maps the hook before any other library, but may have done both since.
                && !has_working_hook(pid, socket_name)
                && has_wanted_library(pid, functions)
            {
                self.report(pid, pipeline);
                self.settled.insert(pid, program);
            }
        }
    }
}
