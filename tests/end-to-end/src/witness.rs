//! A process that only waits, so that its code shows whether any probe is left.

use std::{fs::File, os::unix::fs::FileExt};

use rocprof_bpf_collector::host::maps;

use crate::{Running, Stage, servers};

pub struct Witness(Running);

impl Witness {
    pub fn start(stage: &Stage) -> Self {
        Self(Running::paused_at(&mut stage.workload_with_shim("@calls 1"), "ready"))
    }

    /// Whether the code of its ROCm libraries or its shim differs from their files. A library's
    /// first mapping counts too: it may end in a second copy of the first page of code.
    pub fn has_probes(&self) -> bool {
        let (pid, names) = (self.0.pid(), ["libamdhip64", "libhsa-runtime64", "librocprof-bpf"]);
        maps::code_of(pid)
            .chain(maps::files_of(pid).filter(|it| it.offset == 0))
            .filter(|it| names.iter().any(|name| it.file_name().starts_with(name)))
            .any(|it| {
                let [in_memory, on_disk] = [
                    (format!("/proc/{pid}/mem").into(), it.addresses.start),
                    (it.location(pid), it.offset),
                ]
                .map(|(path, at)| {
                    let mut bytes = vec![0; (it.addresses.end - it.addresses.start) as usize];
                    File::open(path).unwrap().read_exact_at(&mut bytes, at).map(|()| bytes).unwrap()
                });
                in_memory != on_disk
            })
    }

    #[track_caller]
    pub fn sees_the_probes_go(&self) {
        servers::eventually(|| (!self.has_probes()).then_some(()).ok_or("a probe is left"));
    }
}
