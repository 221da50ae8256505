//! A report's sections.

use maud::{Markup, html};
use rocprof_bpf_analysis::report::{Account, Cause, Finding, Report, Steps, Use};

use super::{busy, flames, plots, ranks, tables};
use crate::{
    Detail,
    words::{self, caveats::Numbered, duration, percent, share, shortened, steps},
};

const MAX_BARS: usize = 40;
const MAX_JOBS: usize = 3;
const MAX_PLOTS: usize = 12;
/// The timeline has this many parts of each GPU's time to zoom into, as far as all fit in the bytes.
const MAX_PARTS: usize = 1 << 16;
const MAX_TIMELINE_BYTES: usize = 1 << 19;

/// The first so many, and a line about the rest.
fn some<T>(all: &[T], usual: usize, detail: Detail, show: impl Fn(&T) -> Markup) -> Markup {
    let (shown, more) = detail.rows(all, usual);
    html! { @for row in shown { (show(row)) } (tables::beyond(more)) }
}

fn finding(finding: &Finding) -> Markup {
    html! {
        article.finding {
            h3 { (finding.kind.words().0) span.cost { (words::cost(finding)) } }
            p { span.quiet { (words::whose(finding)) ": " } (shortened(&finding.evidence, 400)) }
            @for place in &finding.places {
                @let (function, source) = words::of_place(place);
                p.place { span { (duration(place.cost_ns)) } " in " code { (function) } " " span.quiet { (source) } }
            }
            @for site in &finding.sites {
                @let (what, place) = words::busy::site(site);
                p.place { span { (duration(site.cost_ns)) } " " code { (what) } " " span.quiet { (place) } }
            }
            p.remedy { (finding.kind.words().1) }
        }
    }
}

/// The script draws it. Each letter is one part's busy share, from `a` for none to `z` for all.
fn timeline(report: &Report, detail: Detail) -> Markup {
    let shown = detail.rows(&report.gpus, MAX_BARS).0.len();
    let parts = MAX_PARTS.min(MAX_TIMELINE_BYTES / shown.max(1)).max(1) as u64;
    let letter =
        |busy: f32| char::from(b'a' + (busy * 25.0).round().max((busy > 0.0).into()) as u8);
    html! {
        p.quiet { "Drag across it, or scroll with Ctrl, to zoom. Double-click to see all of it." }
        div #timeline data-length=(report.length_ns) {
            (some(&report.gpus, MAX_BARS, detail, |gpu| html! {
                p.label { (shortened(&gpu.name, 100)) }
                @let busy: String = gpu.busy_in_parts(parts, report.length_ns).map(letter).collect();
                div.lane data-busy=(busy) {
                    (plots::columns(gpu.busy_over_time.iter().map(|busy| (f64::from(*busy), false)), "over-time"))
                }
            }))
            div.axis { @for quarter in 0..=4 { span { (duration(report.length_ns / 4 * quarter)) } } }
            div #chosen hidden {}
        }
    }
}

fn whose(account: &Account) -> Markup {
    html! {
        p.label {
            (shortened(&account.process, 100))
            span.quiet { " pid " (account.pid) " on " (shortened(&account.gpu, 100)) ", " (duration(account.length_ns)) }
        }
    }
}

fn accounts(report: &Report, detail: Detail) -> Markup {
    let all = report.accounts.iter().flat_map(|account| &account.uses_ns);
    let uses: std::collections::BTreeSet<_> =
        all.filter(|(_, time)| **time > 0).map(|(how, _)| *how).collect();
    let colour = |how: Use| format!("use-{}", how as u8);
    html! {
        p.quiet { "From each process's first kernel to its last." }
        (some(&report.accounts, MAX_BARS, detail, |account| html! {
            (whose(account))
            div.stack {
                @for (how, time) in account.uses_ns.iter().filter(|(_, time)| **time > 0) {
                    @let part = share(*time, account.length_ns);
                    div class=(colour(*how)) style={ "width:" (format!("{:.2}", part * 100.0)) "%" } title={ (words::of_use(*how)) ", " (duration(*time)) } {
                        @if part > 0.04 { (percent(part)) }
                    }
                }
            }
            @if let Some(sentence) = words::collectives(account) { p.quiet { (sentence) } }
        }))
        p.legend { @for how in uses { span { i class=(colour(how)) {} (words::of_use(how)) } } }
    }
}

fn idle_time(account: &Account) -> Markup {
    let causes = words::idle_causes(account);
    let most = causes.first().map_or(0, |(_, time)| *time);
    html! {
        (whose(account))
        table.causes {
            @for (cause, time) in causes {
                tr {
                    td.name { (words::of_cause(cause)) } td { (duration(time)) } td { (percent(share(time, account.length_ns))) }
                    td.wide { div.bar.fine[cause == Cause::Requests] style={ "width:" (format!("{:.1}", share(time, most) * 100.0)) "%" } {} }
                }
            }
        }
    }
}

fn steps_with(of: &Steps, others: Vec<steps::Group>, detail: Detail) -> Markup {
    // One very slow step would flatten all the others.
    let top = of.summary.max_ns.min(of.summary.median_ns.saturating_mul(4));
    let heights =
        of.durations_ns.iter().map(|time| (share(top.min(*time), top), *time > of.outlier_over_ns));
    html! {
        p.label { (shortened(&of.name, 100)) span.quiet { " pid " (of.pid) ": " (steps::spread(of)) } }
        p { (steps::usual(of)) }
        (plots::columns(heights, "steps"))
        @if top < of.summary.max_ns { p.quiet { "Bars are cut at " (duration(top)) "." } }
        @for (heading, lines) in [steps::outliers(of, detail)].into_iter().chain(others) {
            p { (heading) }
            @if !lines.is_empty() { ul { @for line in lines { li { (line) } } } }
        }
    }
}

pub fn all(report: &Report, detail: Detail) -> Markup {
    let caveats = Numbered::of(&report.caveats);
    let of_gpu = &caveats.references(&[&report.caveats.gpu]);
    let of_calls = &caveats.references(&[&report.caveats.calls]);
    let of_both = &caveats.references(&[&report.caveats.gpu, &report.caveats.calls]);
    let section = |title: &str, references: &str, rows: usize, body: Markup| {
        html! { @if rows > 0 { section { h2 { (title) span.incomplete { (references) } } (body) } } }
    };
    let findings = html! {
        @if report.findings.is_empty() { p { "None of the usual faults shows." } }
        (some(&report.findings, MAX_PLOTS, detail, finding))
    };
    let rates = html! {
        p.quiet { (words::busy::peaks(&report.rates)) }
        (busy::roofline(&report.rates))
        (tables::rates(&report.rates, detail))
    };
    let idle_stacks = report.idle_flame.callees.len();
    let found = some(&report.found_steps, MAX_PLOTS, detail, |found| {
        steps_with(&found.steps, steps::set_apart(found, detail), detail)
    });
    let marked =
        some(&report.steps, MAX_PLOTS, detail, |marked| steps_with(marked, Vec::new(), detail));
    html! {
        @if let Some(line) = words::busy::summary(report) { p { (line) } }
        @for line in caveats.lines() { p.caveat { (line) } }
        @if let Some(folder) = &report.folder { p { (words::ranks::of_folder(folder)) } }
        (section("Ranks", "", report.ranks.jobs.len(), some(&report.ranks.jobs, MAX_JOBS, detail, ranks::job)))
        (section("Collectives", of_both, report.ranks.collectives.len(), tables::collectives(&report.ranks.collectives, detail)))
        (section("Findings", of_both, 1, findings))
        (section("Where the time went", of_both, report.accounts.len(), accounts(report, detail)))
        (section("GPU use over time", of_gpu, report.gpus.len(), timeline(report, detail)))
        (section("What the CPU was doing while the GPU was idle", of_gpu, idle_stacks, some(&report.accounts, MAX_PLOTS, detail, idle_time)))
        (section("GPU idle time by stack", of_gpu, idle_stacks, flames::of_idle_time(&report.idle_flame)))
        (section("GPU time by kind of work", of_gpu, words::busy::has_kinds(report).into(), busy::kinds(report)))
        (section("GPU time by module", of_gpu, report.busy.modules.len(), busy::modules(report)))
        (section("GPU time by operator", of_gpu, report.busy.operators.len(), tables::operators(report, detail)))
        (section("GPU time by line", of_gpu, report.lines.len(), tables::lines(&report.lines, detail)))
        @let streams = words::busy::telling_streams(report);
        (section("GPU time by stream", of_gpu, streams.len(), tables::streams(streams, detail)))
        (section("How far from the GPU's limits", of_gpu, report.rates.len(), rates))
        (section("Steps", of_both, report.found_steps.len(), found))
        (section("Steps by markers", of_both, report.steps.len(), marked))
        (section("What marker ranges launched", of_both, report.markers.len(), tables::markers(&report.markers, detail)))
        (section("Graphs", of_both, report.graphs.len(), tables::graphs(&report.graphs, detail)))
        (section("Kernels", of_gpu, report.kernels.len(), tables::timed("Kernel", &report.kernels, detail)))
        (section("Copy bandwidth by size", of_gpu, report.copies.len(), tables::copies(&report.copies, detail)))
        (section("GPU time by caller", of_gpu, report.flame.callees.len(), flames::of_gpu_time(&report.flame, report.has_stacks)))
        (section("Calls", of_calls, report.calls.len(), tables::timed("Function", &report.calls, detail)))
    }
}
