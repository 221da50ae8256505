//! Answers for a terminal or a log, a file each.

mod busy;
mod columns;
mod crash;
mod diff;
mod hang;
mod report;

pub use {
    columns::{aligned, table},
    crash::crash,
    diff::diff,
    hang::hang,
    report::report,
};

use crate::words::shortened;

/// Such as `, for aten::mm in layers.3.mlp`.
fn for_what(model: &rocprof_bpf_analysis::InModel) -> String {
    let name = |name: &String| crate::words::shortened(name, 120);
    match (model.operator.as_ref().map(name), model.module.as_ref().map(name)) {
        (Some(operator), Some(module)) => format!(", for {operator} in {module}"),
        (Some(operator), None) => format!(", for {operator}"),
        (None, Some(module)) => format!(", in the module {module}"),
        (None, None) => String::new(),
    }
}

fn notes<'a>(indent: &str, all: impl IntoIterator<Item = &'a String>) -> String {
    all.into_iter().map(|note| format!("{indent}! {}\n", shortened(note, 300))).collect()
}
