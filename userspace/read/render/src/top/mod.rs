//! The live screen.
//!
//! - `keys`: what the user has chosen, and how keys change it. `draw`: how that looks.

mod draw;
mod keys;

use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

pub use keys::Command;
use keys::{Choices, View};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
};
use rocprof_bpf_analysis::live::{Row, Snapshot};
use rocprof_bpf_model::Gauge;

use crate::{
    text::table,
    words::{busy::flops_per_second, bytes, duration, percent, rate, shortened},
};

const HEADINGS: [&str; 5] = ["BUSY", "LAUNCH/s", "COPY/s", "MEMORY", "BLOCKED"];

fn cells(row: &Row) -> [String; 5] {
    let known = [
        row.busy.map(percent),
        Some(rate(row.launches_per_second)),
        row.copy_bytes_per_second.map(bytes),
        row.memory_bytes.map(|held| bytes(held as f64)),
        (!row.lacks_waits).then(|| percent(row.blocked)),
    ];
    known.map(|cell| cell.unwrap_or("-".into()))
}

const IDLE_HEADING: &str = "IDLE BECAUSE";

fn idle_reason(row: &Row, with_function: bool) -> String {
    let Some(reason) = &row.idle_reason else { return "-".into() };
    match reason.function.as_ref().filter(|_| with_function) {
        Some(function) => format!("{}: {}", reason.cause.words(), shortened(function, 40)),
        None => reason.cause.words().into(),
    }
}

fn model_cells(row: &Row) -> [Option<String>; 3] {
    [
        row.step_ns.map(duration),
        row.model_flops_per_second.map(flops_per_second),
        row.model_flops_utilization.map(percent),
    ]
}

/// For the row that is selected.
fn model_line(row: &Row) -> Option<String> {
    let [step, flops, utilization] = model_cells(row);
    let parts = [
        step.map(|step| format!("A step takes {step}.")),
        flops.map(|flops| format!("Its model does about {flops}.")),
        utilization.map(|share| format!("MFU {share}.")),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty()).then(|| format!("  {}", parts.join(" ")))
}

fn model_table(snapshot: &Snapshot) -> Option<String> {
    let known = snapshot.processes.iter().filter(|row| model_line(row).is_some());
    let cells = |row: &Row| {
        let [step, flops, utilization] = model_cells(row).map(|cell| cell.unwrap_or("-".into()));
        [View::Processes.name_of(row), step, flops, utilization]
    };
    let rows = Vec::from_iter(known.map(cells));
    let headings = [View::Processes.heading(), "STEP", "MODEL, ESTIMATED", "MFU"];
    (!rows.is_empty()).then(|| table(headings, rows) + "\n")
}

const STATE_HEADINGS: [&str; 6] =
    ["MEMORY OF ALL", "SHADER CLOCK", "MEMORY CLOCK", "POWER", "TEMPERATURE", "ECC FIXED/NOT"];

fn state_cells(row: &Row) -> [String; 6] {
    let value = |gauge: Gauge| row.state.get(gauge.name()).copied();
    let clock = |gauge| value(gauge).map(|hertz| format!("{:.0} MHz", hertz / 1e6));
    let memory = value(Gauge::MemoryUsed).zip(value(Gauge::MemoryTotal));
    let errors = value(Gauge::CorrectedErrors).zip(value(Gauge::UncorrectedErrors));
    let known = [
        memory.map(|(used, total)| format!("{} of {}", bytes(used), bytes(total))),
        clock(Gauge::ShaderClock),
        clock(Gauge::MemoryClock),
        value(Gauge::Power).map(|watts| format!("{watts:.0} W")),
        value(Gauge::Temperature).map(|degrees| format!("{degrees:.0} °C")),
        errors.map(|(corrected, uncorrected)| format!("{corrected}/{uncorrected}")),
    ];
    known.map(|cell| cell.unwrap_or("-".into()))
}

/// For the GPU that is selected.
fn state_line(row: &Row) -> String {
    let [memory, shader_clock, memory_clock, power, temperature, errors] = state_cells(row);
    format!(
        "  {memory}, {shader_clock}, memory {memory_clock}, {power}, {temperature}, ECC {errors}"
    )
}

fn state_table(snapshot: &Snapshot) -> Option<String> {
    let known = snapshot.gpus.iter().filter(|row| !row.state.is_empty());
    let cells = |row: &Row| {
        let [memory, shader_clock, memory_clock, power, temperature, errors] = state_cells(row);
        [row.name.clone(), memory, shader_clock, memory_clock, power, temperature, errors]
    };
    let rows: Vec<_> = known.map(cells).collect();
    let [memory, shader_clock, memory_clock, power, temperature, errors] = STATE_HEADINGS;
    let headings = ["GPU", memory, shader_clock, memory_clock, power, temperature, errors];
    (!rows.is_empty()).then(|| table(headings, rows) + "\n")
}

/// All three views, for `--once`.
pub fn text(snapshot: &Snapshot) -> String {
    let mut text = String::new();
    for view in View::ALL {
        let rows = Choices::of(view).rows(snapshot).into_iter().map(|row| {
            let [busy, launches, copies, memory, blocked] = cells(row);
            let kernel = row.kernels.first().map_or("-".into(), |kernel| kernel.name.short.clone());
            [view.name_of(row), busy, launches, copies, memory, blocked, kernel]
        });
        let [busy, launches, copies, memory, blocked] = HEADINGS;
        text +=
            &(table([view.heading(), busy, launches, copies, memory, blocked, "TOP KERNEL"], rows)
                + "\n");
    }
    text.extend(model_table(snapshot));
    text.extend(state_table(snapshot));
    let of_processes = snapshot
        .processes
        .iter()
        .flat_map(|row| row.notes.iter().map(|note| format!("pid {}: {note}", row.pids[0])));
    let idling = snapshot.processes.iter().filter(|row| row.idle_reason.is_some());
    let idling: Vec<_> =
        idling.map(|row| [View::Processes.name_of(row), idle_reason(row, true)]).collect();
    if !idling.is_empty() {
        text += &(table([View::Processes.heading(), IDLE_HEADING], idling) + "\n");
    }
    text.extend(
        snapshot
            .notes
            .iter()
            .cloned()
            .chain(of_processes)
            .map(|note| format!("! {}\n", shortened(&note, 300))),
    );
    text
}

/// Holds the terminal until it is dropped.
pub struct Screen {
    terminal: DefaultTerminal,
    events: mpsc::Receiver<Event>,
    choices: Choices,
    /// Shown until the next key.
    pub message: String,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let terminal = ratatui::try_init()?;
        let (sender, events) = mpsc::channel();
        // In a thread, because reading never returns once the terminal has gone.
        std::thread::spawn(
            move || while event::read().is_ok_and(|input| sender.send(input).is_ok()) {},
        );
        Ok(Self { terminal, events, choices: Choices::of(View::Processes), message: String::new() })
    }

    /// Gives the terminal back meanwhile.
    pub fn aside<T>(&mut self, work: impl FnOnce() -> T) -> io::Result<T> {
        ratatui::try_restore()?;
        let result = work();
        self.terminal = ratatui::try_init()?;
        Ok(result)
    }

    /// Draws, and waits a little for a key.
    pub fn turn(&mut self, snapshot: Option<&Snapshot>) -> io::Result<Option<Command>> {
        self.terminal.draw(|frame| draw::screen(frame, &self.choices, snapshot, &self.message))?;
        match self.events.recv_timeout(Duration::from_millis(200)) {
            Err(RecvTimeoutError::Disconnected) => Ok(Some(Command::Quit)),
            Ok(Event::Key(key)) => {
                self.message.clear();
                Ok(self.choices.press(key, snapshot.unwrap_or(&Snapshot::default())))
            }
            _ => Ok(None),
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
    }
}
