//! The collector's order, and which dispatches it chooses.

use std::sync::atomic::Ordering;

use regex_lite::Regex;
use rocprof_bpf_records::order::Order;
use rustc_hash::FxHashMap;

use crate::{outlet, runtime, tracked::kernels::Kernel};

pub fn serial() -> u64 {
    outlet::order().first().map_or(0, |serial| serial.load(Ordering::Acquire))
}

/// What to do with a dispatch. With none of them, it only takes its turn.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Parts {
    pub counts: bool,
    pub traces: bool,
    pub samples: bool,
}

pub struct Chooser {
    pub order: Order,
    include: Option<Regex>,
    exclude: Option<Regex>,
    traced_nodes: Vec<u32>,
    /// By kernel id: where in `runs` it is counted, or `None` if its name rules it out.
    verdicts: FxHashMap<u32, Option<usize>>,
    places: FxHashMap<String, usize>,
    runs: Vec<u64>,
    chosen: u64,
}

fn traced_nodes(indices: &[u32]) -> Result<Vec<u32>, String> {
    let agents = runtime::get().agents.iter().map(|agent| agent.description);
    let nodes: Vec<_> = agents.filter(|it| it.is_gpu != 0).map(|it| it.node).collect();
    let node = |index: &u32| {
        let missing =
            || format!("Invalid GPU Device Index: {index}; the process has {} GPUs", nodes.len());
        nodes.get(*index as usize).copied().ok_or_else(missing)
    };
    if indices.is_empty() { Ok(nodes.clone()) } else { indices.iter().map(node).collect() }
}

fn demangled(symbol: &[u8]) -> String {
    let symbol = symbol.strip_suffix(b".kd").unwrap_or(symbol);
    let parsed =
        symbol.starts_with(b"_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok());
    parsed.flatten().unwrap_or_else(|| String::from_utf8_lossy(symbol).into_owned())
}

impl Chooser {
    pub fn read() -> Result<Self, String> {
        let words = outlet::order().iter().map(|word| word.load(Ordering::Acquire));
        let length = words.clone().nth(1).unwrap_or(0) as usize;
        let bytes: Vec<u8> = words.skip(2).flat_map(u64::to_le_bytes).take(length).collect();
        let order: Order =
            postcard::from_bytes(&bytes).map_err(|_| "the shim cannot read its order")?;
        let regex = |pattern: &Option<String>| {
            pattern.as_deref().map(Regex::new).transpose().map_err(|it| it.to_string())
        };
        let include = regex(&order.include)?;
        let exclude = regex(&order.exclude)?;
        let traced_nodes = order
            .thread_trace
            .as_ref()
            .map_or(Ok(Vec::new()), |trace| traced_nodes(&trace.gpus))?;
        let (verdicts, places, runs, chosen) = Default::default();
        Ok(Self { order, include, exclude, traced_nodes, verdicts, places, runs, chosen })
    }

    pub fn is_exhausted(&self) -> bool {
        self.order.limit.is_some_and(|limit| self.chosen >= limit)
    }

    /// Which run of its kernel this is, if the kernel's name is wanted.
    fn count_run(&mut self, kernel: &Kernel) -> Option<u64> {
        let place = (*self.verdicts.entry(kernel.description.id).or_insert_with(|| {
            let name = demangled(&kernel.name);
            let is_in = |regex: &Option<Regex>| regex.as_ref().map(|it| it.is_match(&name));
            let is_wanted =
                is_in(&self.include) != Some(false) && is_in(&self.exclude) != Some(true);
            let next = self.places.len();
            is_wanted.then(|| *self.places.entry(name).or_insert(next))
        }))?;
        self.runs.resize(self.places.len(), 0);
        let runs = self.runs.get_mut(place)?;
        *runs += 1;
        Some(*runs)
    }

    pub fn choose(&mut self, kernel: &Kernel, node: u32) -> Option<Parts> {
        if self.is_exhausted() {
            return None;
        }
        let is_traced_gpu = self.traced_nodes.contains(&node);
        let Order { counters, sampling, .. } = &self.order;
        let counts = counters.is_some();
        let samples = sampling.is_some();
        let run = (is_traced_gpu || counts || samples).then(|| self.count_run(kernel)).flatten();
        let Order { iterations, thread_trace, .. } = &self.order;
        let run = run.filter(|run| {
            iterations.is_empty()
                || iterations.iter().any(|range| (range.0..=range.1).contains(run))
        });
        let trace = thread_trace.as_ref().filter(|_| is_traced_gpu);
        let parts = run.map(|run| Parts {
            counts,
            samples,
            traces: trace.is_some_and(|trace| run == 1 || !trace.is_once_a_kernel),
        });
        let parts = parts.filter(|parts| *parts != Parts::default());
        self.chosen += u64::from(parts.is_some());
        parts.or(trace.is_some_and(|it| it.serializes_all).then(Parts::default))
    }
}
