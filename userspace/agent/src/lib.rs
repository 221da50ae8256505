//! What runs all day on a host, and what asks the fleet. It reads only the model.
//!
//! Events enter [`Agent`], and go three ways:
//!
//! - `metrics`: sums for Prometheus.
//! - [`flight`]: the ring on disk, the triggers, and dumps.
//! - `outlets`: a spool for each of ClickHouse and OTLP, and the thread that empties it.
//!
//! The ring and the spools are folders of `parts`, each a recording that opens by itself.
//! `clickhouse` is the fleet's tables, and [`fleet`] reads them. [`config`] says what to do,
//! and `remote` is the HTTP client.

mod agent;
mod clickhouse;
pub mod config;
pub mod fleet;
pub mod flight;
mod metrics;
mod outlets;
mod parts;
mod remote;

pub use agent::{Agent, Clock};
