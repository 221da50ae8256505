//! Quantities and names, as people read them.
//!
//! - `busy`, `ranks`, `steps`, `changes` and `caveats`: the sentences that the text and the page have in common.

pub(crate) mod busy;
pub(crate) mod caveats;
pub(crate) mod changes;
pub(crate) mod ranks;
pub(crate) mod steps;

use std::time::{Duration, UNIX_EPOCH};

use rocprof_bpf_analysis::report::{Account, Cause, Copies, Finding, Kind, Place, Report, Use};
use rocprof_bpf_model::names::printable;

fn scaled(number: f64, units: &[(f64, &str)], smallest: &str) -> String {
    match units.iter().find(|(size, _)| number.abs() >= *size) {
        Some((size, unit)) => {
            let number = number / size;
            format!(
                "{number:.*}{unit}",
                2 - usize::from(number.abs() >= 9.995) - usize::from(number.abs() >= 99.95)
            )
        }
        None => format!("{number:.0}{smallest}"),
    }
}

pub fn time(nanoseconds: f64) -> String {
    scaled(nanoseconds, &[(1e9, " s"), (1e6, " ms"), (1e3, " µs")], " ns")
}

pub fn duration(nanoseconds: u64) -> String {
    time(nanoseconds as f64)
}

pub fn bytes(count: f64) -> String {
    let units = [(4, " TiB"), (3, " GiB"), (2, " MiB"), (1, " KiB")];
    scaled(count, &units.map(|(power, unit)| (1024f64.powi(power), unit)), " B")
}

pub fn rate(per_second: f64) -> String {
    scaled(per_second, &[(1e6, "M"), (1e3, "k")], "")
}

pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share > 0.0 && share < 0.0995), share * 100.0)
}

pub fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

pub fn date(unix_ns: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(unix_ns)).to_string()
}

/// Safe to show, and at most so many characters.
pub fn shortened(text: &str, width: usize) -> String {
    let text = printable(text);
    match text.char_indices().nth(width).and(text.char_indices().nth(width.saturating_sub(1))) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}

pub(crate) fn heading(report: &Report) -> String {
    let Report { host, unix_ns, length_ns, processes, events, .. } = report;
    let filtered = if report.is_filtered { " that the filters match" } else { "" };
    let from = unix_ns.map(|unix_ns| format!(" from {}", date(unix_ns))).unwrap_or_default();
    let plural = if *processes == 1 { "" } else { "es" };
    format!(
        "{}, {}{from}: {processes} process{plural}, {events} events{filtered}",
        shortened(host, 80),
        duration(*length_ns)
    )
}

pub(crate) fn of_use(how: Use) -> &'static str {
    match how {
        Use::Running => "busy",
        Use::NothingLaunched => "idle: nothing launched",
        Use::Launching => "idle: launch under way",
        Use::Synchronization => "idle: host in a wait",
        Use::Copy => "idle: copying",
        Use::Allocation => "idle: host allocating",
        Use::Decode => "idle: decoding input",
        Use::Neighbour => "held by another process",
        Use::Evicted => "evicted by the driver",
        Use::Unseen => "not traced",
        Use::Unexplained => "idle: cause not in the file",
    }
}

/// The largest first, without those too small to show.
pub(crate) fn idle_causes(account: &Account) -> Vec<(Cause, u64)> {
    let mut causes: Vec<_> = account.idle_ns.iter().map(|(cause, time)| (*cause, *time)).collect();
    causes.retain(|(_, time)| share(*time, account.length_ns) >= 0.0005);
    causes.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
    causes
}

pub(crate) fn of_cause(cause: Cause) -> String {
    let remark = if cause == Cause::Requests { ", which is no fault" } else { "" };
    format!("{}{remark}", cause.words())
}

/// Its function, and its file and line.
pub(crate) fn of_place(place: &Place) -> (String, String) {
    let line = place.line.map(|line| format!(":{line}")).unwrap_or_default();
    (shortened(&place.function, 100), shortened(&place.file, 200) + &line)
}

pub(crate) fn cost(finding: &Finding) -> String {
    match finding.kind {
        Kind::NeverFreed => bytes(finding.bytes as f64),
        Kind::IgnoredErrors => counted(finding.count, "error"),
        _ => format!("{} ({})", duration(finding.cost_ns), percent(finding.share)),
    }
}

pub(crate) fn whose(finding: &Finding) -> String {
    let own = format!("{} (pid {})", shortened(&finding.process, 100), finding.pid);
    match finding.other_processes {
        0 => own,
        others => format!("{own}, and {others} more"),
    }
}

pub(crate) fn sizes(copies: &Copies) -> String {
    format!("{} to {}", bytes(copies.from_bytes as f64), bytes(copies.from_bytes as f64 * 4.0))
}

/// In bytes a second.
pub(crate) fn bandwidth(copies: &Copies) -> f64 {
    share(copies.bytes, copies.total_ns) * 1e9
}

pub(crate) fn direction(copies: &Copies) -> String {
    copies.direction.to_lowercase().replace('_', " ")
}

/// `2 kernels`, or `1 kernel`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if count == 1 => format!("1 {noun}"),
        Some(stem) => format!("{count} {stem}ies"),
        None => format!("{count} {noun}s"),
    }
}

/// `None` for a process that ran none of RCCL's kernels there.
pub(crate) fn collectives(account: &Account) -> Option<String> {
    let hidden = percent(share(account.collective_hidden_ns, account.collective_ns));
    let time = duration(account.collective_ns);
    (account.collective_ns > 0)
        .then(|| format!("RCCL's kernels ran for {time}, and compute hid {hidden} of that."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_have_three_figures() {
        assert_eq!(
            [12.0, 1234.0, 9999.0, 123_456.0, -2e9].map(time),
            ["12 ns", "1.23 µs", "10.0 µs", "123 µs", "-2.00 s"]
        );
        assert_eq!([0.0, 0.012, 0.5].map(percent), ["0%", "1.2%", "50%"]);
        assert_eq!(shortened("\x1b[2Jé", 7), "\\u{1b}…");
    }
}
