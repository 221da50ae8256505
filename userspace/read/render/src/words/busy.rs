//! What a GPU was busy with, and how near to its limits.

use rocprof_bpf_analysis::report::{
    Bound, GpuTime, OfLine, OfModule, OfOperator, OfStream, Rate, Report, Site, Utilization,
    WorkKind,
};
use rocprof_bpf_model::{Frame, Phase};

use super::{counted, duration, percent, scaled, share, shortened};

/// The summary names the kinds that have this share.
const MIN_SHARE_NAMED: f64 = 0.05;
pub const RATE_HEADINGS: [&str; 7] =
    ["GPU time", "Calls", "TFLOP/s", "TB/s", "Bound", "Of peak", "Operator"];

/// Whether enough of its kernels are of known kinds for the division to say anything.
pub fn has_kinds(report: &Report) -> bool {
    let other = report.busy.kinds.iter().find(|row| row.kind == WorkKind::Other);
    2 * u128::from(other.map_or(0, |row| row.time.gpu_ns)) < report.busy.all.gpu_ns.into()
}

/// Those that have columns of their own. A job that only runs forward has none.
pub fn phases(report: &Report) -> Vec<Phase> {
    let phases = Vec::from_iter(report.busy.all.phases_ns.keys().copied());
    if phases == [Phase::Forward] { Vec::new() } else { phases }
}

pub fn in_phase(time: &GpuTime, phase: Phase) -> String {
    time.phases_ns.get(&phase).map_or("-".into(), |nanoseconds| duration(*nanoseconds))
}

fn tera(per_second: f64) -> String {
    let amount = per_second / 1e12;
    if amount < 1.0 { format!("{amount:.2}") } else { scaled(amount, &[(1.0, "")], "") }
}

pub fn flops_per_second(rate: f64) -> String {
    format!("{} TFLOP/s", tera(rate))
}

fn utilization(of: &Utilization) -> String {
    let least = if of.is_lower_bound { "at least " } else { "" };
    let rate = flops_per_second(of.flops_per_second);
    match of.share_of_peak {
        Some(share) => format!("model FLOP/s utilization {least}{} ({rate})", percent(share)),
        None => format!("{least}{rate}"),
    }
}

/// One line on the whole job. `None` if its kernels are of no known kinds.
pub fn summary(report: &Report) -> Option<String> {
    let mut parts = Vec::new();
    parts.extend(report.found_steps.first().map(|found| {
        format!(
            "{} of {}",
            counted(found.steps.summary.count, "step"),
            duration(found.steps.summary.median_ns)
        )
    }));
    parts.extend(report.utilization.as_ref().map(utilization));
    let shares = report
        .busy
        .kinds
        .iter()
        .map(|row| (row.kind, share(row.time.gpu_ns, report.busy.all.gpu_ns)));
    let named = shares.filter(|(_, share)| *share >= MIN_SHARE_NAMED);
    let named: Vec<_> =
        named.map(|(kind, share)| format!("{} {}", kind.words(), percent(share))).collect();
    parts.push(format!("GPU time: {}", named.join(", ")));
    has_kinds(report).then(|| parts.join("; "))
}

pub fn operator(row: &OfOperator) -> String {
    shortened(row.name.as_deref().unwrap_or("(no operator)"), 100)
}

pub fn line(row: &OfLine) -> String {
    let frame = Frame { function: row.function.clone(), file: row.file.clone(), line: row.line };
    shortened(&frame.brief(), 120)
}

/// None, unless some process has several streams on a GPU.
pub fn telling_streams(report: &Report) -> &[OfStream] {
    let known = Vec::from_iter(report.streams.iter().filter(|row| row.stream.is_some()));
    let users = std::collections::BTreeSet::from_iter(known.iter().map(|row| (row.pid, &row.gpu)));
    if known.len() > users.len() { &report.streams } else { &[] }
}

pub fn stream(row: &OfStream) -> String {
    let stream = row.stream.map_or("unknown".into(), |number| number.to_string());
    shortened(&format!("{stream}, of pid {} on {}", row.pid, row.gpu), 100)
}

/// Its own name, and how many layers are folded into it.
pub fn module(row: &OfModule) -> String {
    let name = shortened(row.path.rsplit('.').next().unwrap_or_default(), 80);
    if row.instances > 1 { format!("{name} ×{}", row.instances) } else { name }
}

pub fn rate(rate: &Rate) -> [String; 7] {
    let bound = rate.bound.map(|bound| if bound == Bound::Compute { "compute" } else { "memory" });
    [
        duration(rate.gpu_ns),
        rate.calls.to_string(),
        rate.flops_per_second.map_or("-".into(), tera),
        tera(rate.bytes_per_second),
        bound.unwrap_or("-").into(),
        rate.share_of_peak.map_or("-".into(), percent),
        shortened(&format!("{} {} {}", rate.operator, rate.element, rate.shape), 100),
    ]
}

/// Which peaks the shares are of.
pub fn peaks(rates: &[Rate]) -> String {
    let names = std::collections::BTreeSet::from_iter(rates.iter().filter_map(|rate| rate.gpu));
    match Vec::from_iter(names).join(", ") {
        names if names.is_empty() => "This GPU's peaks are not known.".into(),
        names => format!("Peaks are those of the data sheet of the {names}."),
    }
}

/// What it is, and where.
pub fn site(site: &Site) -> (String, String) {
    let called_as = site.called_as.as_ref().map(|caller| format!("(of {caller})"));
    let what = Vec::from_iter(
        [&site.operator, &called_as, &site.detail].into_iter().flatten().map(String::as_str),
    );
    // The last two modules say which part of a layer it is.
    let module = site.module.as_deref().map(|path| {
        let start = path.rmatch_indices('.').nth(1).map_or(0, |(dot, _)| dot + 1);
        path[start..].to_owned()
    });
    let file = site.file.as_deref().map(|file| file.rsplit('/').next().unwrap_or(file));
    let source = file.map(|file| site.line.map_or(file.into(), |line| format!("{file}:{line}")));
    let place = Vec::from_iter([module, source].into_iter().flatten());
    let what = if what.is_empty() { "copies".into() } else { what.join(" ") };
    (shortened(&what, 140), shortened(&place.join(", "), 140))
}
