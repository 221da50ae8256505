//! `report`

use rocprof_bpf_analysis::report::{Account, Place, Report, Timed};

use super::{notes, table};
use crate::words::{self, bytes, duration, percent, share, shortened};

const MAX_ROWS: usize = 10;

fn place(place: &Place) -> String {
    let (function, source) = words::of_place(place);
    format!("   {:>9} in {function} ({source})\n", duration(place.cost_ns))
}

fn findings(report: &Report) -> String {
    let each = (1..).zip(&report.findings).take(MAX_ROWS).map(|(rank, it)| {
        let (title, remedy) = it.kind.words();
        let places: String = it.places.iter().map(place).collect();
        format!(
            "{rank}. {title}: {}\n   {} (pid {})\n   {}\n{places}   {remedy}\n{}",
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

/// `parts` gives the times of an account, each with its words.
fn accounts(report: &Report, parts: impl Fn(&Account) -> Vec<(u64, String)>) -> String {
    let mut text = String::new();
    for account in report.accounts.iter().take(MAX_ROWS) {
        let process = shortened(&account.process, 100);
        text += &format!("{process} (pid {}) on {}\n", account.pid, shortened(&account.gpu, 80));
        for (time, words) in parts(account) {
            let part = percent(share(time, account.length_ns));
            text += &format!("{:>10} {part:>5}  {words}\n", duration(time));
        }
    }
    text
}

fn uses(account: &Account) -> Vec<(u64, String)> {
    let uses = account.uses_ns.iter().filter(|(_, time)| **time > 0);
    uses.map(|(how, time)| (*time, words::of_use(*how).into())).collect()
}

fn causes(account: &Account) -> Vec<(u64, String)> {
    let causes = words::idle_causes(account).into_iter();
    causes.map(|(cause, time)| (time, words::of_cause(cause))).collect()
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
            accounts(report, uses) + &beyond(report.accounts.len()) + &notes("", &caveats.all()),
        ),
        (
            "What the CPU was doing while the GPU was idle",
            report.idle_flame.callees.len(),
            accounts(report, causes) + &beyond(report.accounts.len()) + &of_gpu,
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
