//! The flags that look inside dispatches become one plan.
//!
//! - `counters`, from [`definitions`] through `formulas`; `thread_trace`; and sampling, here.
//! - [`tools`]: the libraries that decode afterwards.

mod counters;
pub mod definitions;
mod formulas;
mod thread_trace;
pub mod tools;

use std::ops::RangeInclusive;

use rocprof_bpf_collector::{Scope, inspection::Plan};
use rocprof_bpf_records::order::{Order, STOCHASTIC, Sampling};

use super::{
    UsageError, library_folders,
    settings::{Settings, among},
};
use crate::invoker::Invoker;

const FILTERS: [&str; 4] =
    ["kernel-include-regex", "kernel-exclude-regex", "kernel-iteration-range", "dispatch-count"];

fn words<'a>(settings: &'a Settings, flag: &str) -> Vec<&'a str> {
    let separates = |c: char| c.is_whitespace() || ",;[]".contains(c);
    settings
        .list(flag)
        .iter()
        .flat_map(|it| it.split(separates))
        .filter(|it| !it.is_empty())
        .collect()
}

/// A parser for decimal or hexadecimal.
fn number_in(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<u64, String> {
    move |text| {
        let number = text
            .to_lowercase()
            .strip_prefix("0x")
            .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
        number.ok().filter(|it| range.contains(it)).ok_or(format!(
            "give a number from {} to {}",
            range.start(),
            range.end()
        ))
    }
}

fn iterations(settings: &Settings) -> Result<Vec<(u64, u64)>, UsageError> {
    let range = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        let range = first
            .parse()
            .ok()
            .zip(last.parse().ok())
            .filter(|(first, last)| (1..=*last).contains(first));
        range.ok_or(UsageError(format!(
            "--kernel-iteration-range cannot hold '{word}': give runs from 1, such as [1, 5-8]"
        )))
    };
    words(settings, "kernel-iteration-range").into_iter().map(range).collect()
}

fn sampling(settings: &Settings) -> Result<Option<Sampling>, UsageError> {
    let method = settings
        .one("pc-sampling-method", among(&[("host_trap", 0), ("stochastic", STOCHASTIC)]))?;
    let unit = settings
        .one("pc-sampling-unit", among(&[("time", 0), ("cycles", 1), ("instructions", 2)]))?;
    match (method, unit, settings.one("pc-sampling-interval", number_in(1..=u32::MAX.into()))?) {
        (None, None, None) => Ok(None),
        (Some(method), Some(unit), Some(interval)) if settings.is_on("pc-sampling-beta-enabled") => Ok(Some(Sampling { method, unit, interval })),
        _ => Err(UsageError("PC sampling needs all of --pc-sampling-beta-enabled, --pc-sampling-method, --pc-sampling-unit and --pc-sampling-interval".into())),
    }
}

pub fn defined_counters(
    settings: &Settings,
    invoker: &Invoker,
) -> Result<definitions::Definitions, UsageError> {
    definitions::load(
        &library_folders(invoker, settings.text("rocm-root")),
        settings.text("extra-counters"),
    )
}

pub fn plan(
    settings: &Settings,
    scope: &Scope,
    invoker: &Invoker,
) -> Result<Option<Plan>, UsageError> {
    thread_trace::check(settings)?;
    let (names, traces, sampling) =
        (words(settings, "pmc"), settings.is_on("att"), sampling(settings)?);
    let is_wanted = traces || sampling.is_some() || !names.is_empty();
    for (flag, setting) in &settings.0 {
        if (flag.starts_with("att-") && !traces) || (FILTERS.contains(flag) && !is_wanted) {
            let users =
                if FILTERS.contains(flag) { "--pmc, --att or PC sampling" } else { "--att" };
            log::warn!("{} has no effect without {users}", setting.source);
        }
    }
    if !is_wanted {
        return Ok(None);
    }
    if *scope == Scope::Host {
        return Err(UsageError("--pmc, --att and PC sampling make kernels take turns: use them with -- APP, or with --pid on a process that has the shim or is given it by --inject".into()));
    }
    let regex = |flag| settings.one(flag, |it| regex_lite::Regex::new(it).map(|_| it.to_owned()));
    let usual_limit = (traces && matches!(scope, Scope::Processes(_))).then_some(1);
    let order = Order {
        include: regex("kernel-include-regex")?,
        exclude: regex("kernel-exclude-regex")?.filter(|it| !it.is_empty()),
        iterations: iterations(settings)?,
        limit: settings.one("dispatch-count", number_in(1..=u32::MAX.into()))?.or(usual_limit),
        sampling,
        ..Order::default()
    };
    let mut plan = Plan { order, ..Plan::default() };
    plan.description.is_stochastic = sampling.is_some_and(|it| it.method == STOCHASTIC);
    if !names.is_empty() {
        counters::add_to(&mut plan, &names, &defined_counters(settings, invoker)?)?;
    }
    if traces {
        thread_trace::add_to(&mut plan, settings, || defined_counters(settings, invoker))?;
    }
    Ok(Some(plan))
}
