//! The flags that choose a part of a recording.

use std::ops::RangeInclusive;

use rocprof_bpf_analysis::filter::{Filter, Moment};

use super::window;

type Times = (Option<Moment>, Option<Moment>);

/// A bare number is seconds since the recording began, unless it is large enough to be a date.
fn moment(text: &str) -> Result<Option<Moment>, &'static str> {
    const SECONDS_IN_A_YEAR: f64 = 365.0 * 86_400.0;
    let text = text.trim();
    let seconds = text.parse().ok().filter(|seconds| (0.0..SECONDS_IN_A_YEAR).contains(seconds));
    let offset = seconds.map(std::time::Duration::from_secs_f64);
    match offset.or_else(|| humantime::parse_duration(text).ok()) {
        _ if text.is_empty() => Ok(None),
        Some(offset) => {
            Ok(Some(Moment::SinceStart(offset.as_nanos().try_into().unwrap_or(u64::MAX))))
        }
        None => window::moment(text).map(|unix| Some(Moment::Unix(unix))),
    }
}

fn times(text: &str) -> Result<Times, &'static str> {
    const FIX: &str = "give two times since the recording began, such as 2s..2500ms, or two dates; either may be left out";
    let (from, to) = text.split_once("..").ok_or(FIX)?;
    Ok((moment(from).or(Err(FIX))?, moment(to).or(Err(FIX))?))
}

fn steps(text: &str) -> Result<RangeInclusive<usize>, &'static str> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let number =
        |text: &str, open| if text.is_empty() { Some(open) } else { text.trim().parse().ok() };
    match number(first, 1).zip(number(last, usize::MAX)) {
        Some((first, last)) if (1..=last).contains(&first) => Ok(first..=last),
        _ => Err("give a step's number from 1, or the first and the last, such as 10..20 or 10.."),
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterFlags {
    /// Only what was under way between these times since the recording began, such as 2s..5s
    #[arg(long, value_name = "FROM..TO", value_parser = times)]
    time: Option<Times>,
    /// Only the processes with these ids or names
    #[arg(long, visible_alias = "pid", value_name = "PID|NAME", value_delimiter = ',')]
    process: Vec<String>,
    /// Only these GPUs, by their numbers from 0 or their PCI addresses
    #[arg(long, value_name = "GPU", value_delimiter = ',')]
    gpu: Vec<String>,
    /// Only what was done inside ranges with this message, in which # stands for any number
    #[arg(long, value_name = "MESSAGE")]
    marker: Vec<String>,
    /// Only these of the steps that `report` finds, such as 10..20
    #[arg(long, value_name = "FIRST..LAST", value_parser = steps)]
    step: Option<RangeInclusive<usize>>,
    /// The kernel or marker that begins each step, where `report` finds other steps than you mean
    #[arg(long, value_name = "NAME")]
    step_start: Option<String>,
}

impl FilterFlags {
    pub fn filter(&self) -> Filter {
        let (from, to) = self.time.unwrap_or_default();
        Filter {
            from,
            to,
            processes: self.process.clone(),
            gpus: self.gpu.clone(),
            markers: self.marker.clone(),
            steps: self.step.clone(),
            step_start: self.step_start.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_end_of_a_range_may_be_left_out() {
        let since = |milliseconds: u64| Some(Moment::SinceStart(milliseconds * 1_000_000));
        assert_eq!(times("0..1.5"), Ok((since(0), since(1500))));
        assert_eq!(times("250ms.."), Ok((since(250), None)));
        assert_eq!(times("..1970-01-01T00:00:02Z"), Ok((None, Some(Moment::Unix(2_000_000_000)))));
        assert_eq!(["7", "..3", "4.."].map(steps), [Ok(7..=7), Ok(1..=3), Ok(4..=usize::MAX)]);
        assert!(times("5s").is_err() && steps("0").is_err() && steps("5..2").is_err());
    }
}
