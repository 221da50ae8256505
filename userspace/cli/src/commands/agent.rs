//! `rocprof-bpf agent`

use std::{cell::RefCell, io, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use rocprof_bpf_agent::{Agent, config::Config};
use rocprof_bpf_collector::{
    self as collector, Collector, Sink,
    host::{self, clock},
    kernel::Capabilities,
};
use rocprof_bpf_model::{Event, Status};
use tokio::signal::unix::{SignalKind, signal};

use super::attach::runtime;
use crate::{invoker::Invoker, logging, privileges, request};

pub fn config_argument() -> Arg {
    let help =
        format!("The agent's TOML file [default: {}, if it is there]", request::agent::USUAL_FILE);
    Arg::new("config")
        .long("config")
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .help(help)
}

pub fn state_argument() -> Arg {
    let help = format!(
        "Where the agent keeps its files [default: {}]",
        Config::default().state_dir.display()
    );
    Arg::new("state-dir")
        .long("state-dir")
        .value_name("DIR")
        .value_parser(value_parser!(PathBuf))
        .help(help)
}

pub fn command() -> Command {
    let listen =
        format!("Where to serve /metrics and /healthz [default: {}]", Config::default().listen);
    let switch = |name: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue);
    Command::new("agent").about("Run all day: flight recorder, metrics, OTLP and ClickHouse").args(
        [
            config_argument(),
            Arg::new("listen").long("listen").value_name("ADDR").help(listen),
            state_argument(),
            Arg::new("host-name")
                .long("host-name")
                .value_name("NAME")
                .help("This host's name in the fleet"),
            switch("metrics-only").help("Count calls in the kernel, and record nothing"),
            switch("check").help("Only check the configuration"),
        ],
    )
}

struct ToAgent<'a>(&'a RefCell<Agent>);

impl Sink for ToAgent<'_> {
    fn write(&mut self, event: Event) -> io::Result<()> {
        self.0.borrow_mut().write(event);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn status(&mut self, status: Status) {
        self.0.borrow_mut().status(&status);
    }
}

type Configs = (Config, collector::Config);

fn read(matches: &ArgMatches, invoker: &Invoker) -> Result<Configs> {
    let config = request::agent::config(matches)?;
    let tracing = request::agent::tracing(&config, invoker, matches.get_flag("check"))?;
    Ok((config, tracing))
}

async fn serve(
    agent: &RefCell<Agent>,
    mut configs: Configs,
    reread: impl Fn() -> Result<Configs>,
) -> Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut hang_up, mut is_ending) = (signal(SignalKind::hangup())?, false);
    while !is_ending {
        let collector = Collector::start(&configs.1, ToAgent(agent))?;
        let (listen, state_dir) = (agent.borrow().address(), configs.0.state_dir.display());
        log::info!(listen:%, state_dir:%, libraries = collector.library_count(); "tracing");
        let until_it_must_change = async {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => break is_ending = true,
                    _ = terminate.recv() => break is_ending = true,
                    _ = hang_up.recv() => {}
                }
                match reread().and_then(|new| agent.borrow_mut().configure(&new.0).map(|()| new)) {
                    Err(error) => {
                        log::error!(error:% = format!("{error:#}"); "keeping the old configuration")
                    }
                    Ok(new) => {
                        log::info!(listen:% = agent.borrow().address(); "reloaded");
                        if std::mem::replace(&mut configs, new).0.trace_flags
                            != configs.0.trace_flags
                        {
                            break;
                        }
                    }
                }
            }
        };
        collector.run(until_it_must_change, None).await?;
    }
    Ok(())
}

pub fn run(matches: &ArgMatches, invoker: &Invoker) -> Result<ExitCode> {
    let configs = read(matches, invoker)?;
    if matches.get_flag("check") {
        return Agent::check(&configs.0).map(|()| ExitCode::SUCCESS);
    }
    Capabilities::detect().check()?;
    logging::become_structured();
    host::see_cgroups_as_the_host_does();
    privileges::keep_only_needed().context("cannot give up capabilities")?;
    let clock = || {
        let (time, unix) = clock::both();
        (time, unix, clock::quality())
    };
    let agent = RefCell::new(Agent::start(&configs.0, clock)?);
    runtime()?.block_on(serve(&agent, configs, || read(matches, invoker)))?;
    agent.borrow().finish();
    log::info!("stopped");
    Ok(ExitCode::SUCCESS)
}
