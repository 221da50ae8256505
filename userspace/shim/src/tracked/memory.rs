//! What is allocated.

use std::sync::{LazyLock, Mutex};

use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Tally {
    /// By address or handle: the node, and the size.
    pub blocks: FxHashMap<u64, (u32, u64)>,
    pub in_use: FxHashMap<u32, u64>,
}

pub static TALLY: LazyLock<Mutex<Tally>> = LazyLock::new(Mutex::default);
