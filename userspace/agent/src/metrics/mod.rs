//! Prometheus metrics.
//!
//! - `sums`: what events add up to, in `series` whose number is bounded.
//! - `page`: their names, and the text that is served.
//! - `server`: `/metrics` and `/healthz`.

mod page;
mod series;
mod server;
mod sums;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use server::Server;
pub use sums::{OutletHealth, Own, Sums};

#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<Sums>>);

impl Shared {
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Sums> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
