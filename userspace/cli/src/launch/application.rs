//! Finds the application, and starts it as it would have been started without this program.

use std::{
    ffi::OsString,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rocprof_bpf_model::{command_lines, names::printable};
use rustix::{
    fs::{Access, access, getxattr},
    process::{Pid, getgid, getuid},
};

use super::{apptainer::Container, orphans, relay::Relay, signals::Inbox, witness::Witness};
use crate::{
    inheritance::Inheritance,
    invoker::{Environment, Invoker},
    request::children::listed,
};

pub struct Application {
    program: PathBuf,
    words: Vec<OsString>,
}

impl Application {
    /// The error has the status and the words that a shell would give.
    pub fn find(words: &[OsString], invoker: &Invoker) -> Result<Self, (u8, String)> {
        let name = Path::new(&words[0]);
        let candidates: Vec<PathBuf> = match name.as_os_str().as_encoded_bytes().contains(&b'/') {
            true => vec![name.into()],
            false => std::env::split_paths(invoker.variable("PATH").unwrap_or("/usr/bin:/bin"))
                .map(|folder| Path::new(".").join(folder).join(name))
                .collect(),
        };
        match candidates
            .iter()
            .find(|path| path.is_file() && access(*path, Access::EXEC_OK).is_ok())
        {
            Some(program) => Ok(Self { program: program.clone(), words: words.to_vec() }),
            None if candidates.iter().any(|path| path.exists()) => {
                Err((126, format!("{}: not executable", name.display())))
            }
            None => Err((127, format!("{}: command not found", name.display()))),
        }
    }

    /// As a trace may show them.
    pub fn words(&self) -> Vec<String> {
        let words =
            Vec::from_iter(self.words.iter().map(|word| word.to_string_lossy().into_owned()));
        if command_lines::are_wanted_whole() { words } else { command_lines::masked(&words) }
    }

    pub fn container(&self) -> Option<Container> {
        Container::started_by(&self.words)
    }

    pub fn title(&self) -> String {
        printable(&self.words[0].to_string_lossy())
    }

    /// The loader preloads nothing into a program that changes its user or group, or gains powers.
    pub fn refuses_preloads(&self) -> bool {
        let Ok(about) = self.program.metadata() else { return false };
        let changes_user = about.mode() & libc::S_ISUID != 0 && about.uid() != getuid().as_raw();
        let changes_group = about.mode() & libc::S_ISGID != 0 && about.gid() != getgid().as_raw();
        let has_capabilities =
            getxattr(&self.program, "security.capability", &mut [0u8; 64]).is_ok();
        changes_user || changes_group || (has_capabilities && !getuid().is_root())
    }

    fn command(&self, environment: &Environment) -> Command {
        let mut command = Command::new(&self.program);
        command.arg0(&self.words[0]).args(&self.words[1..]).env_clear().envs(environment);
        let inheritance = Inheritance::take();
        // SAFETY: restoring only makes system calls.
        unsafe {
            command.pre_exec(move || {
                inheritance.restore();
                Ok(())
            })
        };
        command
    }

    fn cannot_run(&self) -> String {
        format!("cannot run {}", self.title())
    }

    /// This process becomes the application, unless that fails.
    pub fn take_over(&self, environment: &Environment) -> anyhow::Error {
        anyhow::Error::new(self.command(environment).exec()).context(self.cannot_run())
    }

    /// Returns once it has ended, and says whether it was asked to. It is yet to be waited for, so the
    /// collector can see how it did.
    fn run(&self, environment: &Environment, inbox: &Inbox) -> Result<(Child, bool)> {
        let child = self.command(environment).spawn().with_context(|| self.cannot_run())?;
        let witness = Witness::start(&self.words).ok();
        let was_asked_to_end = Relay::new(Pid::from_child(&child), inbox, witness).run()?;
        Ok((child, was_asked_to_end))
    }

    pub fn run_untraced(&self, environment: &Environment) -> Result<ExitStatus> {
        let (mut child, _) = self.run(environment, &Inbox::open()?)?;
        Ok(child.wait()?)
    }

    /// Returns once the rest of its job has ended too, or a trace of this `duration` is over.
    ///
    /// Every signal stays blocked: whatever ended the application is not to cost its trace.
    pub fn run_traced(
        &self,
        environment: &Environment,
        duration: Option<Duration>,
    ) -> Result<Child> {
        let end_of_trace = duration.and_then(|duration| Instant::now().checked_add(duration));
        let inbox = Inbox::open()?;
        let strangers = orphans::begin_adopting()?;
        let (mut child, was_asked_to_end) = self.run(environment, &inbox)?;
        let after_signal = was_asked_to_end.then(|| Instant::now() + orphans::LONGEST_AFTER_SIGNAL);
        let deadline = end_of_trace.into_iter().chain(after_signal).min();
        let left = orphans::follow(child.id(), &strangers, deadline, &inbox, || _ = child.wait())?;
        orphans::stop_adopting()?;
        if !left.is_empty() {
            log::warn!("the trace ends while part of the job still runs (pid {})", listed(&left));
        }
        Ok(child)
    }
}
