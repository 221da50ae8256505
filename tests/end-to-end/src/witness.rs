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
        let pid = self.0.pid();
        let names = ["libamdhip64", "libhsa-runtime64", "librocprof-bpf"];
        maps::code_of(pid)
            .chain(maps::files_of(pid).filter(|it| it.offset == 0))
            .filter(|mapping| names.iter().any(|name| mapping.file_name().starts_with(name)))
            .any(|mapping| {
                let [in_memory, on_disk] = [
                    (format!("/proc/{pid}/mem").into(), mapping.addresses.start),
                    (mapping.location(pid), mapping.offset),
                ]
                .map(|(path, at)| {
                    let mut bytes =
                        vec![0; (mapping.addresses.end - mapping.addresses.start) as usize];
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
