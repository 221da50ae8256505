//! `rocprof-bpf top`

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    sync::{Arc, Mutex, PoisonError, mpsc},
};

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Command};
use rocprof_bpf_analysis::{
    Recent,
    live::{Live, Snapshot},
};
use rocprof_bpf_collector::{Collector, Config, Sink, kernel::Capabilities};
use rocprof_bpf_model::{Event, Status, recording::Writer};
use rocprof_bpf_views::top::{self, Screen, Wish};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use super::attach::runtime;
use crate::{
    invoker::Invoker,
    output::{made, stdout},
    request::{self, CollectRequest, UsageError, flags, settings::Settings},
};

pub fn command() -> Command {
    let once = Arg::new("once")
        .long("once")
        .action(ArgAction::SetTrue)
        .help("Print one second's numbers, and end");
    Command::new("top")
        .about("Show live what each GPU, container and process is doing")
        .args([once, stdout::json_flag().help("Print a line of JSON each second")])
        .args(flags::named(&[
            "pid",
            "container",
            "pod",
            "cgroup",
            "user",
            "comm",
            "slurm-job",
            "max-overhead",
            "rocm-root",
        ]))
        .args(
            flags::named(&["output-directory", "output-file", "output-format"])
                .map(|it| it.help_heading("Traces saved with the key w")),
        )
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
    let [interrupt, terminate, hang_up] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let (mut interrupt, mut terminate, mut hang_up) =
        (signal(interrupt)?, signal(terminate)?, signal(hang_up)?);
    let stop = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hang_up.recv() => {}
            _ = quit => {}
        }
    };
    Ok(Collector::start(config, sink)?.run(stop, None).await.map(drop)?)
}

fn print(matches: &ArgMatches, snapshots: &mpsc::Receiver<Snapshot>) -> Result<()> {
    // In the first second, shims are still waking.
    for snapshot in snapshots.iter().skip(1) {
        if matches.get_flag("once") {
            return Ok(stdout::answer(matches, &snapshot, top::text)?);
        }
        if writeln!(io::stdout(), "{}", stdout::json(&snapshot)?).is_err() {
            break;
        }
    }
    Ok(())
}

fn save(matches: &ArgMatches, invoker: &Invoker, recent: &Mutex<Recent>) -> Result<String> {
    let recent = recent.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let name = jiff::Timestamp::now().strftime("top-%Y%m%dT%H%M%SZ").to_string();
    let written = made::write(matches, invoker, &name, |file| {
        let mut writer = Writer::new(file)?;
        recent.write(|event| writer.write(event))?;
        Ok(writer.flush()?)
    });
    log::set_max_level(log::LevelFilter::Off);
    written.map(|_| {
        format!("Saved the last seconds as {}_*", matches.get_one("output-file").unwrap_or(&name))
    })
}

fn show(
    matches: &ArgMatches,
    invoker: &Invoker,
    snapshots: &mpsc::Receiver<Snapshot>,
    recent: &Mutex<Recent>,
) -> Result<()> {
    // What the log would say is among the snapshots' notes.
    log::set_max_level(log::LevelFilter::Off);
    let (mut screen, mut latest) = (Screen::open()?, None);
    loop {
        match snapshots.try_recv() {
            Ok(snapshot) => latest = Some(snapshot),
            Err(mpsc::TryRecvError::Disconnected) => return Ok(()),
            Err(mpsc::TryRecvError::Empty) => match screen.turn(latest.as_ref())? {
                Some(Wish::Quit) => return Ok(()),
                Some(Wish::Save) if latest.is_some() => {
                    screen.message = screen
                        .aside(|| save(matches, invoker, recent))?
                        .unwrap_or_else(|error| format!("{error:#}"));
                }
                _ => {}
            },
        }
    }
}

pub fn run(matches: &ArgMatches, invoker: &Invoker) -> Result<ExitCode> {
    let has_screen = !matches.get_flag("once") && !matches.get_flag("json");
    if has_screen && !io::stdout().is_terminal() {
        return Err(
            UsageError("top needs a terminal: in a script, use --once or --json".into()).into()
        );
    }
    let mut settings = Settings::from_command_line(matches)?;
    if !settings.0.contains_key("pid") {
        settings.turn_on("all-processes");
    }
    let library_folders = request::folders_to_probe(invoker, &settings);
    let config = Config {
        reports_status: true,
        library_folders,
        ..CollectRequest::new(&settings, false, invoker)?.config
    };
    Capabilities::detect().check()?;
    config.scope.check()?;

    let ((sender, snapshots), (goes_on, quit), recent) =
        (mpsc::channel(), oneshot::channel(), Arc::default());
    let sink = ToTop {
        live: Live::default(),
        recent: has_screen.then(|| Arc::clone(&recent)),
        fresh: Vec::new(),
        snapshots: sender,
    };
    let collector = std::thread::spawn(move || runtime()?.block_on(collect(&config, sink, quit)));
    let shown = if has_screen {
        show(matches, invoker, &snapshots, &recent)
    } else {
        print(matches, &snapshots)
    };
    drop(goes_on);
    collector.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    shown.map(|()| ExitCode::SUCCESS)
}
