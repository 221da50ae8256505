//! What the driver's sysfs files say of a GPU at one time.

use serde::{Deserialize, Serialize};

use crate::{AgentId, Time};

/// The partitions of a GPU share one state, which is given for the first of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuState {
    pub gpu: AgentId,
    pub time: Time,
    /// In the order of [`Gauge::ALL`]. It is a list, so that a later release can add to it.
    pub values: Vec<Option<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Gauge {
    MemoryUsed,
    MemoryTotal,
    ShaderClock,
    MemoryClock,
    Power,
    Temperature,
    CorrectedErrors,
    UncorrectedErrors,
}

/// A gauge's name and unit, how many of the stored steps make that unit, and its title.
const TABLE: [(&str, f64, &str); 8] = [
    ("memory_used_bytes", 1.0, "memory used by all, in bytes"),
    ("memory_total_bytes", 1.0, "memory in all, in bytes"),
    ("shader_clock_hertz", 1.0, "shader clock, in Hz"),
    ("memory_clock_hertz", 1.0, "memory clock, in Hz"),
    ("power_watts", 1e6, "power, in W"),
    ("temperature_celsius", 1e3, "temperature, in °C"),
    ("ecc_corrected_errors", 1.0, "corrected ECC errors"),
    ("ecc_uncorrected_errors", 1.0, "uncorrected ECC errors"),
];

impl Gauge {
    pub const ALL: [Self; 8] = [
        Self::MemoryUsed,
        Self::MemoryTotal,
        Self::ShaderClock,
        Self::MemoryClock,
        Self::Power,
        Self::Temperature,
        Self::CorrectedErrors,
        Self::UncorrectedErrors,
    ];

    /// It ends with the unit.
    pub fn name(self) -> &'static str {
        TABLE[self as usize].0
    }

    pub fn title(self) -> &'static str {
        TABLE[self as usize].2
    }
}

impl GpuState {
    /// In the unit of the gauge's name.
    pub fn value(&self, gauge: Gauge) -> Option<f64> {
        let stored = (*self.values.get(gauge as usize)?)?;
        Some(stored as f64 / TABLE[gauge as usize].1)
    }

    pub fn known(&self) -> impl Iterator<Item = (Gauge, f64)> {
        Gauge::ALL.into_iter().filter_map(|gauge| Some((gauge, self.value(gauge)?)))
    }
}
