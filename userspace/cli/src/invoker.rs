//! The user who asked, and their own environment, even through sudo.

use std::{
    collections::BTreeMap,
    ffi::{CString, OsStr, OsString},
    io,
    os::unix::ffi::OsStrExt,
};

use rocprof_bpf_collector::host::process;
use rustix::process::{geteuid, getppid};

/// sudo sets these for root. Any other variable that it passes on, the user meant to pass.
const SET_BY_SUDO: [&str; 7] = ["HOME", "LOGNAME", "MAIL", "PATH", "SHELL", "TERM", "USER"];

pub type Environment = BTreeMap<OsString, OsString>;

pub struct Invoker {
    /// Their user and group, if they became root through sudo.
    pub through_sudo: Option<(u32, u32)>,
    pub environment: Environment,
}

/// What sudo itself was started with. It removes `LD_LIBRARY_PATH` and most else for its command.
fn environment_of_sudo() -> Option<Environment> {
    let is_sudo =
        |pid: &u32| matches!(process::read(*pid, "comm", 64).trim_end(), "sudo" | "sudo-rs");
    let sudo = process::lineage(getppid()?.as_raw_pid() as u32).take_while(is_sudo).last()?;
    let variables = std::fs::read(format!("/proc/{sudo}/environ")).ok()?;
    let pairs = variables.split(|byte| *byte == 0).filter_map(|variable| {
        let (key, value) = variable.split_at(variable.iter().position(|byte| *byte == b'=')?);
        Some((OsStr::from_bytes(key).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
    });
    Some(pairs.collect())
}

impl Invoker {
    pub fn find() -> Self {
        let own: Environment = std::env::vars_os().collect();
        let id = |key| std::env::var(key).ok()?.parse().ok();
        let sudo_user = id("SUDO_UID").zip(id("SUDO_GID")).filter(|_| geteuid().is_root());
        let environment = match sudo_user.and_then(|_| environment_of_sudo()) {
            None => own,
            Some(mut original) => {
                let is_sudos = |key: &OsStr| {
                    key.as_bytes().starts_with(b"SUDO_")
                        || SET_BY_SUDO.iter().any(|name| key == *name)
                };
                original.extend(own.into_iter().filter(|(key, _)| !is_sudos(key)));
                original
            }
        };
        Self { through_sudo: sudo_user.filter(|(uid, _)| *uid != 0), environment }
    }

    /// `None` if it is unset or empty.
    pub fn variable(&self, key: &str) -> Option<&str> {
        self.environment.get(OsStr::new(key))?.to_str().filter(|value| !value.is_empty())
    }

    /// Gives up root for good.
    pub fn become_user(&mut self) -> io::Result<()> {
        let Some((uid, gid)) = self.through_sudo.take() else { return Ok(()) };
        let name = CString::new(std::env::var("SUDO_USER").unwrap_or_default())?;
        // The groups matter: `render` and `video` are what let a user open the GPU.
        // SAFETY: `name` is a C string, and the rest are plain numbers.
        let failed = unsafe {
            libc::initgroups(name.as_ptr(), gid) != 0
                || libc::setresgid(gid, gid, gid) != 0
                || libc::setresuid(uid, uid, uid) != 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}
