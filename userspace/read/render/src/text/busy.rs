//! A report's tables of busy time.

use rocprof_bpf_analysis::report::{GpuTime, OfKind, OfModule, OfOperator, Rate, Report};

use super::columns::table_of_safe_cells;
use crate::words::{busy, duration, percent, share};

/// Each row has a time, and then its own cells under `headings`.
fn divided<'a>(
    report: &Report,
    headings: &[&str],
    rows: impl Iterator<Item = (&'a GpuTime, Vec<String>)>,
) -> String {
    let phases = busy::phases(report);
    let all_headings =
        ["GPU time", "Share"].into_iter().chain(phases.iter().map(|phase| phase.name()));
    let all_headings = all_headings.chain(headings.iter().copied()).map(str::to_uppercase);
    let rows = rows.map(|(time, own)| {
        let mut cells =
            vec![duration(time.gpu_ns), percent(share(time.gpu_ns, report.busy.all.gpu_ns))];
        cells.extend(phases.iter().map(|phase| busy::in_phase(time, *phase)));
        cells.extend(own);
        cells
    });
    table_of_safe_cells(all_headings.collect(), rows)
}

pub fn kinds(report: &Report, all: &[OfKind]) -> String {
    divided(report, &["Kind"], all.iter().map(|row| (&row.time, vec![row.kind.words().into()])))
}

pub fn operators(report: &Report, all: &[OfOperator]) -> String {
    let calls = |row: &OfOperator| row.name.as_ref().map_or("-".into(), |_| row.calls.to_string());
    divided(
        report,
        &["Calls", "Operator"],
        all.iter().map(|row| (&row.time, vec![calls(row), busy::operator(row)])),
    )
}

pub fn modules(report: &Report, all: &[&OfModule]) -> String {
    let name = |row: &OfModule| format!("{}{}", "  ".repeat(row.depth), busy::module(row));
    divided(report, &["Module"], all.iter().map(|row| (&row.time, vec![name(row)])))
}

/// Each row has its time, its count and its name.
pub fn origins(
    report: &Report,
    what: &str,
    rows: impl Iterator<Item = (u64, u64, String)>,
) -> String {
    let rows = rows.map(|(gpu_ns, count, name)| {
        vec![
            duration(gpu_ns),
            percent(share(gpu_ns, report.busy.all.gpu_ns)),
            count.to_string(),
            name,
        ]
    });
    table_of_safe_cells(["GPU TIME", "SHARE", "COUNT", what].map(String::from).into(), rows)
}

pub fn rates(all: &[Rate]) -> String {
    let mut headings = busy::RATE_HEADINGS.map(str::to_uppercase);
    headings.iter_mut().for_each(|heading| *heading = heading.replace("/S", "/s"));
    table_of_safe_cells(headings.into(), all.iter().map(|rate| busy::rate(rate).into()))
        + &busy::peaks(all)
        + "\n"
}
