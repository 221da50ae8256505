//! The flags that choose a stretch of time, and a job.

use std::time::Duration;

use clap::Args;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use rocprof_bpf_agent::flight::Request;

use super::values::duration;
use crate::usage::UsageError;

/// In nanoseconds since 1970.
pub fn moment(text: &str) -> Result<u64, &'static str> {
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
    time.and_then(|time| i64::try_from(time.as_nanosecond()).ok()?.try_into().ok())
        .ok_or("give a time such as 2026-03-01T03:00Z, '2026-03-01 03:00' (local), '10m ago', or seconds since 1970")
}

#[derive(Args)]
pub struct Window {
    /// How far back from the end
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "60s")]
    last: Duration,
    /// The beginning, such as '2026-03-01 03:00' or '10m ago'
    #[arg(long, value_name = "TIME", value_parser = moment, conflicts_with = "last")]
    from: Option<u64>,
    /// The end [default: now]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    to: Option<u64>,
    /// Only this Slurm job, NAMESPACE/POD without its replica, container or program
    #[arg(long)]
    job: Option<String>,
}

impl Window {
    pub fn request(&self) -> Result<Request, UsageError> {
        let now = Timestamp::now().as_nanosecond() as u64;
        let to = self.to.map_or(now, |to| to.min(now));
        let last = self.last.as_nanos().try_into().unwrap_or(u64::MAX);
        let from = self.from.unwrap_or(to.saturating_sub(last));
        if from >= to {
            return Err(UsageError("--from must be in the past, and before --to".into()));
        }
        Ok(Request { from, to, job: self.job.clone() })
    }
}
