//! Prometheus metrics.
//!
//! - `sums`: what events add up to, in `series` whose number is bounded.
//! - `page`: their names, and the text that is served.
//! - `server`: `/metrics` and `/healthz`.

mod drops;
mod page;
mod series;
mod server;
mod sums;

pub use server::Server;
pub use sums::{OutletHealth, RecorderHealth, SelfMetrics, Shared};
