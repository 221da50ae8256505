//! A process that only waits, so that its code shows whether any probe is left.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
};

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
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        maps.lines().filter(|line| names.iter().any(|name| line.contains(name))).any(|line| {
            let fields: Vec<_> = line.split(' ').collect();
            let (start, end) = fields[0].split_once('-').unwrap();
            let [start, end, offset] =
                [start, end, fields[2]].map(|it| u64::from_str_radix(it, 16).unwrap());
            let read = |path: String, at| {
                let mut bytes = vec![0; (end - start) as usize];
                File::open(path).unwrap().read_exact_at(&mut bytes, at).map(|()| bytes).unwrap()
            };
            (fields[1].contains('x') || offset == 0)
                && read(format!("/proc/{pid}/mem"), start)
                    != read(format!("/proc/{pid}/map_files/{start:x}-{end:x}"), offset)
        })
    }

    #[track_caller]
    pub fn sees_the_probes_go(&self) {
        servers::eventually(|| (!self.has_probes()).then_some(()).ok_or("a probe is left"));
    }
}
