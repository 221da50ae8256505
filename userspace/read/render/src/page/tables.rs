//! The tables that a reader can sort and filter.

use maud::{Markup, html};
use rocprof_bpf_analysis::{
    Name,
    diff::{Change, PartChange, Total},
    report::{Copies, Graph, Marked, OfLine, OfStream, Rate, Report, Timed, ranks::Collective},
};

use super::plots;
use crate::{
    Detail,
    words::{self, busy, bytes, changes, duration, ranks, share, shortened},
};

/// With more, the page would grow past its limit.
const MAX_ROWS: usize = 300;
/// A shorter table needs no filter.
const MIN_ROWS_FOR_FILTER: usize = 2;

/// It is sorted by `value`.
fn number(value: f64, text: impl AsRef<str>) -> Markup {
    html! { td data-value=(value) { (text.as_ref()) } }
}

fn time(nanoseconds: u64) -> Markup {
    number(nanoseconds as f64, duration(nanoseconds))
}

fn count(count: u64) -> Markup {
    number(count as f64, count.to_string())
}

fn name(name: &Name, detail: Detail) -> Markup {
    html! { td.name title=(shortened(&name.whole, 1000)) { (detail.name(name)) } }
}

fn text(text: &str) -> Markup {
    html! { td.name { (shortened(text, 120)) } }
}

/// The first column is a name.
fn table<T>(headings: &[&str], all: &[T], detail: Detail, cells: impl Fn(&T) -> Markup) -> Markup {
    let (shown, more) = detail.rows(all, MAX_ROWS);
    html! {
        div.table {
            @if all.len() >= MIN_ROWS_FOR_FILTER { input.filter type="search" placeholder="Filter" aria-label="Filter"; }
            div.rows { table.sortable {
                thead { tr { @for (column, heading) in headings.iter().enumerate() { th.name[column == 0] tabindex="0" { (heading) } } } }
                tbody { @for row in shown { tr { (cells(row)) } } }
            } }
        }
        (beyond(more))
    }
}

pub fn beyond(more: usize) -> Markup {
    html! { @if more > 0 { p.quiet { "And " (more) " more, which " code { "--all" } " lists." } } }
}

pub fn timed(what: &str, all: &[Timed], detail: Detail) -> Markup {
    let headings = [what, "Total", "Count", "Median", "99%", "Longest", "From 100 ns to 10 s"];
    table(&headings, all, detail, |Timed { name: called, summary, histogram }| {
        let most = histogram.iter().copied().max().unwrap_or(0);
        let heights = histogram.iter().map(|count| (share(*count, most).sqrt(), false));
        html! {
            (name(called, detail)) (time(summary.total_ns)) (count(summary.count))
            @for nanoseconds in [summary.median_ns, summary.p99_ns, summary.max_ns] { (time(nanoseconds)) }
            td data-value=(summary.median_ns) { (plots::columns(heights, "spread")) }
        }
    })
}

pub fn copies(all: &[Copies], detail: Detail) -> Markup {
    let fastest = all.iter().map(words::bandwidth).fold(1.0, f64::max);
    table(&["Direction", "Size", "Count", "Bytes", "Bandwidth", ""], all, detail, |copies| {
        let bandwidth = words::bandwidth(copies);
        html! {
            (text(&words::direction(copies))) (number(copies.from_bytes as f64, words::sizes(copies)))
            (count(copies.count)) (number(copies.bytes as f64, bytes(copies.bytes as f64)))
            (number(bandwidth, bytes(bandwidth) + "/s"))
            td.wide data-value=(bandwidth) { div.bar style={ "width:" (format!("{:.1}", bandwidth / fastest * 100.0)) "%" } {} }
        }
    })
}

pub fn collectives(all: &[Collective], detail: Detail) -> Markup {
    let mut headings = ranks::HEADINGS;
    headings.rotate_right(1);
    let rows = table(&headings, all, detail, |row| {
        let [total, _, each, waiting, size, group, algorithm, bus, collective] = ranks::cells(row);
        html! {
            (text(&collective)) (number(row.total_ns as f64, total)) (count(row.count))
            (number(share(row.total_ns, row.count), each)) (number(share(row.waiting_ns.unwrap_or(0), row.total_ns), waiting))
            (number(row.bytes.unwrap_or(0) as f64, size)) (number(row.ranks.unwrap_or(0).into(), group))
            (number(row.algorithm_bytes_per_second.unwrap_or(0.0), algorithm)) (number(row.bus_bytes_per_second.unwrap_or(0.0), bus))
        }
    });
    html! { (rows) @for line in ranks::remarks(all) { p.quiet { (line) } } }
}

pub fn graphs(all: &[Graph], detail: Detail) -> Markup {
    let headings = [
        "Graph",
        "Pid",
        "First at",
        "Launches",
        "Kernels",
        "Median span",
        "All spans",
        "In kernels",
    ];
    table(&headings, all, detail, |graph| {
        html! {
            (text(graph.executable.as_deref().unwrap_or("-"))) (count(graph.pid.into()))
            (time(graph.first_ns)) (count(graph.launches)) (count(graph.kernels))
            (time(graph.span.median_ns)) (time(graph.span.total_ns)) (time(graph.busy_ns))
        }
    })
}

pub fn markers(all: &[Marked], detail: Detail) -> Markup {
    let headings = ["Range", "Pid", "Count", "On the host", "Kernels", "In kernels", "In copies"];
    table(&headings, all, detail, |marked| {
        html! {
            (text(&marked.name)) (count(marked.pid.into())) (count(marked.count)) (time(marked.total_ns))
            (count(marked.kernels)) (time(marked.gpu_ns)) (time(marked.copy_ns))
        }
    })
}

pub fn operators(report: &Report, detail: Detail) -> Markup {
    let phases = busy::phases(report);
    let mut headings = vec!["Operator", "GPU time", "Calls"];
    headings.extend(phases.iter().map(|phase| phase.name()));
    table(&headings, &report.busy.operators, detail, |row| {
        html! {
            (text(&busy::operator(row))) (time(row.time.gpu_ns)) (count(row.calls))
            @for phase in &phases { (number(row.time.phases_ns.get(phase).map_or(0.0, |own| *own as f64), busy::in_phase(&row.time, *phase))) }
        }
    })
}

pub fn lines(all: &[OfLine], detail: Detail) -> Markup {
    table(&["Line", "GPU time", "Count"], all, detail, |row| {
        html! { (text(&busy::line(row))) (time(row.gpu_ns)) (count(row.count)) }
    })
}

pub fn streams(all: &[OfStream], detail: Detail) -> Markup {
    table(&["Stream", "GPU time", "Count"], all, detail, |row| {
        html! { (text(&busy::stream(row))) (time(row.gpu_ns)) (count(row.count)) }
    })
}

pub fn rates(all: &[Rate], detail: Detail) -> Markup {
    let mut headings = busy::RATE_HEADINGS;
    headings.rotate_right(1);
    table(&headings, all, detail, |rate| {
        let [_, _, teraflops, terabytes, bound, of_peak, operator] = busy::rate(rate);
        html! {
            (text(&operator)) (time(rate.gpu_ns)) (count(rate.calls))
            (number(rate.flops_per_second.unwrap_or(0.0), teraflops)) (number(rate.bytes_per_second, terabytes))
            td { (bound) } (number(rate.share_of_peak.unwrap_or(0.0), of_peak))
        }
    })
}

/// A change is marked where it is for the worse, or for the better.
fn change(value: f64, matters: bool, text: &str) -> Markup {
    html! { td.worse[matters && value > 0.0].better[matters && value < 0.0] data-value=(value) { (text) } }
}

pub fn totals(all: &[Total]) -> Markup {
    let mut headings = changes::TOTAL_HEADINGS;
    headings.rotate_right(1);
    table(&headings, all, Detail::default(), |total| {
        let [changed, noise, before, after, title] = changes::of_total(total);
        let matters = total.quantity.is_time() && total.change.abs() > total.noise;
        html! {
            (text(&title)) (change(total.change, matters, &changed)) (number(total.noise, noise))
            (number(total.before as f64, before)) (number(total.after as f64, after))
        }
    })
}

pub fn changes(all: &[Change], detail: Detail) -> Markup {
    let mut headings = changes::CHANGE_HEADINGS;
    headings.rotate_right(1);
    table(&headings, all, detail, |row| {
        let [changed, before, after, in_all, kind, _] = changes::of_change(row, detail);
        html! {
            (name(&row.name, detail)) (change(row.change, true, &changed))
            (number(row.before.median_ns as f64, before)) (number(row.after.median_ns as f64, after))
            (number(row.cost_ns, in_all)) td { (kind) }
        }
    })
}

pub fn parts(mut headings: [String; 5], all: &[PartChange], detail: Detail) -> Markup {
    headings.rotate_right(1);
    table(&headings.each_ref().map(String::as_str), all, detail, |row| {
        let [changed, _, _, added, name] = changes::of_part(row);
        let added_ns = row.after_ns as f64 - row.before_ns as f64;
        html! {
            td.name { (name) } (change(added_ns / row.before_ns.max(1) as f64, true, &changed))
            (time(row.before_ns)) (time(row.after_ns)) (number(added_ns, added))
        }
    })
}
