//! `rocprof-bpf top`

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    sync::{Arc, Mutex, PoisonError, mpsc},
    time::Duration,
};

use anyhow::Result;
use rocprof_bpf_analysis::{
    Recent,
    live::{Live, Snapshot},
};
use rocprof_bpf_collector::{
    Collector, Config, Scope, Sink, host::libraries, kernel::Capabilities,
};
use rocprof_bpf_model::{Event, Status, recording::Writer};
use rocprof_bpf_render::top::{self, Command, Screen};
use tokio::sync::oneshot;

use crate::{
    flags::{
        Given, Key, Subset,
        table::{Flag, Group},
    },
    invoker::Invoker,
    output::{
        made,
        stdout::{self, AnswerForm},
    },
    request::{self, CollectRequest},
    usage::UsageError,
    waiting::{Signals, runtime},
};

const BETWEEN_OPERATOR_WINDOWS: Duration = Duration::from_secs(5);

struct OfTop;

impl Subset for OfTop {
    fn argument(flag: &Flag, group: &Group) -> Option<clap::Arg> {
        use Key::*;
        match flag.key {
            Pid | Container | Pod | Cgroup | User | Comm | SlurmJob | MaxOverhead | RocmRoot | NoOperators => {
                Some(flag.argument(group))
            }
            Cpu => Some(flag.argument(group).help(
                "Sample stacks so often, to say why each process idles; or off [default: 99, as root]",
            )),
            OutputDirectory | OutputFile | OutputFormat => {
                Some(flag.argument(group).help_heading("Traces saved with the key w"))
            }
            _ => None,
        }
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Print one second's numbers, and end
    #[arg(long)]
    once: bool,
    /// Print a line of JSON each second
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Given<OfTop>,
}

struct ToTop {
    live: Live,
    /// Only for a screen, from which it can be saved.
    recent: Option<Arc<Mutex<Recent>>>,
    fresh: Vec<Event>,
    snapshots: mpsc::Sender<Snapshot>,
}

impl Sink for ToTop {
    fn write(&mut self, event: Event) -> io::Result<()> {
        self.live.observe(&event);
        self.fresh.extend(self.recent.is_some().then_some(event));
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn status(&mut self, status: Status) {
        let _ = self.snapshots.send(self.live.status(&status));
        if let Some(recent) = &self.recent {
            recent
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .add(std::mem::take(&mut self.fresh), status);
        }
    }
}

async fn collect(config: &Config, sink: ToTop, quit: oneshot::Receiver<()>) -> Result<()> {
    let mut signals = Signals::catch()?;
    let stop = async {
        tokio::select! {
            _ = signals.next() => {}
            _ = quit => {}
        }
    };
    Ok(Collector::start(config, sink)?.run(stop, None).await?)
}

fn print(arguments: &Arguments, snapshots: &mpsc::Receiver<Snapshot>) -> Result<()> {
    // In the first second, shims are still waking.
    for snapshot in snapshots.iter().skip(1) {
        if arguments.once {
            return Ok(AnswerForm { json: arguments.json }.print(&snapshot, top::text)?);
        }
        if writeln!(io::stdout(), "{}", stdout::json(&snapshot)?).is_err() {
            break;
        }
    }
    Ok(())
}

fn save(arguments: &Arguments, invoker: &Invoker, recent: &Mutex<Recent>) -> Result<String> {
    let recent = recent.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let name = jiff::Timestamp::now().strftime("top-%Y%m%dT%H%M%SZ").to_string();
    let settings = arguments.flags.settings()?;
    let written = made::write(settings.clone(), invoker, &name, |file| {
        let mut writer = Writer::new(file)?;
        recent.write(|event| writer.write(event))?;
        Ok(writer.flush()?)
    });
    log::set_max_level(log::LevelFilter::Off);
    written.map(|_| {
        format!("Saved the last seconds as {}_*", settings.text(Key::OutputFile).unwrap_or(&name))
    })
}

fn show(
    arguments: &Arguments,
    invoker: &Invoker,
    snapshots: &mpsc::Receiver<Snapshot>,
    recent: &Mutex<Recent>,
) -> Result<()> {
    // What the log would say is among the snapshots' notes.
    log::set_max_level(log::LevelFilter::Off);
    let mut screen = Screen::open()?;
    let mut latest = None;
    loop {
        match snapshots.try_recv() {
            Ok(snapshot) => latest = Some(snapshot),
            Err(mpsc::TryRecvError::Disconnected) => return Ok(()),
            Err(mpsc::TryRecvError::Empty) => match screen.turn(latest.as_ref())? {
                Some(Command::Quit) => return Ok(()),
                Some(Command::Save) if latest.is_some() => {
                    screen.message = screen
                        .aside(|| save(arguments, invoker, recent))?
                        .unwrap_or_else(|error| format!("{error:#}"));
                }
                _ => {}
            },
        }
    }
}

pub fn run(arguments: &Arguments, invoker: &Invoker) -> Result<ExitCode> {
    let has_screen = !arguments.once && !arguments.json;
    if has_screen && !io::stdout().is_terminal() {
        return Err(
            UsageError("top needs a terminal: in a script, use --once or --json".into()).into()
        );
    }
    let mut settings = arguments.flags.settings()?;
    if !settings.0.contains_key(&Key::Pid) {
        settings.turn_on(Key::AllProcesses);
    }
    if !settings.0.contains_key(&Key::Cpu) && Capabilities::detect().lack_for_cpu().is_none() {
        settings.turn_on(Key::Cpu);
    }
    let library_folders = request::folders_to_probe(invoker, &settings);
    let mut config = Config {
        reports_status: true,
        library_folders,
        ..CollectRequest::new(&settings, false, invoker)?.config
    };
    request::count_operators(&mut config, &settings, BETWEEN_OPERATOR_WINDOWS);
    request::children::consider(&mut config, Some(true));
    config.tracer =
        request::tracer::for_running(None, &config, Capabilities::detect().is_privileged)?;
    config.scope.check()?;
    if let Scope::Processes(pids) = &config.scope
        && !pids.iter().any(|pid| libraries::has_rocr(*pid))
    {
        log::warn!(
            "neither it nor a child of it has loaded ROCm yet: leave --pid out to see later children"
        );
    }

    let (sender, snapshots) = mpsc::channel();
    let (goes_on, quit) = oneshot::channel();
    let recent = Arc::default();
    let sink = ToTop {
        live: Live::default(),
        recent: has_screen.then(|| Arc::clone(&recent)),
        fresh: Vec::new(),
        snapshots: sender,
    };
    let collector = std::thread::spawn(move || runtime()?.block_on(collect(&config, sink, quit)));
    let shown = if has_screen {
        show(arguments, invoker, &snapshots, &recent)
    } else {
        print(arguments, &snapshots)
    };
    drop(goes_on);
    collector.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    shown.map(|()| ExitCode::SUCCESS)
}
