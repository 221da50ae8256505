//! Keeps what collectives need of each entry of one recording.

use std::{collections::BTreeMap, hash::BuildHasher};

use rocprof_bpf_model::{
    Call, Dispatch, Extent, Function, FunctionId, KernelId, Marker, ProcessId, Purpose, Span,
};
use rocprof_bpf_roofline::WorkKind;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{
    Communicator, Lane, Operation, Part, Progress, Sort,
    calls::{Meaning, Verb},
    lanes::{self, Called, Loose, Seen},
};
use crate::{Activity, Detail, Entry, Interval, Remark, Role, View, Work};

#[derive(Default)]
pub struct Collectives {
    verbs: FxHashMap<FunctionId, Option<Verb>>,
    /// A hash of each kernel's name, and the operation that the name tells.
    kernels: FxHashMap<Option<KernelId>, (u64, Option<Operation>)>,
    processes: BTreeMap<ProcessId, Seen>,
    /// When some collective may have gone unseen. `None` is for every process.
    breaks: Vec<(Option<ProcessId>, u64)>,
}

fn since_1970(span: Span, view: &View) -> Interval {
    let start = &view.definitions().start;
    Interval::new(start.unix(span.start), start.unix(span.end()))
}

impl Collectives {
    fn add_call(&mut self, activity: &Activity<'_>, call: &Call, function: &Function, view: &View) {
        let Some(verb) = *self.verbs.entry(function.id).or_insert_with(|| Verb::of(function))
        else {
            return;
        };
        let has_rccl =
            || self.processes.get(&activity.process.id).is_some_and(|seen| seen.calls_rccl);
        if activity.is_error() || (verb == Verb::LaunchGraph && !has_rccl()) {
            return;
        }
        let Some(meaning) = Meaning::of(verb, call, function, view.definitions()) else { return };
        let seen = self.processes.entry(activity.process.id).or_default();
        seen.calls_rccl |= matches!(verb, Verb::Collective(_));
        seen.calls.push(Called {
            meaning,
            time: since_1970(call.span, view).start,
            thread: call.thread,
            correlation: call.correlation,
            unfinished_ns: activity.unfinished().map(|span| span.nanoseconds),
        });
    }

    fn add_kernel(&mut self, activity: &Activity<'_>, dispatch: &Dispatch, view: &View) {
        let function = activity
            .outermost_function()
            .filter(|function| function.purpose == Purpose::Collective);
        let may_be_one =
            function.is_some() || view.kernel_traits(dispatch.kernel).kind == WorkKind::Collective;
        if !may_be_one || Work::of(activity).is_none_or(|work| work.role != Role::Collective) {
            return;
        }
        let name = view.kernel_name(dispatch.kernel);
        let (hash, by_name) = *self
            .kernels
            .entry(dispatch.kernel)
            .or_insert_with(|| (FxBuildHasher.hash_one(name), Operation::named(name)));
        let operators = &view.definitions().operators;
        let mut outwards = std::iter::successors(activity.operator(), |inner| {
            operators.get(&inner.parent?).filter(|outer| outer.id < inner.id)
        });
        let described = outwards.find_map(|operator| operator.collective.as_ref());
        let operation = described
            .map(|it| &it.name)
            .or(function.map(|it| &it.name))
            .and_then(|name| Operation::named(name));
        let progress = match (activity.busy_span(), activity.unfinished()) {
            (Some(span), _) => Progress::Ran(since_1970(span, view)),
            (_, Some(span)) => Progress::Unfinished { for_ns: span.nanoseconds },
            _ => Progress::Unseen,
        };
        let part = Part {
            operation: operation.or(by_name).unwrap_or(Operation::Unknown),
            bytes: described.and_then(|it| it.bytes),
            called: view.definitions().start.unix(dispatch.origin.submitted),
            progress,
            hidden_ns: 0,
        };
        let group =
            described.and_then(|it| it.group.as_ref()).map(|group| FxBuildHasher.hash_one(group));
        #[expect(clippy::wildcard_enum_match_arm, reason = "only these two have a direction")]
        let sort = match part.operation {
            Operation::Send => Sort::Send(-1),
            Operation::Receive => Sort::Receive(-1),
            _ if group.is_some() => Sort::All,
            _ => Sort::Kernels(hash),
        };
        self.processes.entry(activity.process.id).or_default().loose.push(Loose {
            cause: dispatch.origin.outermost_call().map(|call| call.correlation),
            number: dispatch.number,
            sort,
            // A framework gives each communicator a stream of its own.
            key: group.unwrap_or(dispatch.origin.stream.unwrap_or(0).into()),
            communicator: Communicator {
                identity: group,
                ranks: described.and_then(|it| it.ranks),
                own_rank: None,
            },
            part,
        });
    }

    fn add_marker(&mut self, activity: &Activity<'_>, marker: &Marker, view: &View) {
        let Some(operation) = marker.message.strip_prefix("gloo:").and_then(Operation::named)
        else {
            return;
        };
        let ran = since_1970(marker.span, view);
        let progress = match marker.extent {
            Extent::Whole => Progress::Ran(ran),
            Extent::EndUnseen => Progress::Unfinished { for_ns: ran.length() },
            Extent::StartUnseen => return,
        };
        self.processes.entry(activity.process.id).or_default().loose.push(Loose {
            cause: None,
            number: 0,
            sort: Sort::Host,
            key: 0,
            communicator: Communicator::default(),
            part: Part { operation, bytes: None, called: ran.start, progress, hidden_ns: 0 },
        });
    }

    fn add_remark(&mut self, remark: &Remark<'_>, view: &View) {
        if remark.hides_work()
            || remark.untraced_function().is_some_and(|name| name.starts_with("nccl"))
        {
            let Interval { start, end } = since_1970(remark.span, view);
            self.breaks.extend([(remark.process, start), (remark.process, end)]);
        }
    }

    #[inline]
    pub fn observe(&mut self, entry: &Entry<'_>, view: &View) {
        if let Entry::Activity(activity) = entry {
            match activity.detail {
                Detail::Call(call, function) => self.add_call(activity, call, function, view),
                Detail::Kernel(dispatch) => self.add_kernel(activity, dispatch, view),
                Detail::Marker(marker) => self.add_marker(activity, marker, view),
                Detail::Operator(..)
                | Detail::Copy(_)
                | Detail::Allocation(_)
                | Detail::Scratch(_)
                | Detail::Command(_) => {}
            }
        } else if let Entry::Remark(remark) = entry {
            self.add_remark(remark, view);
        }
    }

    /// Of each process that took part in any collective.
    pub fn into_lanes(self) -> BTreeMap<ProcessId, Vec<Lane>> {
        let mut by_owner = FxHashMap::<_, Vec<_>>::default();
        self.breaks
            .iter()
            .for_each(|(owner, time)| by_owner.entry(*owner).or_default().push(*time));
        let of_process = |(id, seen): (ProcessId, Seen)| {
            let own = [None, Some(id)].into_iter().filter_map(|owner| by_owner.get(&owner));
            let lanes = lanes::of(seen, own.flatten().copied().collect());
            (!lanes.is_empty()).then_some((id, lanes))
        };
        self.processes.into_iter().filter_map(of_process).collect()
    }
}
