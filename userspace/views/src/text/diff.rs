//! `diff`

use rocprof_bpf_analysis::{
    Summary,
    diff::{Diff, Verdict},
};

use super::{notes, table};
use crate::words::{duration, time};

fn middle(it: &Summary) -> String {
    match it.count {
        0 => "-".into(),
        _ => format!(
            "{} ± {}",
            duration(it.median_ns),
            duration((it.upper_quartile_ns - it.lower_quartile_ns) / 2)
        ),
    }
}

pub fn diff(diff: &Diff) -> String {
    let rows = diff.changes.iter().map(|it| {
        let change = match it.verdict {
            Verdict::Slower => format!("{:.1}% slower", it.change * 100.0),
            Verdict::Faster => format!("{:.1}% faster", it.change * -100.0),
            Verdict::New => "new".into(),
            Verdict::Gone => "gone".into(),
        };
        [
            change,
            middle(&it.before),
            middle(&it.after),
            time(it.cost_ns),
            it.kind.into(),
            it.name.clone(),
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
