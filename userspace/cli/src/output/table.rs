//! The table of processes at the end of a trace, and what it lacks.

use std::collections::BTreeMap;

use rocprof_bpf_export::{Survey, Tally};
use rocprof_bpf_model::{Process, names::printable};
use rocprof_bpf_view::{Interval, Spans};

const MAX_ROWS: usize = 40;
const MAX_WARNINGS: usize = 12;
const MAX_TIMES: usize = 12;
const MAX_TITLE: usize = 48;

fn title(process: &Process) -> String {
    let title: Vec<char> = printable(&process.title()).chars().collect();
    match title.len().checked_sub(MAX_TITLE) {
        Some(excess @ 1..) => ['…'].iter().chain(&title[excess + 1..]).collect(),
        _ => title.iter().collect(),
    }
}

fn coverage(tally: &Tally) -> String {
    let level = tally.level.map_or("cut short".into(), |level| level.to_string());
    level + if tally.warnings.is_empty() && tally.lost == 0 { "" } else { ", with gaps" }
}

pub fn processes(survey: &Survey) -> String {
    let mut rows: Vec<_> = survey.traced().collect();
    rows.sort_by_key(|(_, tally)| std::cmp::Reverse((tally.lost > 0, tally.records())));
    let hidden = rows.split_off(rows.len().min(MAX_ROWS)).len();
    rows.sort_by_key(|(process, _)| process.pid.host);
    let width = rows.iter().map(|(process, _)| title(process).chars().count()).fold(7, usize::max);
    let line = |[pid, name, calls, kernels, copies, lost, coverage]: [String; 7]| {
        format!(
            "{pid:>8}  {name:<width$}  {calls:>9}  {kernels:>8}  {copies:>7}  {lost:>6}  {coverage}\n"
        )
    };
    let mut text = line(
        ["PID", "PROCESS", "CALLS", "KERNELS", "COPIES", "LOST", "COVERAGE"].map(String::from),
    );
    for (process, tally) in rows {
        let [calls, kernels, copies, lost] =
            [tally.calls + tally.markers, tally.kernels, tally.copies, tally.lost]
                .map(|it| it.to_string());
        text += &line([
            process.pid.host.to_string(),
            title(process),
            calls,
            kernels,
            copies,
            lost,
            coverage(tally),
        ]);
    }
    if hidden > 0 {
        text += &format!("and {hidden} quieter processes\n");
    }
    text
}

/// In hundredths of a second, as `--time` takes it. It is rounded inwards, so that it touches no gap.
fn within(first_ns: u64, last_ns: u64) -> Option<String> {
    const HUNDREDTH_NS: u64 = 10_000_000;
    let first = first_ns / HUNDREDTH_NS + 1;
    let last = last_ns.saturating_sub(1) / HUNDREDTH_NS;
    (first < last).then(|| format!("{:.2}s..{:.2}s", first as f64 / 100.0, last as f64 / 100.0))
}

/// The latest times that were kept, and in which no process was between windows.
fn whole_times(survey: &Survey) -> Option<String> {
    let between =
        Vec::from_iter(survey.traced().flat_map(|(_, tally)| tally.between_windows.clone()));
    if between.is_empty() {
        return None;
    }
    let gaps = Spans::of([&between[..], &survey.host.not_kept].concat());
    let start = survey.view.definitions().start.time.0;
    let all_time = Interval::new(0, u64::MAX);
    let mut from = start;
    let mut whole = Vec::new();
    for gap in gaps.within(all_time).chain([Interval::new(survey.end.0, survey.end.0)]) {
        whole.extend(within(from.saturating_sub(start), gap.start.saturating_sub(start)));
        from = gap.end;
    }
    let earlier = if whole.len() > MAX_TIMES { "…, " } else { "" };
    let latest = whole[whole.len().saturating_sub(MAX_TIMES)..].join(", ");
    Some(match whole.is_empty() {
        true => "GPU work is whole at no time of this recording: dump a longer one".into(),
        false => format!("GPU work is whole at these times, which --time takes: {earlier}{latest}"),
    })
}

/// Each distinct warning once, with the processes that it is about.
pub fn warnings(survey: &Survey) -> Vec<String> {
    let mut pids_by_text = BTreeMap::<String, Vec<String>>::new();
    let of_processes = survey.traced();
    let all = of_processes
        .map(|(process, tally)| (Some(process.pid.host), tally))
        .chain([(None, &survey.host)]);
    for (pid, tally) in all {
        let counted = [
            (tally.lost, "records were lost; the timeline shows when"),
            (tally.unfinished_calls, "calls had not returned"),
            (tally.unfinished_on_gpu, "kernels or copies had not finished"),
            (tally.untimed, "kernels or copies have no GPU times"),
        ];
        let counted = counted
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, text)| format!("{count} {text}"));
        for text in tally.warnings.iter().cloned().chain(counted) {
            pids_by_text.entry(text).or_default().extend(pid.map(|pid| pid.to_string()));
        }
    }
    let mut lines: Vec<_> = pids_by_text
        .into_iter()
        .map(|(text, pids)| match pids.len() {
            0 => text,
            1..=6 => format!("pid {}: {text}", pids.join(", ")),
            count => format!("{count} processes: {text}"),
        })
        .collect();
    let hidden = lines.split_off(lines.len().min(MAX_WARNINGS)).len();
    lines.extend(
        (hidden > 0).then(|| format!("{hidden} more are on the timeline's coverage tracks")),
    );
    lines.extend(whole_times(survey));
    lines.extend(
        survey
            .is_cut_short
            .then(|| "the recording was cut short: it holds what was written until then".into()),
    );
    lines
}
