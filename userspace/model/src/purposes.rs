//! What a function is for, where only its name is known.

use crate::{Domain, Purpose};

/// The first row with a word that a function's name has gives its purpose.
const PURPOSES: [(&[&str], Purpose); 8] = [
    (&["GraphLaunch"], Purpose::Launch),
    (&["Graph", "LaunchHostFunc", "Attribute"], Purpose::Other),
    (&["Launch"], Purpose::Launch),
    (&["Memcpy", "Memset"], Purpose::Copy),
    (
        &["Malloc", "Alloc", "Free", "hipMemCreate", "hipMemRelease", "hipMemMap", "hipMemUnmap"],
        Purpose::Allocate,
    ),
    (&["Synchronize"], Purpose::Synchronize),
    (&["rocJpegDecode", "rocDecDecode", "rocDecGetVideoFrame"], Purpose::Decode),
    (&["ncclGroupEnd"], Purpose::Collective),
];

/// RCCL's functions that take a stream have one of these in their names.
const COLLECTIVES: [&str; 9] =
    ["AlltoAll", "Reduce", "Gather", "Scatter", "Broadcast", "Bcast", "AllToAll", "Send", "Recv"];

impl Purpose {
    /// It knows CUDA's names too.
    pub fn by_name(domain: Domain, name: &str) -> Self {
        let is_in_name = |word: &&str| name.contains(word);
        if Domain::HSA.contains(&domain) {
            return Self::Other;
        }
        if domain == Domain::Rccl && COLLECTIVES.iter().any(is_in_name) {
            return Self::Collective;
        }
        let row = PURPOSES.iter().find(|(words, _)| words.iter().any(is_in_name));
        row.map_or(Self::Other, |(_, purpose)| *purpose)
    }
}
