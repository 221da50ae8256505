//! What a framework's allocator held on a GPU, within the memory that it had taken from HIP.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Phase;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TensorMemory {
    /// Taken from HIP.
    pub reserved_bytes: u64,
    /// Of that, in tensors.
    pub in_use_bytes: u64,
    /// `None` unless each tensor was followed, as it is in a launch.
    pub peak: Option<TensorPeak>,
}

/// The moment at which the most was in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TensorPeak {
    pub bytes: u64,
    pub holdings: Vec<TensorHolding>,
}

/// The tensors that the operators of one module made in one phase.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TensorHolding {
    pub module: Option<Arc<str>>,
    pub phase: Phase,
    pub bytes: u64,
}
