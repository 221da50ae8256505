//! The plumbing of the end-to-end tests.
//!
//! - [`Stage`]: a folder in which to start workloads and the tracer.
//! - [`Running`]: a process that was started there, perhaps in a [`Container`] or under a [`CpuLimit`].
//! - [`Bursts`]: a workload that does what it is told, and says how long it took.
//! - [`Agent`] and [`servers`]: the program as it runs all day, and the systems that it talks to.
//! - [`llama`], [`pytorch`] and [`ranks`]: real applications.
//! - `kernel_log`: each stage fails its test if the kernel warns about a probe.
//! - [`Witness`]: a process that shows whether any probe is left.
//! - [`readers`], [`Recording`] and [`device_log`]: what they leave behind.

mod agent;
mod bursts;
mod container;
mod cpu_limit;
pub mod device_log;
mod kernel_log;
pub mod llama;
pub mod loads;
pub mod pytorch;
pub mod ranks;
pub mod readers;
mod recording;
mod running;
pub mod servers;
mod stage;
mod witness;

pub use agent::Agent;
pub use bursts::Bursts;
pub use container::{Container, Image};
pub use cpu_limit::CpuLimit;
pub use recording::Recording;
pub use running::{Finished, Running, collector_of};
pub use stage::Stage;
pub use testbed::Rocm;
pub use witness::Witness;

/// Makes a test of each of these functions for each ROCm. The main one runs on the awkward device.
#[macro_export]
macro_rules! on_each_rocm {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            #[test]
            fn main_rocm() {
                super::$story($crate::Stage::new($crate::Rocm::main()).awkward());
            }

            #[test]
            fn rocm_6_3() {
                super::$story($crate::Stage::new($crate::Rocm::V6_3));
            }

            #[test]
            fn rocm_5_2() {
                super::$story($crate::Stage::new($crate::Rocm::V5_2));
            }
        }
    )*};
}

/// How often each distinct item occurs.
pub fn counts<T: Ord>(items: impl IntoIterator<Item = T>) -> std::collections::BTreeMap<T, usize> {
    let mut counts = std::collections::BTreeMap::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
