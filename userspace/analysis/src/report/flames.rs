//! The view's flame graph as a tree, for a page.

use std::collections::BTreeMap;

use rocprof_bpf_model::Frame;

use crate::Profile;

/// Deeper stacks lose their middles.
const MAX_DEPTH: usize = 60;

#[derive(Debug, Default)]
pub struct Flame {
    pub nanoseconds: u64,
    pub callees: BTreeMap<String, Flame>,
}

fn without_folder(frame: Frame) -> String {
    let file = frame.file.rsplit('/').next().unwrap_or_default().into();
    Frame { file, ..frame }.to_string()
}

impl Flame {
    fn add<'a>(&mut self, path: impl Iterator<Item = &'a str>, nanoseconds: u64) {
        let mut node = self;
        node.nanoseconds = node.nanoseconds.saturating_add(nanoseconds);
        for name in path {
            node = node.callees.entry(name.into()).or_default();
            node.nanoseconds = node.nanoseconds.saturating_add(nanoseconds);
        }
    }

    pub fn of(profile: &Profile) -> Self {
        let mut root = Self::default();
        for sample in profile.gathered.flames.samples(&profile.view) {
            let mut path = vec![sample.process_title];
            path.extend(sample.callers.into_iter().flatten().map(without_folder));
            if path.len() > MAX_DEPTH {
                path.splice(MAX_DEPTH / 2..path.len() - MAX_DEPTH / 2, ["…".into()]);
            }
            for (leaf, weight) in sample.leaves {
                root.add(path.iter().map(String::as_str).chain([leaf]), weight.nanoseconds);
            }
        }
        root
    }
}
