//! What a call means for collectives.

use rocprof_bpf_model::{
    Call, Definitions, Domain, Function, Purpose,
    arguments::{self, Value},
};

use super::Operation;

/// What a function does, by its name. It is worked out once for each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Init,
    Split,
    Shrink,
    Count,
    OwnRank,
    Destroy,
    GroupStart,
    GroupEnd,
    Collective(Operation),
    BeginCapture,
    EndCapture,
    Instantiate,
    LaunchGraph,
}

/// By the beginnings of names.
const VERBS: [(&str, Verb); 14] = [
    ("ncclCommInitRank", Verb::Init),
    ("ncclCommSplit", Verb::Split),
    ("ncclCommShrink", Verb::Shrink),
    ("ncclCommCount", Verb::Count),
    ("ncclCommUserRank", Verb::OwnRank),
    ("ncclCommDestroy", Verb::Destroy),
    ("ncclCommAbort", Verb::Destroy),
    ("ncclGroupStart", Verb::GroupStart),
    ("ncclGroupEnd", Verb::GroupEnd),
    ("hipStreamBeginCapture", Verb::BeginCapture),
    ("hipStreamEndCapture", Verb::EndCapture),
    ("hipGraphInstantiate", Verb::Instantiate),
    ("hipGraphExecUpdate", Verb::Instantiate),
    ("hipGraphLaunch", Verb::LaunchGraph),
];

impl Verb {
    pub fn of(function: &Function) -> Option<Self> {
        let row = VERBS.iter().find(|(beginning, _)| function.name.starts_with(beginning));
        let is_collective =
            function.domain == Domain::Rccl && function.purpose == Purpose::Collective;
        let collective = || Operation::named(&function.name).filter(|_| is_collective);
        row.map(|(_, verb)| *verb).or_else(|| collective().map(Self::Collective))
    }
}

/// A collective, as its call describes it.
#[derive(Clone, Copy)]
pub struct Asked {
    /// `None` where the trace does not hold that argument.
    pub handle: Option<u64>,
    pub operation: Operation,
    pub bytes: Option<u64>,
    pub peer: i32,
}

#[derive(Clone, Copy)]
pub enum Meaning {
    Init {
        handle: u64,
        ranks: u32,
        own_rank: u32,
        root_address: Option<u64>,
    },
    /// A rank that takes part in no new communicator has no handle.
    Split {
        parent: u64,
        color: u64,
        handle: Option<u64>,
    },
    Count {
        handle: u64,
        ranks: u32,
    },
    OwnRank {
        handle: u64,
        own_rank: u32,
    },
    Destroy {
        handle: u64,
    },
    GroupStart,
    GroupEnd,
    Collective(Asked),
    BeginCapture,
    EndCapture {
        graph: u64,
    },
    Instantiate {
        executable: u64,
        graph: u64,
    },
    LaunchGraph {
        executable: u64,
    },
}

impl Meaning {
    /// `None` if an argument that matters is not known.
    pub fn of(
        verb: Verb,
        call: &Call,
        function: &Function,
        definitions: &Definitions,
    ) -> Option<Self> {
        let argument = |names: &[&str]| {
            let mut all = arguments::of(call, function, definitions);
            match all.find(|(name, _)| names.contains(name))?.1 {
                Value::Address(number) | Value::Unsigned(number) => Some(number),
                Value::Signed(number) => Some(number as u64),
                Value::Dim3(_) | Value::Text(_) => None,
            }
        };
        let small = |names: &[&str]| u32::try_from(argument(names)?).ok();
        let handle = || argument(&["comm"]);
        Some(match verb {
            Verb::Init => Self::Init {
                handle: argument(&["comm", "newcomm"])?,
                ranks: small(&["nranks"])?,
                own_rank: small(&["rank", "myrank"])?,
                root_address: argument(&["root_address"]),
            },
            Verb::Split | Verb::Shrink => Self::Split {
                parent: handle()?,
                color: argument(&["color"]).unwrap_or(0),
                handle: argument(&["newcomm"]).filter(|handle| *handle != 0),
            },
            Verb::Count => Self::Count { handle: handle()?, ranks: small(&["count"])? },
            Verb::OwnRank => Self::OwnRank { handle: handle()?, own_rank: small(&["rank"])? },
            Verb::Destroy => Self::Destroy { handle: handle()? },
            Verb::GroupStart => Self::GroupStart,
            Verb::GroupEnd => Self::GroupEnd,
            Verb::Collective(operation) => Self::Collective(Asked {
                handle: handle(),
                operation,
                bytes: argument(&["bytes"]),
                peer: argument(&["peer"]).map_or(-1, |peer| peer as i32),
            }),
            Verb::BeginCapture => Self::BeginCapture,
            Verb::EndCapture => Self::EndCapture { graph: argument(&["pGraph"])? },
            Verb::Instantiate => {
                Self::Instantiate { executable: call.word(0)?, graph: call.word(1)? }
            }
            Verb::LaunchGraph => Self::LaunchGraph { executable: call.word(0)? },
        })
    }
}
