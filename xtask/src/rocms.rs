//! Runs the stories and the ROCm releases that CI leaves out, and many seeded programs on all.

use anyhow::Result;
use testbed::{Rocm, programs};
use xshell::Shell;

use crate::{setup, test};

const STORIES: [&str; 13] = [
    "application_faults",
    "budget",
    "dying",
    "gpu_work",
    "hanging",
    "harmless",
    "has_a_fast_site",
    "host_wide",
    "other_tables",
    "really_lead",
    "scenarios",
    "stacks",
    "unprepared",
];

pub fn run(sh: &Shell) -> Result<()> {
    test::make_ready(sh)?;
    test::only(sh, &test::LEFT_TO_SLOW_CHECKS)?;
    {
        let _attaches = sh.push_env("TEST_ATTACHES", "100");
        test::only(sh, &["many_attaches"])?;
    }
    {
        let _seeds = sh.push_env("TEST_SEEDS", "0..100");
        test::only(sh, &["with_each_habit"])?;
    }
    for rocm in Rocm::FURTHER {
        setup::rocm(sh, rocm)?;
        programs::build_all(rocm)?;
        let _chosen = sh.push_env("TEST_ROCM", rocm.to_string());
        let mut words = STORIES.to_vec();
        words.extend(["--skip", "rocm_6_3", "--skip", "rocm_5_2"]);
        test::only(sh, &words)?;
    }
    for rocm in Rocm::ALL.into_iter().chain(Rocm::FURTHER) {
        let seeds = if rocm == Rocm::V7_2 { "0..1000" } else { "0..200" };
        let _chosen = sh.push_env("TEST_ROCM", rocm.to_string());
        let _seeds = sh.push_env("TEST_SEEDS", seeds);
        test::only(sh, &["random_jobs"])?;
    }
    Ok(())
}
