//! `report`

use rocprof_bpf_analysis::report::{Report, Timed};

use super::{notes, table};
use crate::words::{self, bytes, duration, percent, share, shortened};

const MAX_ROWS: usize = 10;

fn findings(report: &Report) -> String {
    let each = (1..).zip(&report.findings).take(MAX_ROWS).map(|(rank, it)| {
        let (title, remedy) = it.kind.words();
        format!(
            "{rank}. {title}: {}\n   {} (pid {})\n   {}\n   {remedy}\n{}",
            words::cost(it),
            shortened(&it.process, 100),
            it.pid,
            shortened(&it.evidence, 300),
            notes("   ", &it.caveats)
        )
    });
    match &report.findings[..] {
        [] => format!("None.\n{}", notes("", &report.caveats.all())),
        _ => each.collect(),
    }
}

fn accounts(report: &Report) -> String {
    let each = report.accounts.iter().take(MAX_ROWS).map(|account| {
        let uses = account.uses_ns.iter().filter(|(_, time)| **time > 0);
        let lines = uses.map(|(how, time)| {
            format!(
                "{:>10} {:>5}  {}\n",
                duration(*time),
                percent(share(*time, account.length_ns)),
                words::of_use(*how)
            )
        });
        format!(
            "{} (pid {}) on {}\n{}",
            shortened(&account.process, 100),
            account.pid,
            shortened(&account.gpu, 80),
            lines.collect::<String>()
        )
    });
    each.collect()
}

fn timed(name: &str, all: &[Timed]) -> String {
    let rows = all.iter().take(MAX_ROWS).map(|Timed { name, summary: it, .. }| {
        [
            duration(it.total_ns),
            it.count.to_string(),
            duration(it.median_ns),
            duration(it.p99_ns),
            name.clone(),
        ]
    });
    table(["TOTAL", "COUNT", "MEDIAN", "P99", name], rows)
}

pub fn report(report: &Report) -> String {
    let Report { caveats, gpus, kernels, calls, copies, steps, .. } = report;
    let gpu_rows = gpus.iter().map(|gpu| {
        [percent(share(gpu.busy_ns, report.length_ns)), duration(gpu.busy_ns), gpu.name.clone()]
    });
    let copy_rows = copies.iter().map(|class| {
        [
            class.count.to_string(),
            words::sizes(class),
            bytes(words::bandwidth(class)) + "/s",
            words::direction(class),
        ]
    });
    let step_rows = steps.iter().take(MAX_ROWS).map(|repeated| {
        let count = repeated.summary.count.to_string();
        let median = duration(repeated.summary.median_ns);
        [
            repeated.pid.to_string(),
            count,
            median,
            shortened(&repeated.name, 40),
            words::outliers(repeated),
        ]
    });
    let of_gpu = notes("", &caveats.gpu);
    let of_calls = notes("", &caveats.calls);
    let beyond = |count: usize| {
        if count > MAX_ROWS { format!("and {} more\n", count - MAX_ROWS) } else { String::new() }
    };
    let sections = [
        ("Findings", 1, findings(report) + &beyond(report.findings.len())),
        ("GPUs", gpus.len(), table(["BUSY", "TIME", "GPU"], gpu_rows) + &of_gpu),
        (
            "From each process's first kernel to its last",
            report.accounts.len(),
            accounts(report) + &beyond(report.accounts.len()) + &notes("", &caveats.all()),
        ),
        ("Kernels", kernels.len(), timed("KERNEL", kernels) + &beyond(kernels.len()) + &of_gpu),
        ("Calls", calls.len(), timed("FUNCTION", calls) + &beyond(calls.len()) + &of_calls),
        (
            "Copies",
            copies.len(),
            table(["COUNT", "SIZE", "BANDWIDTH", "DIRECTION"], copy_rows) + &of_gpu,
        ),
        (
            "Steps",
            steps.len(),
            table(["PID", "COUNT", "MEDIAN", "RANGE", "OUTLIERS"], step_rows)
                + &beyond(steps.len())
                + &of_calls,
        ),
    ];
    let shown = sections
        .iter()
        .filter(|it| it.1 > 0)
        .map(|(title, _, text)| format!("\n== {title}\n{text}"));
    words::heading(report) + "\n" + &shown.collect::<String>()
}
