//! The page's findings and tables.

use maud::{Markup, html};
use rocprof_bpf_analysis::report::{Cause, Report, Timed, Use};

use super::{flames, plots};
use crate::words::{self, bytes, duration, percent, share, shortened};

const MAX_ROWS: usize = 40;
const MAX_PLOTS: usize = 12;

fn notes<'a>(all: impl IntoIterator<Item = &'a String>) -> Markup {
    html! { @for text in all { p.caveat { (shortened(text, 300)) } } }
}

fn beyond(count: usize, shown: usize) -> Markup {
    html! { @if count > shown { p.quiet { "And " (count - shown) " more, which " code { "report --json" } " lists." } } }
}

fn findings(report: &Report) -> Markup {
    html! {
        @if report.findings.is_empty() { p { "None of the usual faults shows." } (notes(&report.caveats.all())) }
        @for finding in report.findings.iter().take(MAX_PLOTS) {
            article.finding {
                h3 { (finding.kind.words().0) span.cost { (words::cost(finding)) } }
                p { span.quiet { (shortened(&finding.process, 100)) " (pid " (finding.pid) "): " } (shortened(&finding.evidence, 400)) }
                @for place in &finding.places {
                    @let (function, source) = words::of_place(place);
                    p.place { span { (duration(place.cost_ns)) } " in " code { (function) } " " span.quiet { (source) } }
                }
                p.remedy { (finding.kind.words().1) }
                (notes(&finding.caveats))
            }
        }
        (beyond(report.findings.len(), MAX_PLOTS))
    }
}

fn gpus(report: &Report) -> Markup {
    html! {
        @for gpu in report.gpus.iter().take(MAX_ROWS) {
            p.label { (shortened(&gpu.name, 100)) span.quiet { " busy " (percent(share(gpu.busy_ns, report.length_ns))) } }
            (plots::columns(gpu.busy_over_time.iter().map(|busy| (f64::from(*busy), false)), "over-time"))
        }
        div.axis { @for quarter in 0..=4 { span { (duration(report.length_ns / 4 * quarter)) } } }
        (beyond(report.gpus.len(), MAX_ROWS))
    }
}

fn accounts(report: &Report) -> Markup {
    let shown = || report.accounts.iter().take(MAX_ROWS);
    let uses: std::collections::BTreeSet<_> =
        shown().flat_map(|it| &it.uses_ns).filter(|it| *it.1 > 0).map(|it| *it.0).collect();
    let colour = |how: Use| format!("use-{}", how as u8);
    html! {
        p.quiet { "From each process's first kernel to its last." }
        @for account in shown() {
            p.label { (shortened(&account.process, 100)) span.quiet { " pid " (account.pid) " on " (shortened(&account.gpu, 100)) ", " (duration(account.length_ns)) } }
            div.stack {
                @for (how, time) in account.uses_ns.iter().filter(|it| *it.1 > 0) {
                    @let part = share(*time, account.length_ns);
                    div class=(colour(*how)) style={ "width:" (format!("{:.2}", part * 100.0)) "%" } title={ (words::of_use(*how)) ", " (duration(*time)) } {
                        @if part > 0.04 { (percent(part)) }
                    }
                }
            }
        }
        p.legend { @for how in uses { span { i class=(colour(how)) {} (words::of_use(how)) } } }
        (beyond(report.accounts.len(), MAX_ROWS))
    }
}

fn idle_time(report: &Report) -> Markup {
    html! {
        @for account in report.accounts.iter().take(MAX_PLOTS) {
            @let causes = words::idle_causes(account);
            @let most = causes.first().map_or(0, |(_, time)| *time);
            p.label { (shortened(&account.process, 100)) span.quiet { " pid " (account.pid) " on " (shortened(&account.gpu, 100)) } }
            table.causes {
                @for (cause, time) in causes {
                    tr {
                        td.name { (words::of_cause(cause)) } td { (duration(time)) } td { (percent(share(time, account.length_ns))) }
                        td.wide { div.bar.fine[cause == Cause::Requests] style={ "width:" (format!("{:.1}", share(time, most) * 100.0)) "%" } {} }
                    }
                }
            }
        }
        (beyond(report.accounts.len(), MAX_PLOTS))
    }
}

fn timed(what: &str, all: &[Timed], shown: usize) -> Markup {
    html! {
        table {
            tr { th.name { (what) } @for heading in ["Total", "Count", "Median", "99%", "Longest", "From 100 ns to 10 s"] { th { (heading) } } }
            @for Timed { name, summary: it, histogram } in all.iter().take(shown) {
                @let most = histogram.iter().copied().max().unwrap_or(0);
                tr {
                    td.name title=(shortened(name, 1000)) { (shortened(name, 120)) }
                    td { (duration(it.total_ns)) } td { (it.count) }
                    @for time in [it.median_ns, it.p99_ns, it.max_ns] { td { (duration(time)) } }
                    td { (plots::columns(histogram.iter().map(|count| (share(*count, most).sqrt(), false)), "spread")) }
                }
            }
        }
        (beyond(all.len(), shown))
    }
}

fn copies(report: &Report) -> Markup {
    let fastest = report.copies.iter().map(words::bandwidth).fold(1.0, f64::max);
    html! {
        table {
            tr { th.name { "Direction" } @for heading in ["Size", "Count", "Bytes", "Bandwidth", ""] { th { (heading) } } }
            @for copies in &report.copies {
                tr {
                    td.name { (words::direction(copies)) } td { (words::sizes(copies)) } td { (copies.count) }
                    td { (bytes(copies.bytes as f64)) } td { (bytes(words::bandwidth(copies))) "/s" }
                    td.wide { div.bar style={ "width:" (format!("{:.1}", words::bandwidth(copies) / fastest * 100.0)) "%" } {} }
                }
            }
        }
    }
}

fn steps(report: &Report) -> Markup {
    html! {
        @for steps in report.steps.iter().take(MAX_PLOTS) {
            p.label {
                (shortened(&steps.name, 100))
                span.quiet { " pid " (steps.pid) ", " (steps.summary.count) " times, median " (duration(steps.summary.median_ns)) ". Outliers: " (words::outliers(steps)) }
            }
            // A first step that loads code would flatten all the others.
            @let top = steps.summary.max_ns.min(steps.summary.median_ns.saturating_mul(4));
            (plots::columns(steps.durations_ns.iter().map(|time| (share(top.min(*time), top), *time > steps.outlier_over_ns)), "steps"))
            @if top < steps.summary.max_ns { p.quiet { "Bars are cut at " (duration(top)) "." } }
        }
        (beyond(report.steps.len(), MAX_PLOTS))
    }
}

pub fn all(report: &Report) -> Markup {
    let Report { caveats, kernels, calls, .. } = report;
    let [of_gpu, of_calls, of_both] =
        [notes(&caveats.gpu), notes(&caveats.calls), notes(&caveats.all())];
    let sections = [
        ("Findings", 1, findings(report), &html! {}),
        ("GPU use over time", report.gpus.len(), gpus(report), &of_gpu),
        ("Where the time went", report.accounts.len(), accounts(report), &of_both),
        (
            "What the CPU was doing while the GPU was idle",
            report.idle_flame.callees.len(),
            idle_time(report),
            &of_gpu,
        ),
        (
            "GPU idle time by stack",
            report.idle_flame.callees.len(),
            flames::of_idle_time(&report.idle_flame),
            &of_gpu,
        ),
        ("Steps", report.steps.len(), steps(report), &of_calls),
        ("Kernels", kernels.len(), timed("Kernel", kernels, MAX_ROWS), &of_gpu),
        ("Copy bandwidth by size", report.copies.len(), copies(report), &of_gpu),
        (
            "GPU time by caller",
            report.flame.callees.len(),
            flames::of_gpu_time(&report.flame, report.has_stacks),
            &of_gpu,
        ),
        ("Calls", calls.len(), timed("Function", calls, MAX_PLOTS), &of_calls),
    ];
    html! { @for (title, _, body, notes) in sections.iter().filter(|it| it.1 > 0) { section { h2 { (title) } (body) (notes) } } }
}
