//! Starts the application, and passes signals on to it.

use std::{
    ffi::{OsStr, OsString},
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command},
    ptr::null_mut,
};

use anyhow::{Context, Result};
use rocprof_bpf_collector::Tracer;
use rocprof_bpf_model::names::printable;
use rocprof_bpf_records::in_process::{COLLECTOR_VARIABLE, HOOK_FILE_NAME, PROBER_VARIABLE};
use rustix::{
    fs::{Access, access, getxattr},
    process::{
        DumpableBehavior, Pid, WaitId, WaitIdOptions, getgid, getuid, set_dumpable_behavior, waitid,
    },
};

use crate::{
    embedded::{self, Libraries},
    flags::Key,
    invoker::{Environment, Invoker},
    request::Job,
};

const FORWARDED: [i32; 6] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2];

pub struct Application {
    program: PathBuf,
    words: Vec<OsString>,
}

pub fn environment(
    invoker: &Invoker,
    libraries: &Libraries,
    (tracer, socket_name): (Tracer, &str),
    Job { settings, collect, .. }: &Job,
) -> Environment {
    // Last among the preloads: a sanitizer's runtime insists on being first.
    let mut preload: Vec<&OsStr> = settings.list(Key::Preload).iter().map(OsStr::new).collect();
    // One hook serves a launch inside a launch.
    let inherited =
        invoker.variable("LD_PRELOAD").into_iter().flat_map(|list| list.split([' ', ':']));
    preload.extend(
        inherited
            .filter(|path| !path.is_empty() && !path.ends_with(HOOK_FILE_NAME))
            .map(OsStr::new),
    );
    preload.push(libraries.hook.as_os_str());
    let socket_variable = match tracer {
        Tracer::InProcess => COLLECTOR_VARIABLE,
        Tracer::Uprobes => PROBER_VARIABLE,
    };
    let for_hook =
        [("LD_PRELOAD", preload.join(OsStr::new(":"))), (socket_variable, socket_name.into())];
    let for_shim = embedded::shim_variables(&libraries.shim, invoker.variable("HSA_TOOLS_LIB"));
    let for_libraries = collect.cooperation.variables(&libraries.adapter);
    let mut environment = invoker.environment.clone();
    for (key, value) in for_hook.into_iter().chain(for_shim).chain(for_libraries) {
        log::info!("{key}={}", value.display());
        environment.insert(key.into(), value);
    }
    environment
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

    pub fn words(&self) -> Vec<String> {
        self.words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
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

    /// Returns once it has ended. It is yet to be waited for, so the collector can see how it did.
    pub fn run(&self, environment: &Environment) -> Result<Child> {
        let mut command = Command::new(&self.program);
        command.arg0(&self.words[0]).args(&self.words[1..]).env_clear().envs(environment);
        // SAFETY: the set is written before it is read, and the child only unblocks it.
        // The id that is signalled is a child's that has not been waited for.
        unsafe {
            let mut awaited = std::mem::zeroed();
            libc::sigemptyset(&mut awaited);
            FORWARDED
                .iter()
                .chain(&[libc::SIGCHLD])
                .for_each(|signal| _ = libc::sigaddset(&mut awaited, *signal));
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &awaited, null_mut());
            command.pre_exec(move || {
                libc::sigprocmask(libc::SIG_UNBLOCK, &awaited, null_mut());
                Ok(())
            });
            let child = command.spawn().with_context(|| format!("cannot run {}", self.title()))?;
            loop {
                let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
                if waitid(WaitId::Pid(Pid::from_child(&child)), options)?.is_some() {
                    // The signals stay blocked: whatever ended the application is not to cost its trace.
                    return Ok(child);
                }
                let mut info: libc::siginfo_t = std::mem::zeroed();
                let signal = libc::sigwaitinfo(&awaited, &mut info);
                // What a terminal sends has reached the application too.
                if FORWARDED.contains(&signal)
                    && info.si_code != libc::SI_KERNEL
                    && info.si_pid() != child.id() as i32
                {
                    libc::kill(child.id() as i32, signal);
                }
            }
        }
    }
}

/// Ends as the application did, so that whoever waits sees the same status.
pub fn die_of(signal: i32) {
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    // SAFETY: the set is written before it is read.
    unsafe {
        let mut only = std::mem::zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, null_mut());
        libc::raise(signal);
    }
}
