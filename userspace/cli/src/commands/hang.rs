//! `rocprof-bpf hang`

use std::{
    io::{self, BufReader, Seek},
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow, ensure};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use rocprof_bpf_agent::flight::{self, Request};
use rocprof_bpf_analysis::stalls::{self, Finder, Stalls};
use rocprof_bpf_collector::{
    Scope,
    look::{self, Queue, Subject, Thread, Unfinished},
};
use rocprof_bpf_model::{names, recording::Reader};
use rocprof_bpf_views::text;

use super::agent::{config_argument, state_argument};
use crate::{
    output::stdout,
    recordings,
    request::{self, flags},
};

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

pub fn command() -> Command {
    let pid =
        Arg::new("pid").long("pid").short('p').value_name("PID").value_parser(value_parser!(u32));
    let recordings = recordings::argument(flags::RECORDING, "REC").required(false).num_args(1..);
    Command::new("hang").about("Say where stuck jobs are stuck").args([
        recordings
            .conflicts_with("state-dir")
            .help("Look at the ends of these recordings, in place of this host"),
        pid.action(ArgAction::Append).value_delimiter(',').help("Only these processes"),
        state_argument(),
        config_argument(),
        stdout::json_flag(),
    ])
}

fn ask_agent(state_dir: &Path, finder: &mut Finder) -> Result<()> {
    let (now, mut file) =
        (SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64, tempfile::tempfile()?);
    flight::fetch(
        state_dir,
        &Request { from: now - BETWEEN_LOOKS.as_nanos() as u64, to: now, job: None },
        &file,
    )?;
    file.rewind()?;
    Ok(Reader::new(BufReader::new(file))?
        .try_for_each(|event| event.map(|it| finder.observe(&it)))?)
}

struct Look {
    threads: Vec<Thread>,
    unseen: usize,
    queues: Option<Vec<Queue>>,
}

fn look_at(subject: &Subject, with_names: bool) -> io::Result<Look> {
    let (threads, unseen) = subject.threads(with_names)?;
    Ok(Look { threads, unseen, queues: subject.queues() })
}

fn compare(subject: &Subject, first: &Look, second: Look) -> stalls::Process {
    let known = subject.describe();
    let mut process =
        stalls::Process { pid: known.pid.host, name: known.title(), ..Default::default() };
    let mut note = |applies: bool, text: &str| process.notes.extend(applies.then(|| text.into()));
    note(second.unseen > 0, "a debugger holds some running threads, so they cannot be seen");
    note(
        second.queues.is_none(),
        "its kernels cannot be seen: it has no queue under the shim (see `rocprof-bpf install`)",
    );
    for Thread { tid, name, call, callers, stack } in second.threads {
        let is_still = Some(
            first
                .threads
                .iter()
                .any(|it| (it.tid, &it.callers, &it.call) == (tid, &callers, &call)),
        );
        let stack = stack.to_string().lines().map(String::from).collect();
        process.threads.push(stalls::Thread { tid, name, call, for_ns: None, is_still, stack });
    }
    for Queue { gpu, number, read_index, oldest, kernels_behind } in
        second.queues.into_iter().flatten()
    {
        let unfinished = match oldest {
            Unfinished::Kernel(Ok(symbol)) => names::demangled(&symbol),
            Unfinished::Kernel(Err(address)) => format!("the kernel at {address:#x}"),
            Unfinished::Barrier => "a wait for another queue, a copy or the host".into(),
            Unfinished::Unknown => {
                note(true, "some of its queues cannot be read under this ROCm");
                continue;
            }
        };
        let is_still = Some(
            first
                .queues
                .iter()
                .flatten()
                .any(|it| (it.number, it.read_index) == (number, read_index)),
        );
        process.queues.push(stalls::Queue {
            gpu: gpu.to_string(),
            queue: number,
            unfinished,
            behind: kernels_behind,
            for_ns: None,
            is_still,
        });
    }
    process
}

fn on_this_host(matches: &ArgMatches, chosen: &[u32]) -> Result<Stalls> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "looking into processes needs root: use sudo, or name a recording"
    );
    Scope::Processes(chosen.into()).check()?;
    let mut subjects = Vec::new();
    for pid in if chosen.is_empty() { look::candidates().collect() } else { chosen.to_vec() } {
        match Subject::open(pid).and_then(|it| Ok((look_at(&it, false)?, it))) {
            Ok(looked_at) => subjects.push(looked_at),
            Err(error) if !chosen.is_empty() => {
                return Err(anyhow!("cannot look into process {pid}: {error}"));
            }
            Err(error) => log::warn!("cannot look into process {pid}: {error}"),
        }
    }
    let (mut finder, given) = (Finder::default(), matches.get_one::<PathBuf>("state-dir"));
    let state_dir =
        given.cloned().map_or_else(|| request::agent::file(matches).map(|it| it.state_dir), Ok)?;
    match flight::is_running(&state_dir) {
        true => ask_agent(&state_dir, &mut finder)
            .unwrap_or_else(|error| log::warn!("no times from the agent: {error:#}")),
        false => ensure!(given.is_none(), "no agent is running in {}", state_dir.display()),
    }
    let mut stalls = finder.finish();
    std::thread::sleep(BETWEEN_LOOKS);
    for (first, subject) in subjects {
        look_at(&subject, true)
            .into_iter()
            .for_each(|second| stalls.add_look(compare(&subject, &first, second)));
    }
    Ok(stalls)
}

pub fn run(matches: &ArgMatches) -> Result<ExitCode> {
    let chosen: Vec<u32> = matches.get_many("pid").into_iter().flatten().copied().collect();
    let mut stalls = match matches.get_many::<PathBuf>(flags::RECORDING) {
        Some(mut paths) => {
            let mut finder = Finder::default();
            paths.try_for_each(|path| recordings::each(path, |event| finder.observe(event)))?;
            finder.finish()
        }
        None => on_this_host(matches, &chosen)?,
    };
    stalls.processes.retain(|it| chosen.is_empty() || chosen.contains(&it.pid));
    stalls.collectives.retain(|it| {
        chosen.is_empty() || it.reached.iter().chain(&it.missing).any(|it| chosen.contains(&it.pid))
    });
    stdout::answer(matches, &stalls, text::hang)?;
    Ok(ExitCode::SUCCESS)
}
