//! `report`

use rocprof_bpf_analysis::report::{
    Account, Copies, Divided, Finding, FoundSteps, Gpu, Graph, Marked, OfModule, Place, Report,
    Site, Steps, Timed,
    ranks::{Collective, Job},
};

use super::{busy, columns::table_of_safe_cells, table};
use crate::{
    Detail,
    words::{self, bytes, caveats::Numbered, duration, percent, ranks, share, shortened, steps},
};

const USUAL_ROWS: usize = 10;
const USUAL_SITES: usize = 2;
/// A module with less of the GPU time is listed only by `--all`.
const MIN_MODULE_SHARE: f64 = 0.02;

fn place(place: &Place) -> String {
    let (function, source) = words::of_place(place);
    format!("   {:>9} in {function} ({source})\n", duration(place.cost_ns))
}

fn site(site: &Site) -> String {
    let (what, place) = words::busy::site(site);
    let joint = if place.is_empty() { "" } else { " in " };
    format!("   {:>9} {what}{joint}{place}\n", duration(site.cost_ns))
}

/// Whose each is goes without saying where there is one process.
fn findings(findings: &[Finding], names_processes: bool, detail: Detail) -> String {
    let mut text = String::new();
    for (rank, finding) in (1..).zip(findings) {
        let (title, remedy) = finding.kind.words();
        text += &format!("{rank}. {title}: {}\n", words::cost(finding));
        if names_processes {
            text += &format!("   {}\n", words::whose(finding));
        }
        text += &format!("   {}\n", shortened(&finding.evidence, 300));
        text.extend(finding.places.iter().map(place));
        text.extend(detail.rows(&finding.sites, USUAL_SITES).0.iter().map(site));
        text += &format!("   {remedy}\n");
    }
    text
}

/// `parts` are times of the account, each with its words.
fn account(account: &Account, parts: impl Iterator<Item = (u64, String)>) -> String {
    let mut text = format!(
        "{} (pid {}) on {}, {}\n",
        shortened(&account.process, 100),
        account.pid,
        shortened(&account.gpu, 80),
        duration(account.length_ns)
    );
    for (time, words) in parts {
        let part = percent(share(time, account.length_ns));
        text += &format!("{:>10} {part:>5}  {words}\n", duration(time));
    }
    text
}

fn uses(of: &Account) -> String {
    let uses = of.uses_ns.iter().filter(|(_, time)| **time > 0);
    let mut text = account(of, uses.map(|(how, time)| (*time, words::of_use(*how).into())));
    text.extend(words::collectives(of).map(|sentence| format!("  {sentence}\n")));
    text
}

fn causes(of: &Account) -> String {
    let causes = words::idle_causes(of).into_iter();
    account(of, causes.map(|(cause, time)| (time, words::of_cause(cause))))
}

fn steps_with(of: &Steps, others: Vec<steps::Group>, detail: Detail) -> String {
    let name = shortened(&of.name, 100);
    let mut text =
        format!("{name} (pid {}): {}\n  {}\n", of.pid, steps::spread(of), steps::usual(of));
    for (heading, lines) in [steps::outliers(of, detail)].into_iter().chain(others) {
        text += &format!("  {heading}\n");
        text.extend(lines.iter().map(|line| format!("    {line}\n")));
    }
    text
}

fn job(job: &Job) -> String {
    let mut text = ranks::heading(job) + "\n";
    for late in &job.late {
        let (sentence, lines) = ranks::late(late, job);
        text += &format!("  {sentence}\n");
        text.extend(lines.iter().map(|line| format!("    {line}\n")));
    }
    text + &format!("  {}\n", ranks::conclusion(job)) + &super::notes("  ", &job.caveats)
}

fn collectives(rows: &[Collective]) -> String {
    let headings = ranks::HEADINGS.map(str::to_uppercase).into();
    let mut text = table_of_safe_cells(headings, rows.iter().map(|row| ranks::cells(row).into()));
    text.extend(ranks::remarks(rows).iter().map(|line| format!("{line}\n")));
    text
}

fn gpus(gpus: &[Gpu]) -> String {
    let rows =
        gpus.iter().map(|gpu| [percent(gpu.busy), gpu.processes.to_string(), gpu.name.clone()]);
    table(["BUSY", "PROCESSES", "GPU"], rows)
}

fn graphs(graphs: &[Graph]) -> String {
    let rows = graphs.iter().map(|graph| {
        [
            graph.pid.to_string(),
            duration(graph.first_ns),
            graph.launches.to_string(),
            graph.kernels.to_string(),
            duration(graph.span.median_ns),
            duration(graph.span.total_ns),
            duration(graph.busy_ns),
            graph.executable.clone().unwrap_or("-".into()),
        ]
    });
    table(
        [
            "PID",
            "FIRST AT",
            "LAUNCHES",
            "KERNELS",
            "MEDIAN SPAN",
            "ALL SPANS",
            "IN KERNELS",
            "GRAPH",
        ],
        rows,
    )
}

fn markers(markers: &[Marked]) -> String {
    let rows = markers.iter().map(|marked| {
        [
            marked.pid.to_string(),
            marked.count.to_string(),
            duration(marked.total_ns),
            marked.kernels.to_string(),
            duration(marked.gpu_ns),
            duration(marked.copy_ns),
            marked.name.clone(),
        ]
    });
    table(["PID", "COUNT", "ON THE HOST", "KERNELS", "IN KERNELS", "IN COPIES", "RANGE"], rows)
}

fn timed(what: &str, all: &[Timed], detail: Detail) -> String {
    let rows = all.iter().map(|Timed { name, summary, .. }| {
        vec![
            duration(summary.total_ns),
            summary.count.to_string(),
            duration(summary.median_ns),
            duration(summary.p99_ns),
            detail.name(name),
        ]
    });
    table_of_safe_cells(["TOTAL", "COUNT", "MEDIAN", "P99", what].map(String::from).into(), rows)
}

fn copies(copies: &[Copies]) -> String {
    let rows = copies.iter().map(|class| {
        [
            class.count.to_string(),
            words::sizes(class),
            bytes(words::bandwidth(class)) + "/s",
            words::direction(class),
        ]
    });
    table(["COUNT", "SIZE", "BANDWIDTH", "DIRECTION"], rows)
}

struct Sections {
    text: String,
    detail: Detail,
}

impl Sections {
    /// One with no rows is left out.
    fn add<T>(&mut self, title: &str, references: &str, all: &[T], show: impl Fn(&[T]) -> String) {
        let (shown, more) = self.detail.rows(all, USUAL_ROWS);
        if !shown.is_empty() {
            self.text += &format!("\n== {title}{references}\n{}", show(shown));
        }
        self.add_rest(more);
    }

    fn add_rest(&mut self, more: usize) {
        if more > 0 {
            self.text += &format!("and {more} more, which --all lists\n");
        }
    }

    fn add_busy_time(&mut self, report: &Report, references: &str) {
        let Divided { all, kinds, operators, modules } = &report.busy;
        if words::busy::has_kinds(report) {
            self.add("GPU time by kind of work", references, kinds, |rows| {
                busy::kinds(report, rows)
            });
        }
        self.add("GPU time by operator", references, operators, |rows| {
            busy::operators(report, rows)
        });
        // A tree is cut by its shares, and not after some rows.
        let is_shown = |row: &&OfModule| {
            self.detail.has_all_rows || share(row.time.gpu_ns, all.gpu_ns) >= MIN_MODULE_SHARE
        };
        let shown: Vec<_> = modules.iter().filter(is_shown).collect();
        if !shown.is_empty() {
            self.text +=
                &format!("\n== GPU time by module{references}\n{}", busy::modules(report, &shown));
        }
        self.add_rest(modules.len() - shown.len());
        self.add("GPU time by line", references, &report.lines, |rows| {
            let rows = rows.iter().map(|row| (row.gpu_ns, row.count, words::busy::line(row)));
            busy::origins(report, "LINE", rows)
        });
        self.add("GPU time by stream", references, words::busy::telling_streams(report), |rows| {
            let rows = rows.iter().map(|row| (row.gpu_ns, row.count, words::busy::stream(row)));
            busy::origins(report, "STREAM", rows)
        });
        self.add("How far from the GPU's limits", references, &report.rates, busy::rates);
    }
}

fn each<T>(show: impl Fn(&T) -> String) -> impl Fn(&[T]) -> String {
    move |all| all.iter().map(&show).collect()
}

pub fn report(report: &Report, detail: Detail) -> String {
    let caveats = Numbered::of(&report.caveats);
    let of_gpu = &caveats.references(&[&report.caveats.gpu]);
    let of_calls = &caveats.references(&[&report.caveats.calls]);
    let of_both = &caveats.references(&[&report.caveats.gpu, &report.caveats.calls]);
    let mut text = words::heading(report) + "\n";
    text.extend(words::busy::summary(report).map(|line| line + "\n"));
    text.extend(caveats.lines().iter().map(|line| format!("! {line}\n")));
    text.extend(report.folder.iter().map(|folder| ranks::of_folder(folder) + "\n"));
    let mut sections = Sections { text, detail };
    sections.add("Ranks", "", &report.ranks.jobs, each(job));
    sections.add("Collectives", of_both, &report.ranks.collectives, collectives);
    if report.findings.is_empty() {
        sections.text += &format!("\n== Findings{of_both}\nNone.\n");
    }
    sections.add("Findings", of_both, &report.findings, |all| {
        findings(all, report.processes > 1, detail)
    });
    let title = "From each process's first kernel to its last";
    sections.add(title, of_both, &report.accounts, each(uses));
    if !report.idle_flame.callees.is_empty() {
        let title = "What the CPU was doing while the GPU was idle";
        sections.add(title, of_gpu, &report.accounts, each(causes));
    }
    // With one process to each GPU, their accounts have said this already.
    if report.gpus.iter().any(|gpu| gpu.processes > 1) {
        sections.add("GPUs", of_gpu, &report.gpus, gpus);
    }
    sections.add_busy_time(report, of_gpu);
    let found =
        |found: &FoundSteps| steps_with(&found.steps, steps::set_apart(found, detail), detail);
    sections.add("Steps", of_both, &report.found_steps, each(found));
    let marked = |marked: &Steps| steps_with(marked, Vec::new(), detail);
    sections.add("Steps by markers", of_both, &report.steps, each(marked));
    sections.add("What marker ranges launched", of_both, &report.markers, markers);
    sections.add("Graphs", of_both, &report.graphs, graphs);
    sections.add("Kernels", of_gpu, &report.kernels, |all| timed("KERNEL", all, detail));
    sections.add("Calls", of_calls, &report.calls, |all| timed("FUNCTION", all, detail));
    // They are in order of size, so none is left out.
    sections.detail.has_all_rows = true;
    sections.add("Copies", of_gpu, &report.copies, copies);
    sections.text
}
