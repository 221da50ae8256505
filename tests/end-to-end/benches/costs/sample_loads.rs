//! Turns traces from hardware into steps for the `replay` workload.

use std::{collections::BTreeMap, path::Path};

use end_to_end::{Stage, loads::Load};

const CALLS: &str =
    "SELECT name, corr_id, start, end FROM regions WHERE name LIKE 'hip%' ORDER BY start";
const KERNELS: &str = "SELECT corr_id, queue_id, start, end FROM kernels ORDER BY start";

struct Kernel {
    queue: u64,
    nanoseconds: u64,
}

/// The whole trace is one step, and the calls of all its threads are made by one. `None` if it has no calls of HIP.
fn of_sample(stage: &Stage, folder: &Path) -> Option<Load> {
    let rows = |sql| stage.rows(&folder.display().to_string(), sql);
    let calls: Vec<(String, u64, u64, u64)> = serde_json::from_value(rows(CALLS)).unwrap();
    let kernels: Vec<(u64, u64, u64, u64)> = serde_json::from_value(rows(KERNELS)).unwrap();
    let mut by_call = BTreeMap::from_iter(calls.iter().map(|(_, id, ..)| (*id, Vec::new())));
    let mut span = None::<(u64, u64)>;
    for &(call, queue, start, end) in &kernels {
        if let Some(own) = by_call.get_mut(&call).filter(|_| call != 0) {
            own.push(Kernel { queue, nanoseconds: (end - start).max(1) });
            span = Some(span.map_or((start, end), |(first, last)| (first, last.max(end))));
        }
    }
    let (first_kernel, last_end) = span?;
    let submits = |(_, id, ..): &&(String, u64, u64, u64)| !by_call[id].is_empty();
    let first_call = calls.iter().find(submits)?;
    let main_queue = by_call[&first_call.1][0].queue;
    let mut load = Load::new(&folder.file_name()?.to_string_lossy(), last_end - first_kernel);
    let last_call = calls.iter().rfind(submits)?.2;
    for (name, id, start, end) in
        calls.iter().filter(|call| (first_call.2..=last_call).contains(&call.2))
    {
        let [start, end] = [start, end].map(|time| time - first_call.2);
        match &by_call[id][..] {
            own if name == "hipGraphLaunch" => {
                own.iter().for_each(|kernel| load.add(0, "node", kernel.nanoseconds));
                load.add(start, "graph", 0);
            }
            _ if name.starts_with("hipMem") => load.add(start, "copy", 0),
            [kernel, ..] if kernel.queue != main_queue => {
                load.add(start, "beside", kernel.nanoseconds)
            }
            [kernel, ..] if name == "hipLaunchKernel" => {
                load.add(start, "launch", kernel.nanoseconds)
            }
            [kernel, ..] => load.add(start, "launch_by_name", kernel.nanoseconds),
            [] if name == "hipDeviceSynchronize" => load.wait(start, end),
            [] => load.add(start, "query", 0),
        }
    }
    load.wait(0, 0);
    Some(load)
}

/// The folder has one for each sample.
pub fn all_in(stage: &Stage, folder: &Path) -> Vec<Load> {
    let mut samples = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    samples.sort();
    samples.iter().filter(|path| path.is_dir()).filter_map(|path| of_sample(stage, path)).collect()
}
