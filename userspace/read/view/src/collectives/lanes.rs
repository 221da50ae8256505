//! Goes through one process's calls in order, and gives each collective its kernel and its lane.

use std::{collections::BTreeMap, hash::BuildHasher, rc::Rc};

use rocprof_bpf_model::{Correlation, ThreadId};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{
    Communicator, Lane, Operation, Part, Progress, Sort,
    calls::{Asked, Meaning},
};
use crate::Interval;

pub struct Called {
    pub meaning: Meaning,
    pub time: u64,
    pub thread: ThreadId,
    pub correlation: Correlation,
    pub unfinished_ns: Option<u64>,
}

/// A kernel, or a collective on the host, with the lane that it goes to unless a call claims it.
pub struct Loose {
    pub cause: Option<Correlation>,
    pub number: u64,
    pub sort: Sort,
    pub key: u64,
    pub communicator: Communicator,
    pub part: Part,
}

#[derive(Default)]
pub struct Seen {
    pub calls: Vec<Called>,
    pub calls_rccl: bool,
    pub loose: Vec<Loose>,
}

#[derive(Default)]
struct Known {
    communicator: Communicator,
    born: Option<u64>,
    splits: u64,
}

/// The collectives of one communicator that one kernel carries out, with its place among the known.
type Launch = (usize, Vec<Asked>);

#[derive(Default)]
struct Group {
    depth: u32,
    launches: Vec<Launch>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Known(usize),
    Loose(u64),
}

#[derive(Default)]
struct Sweep {
    /// In order.
    breaks: Vec<u64>,
    kernels: FxHashMap<Option<Correlation>, Vec<Loose>>,
    known: Vec<Known>,
    handles: FxHashMap<Option<u64>, usize>,
    /// How many communicators have been made with each root's address.
    births: FxHashMap<u64, u64>,
    groups: FxHashMap<ThreadId, Group>,
    /// What has been captured so far, while a capture is under way.
    capture: Option<Vec<Launch>>,
    graphs: FxHashMap<u64, Rc<[Launch]>>,
    /// The number is that of the stretch between two breaks.
    lanes: BTreeMap<(Owner, Sort, usize), Lane>,
}

/// Of several kernels for one collective.
fn together(kernels: &[Loose]) -> Option<Progress> {
    let join = |one, other| match (one, other) {
        (Progress::Ran(one), Progress::Ran(other)) => {
            Progress::Ran(Interval::new(one.start.min(other.start), one.end.max(other.end)))
        }
        (Progress::Ran(_), worse) | (worse, _) => worse,
    };
    kernels.iter().map(|kernel| kernel.part.progress).reduce(join)
}

impl Sweep {
    fn stretch_at(&self, time: u64) -> usize {
        self.breaks.partition_point(|broken| *broken <= time)
    }

    fn bear(&mut self, handle: u64, communicator: Communicator, time: u64) {
        self.handles.insert(Some(handle), self.known.len());
        self.known.push(Known { communicator, born: Some(time), splits: 0 });
    }

    fn place_of(&mut self, handle: Option<u64>) -> usize {
        *self.handles.entry(handle).or_insert_with(|| {
            self.known.push(Known::default());
            self.known.len() - 1
        })
    }

    fn communicator(&mut self, handle: u64) -> &mut Communicator {
        let place = self.place_of(Some(handle));
        &mut self.known[place].communicator
    }

    fn push(&mut self, place: usize, sort: Sort, part: Part) {
        let stretch = self.stretch_at(part.called);
        let is_from_birth =
            self.known[place].born.is_some_and(|born| self.stretch_at(born) == stretch);
        let communicator = Communicator::default();
        let new =
            || Lane { sort, communicator, is_from_birth, counts_shares: true, parts: Vec::new() };
        self.lanes.entry((Owner::Known(place), sort, stretch)).or_insert_with(new).parts.push(part);
    }

    fn add_launch(&mut self, (place, all): &Launch, called: u64, progress: Progress) {
        let mut joined = None::<Part>;
        for asked in all {
            let part = Part {
                operation: asked.operation,
                bytes: asked.bytes,
                called,
                progress,
                hidden_ns: 0,
            };
            if asked.operation == Operation::Send {
                self.push(*place, Sort::Send(asked.peer), part);
            } else if asked.operation == Operation::Receive {
                self.push(*place, Sort::Receive(asked.peer), part);
            } else if let Some(joined) = &mut joined {
                joined.bytes =
                    joined.bytes.zip(part.bytes).map(|(sum, more)| sum.saturating_add(more));
                joined.operation = if joined.operation == part.operation {
                    part.operation
                } else {
                    Operation::Group
                };
            } else {
                joined = Some(part);
            }
        }
        joined.inspect(|part| self.push(*place, Sort::All, *part));
    }

    /// The call has launched them, or captured them.
    fn launch(&mut self, launches: Vec<Launch>, call: &Called) {
        if launches.is_empty() {
            return;
        }
        let kernels = self.kernels.remove(&Some(call.correlation)).unwrap_or_default();
        if let Some(captured) = self.capture.as_mut().filter(|_| kernels.is_empty()) {
            return captured.extend(launches);
        }
        let in_call =
            call.unfinished_ns.map_or(Progress::Unseen, |for_ns| Progress::Unfinished { for_ns });
        let progress = together(&kernels).unwrap_or(in_call);
        launches.iter().for_each(|launch| self.add_launch(launch, call.time, progress));
    }

    /// Its kernels stay loose unless there is one for each launch that was captured.
    fn replay(&mut self, executable: u64, call: &Called) -> Option<()> {
        let captured = self.graphs.get(&executable)?.clone();
        let cause = Some(call.correlation);
        self.kernels.get(&cause).filter(|kernels| kernels.len() == captured.len())?;
        for (launch, kernel) in captured.iter().zip(self.kernels.remove(&cause)?) {
            self.add_launch(launch, call.time, kernel.part.progress);
        }
        Some(())
    }

    fn ask(&mut self, asked: Asked, call: &Called) {
        let place = self.place_of(asked.handle);
        let Some(group) = self.groups.get_mut(&call.thread) else {
            return self.launch(vec![(place, vec![asked])], call);
        };
        match group.launches.iter_mut().find(|(known, _)| *known == place) {
            Some((_, all)) => all.push(asked),
            None => group.launches.push((place, vec![asked])),
        }
    }

    fn end_group(&mut self, call: &Called) {
        let Some(mut group) = self.groups.remove(&call.thread) else { return };
        group.depth -= 1;
        if group.depth == 0 {
            self.launch(group.launches, call);
        } else {
            self.groups.insert(call.thread, group);
        }
    }

    fn split(&mut self, parent: u64, color: u64, handle: Option<u64>, time: u64) {
        let place = self.place_of(Some(parent));
        let parent = &mut self.known[place];
        parent.splits += 1;
        let identity = parent
            .communicator
            .identity
            .map(|outer| FxBuildHasher.hash_one((outer, parent.splits, color)));
        handle.inspect(|handle| {
            self.bear(*handle, Communicator { identity, ..Communicator::default() }, time)
        });
    }

    fn follow(&mut self, call: &Called) {
        match call.meaning {
            Meaning::Init { handle, ranks, own_rank, root_address } => {
                // `NCCL_COMM_ID` gives every communicator the same root.
                let identity = root_address.map(|address| {
                    let earlier = self.births.entry(address).or_default();
                    *earlier += 1;
                    FxBuildHasher.hash_one((address, *earlier, ranks))
                });
                self.bear(
                    handle,
                    Communicator { identity, ranks: Some(ranks), own_rank: Some(own_rank) },
                    call.time,
                );
            }
            Meaning::Split { parent, color, handle } => {
                self.split(parent, color, handle, call.time)
            }
            Meaning::Count { handle, ranks } => self.communicator(handle).ranks = Some(ranks),
            Meaning::OwnRank { handle, own_rank } => {
                self.communicator(handle).own_rank = Some(own_rank)
            }
            Meaning::Destroy { handle } => drop(self.handles.remove(&Some(handle))),
            Meaning::GroupStart => self.groups.entry(call.thread).or_default().depth += 1,
            Meaning::GroupEnd => self.end_group(call),
            Meaning::Collective(asked) => self.ask(asked, call),
            Meaning::BeginCapture => self.capture = Some(Vec::new()),
            Meaning::EndCapture { graph } => {
                drop(self.graphs.insert(graph, self.capture.take().unwrap_or_default().into()))
            }
            Meaning::Instantiate { executable, graph } => {
                let captured = self.graphs.get(&graph).cloned().unwrap_or_default();
                self.graphs.insert(executable, captured);
            }
            Meaning::LaunchGraph { executable } => drop(self.replay(executable, call)),
        }
    }

    fn add_loose(&mut self) {
        let mut all = Vec::from_iter(std::mem::take(&mut self.kernels).into_values().flatten());
        all.sort_by_key(|loose| (loose.part.called, loose.number, loose.part.ran()));
        for Loose { sort, key, communicator, part, .. } in all {
            let new = || Lane {
                sort,
                communicator,
                is_from_birth: false,
                counts_shares: false,
                parts: Vec::new(),
            };
            let stretch = self.stretch_at(part.called);
            self.lanes
                .entry((Owner::Loose(key), sort, stretch))
                .or_insert_with(new)
                .parts
                .push(part);
        }
    }
}

/// `breaks` are the times at which some collective may have gone unseen.
pub fn of(Seen { mut calls, mut loose, .. }: Seen, mut breaks: Vec<u64>) -> Vec<Lane> {
    breaks.sort_unstable();
    calls.sort_by_key(|call| (call.time, call.correlation));
    loose.sort_by_key(|kernel| (kernel.number, kernel.part.ran()));
    let mut sweep = Sweep { breaks, ..Sweep::default() };
    loose
        .into_iter()
        .for_each(|kernel| sweep.kernels.entry(kernel.cause).or_default().push(kernel));
    let mut stretch = 0;
    for call in &calls {
        // The end of a group or of a capture may have been lost.
        if std::mem::replace(&mut stretch, sweep.stretch_at(call.time)) != stretch {
            sweep.groups.clear();
            sweep.capture = None;
        }
        sweep.follow(call);
    }
    sweep.add_loose();
    let described = |((owner, ..), lane): ((Owner, Sort, usize), Lane)| match owner {
        Owner::Known(place) => Lane { communicator: sweep.known[place].communicator, ..lane },
        Owner::Loose(_) => lane,
    };
    sweep.lanes.into_iter().map(described).collect()
}
