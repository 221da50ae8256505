//! `rocprof-bpf fleet`

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgMatches, Command, value_parser};
use rocprof_bpf_agent::{
    config::Outlet,
    fleet::{self, Fleet},
};
use rocprof_bpf_analysis::hosts::straggler::{self, COLLECTIVE, Lag, Rank};
use rocprof_bpf_model::names::printable;
use rocprof_bpf_views::{
    text::table,
    words::{shortened, time},
};
use serde_json::{Value, json};

use super::agent::config_argument;
use crate::{
    invoker::Invoker,
    output::{made, stdout},
    request::{self, UsageError, flags, window},
};

const MAX_WARNINGS: usize = 12;

pub fn command() -> Command {
    let flag = |name: &'static str, value, help: &'static str| {
        Arg::new(name).long(name).value_name(value).help(help)
    };
    let server = [
        flag("url", "URL", "ClickHouse's HTTP address [default: the agent's]")
            .env("ROCPROF_BPF_CLICKHOUSE_URL")
            .hide_env_values(true),
        flag("database", "NAME", "[default: rocprof]"),
        flag("credentials-file", "FILE", "Holds USER:PASSWORD")
            .value_parser(value_parser!(PathBuf)),
        flag("ca-file", "FILE", "The authorities to trust, in PEM")
            .value_parser(value_parser!(PathBuf)),
        config_argument(),
    ];
    let question = |name, about| {
        let limit = flag("limit", "N", "How many rows")
            .value_parser(value_parser!(usize))
            .default_value("20");

        Command::new(name)
            .about(about)
            .args(window::arguments("1h"))
            .args([limit, stdout::json_flag()])
    };
    let needs_job = |command: Command| command.mut_arg("job", |job| job.required(true));
    let trace = Command::new("trace").about("Write one timeline of a job, over all its hosts");
    let schema = Command::new("schema").about("Print the SQL that makes the tables").args([
        flag("cluster", "NAME", "Replicate and shard over this cluster"),
        flag("retention-days", "N", "[default: 14]").value_parser(value_parser!(u16).range(1..)),
    ]);
    Command::new("fleet")
        .about("Ask ClickHouse about all hosts; needs no root")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .args(server.map(|it| it.global(true)))
        .subcommands([
            question("jobs", "List the jobs, by their GPU time"),
            question("kernels", "List the kernels that took most time").alias("top"),
            needs_job(question("straggler", "Name the rank that holds a job back, and in what")),
            needs_job(trace.args(window::arguments("60s")).args(flags::output_arguments())),
            schema,
        ])
}

fn server(matches: &ArgMatches) -> Result<Outlet, UsageError> {
    // The agent's credentials are for the agent's server alone.
    let known = match matches.get_one::<String>("url") {
        Some(url) => Outlet { url: url.clone(), ..Outlet::default() },
        None => request::agent::file(matches)?.clickhouse.unwrap_or_default(),
    };
    Ok(Outlet {
        database: matches.get_one("database").cloned().unwrap_or(known.database),
        credentials_file: matches.get_one("credentials-file").cloned().or(known.credentials_file),
        ca_file: matches.get_one("ca-file").cloned().or(known.ca_file),
        ..known
    })
}

fn title(Rank { host, rank, pid }: &Rank) -> String {
    if rank.is_empty() {
        format!("pid {pid} on {host}")
    } else {
        format!("rank {rank} on {host} (pid {pid})")
    }
}

fn verdict(lags: &[Lag]) -> Option<String> {
    let rank = &lags.first()?.spent.rank;
    let own_work = lags.iter().find(|it| it.spent.rank == *rank && it.spent.kind != COLLECTIVE);
    let why = own_work.map_or(
        "it is the last to reach collectives, though its GPU is no slower: look at its host".into(),
        |lag| {
            let ratio = lag.spent.mean_ns / lag.others_mean_ns;
            format!(
                "{} takes {ratio:.2} times as long on its GPU {}",
                shortened(&lag.spent.name, 100),
                lag.spent.gpu
            )
        },
    );
    Some(printable(&format!("The straggler is {}: {why}.", title(rank))))
}

fn stragglers(fleet: &Fleet, limit: usize) -> Result<(Value, String)> {
    let spent = fleet.time_by_rank()?;
    let ranks = spent.iter().map(|it| &it.rank).collect::<BTreeSet<_>>().len();
    ensure!(
        ranks > 1,
        "{ranks} ranks of that job have GPU times then, and two are needed: see `rocprof-bpf fleet jobs`"
    );
    let lags = &straggler::lags(&spent);
    let shown = &lags[..lags.len().min(limit)];
    let row = |Lag { spent, others_mean_ns, excess_ns }: &Lag| {
        [
            title(&spent.rank),
            time(*excess_ns),
            time(spent.mean_ns),
            time(*others_mean_ns),
            spent.count.to_string(),
            spent.kind.clone(),
            spent.name.clone(),
        ]
    };
    let rows =
        table(["RANK", "COST", "MEAN", "OTHERS", "COUNT", "KIND", "NAME"], shown.iter().map(row));
    let text = verdict(lags)
        .map_or(format!("None of the {ranks} ranks lags."), |it| format!("{it}\n\n{rows}"));
    Ok((
        json!({"ranks": ranks, "straggler": lags.first().map(|it| &it.spent.rank), "lags": shown}),
        text,
    ))
}

fn answer(question: &str, fleet: &Fleet, limit: usize) -> Result<(Value, String)> {
    match question {
        "straggler" => stragglers(fleet, limit),
        "jobs" => {
            let jobs = fleet.jobs(limit)?;
            let rows = jobs.iter().map(|it| {
                [time(it.kernel_ns), it.kernels.to_string(), it.hosts.to_string(), it.job.clone()]
            });
            Ok((json!({"jobs": jobs}), table(["GPU TIME", "KERNELS", "HOSTS", "JOB"], rows)))
        }
        _ => {
            let kernels = fleet.kernels(limit)?;
            let rows = kernels.iter().map(|it| {
                [
                    time(it.total_ns),
                    time(it.mean_ns),
                    time(it.max_ns),
                    it.count.to_string(),
                    it.hosts.to_string(),
                    it.name.clone(),
                ]
            });
            Ok((
                json!({"kernels": kernels}),
                table(["TOTAL", "MEAN", "LONGEST", "COUNT", "HOSTS", "KERNEL"], rows),
            ))
        }
    }
}

fn print_schema(matches: &ArgMatches, server: Outlet) -> Result<ExitCode> {
    let cluster = matches.get_one("cluster").cloned().or(server.cluster);
    let retention_days =
        matches.get_one("retention-days").copied().unwrap_or(server.retention_days);
    let config = Outlet { cluster, retention_days, ..server };
    config.check_names().map_err(|error| UsageError(error.to_string()))?;
    stdout::print(&(fleet::schema(&config, true).join(";\n\n") + ";"))?;
    Ok(ExitCode::SUCCESS)
}

pub fn run(matches: &ArgMatches, invoker: &Invoker) -> Result<ExitCode> {
    let (question, matches) = matches.subcommand().context("no question")?;
    let server = server(matches)?;
    if question == "schema" {
        return print_schema(matches, server);
    }
    if server.url.is_empty() {
        return Err(UsageError("which ClickHouse? Give --url http://HOST:8123".into()).into());
    }
    server.check().map_err(|error| UsageError(error.to_string()))?;
    let fleet = Fleet::open(&server, window::chosen(matches)?)?;
    if question == "trace" {
        return made::write(matches, invoker, "fleet", |file| fleet.trace(file));
    }
    let ((mut json, text), missing) = (
        answer(question, &fleet, *matches.get_one("limit").context("no limit")?)?,
        fleet.missing()?,
    );
    json["missing"] = json!(missing);
    stdout::answer(matches, &json, |_| text.clone())?;
    for it in missing.iter().take(MAX_WARNINGS) {
        let count = if it.lost_events > 0 { format!("{} ", it.lost_events) } else { String::new() };
        log::warn!("{}: {count}{}", it.host, it.reason);
    }
    if missing.len() > MAX_WARNINGS {
        log::warn!("and {} more gaps, which --json lists", missing.len() - MAX_WARNINGS);
    }
    Ok(ExitCode::SUCCESS)
}
