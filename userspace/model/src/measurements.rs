//! What was found inside chosen dispatches: counters, thread traces and PC samples.

use serde::{Deserialize, Serialize};

use crate::{ProcessId, Time};

/// What was asked for. It precedes every [`Measurement`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inspection {
    pub counters: Vec<Counter>,
    /// Those that the thread trace itself reads.
    pub trace_counters: Vec<String>,
    pub is_stochastic: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    pub description: String,
    /// A GPU target, and there the counter's block or else its expression.
    pub definitions: Vec<(String, String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub process: ProcessId,
    pub content: Measured,
}

/// A dispatch is named by its number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Measured {
    /// Precedes the dispatch's own event.
    Chosen {
        dispatch: u64,
    },
    /// In the order of [`Inspection::counters`]. One whose group had no turn is NaN.
    Counters {
        dispatch: u64,
        values: Vec<f64>,
    },
    Samples {
        dispatch: u64,
        code_object: u32,
        samples: Vec<Sample>,
    },
    Bytes {
        of: Blob,
        offset: u64,
        total: u64,
        bytes: Vec<u8>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Blob {
    CodeObject(u32),
    ThreadTrace { dispatch: u64, engine: u32 },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub time: Time,
    /// The code object's own.
    pub address: u64,
    pub exec_mask: u64,
    pub workgroup: [u32; 3],
    /// As the GPU wrote it. Only a stochastic sample has one.
    pub snapshot: [u32; 2],
}
