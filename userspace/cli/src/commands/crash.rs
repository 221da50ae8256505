//! `rocprof-bpf crash`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use rocprof_bpf_render::text;

use crate::{output::stdout::AnswerForm, recordings::Input};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// An .rpb file: a trace, or a dump of the agent's
    #[arg(value_name = "REC")]
    recording: PathBuf,
    /// Only these processes
    #[arg(long, short, value_delimiter = ',')]
    pid: Vec<u32>,
    #[command(flatten)]
    form: AnswerForm,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut crashes = Input::whole(&arguments.recording)?.crashes()?;
    crashes.crashes.retain(|crash| arguments.pid.is_empty() || arguments.pid.contains(&crash.pid));
    arguments.form.print(&crashes, text::crash)?;
    Ok(ExitCode::SUCCESS)
}
