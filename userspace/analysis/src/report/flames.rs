//! GPU time by process, calling stack, and kernel or copy.

use std::collections::BTreeMap;

use rocprof_bpf_model::Frame;

use crate::{Profile, profile::Leaf};

/// Deeper stacks lose their middles.
const MAX_DEPTH: usize = 60;

#[derive(Debug, Default)]
pub struct Flame {
    pub nanoseconds: u64,
    pub callees: BTreeMap<String, Flame>,
}

impl Flame {
    pub fn of(profile: &Profile) -> Self {
        let (definitions, mut root) = (&profile.catalogue.definitions, Self::default());
        for (&(process, stack, leaf), &time) in &profile.stacks {
            let mut path: Vec<_> =
                definitions.processes.get(&process).map(|it| it.title()).into_iter().collect();
            if let Some(stack) = stack.and_then(|id| definitions.stacks.get(&id)) {
                path.extend(stack.is_cut.then(|| "(outer frames not found)".into()));
                path.extend(stack.frames.iter().rev().map(|it| {
                    Frame {
                        file: it.file.rsplit('/').next().unwrap_or_default().into(),
                        ..it.clone()
                    }
                    .to_string()
                }));
            }
            path.push(match leaf {
                Leaf::Kernel(kernel) => profile.kernel_name(kernel).into(),
                Leaf::Copy(direction) => format!("copy {direction}"),
            });
            if path.len() > MAX_DEPTH {
                path.splice(MAX_DEPTH / 2..path.len() - MAX_DEPTH / 2, ["…".into()]);
            }
            let mut node = &mut root;
            for name in path {
                node.nanoseconds = node.nanoseconds.saturating_add(time);
                node = node.callees.entry(name).or_default();
            }
            node.nanoseconds = node.nanoseconds.saturating_add(time);
        }
        root
    }
}
