//! `rocprof-bpf hang`

use std::{
    io::{self, BufReader, Seek},
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow, ensure};
use rocprof_bpf_agent::flight::{self, Request};
use rocprof_bpf_analysis::stalls::{self, Finder, Stalls};
use rocprof_bpf_collector::{
    Scope,
    look::{self, Queue, Subject, Thread, Unfinished},
};
use rocprof_bpf_model::{names, recording::Reader};
use rocprof_bpf_render::text;

use crate::{output::stdout::AnswerForm, recordings, request::agent::StateDir};

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Look at the ends of these recordings, in place of this host
    #[arg(value_name = "REC", conflicts_with = "state-dir")]
    recordings: Vec<PathBuf>,
    /// Only these processes
    #[arg(long, short, value_delimiter = ',')]
    pid: Vec<u32>,
    #[command(flatten)]
    state_dir: StateDir,
    #[command(flatten)]
    form: AnswerForm,
}

fn ask_agent(state_dir: &Path, finder: &mut Finder) -> Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64;
    let mut file = tempfile::tempfile()?;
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
        let is_still = Some(first.threads.iter().any(|earlier| {
            (earlier.tid, &earlier.callers, &earlier.call) == (tid, &callers, &call)
        }));
        let stack = stack.to_string().lines().map(String::from).collect();
        process.threads.push(stalls::Thread { tid, name, call, for_ns: None, is_still, stack });
    }
    for Queue { gpu, number, read_index, oldest, kernels_behind } in
        second.queues.into_iter().flatten()
    {
        let unfinished = match oldest {
            Unfinished::Kernel(Ok(symbol)) => names::demangled(&symbol),
            Unfinished::Kernel(Err(address)) => names::kernel_at(address),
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
                .any(|earlier| (earlier.number, earlier.read_index) == (number, read_index)),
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

fn on_this_host(agent: &StateDir, chosen: &[u32]) -> Result<Stalls> {
    if chosen.is_empty() && !rustix::process::geteuid().is_root() {
        log::warn!("without root, only your own processes are looked at");
    }
    Scope::Processes(chosen.into()).check()?;
    let mut subjects = Vec::new();
    for pid in if chosen.is_empty() { look::candidates().collect() } else { chosen.to_vec() } {
        match Subject::open(pid).and_then(|subject| Ok((look_at(&subject, false)?, subject))) {
            Ok(looked_at) => subjects.push(looked_at),
            Err(error) if !chosen.is_empty() => {
                let fix =
                    if error.kind() == io::ErrorKind::PermissionDenied { ": use sudo" } else { "" };
                return Err(anyhow!("cannot look into process {pid}: {error}{fix}"));
            }
            Err(error) => log::warn!("cannot look into process {pid}: {error}"),
        }
    }
    let mut finder = Finder::default();
    let state_dir = agent.path()?;
    match flight::is_running(&state_dir) {
        true => ask_agent(&state_dir, &mut finder)
            .unwrap_or_else(|error| log::warn!("no times from the agent: {error:#}")),
        false => ensure!(agent.given.is_none(), "no agent is running in {}", state_dir.display()),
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

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let chosen = &arguments.pid;
    let mut stalls = if arguments.recordings.is_empty() {
        on_this_host(&arguments.state_dir, chosen)?
    } else {
        let mut finder = Finder::default();
        for path in &arguments.recordings {
            recordings::each(path, |event| finder.observe(event))?;
        }
        finder.finish()
    };
    stalls.processes.retain(|process| chosen.is_empty() || chosen.contains(&process.pid));
    stalls.collectives.retain(|collective| {
        chosen.is_empty()
            || collective
                .reached
                .iter()
                .chain(&collective.missing)
                .any(|rank| chosen.contains(&rank.pid))
    });
    arguments.form.print(&stalls, text::hang)?;
    Ok(ExitCode::SUCCESS)
}
