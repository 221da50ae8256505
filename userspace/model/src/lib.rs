//! The events of a trace, and the recording that holds them. Nothing here knows of BPF.
//!
//! This prints each kernel of a recording, with its time on the GPU:
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! # {
//! # use rocprof_bpf_model::*;
//! # let mut writer = recording::Writer::new(std::fs::File::create("run_results.rpb")?)?;
//! # writer.write(Event::Kernel(Kernel { symbol: "_Z4gemmPf".into(), ..Kernel::default() }))?;
//! # let dispatch = Dispatch::new(Origin::default(), Timing::Ran(Span::default()));
//! # writer.write(Event::Dispatch(Dispatch { kernel: Some(KernelId(0)), ..dispatch }))?;
//! # writer.flush()?;
//! # }
//! use rocprof_bpf_model::{Definitions, Dispatch, Event, Timing, names, recording::Reader};
//!
//! let mut definitions = Definitions::default();
//! for event in Reader::open("run_results.rpb")? {
//!     let event = event?;
//!     definitions.observe(&event);
//!     if let Event::Dispatch(Dispatch { kernel: Some(id), timing: Timing::Ran(span), .. }) = event {
//!         println!("{} {} ns", names::demangled(&definitions.kernels[&id].symbol), span.nanoseconds);
//!     }
//! }
//! # assert_eq!(names::demangled(&definitions.kernels[&Default::default()].symbol), "gemm(float*)");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! - [`Event`] and the types in it: [`definitions`](Definitions) name things once, activity refers
//!   to them by [id](ProcessId), and coverage says what is missing and why.
//! - [`Incident`] and [`GpuState`]: what befell a process on a GPU, and how that GPU was.
//! - [`Operator`] and [`OperatorCall`]: what a framework such as PyTorch was doing. [`TensorMemory`]: what it held.
//! - [`Claim`]: what a call does to a range of addresses.
//! - [`recording`]: the `.rpb` file.
//! - [`Status`]: what a running trace has open. [`Visitor`]: the ids and times inside an event.
//! - [`arguments`] and [`names`]: turning recorded values into text. [`command_lines`]: hiding secrets.
//!
//! These types are the file format. A variant is only ever added at the end of its enum. A field
//! is added only as an extension, which `recording` describes.

mod activity;
pub mod arguments;
mod claims;
pub mod command_lines;
mod commands;
mod coverage;
mod cpu;
mod definitions;
mod domain;
mod event;
mod gpu_state;
mod ids;
mod incidents;
mod index;
mod measurements;
pub mod names;
pub mod operators;
mod pod_names;
mod purposes;
pub mod recording;
mod references;
mod status;
mod tensor_memory;

pub use activity::*;
pub use claims::*;
pub use commands::*;
pub use coverage::*;
pub use cpu::*;
pub use definitions::*;
pub use domain::*;
pub use event::*;
pub use gpu_state::*;
pub use ids::*;
pub use incidents::*;
pub use index::*;
pub use measurements::*;
pub use operators::*;
pub use references::*;
pub use status::*;
pub use tensor_memory::*;
