//! Which rank is late, in generated jobs whose every time is known.

use rocprof_bpf_analysis::{
    Profile,
    report::{
        self,
        ranks::{Job, Ranks, Verdict},
    },
};
use stream_builder::{
    MS, US,
    ranks::{GROUP_BYTES, Plan, TRANSFER_NS, WORLD_BYTES},
};

fn compare_only(plan: Plan, ranks: std::ops::Range<u32>) -> Ranks {
    let job = plan.run();
    let members = ranks.flat_map(|rank| {
        let mut profile = Profile::default();
        job.recording(rank).iter().for_each(|event| profile.observe(event));
        report::members(profile)
    });
    Ranks::of(members.collect())
}

fn compare(plan: Plan) -> Ranks {
    let all = 0..plan.ranks;
    compare_only(plan, all)
}

fn late_ranks(job: &Job) -> Vec<(u32, &str)> {
    job.late.iter().map(|late| (late.rank.rank.unwrap(), late.differences[0].cause)).collect()
}

#[track_caller]
fn assert_near(found: u64, expected: u64, tolerance: u64) {
    assert!(found.abs_diff(expected) <= tolerance, "{found}, not {expected}");
}

fn rank_3_sleeps() -> Plan {
    Plan { delay_ns: |rank, _| if rank == 3 { 2 * MS } else { 0 }, ..Plan::default() }
}

/// Rank 2 waits for it in their group, and is then as late to the others.
#[track_caller]
fn assert_rank_3_is_late(ranks: &Ranks) {
    let job = &ranks.jobs[0];
    assert_eq!(late_ranks(job), [(3, "host")], "{job:#?}");
    let steps = job.steps.unwrap() as u64;
    assert_near(job.late[0].late_ns / steps, 2 * MS, 100 * US);
    assert_near(job.gain_ns / steps, 2 * MS, 100 * US);
    assert_eq!(job.caveats, [""; 0]);
    let mut rows = Vec::new();
    for row in &ranks.collectives {
        let Some(waiting_ns) = row.waiting_ns else { continue };
        assert_near((row.total_ns - waiting_ns) / row.count, TRANSFER_NS, 10 * US);
        rows.push((row.bytes, row.ranks));
    }
    rows.sort_unstable();
    assert_eq!(rows, [(Some(GROUP_BYTES), Some(2)), (Some(WORLD_BYTES), Some(4))]);
}

#[test]
fn ranks_that_differ_only_by_noise_are_alike() {
    let job = &compare(Plan { ranks: 16, ..Plan::default() }).jobs[0];
    assert_eq!((job.verdict, job.late_count), (Verdict::Alike, 0));
}

#[test]
fn the_rank_at_which_lateness_begins_is_named_and_not_those_that_pass_it_on() {
    assert_rank_3_is_late(&compare(rank_3_sleeps()));
}

#[test]
fn traces_that_began_late_and_at_different_steps_are_matched() {
    assert_rank_3_is_late(&compare(Plan {
        first_step: |rank| 2 + u64::from(rank),
        ..rank_3_sleeps()
    }));
}

#[test]
fn clocks_that_are_apart_and_drift_are_matched_all_through_a_long_run() {
    // The second host gains 100 µs a second, which is several transfers in this run.
    let clock = |host, time| if host == 1 { time + 20 * MS + time / 10_000 } else { time };
    assert_rank_3_is_late(&compare(Plan { steps: 1000, clock, ..rank_3_sleeps() }));
}

#[test]
fn slower_kernels_are_told_from_a_slow_host() {
    let plan = Plan { kernel_percent: |rank| if rank == 1 { 118 } else { 100 }, ..Plan::default() };
    let job = &compare(plan).jobs[0];
    assert_eq!(late_ranks(job), [(1, "slower_kernels")]);
    assert!(job.late[0].differences[0].words.contains("18% slower"), "{job:#?}");
}

#[test]
fn lateness_that_moves_about_blames_nobody() {
    let delay_ns = |rank, step| if u64::from(rank) == step % 4 { 2 * MS } else { 0 };
    let job = &compare(Plan { delay_ns, ..Plan::default() }).jobs[0];
    assert_eq!((job.verdict, job.late_count), (Verdict::Moving, 0));
    assert_near(job.gain_ns / job.steps.unwrap() as u64, 2 * MS, 100 * US);
}

#[test]
fn two_steps_are_too_few_to_judge() {
    assert_eq!(compare(Plan { steps: 2, ..rank_3_sleeps() }).jobs[0].verdict, Verdict::TooShort);
}

#[test]
fn ranks_that_are_not_in_the_trace_are_said_to_be_missing() {
    let job = &compare_only(rank_3_sleeps(), 0..2).jobs[0];
    assert_eq!(job.late_count, 0);
    assert!(job.caveats[0].starts_with("only 2 of at least 4 ranks"), "{job:#?}");
}
