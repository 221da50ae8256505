//! The one layer through which exporters, analyses and the agent read events.
//!
//! A [`View`] is shown each event in turn. It remembers the definitions, and gives back an
//! [`Entry`]: the event with its process, name, span and caveat resolved.
//!
//! - `entry`, `activity` and `cpu`: what a reader is given.
//! - [`Spans`] and [`BusyTime`]: the time that work covers, where some of it overlaps.
//! - [`Durations`] and [`Distribution`]: the statistics of durations.
//! - [`Flames`]: GPU time by calling stack.
//! - [`idle`]: why a GPU waited, by the calls and by what the CPU was doing.
//! - [`Work`]: a kernel or copy in a few bytes. [`steps`]: how a job's work repeats.
//! - [`collectives`]: each process's parts in them, communicator by communicator.
//! - [`window`]: what a running trace did between two statuses. `unfinished`: which kernels count as running.
//! - [`ModelWork`]: a running model's FLOPs, from windows of its operators.
//! - `traits`: what each kernel and operator is, worked out once.
//! - [`short_names`]: kernel names for a table.

// A new kind of event must not pass through here unnoticed.
#![deny(clippy::wildcard_enum_match_arm)]

mod activity;
mod busy;
pub mod collectives;
mod cpu;
mod distribution;
mod durations;
mod entry;
mod flames;
pub mod idle;
mod model_flops;
mod short_names;
mod spans;
pub mod steps;
mod traits;
mod unfinished;
mod untimed;
mod view;
pub mod window;
mod work;

pub use activity::{Activity, Detail, Transfer};
pub use busy::BusyTime;
pub use cpu::{CpuDetail, OnCpu, blocked_in_words};
pub use distribution::{Distribution, Summary};
pub use durations::Durations;
pub use entry::{Entry, Remark, Subject};
pub use flames::{FlameSample, Flames, Leaf, Weight, heading};
pub use model_flops::ModelWork;
pub use short_names::short_names;
pub use spans::{Cursor, Interval, Spans};
pub use traits::{KernelTraits, OperatorTraits};
pub use view::{KernelNames, View};
pub use work::{GraphLaunch, Role, Started, Work};
