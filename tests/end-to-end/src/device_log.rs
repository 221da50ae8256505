//! What the simulated device says that it did.

use crate::Stage;

#[derive(Debug)]
pub struct Work {
    pub gpu: u64,
    pub queue: u64,
    pub start: u64,
    pub end: u64,
    /// A copy's bytes; or a kernel's tag, grid, workgroup, scratch and LDS.
    pub details: Vec<u64>,
}

fn read(stage: &Stage, pid: u32, kind: &str) -> Vec<Work> {
    let log = stage.read(&format!("device/{pid}.log"));
    let work = log.lines().filter_map(|line| {
        let numbers: Vec<u64> =
            line.strip_prefix(kind)?.split_whitespace().map(|it| it.parse().unwrap()).collect();
        Some(Work {
            gpu: numbers[0],
            queue: numbers[1],
            start: numbers[2],
            end: numbers[3],
            details: numbers[4..].to_vec(),
        })
    });
    work.collect()
}

pub fn copies(stage: &Stage, pid: u32) -> Vec<Work> {
    read(stage, pid, "copy")
}

/// Those on the application's queues: ROCr's own never runs a tagged kernel.
pub fn kernels(stage: &Stage, pid: u32) -> Vec<Work> {
    let mut kernels = read(stage, pid, "kernel");
    let tagged = kernels.iter().filter(|kernel| kernel.details[0] != 0);
    let queues: std::collections::BTreeSet<_> = tagged.map(|kernel| kernel.queue).collect();
    kernels.retain(|kernel| queues.contains(&kernel.queue));
    kernels
}
