//! Turns records into events. It knows no BPF, `/proc` or clock, so a stream of records replays.
//!
//! A source gives the [`Correlator`] records, in the layouts of `rocprof_bpf_records`. A call's
//! record arrives when it returns, and the shim's word of what it submitted arrives before or after
//! that. So calls are held until the shim has reported past their end, and a submission waits until
//! its thread is known to be past it. The two are joined by thread and time.
//!
//! - `correlator`: finds each record's process. `process`: all that is about one.
//! - `source`: what is asked of whoever feeds the records. [`TracedFunction`]: what they refer to.
//! - `cpu`: the turns and samples of threads.
//! - `output`: the events, and the ids and settings that span processes. `operator_output`: the same for operators.
//! - `history`: what a thread was in, for what is reported late. `pauses`: when nothing is recorded.
//! - [`Budget`]: which functions cost too much.

mod budget;
mod bytes;
mod correlator;
mod cpu;
mod function;
mod history;
mod operator_output;
mod output;
mod pauses;
mod process;
mod source;
#[cfg(test)]
mod tests;

pub use budget::Budget;
pub use correlator::Correlator;
pub use function::TracedFunction;
pub use process::EarlierKernel;
pub use source::{Description, Occupants, Request, ShimKind, Source, Verdict};
