//! The agent: how fast it fills ClickHouse, and half an hour of processes that come and go.

use std::time::{Duration, Instant};

use end_to_end::{
    Agent, Running, Stage,
    servers::{self, ClickHouse},
};
use rustix::process::Signal;

use crate::{resources, samples::Samples, table::Table};

const SOAK_MINUTES: u32 = 30;
const PROCESSES_A_MINUTE: u32 = 60;

fn config(port: u16, flags: &str) -> String {
    format!("trace_flags = [{flags}]\n[clickhouse]\nurl = 'http://127.0.0.1:{port}'\n")
}

fn number(server: &ClickHouse, sql: &str) -> f64 {
    server.try_query(sql).unwrap().parse().unwrap()
}

/// The spool is filled while the server is away, so that the job has no share of the cores.
fn fill(stage: &Stage, name: &str, workload: &str) -> (f64, ClickHouse) {
    let port = servers::free_port();
    let config =
        config(port, "'--max-overhead', 'off'") + &format!("interval = '1s'\ndatabase = '{name}'");
    let mut agent = Agent::start(stage, name, &config);
    let mut job = Running::paused_at(&mut stage.workload_with_shim(workload), "ready");
    agent.wait_for("processes", |it| it == 1.0);
    job.resume();
    job.finish().succeeded();
    agent.stop();
    let server = ClickHouse::start(stage, port);
    let (mut agent, began) = (Agent::start(stage, name, &config), Instant::now());
    agent.wait_for("sent_events_total", |it| it > 0.0);
    agent.wait_for("spool_bytes", |it| it == 0.0);
    let seconds = began.elapsed().as_secs_f64();
    agent.running.signal(Signal::TERM);
    (number(&server, &format!("SELECT count() FROM {name}.events")) / seconds, server)
}

pub fn run(stage: &Stage, table: &mut Table) {
    let rates = Samples(
        (0..3).map(|it| fill(stage, &format!("calls{it}"), "@calls 5000000").0 / 1e6).collect(),
    );
    table.row("events a second from one agent into ClickHouse", "million", rates).at_least(0.5);
    let (_, server) = fill(stage, "mixed", "@streams 1500 0 3000");
    let events = number(&server, "SELECT count() FROM mixed.events");
    for name in ["events", "batches"] {
        let size = format!(
            "SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND database = 'mixed' AND table = '{name}'"
        );
        table.row(
            &format!("an event of a mixed job in the table `{name}`"),
            "bytes",
            number(&server, &size) / events,
        );
    }
}

/// Each process is a job of a new name, so that every label set keeps changing.
pub fn soak(stage: &Stage, table: &mut Table) {
    let port = servers::free_port();
    let server = ClickHouse::start(stage, port);
    let limits = "[recorder]\nkeep = '2m'\n[metrics]\nexpire_after = '2m'";
    let agent = Agent::start(stage, "soak", &(config(port, "'--comm', 'churn'") + limits));
    std::os::unix::fs::symlink(stage.program("streams"), stage.path("churn")).unwrap();
    let (mut command, mut held) = (stage.workload_with_shim("./churn 5"), Vec::new());
    for minute in 0..SOAK_MINUTES {
        let began = Instant::now();
        for index in 0..PROCESSES_A_MINUTE {
            command.env("SLURM_JOB_ID", (minute * PROCESSES_A_MINUTE + index).to_string());
            Running::start(&mut command).finish().succeeded();
            agent.page();
            std::thread::sleep(
                (Duration::from_secs(60) * (index + 1) / PROCESSES_A_MINUTE)
                    .saturating_sub(began.elapsed()),
            );
        }
        held.push(resources::memory_mib(agent.running.pid()));
    }
    agent.stop();
    let ended = number(&server, "SELECT count() FROM rocprof.events WHERE kind = 'exit'");
    assert_eq!(ended, f64::from(SOAK_MINUTES * PROCESSES_A_MINUTE));
    let most = held.iter().copied().fold(0.0, f64::max);
    table.row("the agent's most memory in 30 minutes of 1,800 jobs", "MiB", most).at_most(100.0);
    table
        .row(
            "its memory at the end, over that after 10 minutes",
            "×",
            held[held.len() - 1] / held[9],
        )
        .at_most(1.1);
}
