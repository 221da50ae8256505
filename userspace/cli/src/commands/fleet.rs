//! `rocprof-bpf fleet`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use rocprof_bpf_agent::{
    config::Outlet,
    fleet::{self, Comparison, Fleet},
};
use rocprof_bpf_analysis::hosts::straggler::{self, COLLECTIVE, Lag, Rank, Spent};
use rocprof_bpf_model::names::printable;
use rocprof_bpf_render::{
    text::table,
    words::{shortened, time},
};
use serde_json::{Value, json};

use crate::{
    flags::OutputFlags,
    invoker::Invoker,
    output::{
        made,
        stdout::{self, AnswerForm},
    },
    request::{agent::ConfigFile, window::Window},
    usage::UsageError,
};

const MAX_WARNINGS: usize = 12;

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
pub struct Arguments {
    /// ClickHouse's HTTP address [default: the agent's]
    #[arg(long, global = true, env = "ROCPROF_BPF_CLICKHOUSE_URL", hide_env_values = true)]
    url: Option<String>,
    /// The database that the agents write to [default: rocprof]
    #[arg(long, global = true, value_name = "NAME")]
    database: Option<String>,
    /// A file that holds USER:PASSWORD
    #[arg(long, global = true, value_name = "FILE")]
    credentials_file: Option<PathBuf>,
    /// A PEM file of the certificate authorities to trust
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
    #[command(subcommand)]
    command: FleetCommand,
}

#[derive(clap::Subcommand)]
enum FleetCommand {
    /// List the jobs, by their GPU time
    Jobs(Question),
    /// List the kernels that took most time
    #[command(alias = "top")]
    Kernels(Question),
    /// Name the rank that holds a job back, and in what
    #[command(mut_arg("job", |job| job.required(true)))]
    Straggler(Question),
    /// Write one timeline of a job, over all its hosts
    #[command(mut_arg("job", |job| job.required(true)))]
    Trace {
        #[command(flatten)]
        window: Window,
        #[command(flatten)]
        output: OutputFlags,
    },
    /// Print the SQL that makes the tables
    Schema {
        /// Replicate and shard over this cluster
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
        /// Keep events for this many days [default: 14]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
        retention_days: Option<u16>,
    },
}

#[derive(clap::Args)]
#[command(mut_arg("last", |last| last.default_value("1h")))]
struct Question {
    #[command(flatten)]
    window: Window,
    /// List at most this many rows
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    form: AnswerForm,
}

/// In JSON, and as text.
type Answer = (Value, String);

impl Arguments {
    fn server(&self) -> Result<Outlet, UsageError> {
        // The agent's credentials are for the agent's server alone.
        let known = match &self.url {
            Some(url) => Outlet { url: url.clone(), ..Outlet::default() },
            None => self.config.read()?.clickhouse.unwrap_or_default(),
        };
        Ok(Outlet {
            database: self.database.clone().unwrap_or(known.database),
            credentials_file: self.credentials_file.clone().or(known.credentials_file),
            ca_file: self.ca_file.clone().or(known.ca_file),
            ..known
        })
    }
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
    let own_work = lags.iter().find(|lag| lag.spent.rank == *rank && lag.spent.kind != COLLECTIVE);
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

/// A rank that lags in nothing.
fn healthy_peer<'a>(spent: &'a [Spent], lags: &[Lag]) -> Option<&'a Rank> {
    let healthy = spent
        .iter()
        .map(|it| &it.rank)
        .filter(|rank| lags.iter().all(|lag| lag.spent.rank != **rank));
    healthy.min().filter(|_| !lags.is_empty())
}

/// It saves the rank's last half minute before `until`, on its own host.
fn dump_command(rank: &Rank, name: &str, until: u64) -> String {
    let to = until.div_ceil(1_000_000_000);
    let from = to.saturating_sub(30);
    let host = printable(&rank.host);
    let host = shlex::try_quote(&host).unwrap_or_default();
    format!(
        "ssh -- {host} sudo rocprof-bpf dump --from {from} --to {to} --process {} -f rpb -o {name}",
        rank.pid
    )
}

fn stragglers(fleet: &Fleet, limit: usize) -> Result<Answer> {
    let Comparison { ranks, spent, until } = fleet.compare_ranks()?;
    ensure!(
        ranks > 1,
        "{ranks} ranks of that job have GPU times in that period, and two are needed: see `rocprof-bpf fleet jobs`"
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
    let straggler = lags.first().map(|lag| &lag.spent.rank);
    let peer = healthy_peer(&spent, lags);
    let dumped = [(straggler, "straggler"), (peer, "peer")];
    let commands = Vec::from_iter(
        dumped.iter().filter_map(|(rank, name)| Some(dump_command((*rank)?, name, until))),
    );
    let text = verdict(lags).map_or(format!("None of the {ranks} ranks lags."), |verdict| {
        let advice = "To see why, dump it and a healthy peer, and give `rocprof-bpf report` a folder with both:";
        format!("{verdict}\n\n{rows}\n{advice}\n  {}", commands.join("\n  "))
    });
    Ok((
        json!({"ranks": ranks, "straggler": straggler, "lags": shown, "peer": peer, "commands": commands}),
        text,
    ))
}

fn jobs(fleet: &Fleet, limit: usize) -> Result<Answer> {
    let jobs = fleet.jobs(limit)?;
    let rows = jobs.iter().map(|job| {
        [time(job.kernel_ns), job.kernels.to_string(), job.hosts.to_string(), job.job.clone()]
    });
    Ok((json!({"jobs": jobs}), table(["GPU TIME", "KERNELS", "HOSTS", "JOB"], rows)))
}

fn kernels(fleet: &Fleet, limit: usize) -> Result<Answer> {
    let kernels = fleet.kernels(limit)?;
    let rows = kernels.iter().map(|kernel| {
        [
            time(kernel.total_ns),
            time(kernel.mean_ns),
            time(kernel.max_ns),
            kernel.count.to_string(),
            kernel.hosts.to_string(),
            kernel.name.clone(),
        ]
    });
    Ok((
        json!({"kernels": kernels}),
        table(["TOTAL", "MEAN", "LONGEST", "COUNT", "HOSTS", "KERNEL"], rows),
    ))
}

fn open(server: &Outlet, window: &Window) -> Result<Fleet> {
    if server.url.is_empty() {
        return Err(UsageError("which ClickHouse? Give --url http://HOST:8123".into()).into());
    }
    server.check().map_err(UsageError::from_error)?;
    Fleet::open(server, window.request()?)
}

fn ask(
    server: &Outlet,
    question: &Question,
    answer: fn(&Fleet, usize) -> Result<Answer>,
    needs_events: bool,
) -> Result<ExitCode> {
    let fleet = open(server, &question.window)?;
    let (mut json, text) = answer(&fleet, question.limit)?;
    let missing = fleet.missing(needs_events)?;
    json["missing"] = json!(missing);
    question.form.print(&json, |_| text.clone())?;
    for gap in missing.iter().take(MAX_WARNINGS) {
        let count =
            if gap.lost_events > 0 { format!("{} ", gap.lost_events) } else { String::new() };
        log::warn!("{}: {count}{}", gap.host, gap.reason);
    }
    if missing.len() > MAX_WARNINGS {
        log::warn!("and {} more gaps, which --json lists", missing.len() - MAX_WARNINGS);
    }
    Ok(ExitCode::SUCCESS)
}

pub fn run(arguments: &Arguments, invoker: &Invoker) -> Result<ExitCode> {
    let mut server = arguments.server()?;
    match &arguments.command {
        FleetCommand::Jobs(question) => ask(&server, question, jobs, false),
        FleetCommand::Kernels(question) => ask(&server, question, kernels, true),
        FleetCommand::Straggler(question) => ask(&server, question, stragglers, false),
        FleetCommand::Trace { window, output } => {
            let fleet = open(&server, window)?;
            made::write(output.settings()?, invoker, "fleet", |file| fleet.trace(file))
        }
        FleetCommand::Schema { cluster, retention_days } => {
            server.cluster = cluster.clone().or(server.cluster);
            server.retention_days = retention_days.unwrap_or(server.retention_days);
            server.check_names().map_err(UsageError::from_error)?;
            stdout::print(&(fleet::schema(&server, true).join(";\n\n") + ";"))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}
