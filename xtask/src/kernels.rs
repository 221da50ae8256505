//! Runs the main stories on each of Debian's kernels.

use anyhow::Result;
use xshell::Shell;

use crate::{guest, test};

const TESTS: [&str; 4] = [
    "older_kernels",
    "only_the_chosen_process_is_traced::main_rocm",
    "kernels_can_be_named_after_their_range",
    "a_user_without_root_gets_native_and_python_stacks",
];
/// It cannot be undone, so it comes last.
const LOCK_DOWN: &str = "mount -t securityfs none /sys/kernel/security && echo confidentiality > /sys/kernel/security/lockdown";
const UNDER_LOCKDOWN: &str = "probes_are_refused_in_one_line_only_under_lockdown";

pub fn run(sh: &Shell, only: Option<&str>, names: &[String]) -> Result<()> {
    test::make_ready(sh)?;
    let run = guest::test_command(sh, "stories")?;
    let names = if names.is_empty() { TESTS.join(" ") } else { names.join(" ") };
    let tests = format!("{run} {names} && {LOCK_DOWN} && {run} {UNDER_LOCKDOWN}");
    let chosen = only.map_or(guest::SERIES.map(|series| series.0).into(), |only| vec![only]);
    chosen.into_iter().try_for_each(|series| guest::run(sh, series, &tests))
}
