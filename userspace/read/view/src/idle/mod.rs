//! Why a GPU ran none of a process's kernels.
//!
//! - `gaps` finds when that was, and `division` gives each instant of a gap one cause from the calls.
//! - With `--cpu`, `on_cpu` also puts the job's own part of each gap down to code. `history` has each
//!   thread's turns, samples and calls, and `explain` says what those make of a gap. `cause` is the
//!   answer, and `code` is what a stack says.

mod cause;
mod code;
mod division;
mod explain;
mod gaps;
mod history;
mod on_cpu;

pub use cause::{Blame, Cause};
pub use code::{compiles, own_frame};
pub use division::{Divider, Division, OnGpu, OnHost, Use, WAITS, Wait};
pub use gaps::GapFinder;
pub use on_cpu::{Blames, IdleCauses};
