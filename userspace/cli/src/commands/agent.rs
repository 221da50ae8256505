//! `rocprof-bpf agent`

use std::{cell::RefCell, io, process::ExitCode};

use anyhow::{Context, Result};
use rocprof_bpf_agent::{Daemon, config::Config};
use rocprof_bpf_collector::{
    self as collector, Collector, Sink,
    host::{self, clock},
    kernel::Capabilities,
};
use rocprof_bpf_model::{Event, Status};
use tokio::signal::unix::SignalKind;

use crate::{
    embedded,
    invoker::Invoker,
    logging, privileges,
    request::{self, agent::StateDir},
    usage::UsageError,
    waiting::{Signals, runtime},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    state_dir: StateDir,
    /// Where to serve /metrics and /healthz [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// This host's name in the fleet
    #[arg(long, value_name = "NAME")]
    host_name: Option<String>,
    /// Serve metrics, and record nothing
    #[arg(long)]
    metrics_only: bool,
    /// Only check the configuration
    #[arg(long)]
    check: bool,
}

struct ToAgent<'a>(&'a RefCell<Daemon>);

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

    fn wants_window(&mut self) -> bool {
        self.0.borrow_mut().wants_window()
    }
}

struct Configs {
    agent: Config,
    tracing: collector::Config,
}

/// The file, with the flags over it.
fn read(arguments: &Arguments, invoker: &Invoker) -> Result<Configs> {
    let mut agent = arguments.state_dir.config.read()?;
    agent.listen = arguments.listen.clone().unwrap_or(agent.listen);
    agent.state_dir = arguments.state_dir.given.clone().unwrap_or(agent.state_dir);
    agent.host_name = arguments.host_name.clone().or(agent.host_name);
    agent.metrics.only |= arguments.metrics_only;
    agent.check().map_err(UsageError::from_error)?;
    let tracing = request::agent::tracing(&agent, invoker, arguments.check)?;
    Ok(Configs { agent, tracing })
}

/// Says whether the trace must begin again.
fn reload(daemon: &mut Daemon, configs: &mut Configs, new: Result<Configs>) -> Result<bool> {
    let new = new?;
    daemon.configure(&new.agent)?;
    daemon.serve_pods(|| embedded::unpack_for_pods(&new.agent.state_dir))?;
    log::info!(listen:% = daemon.address(); "reloaded");
    let has_new_flags = (&new.agent.trace_flags, new.agent.detail)
        != (&configs.agent.trace_flags, configs.agent.detail);
    *configs = new;
    Ok(has_new_flags)
}

async fn serve(
    daemon: &RefCell<Daemon>,
    mut configs: Configs,
    reread: impl Fn() -> Result<Configs>,
) -> Result<()> {
    let mut signals = Signals::catch()?;
    let mut is_ending = false;
    while !is_ending {
        let collector = Collector::start(&configs.tracing, ToAgent(daemon))?;
        let listen = daemon.borrow().address();
        let state_dir = configs.agent.state_dir.display();
        log::info!(listen:%, state_dir:%, libraries = collector.library_count(); "tracing");
        let triggers = &configs.agent.triggers;
        let judges_each =
            triggers.api_error || !triggers.call_over.max(triggers.kernel_over).is_zero();
        if judges_each && configs.tracing.has_windows {
            log::warn!(
                "in a busy job, call_over, kernel_over and api_error see only windows: set detail = \"full\" to judge all"
            );
        }
        let until_it_must_change = async {
            while signals.next().await == SignalKind::hangup() {
                match reload(&mut daemon.borrow_mut(), &mut configs, reread()) {
                    Ok(true) => return,
                    Ok(false) => {}
                    Err(error) => {
                        log::error!(error:% = format!("{error:#}"); "keeping the old configuration")
                    }
                }
            }
            is_ending = true;
        };
        collector.run(until_it_must_change, None).await?;
    }
    Ok(())
}

pub fn run(arguments: &Arguments, invoker: &Invoker) -> Result<ExitCode> {
    let configs = read(arguments, invoker)?;
    if arguments.check {
        return Daemon::check(&configs.agent).map(|()| ExitCode::SUCCESS);
    }
    Capabilities::detect().check()?;
    logging::become_structured();
    host::see_cgroups_as_the_host_does();
    privileges::keep_only_needed().context("cannot give up capabilities")?;
    let clock = || {
        let (time, unix) = clock::both();
        (time, unix, clock::quality())
    };
    let mut daemon = Daemon::start(&configs.agent, clock)?;
    daemon.serve_pods(|| embedded::unpack_for_pods(&configs.agent.state_dir))?;
    let agent = RefCell::new(daemon);
    runtime()?.block_on(serve(&agent, configs, || read(arguments, invoker)))?;
    agent.borrow().finish();
    log::info!("stopped");
    Ok(ExitCode::SUCCESS)
}
