//! `--all-processes` and `--pid`: the collector runs in this process.

use std::{future::pending, io::IsTerminal, time::Duration};

use anyhow::Result;
use rocprof_bpf_collector::{
    Collector, Config, Error, Scope, Tracer, host::process, kernel::Capabilities,
};
use rocprof_bpf_export::Files;
use tokio::time::sleep;

use crate::{
    invoker::Invoker,
    output::{
        place::{self, Place},
        sink::Recorder,
        write::Writer,
    },
    request::{self, CollectRequest, Job},
    say,
    waiting::{Signals, elapsed, enter, runtime},
};

async fn all_ended(scope: &Scope) {
    let Scope::Processes(pids) = scope else { return pending().await };
    let starts: Vec<_> = pids.iter().map(|pid| (*pid, process::start_ticks(*pid))).collect();
    while starts.iter().any(|(pid, start)| start.is_some() && process::start_ticks(*pid) == *start)
    {
        sleep(Duration::from_millis(100)).await;
    }
}

fn ends_on_enter(request: &CollectRequest) -> bool {
    matches!(request.config.scope, Scope::Processes(_))
        && request.duration.is_none()
        && (request.detaches_on_any_input || std::io::stdin().is_terminal())
}

fn announce(request: &CollectRequest, libraries: usize) {
    let whom = match &request.config.scope {
        Scope::Processes(pids) => {
            format!("pid {}", request::children::listed(pids))
        }
        _ if request.config.selection.is_empty() => "every ROCm process".into(),
        _ => "the selected ROCm processes".into(),
    };
    let keys = if ends_on_enter(request) { "Enter or Ctrl-C" } else { "Ctrl-C" };
    let until = request.duration.map_or(format!("until {keys}"), |duration| {
        format!("for {}", humantime::format_duration(duration))
    });
    match (request.config.tracer, libraries) {
        (Tracer::InProcess, _) => say!("tracing {whom} {until} (through the shim alone)"),
        (Tracer::Uprobes, 1) => say!("tracing {whom} {until} (1 library probed)"),
        (Tracer::Uprobes, _) => say!("tracing {whom} {until} ({libraries} libraries probed)"),
    }
}

/// The outer error is a failure to start. Inside are the libraries probed, or a failure later.
async fn collect(request: &CollectRequest, place: &Place) -> Result<Result<usize, Error>> {
    let mut signals = Signals::catch()?;
    let collector =
        Collector::start(&request.config, Recorder::new(place.file.try_clone()?, true)?)?;
    let libraries = collector.library_count();
    announce(request, libraries);
    let stop = async {
        tokio::select! {
            _ = signals.next() => {}
            () = elapsed(request.duration) => {}
            () = enter(), if ends_on_enter(request) => {}
            () = all_ended(&request.config.scope) => {}
        }
    };
    Ok(collector.run(stop, None).await.map(|_| libraries))
}

fn why_empty(config: &Config, libraries: usize) -> &'static str {
    match (&config.scope, libraries) {
        _ if config.tracer == Tracer::InProcess => "the process ran no kernel or copy in that time",
        _ if !config.selection.is_empty() => {
            "no selected process made a traced call; --all-processes alone shows who uses ROCm"
        }
        (Scope::Host, 0) => {
            "no ROCm library was found or loaded; `rocprof-bpf doctor` says where it looks"
        }
        (Scope::Host, _) => "no process made a traced call in that time; is a ROCm job running?",
        (_, 0) => "the process has loaded no ROCm library; for its children, add --attach-children",
        _ => {
            "the process made no traced call in that time; it may be idle, or inside one long call"
        }
    }
}

pub fn run(Job { mut collect, mut output, settings, .. }: Job, invoker: &Invoker) -> Result<()> {
    let may_probe = Capabilities::detect().is_privileged;
    collect.config.tracer =
        request::tracer::for_running(collect.asked_tracer, &collect.config, may_probe)?;
    collect.config.scope.check()?;
    collect.config.library_folders = request::folders_to_probe(invoker, &settings);
    let pid = if let Scope::Processes(pids) = &collect.config.scope {
        pids[0]
    } else {
        std::process::id()
    };
    request::children::consider(&mut collect.config, collect.attaches_children);
    let files = Files::new(invoker.through_sudo, true);
    let run = place::run_as_process(pid, Vec::new());
    let place = Place::prepare(&mut output, &run, &files, invoker)?;
    let outcome =
        runtime()?.block_on(self::collect(&collect, &place)).inspect_err(|_| place.discard())?;
    let why_empty = why_empty(&collect.config, *outcome.as_ref().unwrap_or(&1));
    let written =
        Writer { request: &output, files: &files, invoker, run: &run }.finish(&place, why_empty);
    outcome?;
    written
}
