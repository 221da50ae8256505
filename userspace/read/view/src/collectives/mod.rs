//! One process's parts in collectives, in a sequence for each communicator.
//!
//! - `operation`: the kinds of collective. `calls`: what each of RCCL's and HIP's calls means here.
//! - `reader`: keeps what it needs of each entry. `lanes`: makes the sequences of that.

mod calls;
mod lanes;
mod operation;
mod reader;

pub use operation::Operation;
pub use reader::Collectives;

use crate::Interval;

/// Its times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Ran(Interval),
    /// It had been asked for, and had not ended when it was last seen.
    Unfinished {
        for_ns: u64,
    },
    /// No kernel of it is in the trace.
    Unseen,
}

/// What one rank does for one collective. Collectives that one kernel carries out count as one.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub operation: Operation,
    pub bytes: Option<u64>,
    /// Since 1970.
    pub called: u64,
    pub progress: Progress,
    /// How much of its time the rank's own computing hid.
    pub hidden_ns: u64,
}

impl Part {
    pub fn ran(&self) -> Option<Interval> {
        if let Progress::Ran(interval) = self.progress { Some(interval) } else { None }
    }

    /// What all ranks must agree on.
    pub fn shape(&self) -> (Operation, Option<u64>) {
        (self.operation, self.bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Sort {
    /// The collectives of a communicator.
    All,
    /// What it sends to one peer, or receives from one. The peer has that rank in the communicator.
    Send(i32),
    Receive(i32),
    /// Kernels whose calls are not known, with a hash of their name.
    Kernels(u64),
    /// Gloo's collectives, which run on the host.
    Host,
}

/// What is known of a communicator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Communicator {
    /// It is the same for all of its ranks, and differs from that of the job's other communicators.
    pub identity: Option<u64>,
    pub ranks: Option<u32>,
    pub own_rank: Option<u32>,
}

/// Parts that follow each other with none left out. A lane ends where the trace has a gap.
#[derive(Clone, Debug)]
pub struct Lane {
    pub sort: Sort,
    pub communicator: Communicator,
    /// Its first part is the first since the communicator was made.
    pub is_from_birth: bool,
    /// The bytes of a gather or a scatter are those of one rank's share, as RCCL's calls give them.
    pub counts_shares: bool,
    pub parts: Vec<Part>,
}

impl Lane {
    /// `correct` must keep the order of times.
    pub fn move_times(&mut self, correct: impl Fn(u64) -> u64) {
        for part in &mut self.parts {
            part.called = correct(part.called);
            if let Progress::Ran(ran) = &mut part.progress {
                *ran = Interval::new(correct(ran.start), correct(ran.end));
            }
        }
    }
}
