//! `report` over a folder of 1,024 ranks, and `fleet straggler` over 16,384. One rank is 18% slower.

use std::{fs, time::SystemTime};

use end_to_end::{
    Agent, Stage,
    servers::{self, ClickHouse},
};
use stream_builder::ranks::Plan;

use crate::{resources, samples::Samples, table::Table};

const RANKS_IN_FOLDER: u32 = 1024;
const RANKS_IN_FLEET: u64 = 16_384;
const SLOW_RANK: u32 = 37;
/// Twenty minutes, of an agent that sends a batch every ten seconds.
const WINDOWS: u64 = 120;

fn folder(stage: &Stage, table: &mut Table) {
    let plan = Plan {
        ranks: RANKS_IN_FOLDER,
        ranks_per_group: 8,
        steps: 20,
        layers: 24,
        kernels_per_layer: 42,
        kernel_percent: |rank| if rank == SLOW_RANK { 118 } else { 100 },
        clock: |host, time| time + u64::from(host) * 30_000,
        ..Plan::default()
    };
    let job = plan.run();
    fs::create_dir(stage.path("ranks")).unwrap();
    for rank in 0..RANKS_IN_FOLDER {
        let bytes = stream_builder::recorded(job.recording(rank)).unwrap();
        fs::write(stage.path(format!("ranks/{rank}.rpb")), bytes).unwrap();
    }
    let late = stage.answer("report ranks")["jobs"][0]["late"].take();
    assert_eq!(late[0]["rank"], SLOW_RANK, "{late:#}");
    let mut peak = 0f64;
    let report =
        || resources::watch(&mut stage.tracer("report ranks --html ranks.html"), &mut peak);
    table
        .row("`report` over 1,024 ranks of 20,000 kernels each", "s", Samples::of(3, report))
        .at_most(60.0);
    table.row("its peak", "MiB", peak).at_most(1024.0);
}

/// What the agents would have sent, with 16 names of 400 bytes in each row.
fn summaries_of(window: u64, now: u64) -> String {
    let second = now - 10 * window;
    format!(
        "INSERT INTO rocprof.summaries SELECT concat('node-', toString(intDiv(number, 8))), toDateTime({second}), {window}, \
         {from}000000000, {second}000000000, 150000, 15 * (if(number = {SLOW_RANK}, 590, 500) * 1000000 + rand() % 5000000 AS each), \
         0, 0, 5000, (if(number = {SLOW_RANK}, 1000, 2350) * 1000000 + rand() % 5000000 AS reducing), \
         toUInt32(1000 + number), 0, '7', toString(number), '0000:01:00.0', \
         arrayMap(i -> if(i = 0, 'collective', 'kernel'), range(16)), \
         arrayMap(i -> if(i = 0, 'rcclGenericKernel', concat('Cijk_', toString(i), '{tail}')), range(16)), \
         arrayMap(i -> toUInt64(if(i = 0, 5000, 10000)), range(16)), \
         arrayMap(i -> toUInt64(if(i = 0, reducing, each)), range(16)) FROM numbers({RANKS_IN_FLEET})",
        from = second - 10,
        tail = "MI16x16x1_SN_LDSB1_".repeat(21),
    )
}

fn fleet(stage: &Stage, table: &mut Table) {
    let server = ClickHouse::start(stage, servers::free_port());
    // It makes the tables.
    Agent::start(stage, "maker", &format!("[clickhouse]\nurl = '{}'", server.url)).stop();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    (0..WINDOWS).for_each(|window| server.execute(&summaries_of(window, now)));
    let line = format!("fleet straggler --job 7 --url {}", server.url);
    let answer = stage.answer(&line);
    assert_eq!(answer["ranks"], RANKS_IN_FLEET, "{answer:#}");
    assert_eq!(answer["straggler"]["rank"], SLOW_RANK.to_string(), "{answer:#}");
    let seconds = Samples::of(3, || resources::watch(&mut stage.tracer(&line), &mut 0.0));
    table.row("`fleet straggler` over twenty minutes of 16,384 ranks", "s", seconds).at_most(10.0);
}

pub fn run(stage: &Stage, table: &mut Table) {
    fleet(stage, table);
    folder(stage, table);
}
