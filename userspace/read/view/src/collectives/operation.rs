//! The kinds of collective.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Barrier,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    Send,
    Receive,
    /// Several kinds in one kernel.
    Group,
    /// Only its kernel is known.
    Unknown,
}

/// The first row whose word a name has gives its operation.
const BY_WORD: [(&str, Operation); 13] = [
    ("allreduce", Operation::AllReduce),
    ("crossdevicereduce", Operation::AllReduce),
    ("allgather", Operation::AllGather),
    ("reducescatter", Operation::ReduceScatter),
    ("alltoall", Operation::AllToAll),
    ("barrier", Operation::Barrier),
    ("broadcast", Operation::Broadcast),
    ("bcast", Operation::Broadcast),
    ("reduce", Operation::Reduce),
    ("gather", Operation::Gather),
    ("scatter", Operation::Scatter),
    ("send", Operation::Send),
    ("recv", Operation::Receive),
];

impl Operation {
    /// By the name that RCCL, PyTorch or a kernel has for it.
    pub fn named(name: &str) -> Option<Self> {
        let before_arguments = name.split(['<', '(']).next()?;
        let plain = before_arguments.to_ascii_lowercase().replace('_', "");
        let row = BY_WORD.iter().find(|(word, _)| plain.contains(word));
        row.map(|(_, operation)| *operation).filter(|_| !plain.contains("sendrecv"))
    }

    /// As PyTorch's profiler spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "allreduce",
            Self::AllGather => "allgather",
            Self::ReduceScatter => "reduce_scatter",
            Self::AllToAll => "all_to_all",
            Self::Barrier => "barrier",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Send => "send",
            Self::Receive => "recv",
            Self::Group => "group",
            Self::Unknown => "collective",
        }
    }

    /// Whether no rank can finish it before every rank has begun it.
    pub fn waits_for_all(self) -> bool {
        use Operation::*;
        matches!(self, AllReduce | AllGather | ReduceScatter | AllToAll | Barrier | Unknown)
    }

    /// Whether RCCL's call counts only one rank's share of the data.
    pub fn is_counted_by_share(self) -> bool {
        use Operation::*;
        matches!(self, AllGather | ReduceScatter | AllToAll | Gather | Scatter)
    }

    /// Bus bandwidth over algorithm bandwidth, as rccl-tests defines them.
    pub fn bus_factor(self, ranks: Option<u32>) -> Option<f64> {
        let others_share = ranks.map(|ranks| 1.0 - 1.0 / f64::from(ranks.max(1)));
        match self {
            Self::AllReduce => others_share.map(|share| 2.0 * share),
            Self::AllGather
            | Self::ReduceScatter
            | Self::AllToAll
            | Self::Gather
            | Self::Scatter => others_share,
            Self::Broadcast | Self::Reduce | Self::Send | Self::Receive => Some(1.0),
            Self::Barrier | Self::Group | Self::Unknown => None,
        }
    }
}

impl Serialize for Operation {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::{Operation::*, *};

    #[test]
    fn each_library_has_its_own_spelling() {
        let names = [
            "ncclAlltoAllv",
            "_reduce_scatter_base",
            "gloo:all_reduce",
            "allgather_into_tensor_coalesced",
        ];
        assert_eq!(
            names.map(Operation::named),
            [AllToAll, ReduceScatter, AllReduce, AllGather].map(Some)
        );
        let others = ["wait", "ncclDevKernel_SendRecv(Args)", "ncclDevKernel_Generic(ReduceArgs)"];
        assert_eq!(others.map(Operation::named), [None; 3]);
    }

    #[test]
    fn bus_bandwidth_is_that_of_rccl_tests() {
        let factors =
            [AllReduce, AllGather, Broadcast].map(|operation| operation.bus_factor(Some(8)));
        assert_eq!(factors, [1.75, 0.875, 1.0].map(Some));
        assert_eq!(AllReduce.bus_factor(None), None);
    }
}
