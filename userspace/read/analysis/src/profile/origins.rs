//! GPU time by the stream that it ran on, and by the line that launched it.

use std::{cmp::Reverse, collections::BTreeMap};

use rocprof_bpf_model::{AgentId, Frame, OperatorId, ProcessId, StackId};
use rocprof_bpf_view::{Activity, View, Weight, idle::own_frame};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Profile;

#[derive(Debug, Serialize)]
pub struct OfStream {
    pub pid: u32,
    pub gpu: String,
    /// 0 is HIP's null stream. `None` if the call that knows it was not traced.
    pub stream: Option<u32>,
    /// Of kernels and copies.
    pub count: u64,
    pub gpu_ns: u64,
}

/// Of all processes.
#[derive(Debug, Serialize)]
pub struct OfLine {
    pub function: String,
    pub file: String,
    pub line: Option<u32>,
    /// Of kernels and copies.
    pub count: u64,
    pub gpu_ns: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct Origin {
    process: ProcessId,
    gpu: Option<AgentId>,
    stream: Option<u32>,
    operator: Option<OperatorId>,
    stack: Option<StackId>,
}

impl Origin {
    /// A backward operator has the line of its forward one, which its own stack lacks.
    fn frame<'a>(&self, view: &'a View) -> Option<&'a Frame> {
        let definitions = view.definitions();
        let of_operator = || definitions.operators.get(&self.operator?)?.source.as_ref();
        of_operator().or_else(|| own_frame(definitions.stacks.get(&self.stack?)?))
    }
}

#[derive(Default)]
pub struct Origins(FxHashMap<Origin, Weight>);

impl Origins {
    /// The activity is a kernel or a copy.
    #[inline]
    pub fn add(&mut self, activity: &Activity<'_>) {
        let Some((origin, nanoseconds)) = activity.origin().zip(activity.duration()) else {
            return;
        };
        let key = Origin {
            process: activity.process.id,
            gpu: activity.agent(),
            stream: origin.stream,
            operator: origin.operator.map(|call| call.operator),
            stack: origin.stack,
        };
        self.0.entry(key).or_default().add(Weight { nanoseconds, count: 1 });
    }

    /// The costliest is first. Those with no key are left out.
    fn summed<'a, K: Ord>(&'a self, key: impl Fn(&'a Origin) -> Option<K>) -> Vec<(K, Weight)> {
        let mut sums = BTreeMap::<K, Weight>::new();
        for (key, weight) in self.0.iter().filter_map(|(origin, own)| Some((key(origin)?, own))) {
            sums.entry(key).or_default().add(*weight);
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|(_, weight)| Reverse(weight.nanoseconds));
        sums
    }
}

impl Profile {
    pub(crate) fn time_by_stream(&self) -> Vec<OfStream> {
        let sums = self.gathered.origins.summed(|it| Some((it.process, it.gpu, it.stream)));
        let row = |((process, gpu, stream), weight): (_, Weight)| OfStream {
            pid: self.pid_and_title(process).0,
            gpu: self.view.gpu_address(gpu).to_string(),
            stream,
            count: weight.count,
            gpu_ns: weight.nanoseconds,
        };
        sums.into_iter().map(row).collect()
    }

    pub(crate) fn time_by_line(&self) -> Vec<OfLine> {
        let key = |origin: &Origin| {
            origin.frame(&self.view).map(|frame| (&frame.file, frame.line, &frame.function))
        };
        let row = |((file, line, function), weight): ((&String, _, &String), Weight)| OfLine {
            function: function.clone(),
            file: file.clone(),
            line,
            count: weight.count,
            gpu_ns: weight.nanoseconds,
        };
        self.gathered.origins.summed(key).into_iter().map(row).collect()
    }
}
