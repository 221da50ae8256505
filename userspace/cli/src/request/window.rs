//! The flags that choose a stretch of time, and a job.

use std::time::Duration;

use clap::{Arg, ArgMatches};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use rocprof_bpf_agent::flight::Request;

use super::{UsageError, duration};

/// In nanoseconds since 1970.
fn moment(text: &str) -> Result<u64, &'static str> {
    let now = Timestamp::now();
    let in_seconds = || {
        Timestamp::from_duration(jiff::SignedDuration::try_from_secs_f64(text.parse().ok()?).ok()?)
            .ok()
    };
    let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago =
        || now.checked_sub(humantime::parse_duration(text.strip_suffix("ago")?.trim()).ok()?).ok();
    let time = text
        .eq_ignore_ascii_case("now")
        .then_some(now)
        .or_else(|| text.parse().ok())
        .or_else(in_seconds)
        .or_else(local)
        .or_else(ago);
    time.and_then(|it| i64::try_from(it.as_nanosecond()).ok()?.try_into().ok())
        .ok_or("give a time such as 2026-03-01T03:00Z, '2026-03-01 03:00' (local), '10m ago', or seconds since 1970")
}

pub fn arguments(usual: &'static str) -> [Arg; 4] {
    let time =
        |name: &'static str| Arg::new(name).long(name).value_name("TIME").value_parser(moment);
    [
        Arg::new("last")
            .long("last")
            .value_name("DURATION")
            .value_parser(duration)
            .default_value(usual)
            .help("How far back from the end"),
        time("from")
            .conflicts_with("last")
            .help("The beginning, such as '2026-03-01 03:00' or '10m ago'"),
        time("to").help("The end [default: now]"),
        Arg::new("job")
            .long("job")
            .value_name("JOB")
            .help("Only this Slurm job, NAMESPACE/POD without its replica, container or program"),
    ]
}

pub fn chosen(matches: &ArgMatches) -> Result<Request, UsageError> {
    let now = Timestamp::now().as_nanosecond() as u64;
    let to = matches.get_one("to").map_or(now, |to: &u64| now.min(*to));
    let last = matches
        .get_one::<Duration>("last")
        .map_or(0, |it| it.as_nanos().try_into().unwrap_or(u64::MAX));
    match matches.get_one("from").copied().unwrap_or(to.saturating_sub(last)) {
        from if from < to => Ok(Request { from, to, job: matches.get_one("job").cloned() }),
        _ => Err(UsageError("--from must be in the past, and before --to".into())),
    }
}
