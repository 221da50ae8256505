//! Names that programs rely on. Each list in `tests/promises` may grow, and never shrinks.

use std::{collections::BTreeSet, fs};

use crate::paths;

/// Fails if a name of the list is not among `found`. `ADD_PROMISES=1` adds the others to the list.
#[track_caller]
pub fn keep(list: &str, found: impl IntoIterator<Item = String>) {
    let path = paths::root().join(format!("tests/promises/{list}.txt"));
    let found = BTreeSet::from_iter(found);
    let read = || {
        BTreeSet::from_iter(fs::read_to_string(&path).unwrap_or_default().lines().map(String::from))
    };
    if std::env::var_os("ADD_PROMISES").is_some() {
        let all: String = read().union(&found).map(|line| format!("{line}\n")).collect();
        assert!(fs::write(&path, all).is_ok(), "cannot write {}", path.display());
    }
    let promised = read();
    let broken: Vec<_> = promised.difference(&found).collect();
    assert!(
        !promised.is_empty() && broken.is_empty(),
        "{list} has lost what a release had: {broken:#?}"
    );
}
