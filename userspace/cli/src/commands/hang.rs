//! `rocprof-bpf hang`

use std::{
    io::{self, BufReader, Seek},
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow, bail, ensure};
use rocprof_bpf_agent::flight::{self, Request};
use rocprof_bpf_analysis::{
    InModel,
    stalls::{self, Finder, Stalls, Verdict},
};
use rocprof_bpf_collector::{
    Scope,
    host::workload,
    look::{self, Queue, Subject, Thread, Unfinished},
};
use rocprof_bpf_model::{Process, names, recording::Reader};
use rocprof_bpf_render::text;

use crate::{
    flags::{
        Given, Key, Subset,
        table::{Flag, Group},
    },
    output::stdout::AnswerForm,
    recordings::{self, Input},
    request::{agent::StateDir, selection, values::duration},
};

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const BEFORE_A_HANG: Duration = Duration::from_secs(10);
const STUCK: u8 = 3;

struct OfSelection;

impl Subset for OfSelection {
    fn argument(flag: &Flag, group: &Group) -> Option<clap::Arg> {
        use Key::*;
        matches!(flag.key, Container | Pod | Cgroup | User | Comm | SlurmJob)
            .then(|| flag.argument(group))
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Look at the ends of these recordings, or folders of them, in place of this host
    #[arg(value_name = "REC", conflicts_with = "state-dir")]
    recordings: Vec<PathBuf>,
    /// Only these processes
    #[arg(long, short, value_delimiter = ',')]
    pid: Vec<u32>,
    /// Exit with 3 if anything stays stuck for this long, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    fail_after: Option<Duration>,
    #[command(flatten)]
    state_dir: StateDir,
    #[command(flatten)]
    form: AnswerForm,
    #[command(flatten)]
    selection: Given<OfSelection>,
}

/// What its flight recorder holds of the last so long.
fn stalls_within(state_dir: &Path, length: Duration) -> Result<Stalls> {
    let now = SystemTime::UNIX_EPOCH.elapsed()?;
    let [from, to] = [now.saturating_sub(length), now].map(|time| time.as_nanos() as u64);
    let mut file = tempfile::tempfile()?;
    flight::fetch(state_dir, &Request { from, to, job: None }, &file)?;
    file.rewind()?;
    let mut finder = Finder::default();
    Reader::new(BufReader::new(file))?
        .try_for_each(|event| event.map(|event| finder.observe(&event)))?;
    Ok(finder.finish())
}

/// The collectives that came before a stuck one tell which ranks should be in it.
fn ask_agent(state_dir: &Path) -> Result<Stalls> {
    let latest = stalls_within(state_dir, BETWEEN_LOOKS)?;
    match latest.longest_collective_ns() {
        Some(age) => stalls_within(state_dir, Duration::from_nanos(age) + BEFORE_A_HANG),
        None => Ok(latest),
    }
}

struct Look {
    threads: Vec<Thread>,
    unseen: usize,
    queues: Option<Vec<Queue>>,
    is_stopped: bool,
}

fn look_at(subject: &Subject, with_names: bool) -> io::Result<Look> {
    // First, since reading a stack may stop a thread for a moment.
    let is_stopped = subject.is_stopped();
    let (threads, unseen) = subject.threads(with_names)?;
    Ok(Look { threads, unseen, queues: subject.queues(), is_stopped })
}

fn compare(subject: &Subject, first: &Look, second: Look) -> stalls::Process {
    let known = subject.describe();
    let is_unmoved =
        |queue: &Queue| first.queues.iter().flatten().any(|earlier| queue.is_where(earlier));
    let readable = second
        .queues
        .as_ref()
        .filter(|all| all.iter().all(|queue| queue.oldest != Some(Unfinished::Unknown)));
    let mut process = stalls::Process {
        pid: known.pid.host,
        name: known.title(),
        is_stopped: first.is_stopped && second.is_stopped,
        is_progressing: readable.map(|queues| !queues.iter().all(is_unmoved)),
        definition: known,
        ..Default::default()
    };
    let mut note = |applies: bool, text: &str| process.notes.extend(applies.then(|| text.into()));
    note(second.unseen > 0, "a debugger holds some running threads, so they cannot be seen");
    note(
        second.queues.is_none(),
        "its kernels cannot be seen: it has no queue under the shim (see `rocprof-bpf install`)",
    );
    for Thread { tid, name, call, callers, module, stack } in second.threads {
        let is_still = Some(first.threads.iter().any(|earlier| {
            (earlier.tid, &earlier.callers, &earlier.call) == (tid, &callers, &call)
        }));
        let model = InModel { operator: stack.operator_name(), module };
        let stack = stack.to_string().lines().map(String::from).collect();
        process.threads.push(stalls::Thread {
            tid,
            name,
            call,
            model,
            for_ns: None,
            is_still,
            stack,
        });
    }
    for queue in second.queues.into_iter().flatten() {
        let unfinished = match queue.oldest {
            None => continue,
            Some(Unfinished::Kernel(address)) => names::demangled(&subject.kernel_at(address)),
            Some(Unfinished::Barrier) => "a wait for another queue, a copy or the host".into(),
            Some(Unfinished::Unknown) => {
                note(true, "some of its queues cannot be read under this ROCm");
                continue;
            }
        };
        let had_work = first
            .queues
            .iter()
            .flatten()
            .any(|other| other.number == queue.number && other.oldest.is_some());
        process.queues.push(stalls::Queue {
            gpu: queue.gpu.to_string(),
            queue: queue.number,
            unfinished,
            model: InModel::default(),
            behind: queue.kernels_behind,
            for_ns: None,
            is_still: Some(had_work && is_unmoved(&queue)),
        });
    }
    process
}

fn on_this_host(arguments: &Arguments, is_chosen: impl Fn(&Process) -> bool) -> Result<Stalls> {
    let named = &arguments.pid;
    if named.is_empty() && !rustix::process::geteuid().is_root() {
        log::warn!("without root, only your own processes are looked at");
    }
    Scope::Processes(named.clone()).check()?;
    let mut subjects = Vec::new();
    for pid in if named.is_empty() { look::candidates().collect() } else { named.clone() } {
        let first_look = |subject: Subject| match is_chosen(&subject.describe()) {
            true => Ok(Some((look_at(&subject, false)?, subject))),
            false => Ok(None),
        };
        match Subject::open(pid).and_then(first_look) {
            Ok(looked_at) => subjects.extend(looked_at),
            Err(error) if !named.is_empty() => {
                let fix =
                    if error.kind() == io::ErrorKind::PermissionDenied { ": use sudo" } else { "" };
                return Err(anyhow!("cannot look into process {pid}: {error}{fix}"));
            }
            Err(error) => log::warn!("cannot look into process {pid}: {error}"),
        }
    }
    let state_dir = arguments.state_dir.path()?;
    let has_agent = flight::is_running(&state_dir);
    let expects_agent = arguments.state_dir.given.is_some();
    ensure!(has_agent || !expects_agent, "no agent is running in {}", state_dir.display());
    std::thread::sleep(arguments.fail_after.unwrap_or(BETWEEN_LOOKS));
    let of_agent = has_agent.then(|| ask_agent(&state_dir)).transpose();
    let of_agent = of_agent.inspect_err(|error| log::warn!("no times from the agent: {error:#}"));
    let mut stalls = of_agent.ok().flatten().unwrap_or_default();
    stalls.keep(is_chosen);
    for (first, subject) in subjects {
        if let Ok(second) = look_at(&subject, true) {
            stalls.add_look(compare(&subject, &first, second));
        }
    }
    Ok(stalls)
}

fn in_recordings(paths: &[PathBuf], is_chosen: impl Fn(&Process) -> bool) -> Result<Stalls> {
    let mut finder = Finder::default();
    for path in paths {
        let in_folder = recordings::in_folder(path)?;
        for path in if in_folder.is_empty() { std::slice::from_ref(path) } else { &in_folder } {
            Input::whole(path)?.each(|event| finder.observe(event))?;
        }
    }
    let mut stalls = finder.finish();
    stalls.keep(is_chosen);
    Ok(stalls)
}

fn judge(stalls: &Stalls, limit: Duration) -> Result<ExitCode> {
    let limit_ns = limit.as_nanos().try_into().unwrap_or(u64::MAX);
    let worst =
        stalls.processes.iter().map(|process| (process.verdict(limit_ns), process.pid)).max();
    match worst {
        Some((Verdict::Stuck, _)) => Ok(STUCK.into()),
        Some((Verdict::Unknown, pid)) => {
            bail!(
                "cannot tell whether process {pid} is stuck or busy: give it the shim, or run the agent"
            )
        }
        Some((Verdict::Moving, _)) | None => Ok(ExitCode::SUCCESS),
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let selection = selection::chosen(&arguments.selection.settings()?)?;
    let is_live = arguments.recordings.is_empty();
    let is_chosen = |process: &Process| {
        let pid = process.pid.host;
        let cgroups = if is_live { workload::cgroups(pid) } else { Vec::new() };
        (arguments.pid.is_empty() || arguments.pid.contains(&pid))
            && selection.admits_process(process, cgroups)
    };
    let stalls = match is_live {
        true => on_this_host(arguments, is_chosen)?,
        false => in_recordings(&arguments.recordings, is_chosen)?,
    };
    arguments.form.print(&stalls, text::hang)?;
    arguments.fail_after.map_or(Ok(ExitCode::SUCCESS), |limit| judge(&stalls, limit))
}
