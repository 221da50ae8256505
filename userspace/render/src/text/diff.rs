//! `diff`

use rocprof_bpf_analysis::{
    Summary,
    diff::{Diff, Verdict},
};

use super::{notes, table};
use crate::words::{duration, time};

fn middle(summary: &Summary) -> String {
    match summary.count {
        0 => "-".into(),
        _ => format!(
            "{} ± {}",
            duration(summary.median_ns),
            duration((summary.upper_quartile_ns - summary.lower_quartile_ns) / 2)
        ),
    }
}

pub fn diff(diff: &Diff) -> String {
    let rows = diff.changes.iter().map(|row| {
        let change = match row.verdict {
            Verdict::Slower => format!("{:.1}% slower", row.change * 100.0),
            Verdict::Faster => format!("{:.1}% faster", row.change * -100.0),
            Verdict::New => "new".into(),
            Verdict::Gone => "gone".into(),
        };
        [
            change,
            middle(&row.before),
            middle(&row.after),
            time(row.cost_ns),
            row.kind.into(),
            row.name.clone(),
        ]
    });
    let changes = match &diff.changes[..] {
        [] => "Nothing changed by more than its spread.\n".into(),
        _ => table(["CHANGE", "BEFORE", "AFTER", "IN ALL", "KIND", "NAME"], rows),
    };
    format!(
        "{changes}{} names compared; {} more occur too seldom to judge.\n{}{}",
        diff.compared,
        diff.too_few,
        notes("before ", &diff.caveats_before),
        notes("after ", &diff.caveats_after)
    )
}
