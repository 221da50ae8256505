//! What this kernel lets the collector do, found by trying.

use std::{fs::File, io, os::fd::AsFd, sync::LazyLock};

use rustix::process::{Resource, Rlimit, setrlimit};

use super::{
    instructions, perf_uprobes, shadow_stacks,
    uprobes::{self, Attaching, Target},
};
use crate::{Error, Scope, x86_64::SYS_URETPROBE};

// Helpers, as `linux/bpf.h` numbers them.
const PROBE_READ_KERNEL: u32 = 113;
/// It came with the ring buffer, in Linux 5.8.
const KTIME_GET_BOOT_NS: u32 = 125;

#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    pub is_privileged: bool,
    /// What keeps any probe from working, and how to get it.
    pub lack: Option<&'static str>,
    /// It came in Linux 6.0, after all else that the usual probes need. Stacks need those.
    pub has_sleepable_uprobes: bool,
    pub has_uprobe_multi: bool,
    /// A link for one process covers all its threads.
    pub has_process_filter: bool,
    /// Linux 6.11 to 6.13 could catch returns with a system call that seccomp filters reject.
    pub return_probes_trip_seccomp: bool,
    pub return_probes_trip_shadow_stacks: bool,
}

fn find_lack(has_programs: bool, has_uprobe_multi: bool) -> Option<&'static str> {
    let lacks = |helper| {
        uprobes::load_quietly("helper", &instructions::calling(helper), false, Attaching::OneByOne)
            .is_err()
    };
    if !has_programs {
        Some("has no BPF for tracing: use one with CONFIG_BPF_EVENTS and CONFIG_DEBUG_INFO_BTF")
    } else if lacks(KTIME_GET_BOOT_NS) {
        Some("has no BPF ring buffer: use Linux 5.10 or later")
    } else if lacks(PROBE_READ_KERNEL) {
        Some("is in lockdown, which keeps BPF from reading it: boot with lockdown=integrity")
    } else if !has_uprobe_multi && !std::path::Path::new(perf_uprobes::KIND_FILE).exists() {
        Some("shows no uprobes in /sys: mount that, and use a kernel with CONFIG_UPROBE_EVENTS")
    } else {
        None
    }
}

impl Capabilities {
    pub fn detect() -> Self {
        static FOUND: LazyLock<Capabilities> = LazyLock::new(Capabilities::try_each);
        *FOUND
    }

    fn try_each() -> Self {
        // Before Linux 5.11, programs and maps count as locked memory.
        let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
        let program = uprobes::load_empty(Attaching::InBulk);
        if program.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            return Self::default();
        }
        let sleeper =
            uprobes::load_quietly("sleeper", &instructions::nothing(), true, Attaching::OneByOne);
        // A folder cannot be probed, and the error shows how far the kernel got.
        let error_for = |process| {
            let program = program.as_ref().ok()?;
            let folder = File::open("/").ok()?;
            let target =
                Target { file: folder.as_fd(), probes: &[(0, 0)], semaphore: None, process };
            uprobes::attach(program, target, false).err()?.raw_os_error()
        };
        let has_uprobe_multi = error_for(None) == Some(libc::EBADF);
        Self {
            is_privileged: program.is_ok() || rustix::process::geteuid().is_root(),
            lack: find_lack(program.is_ok(), has_uprobe_multi),
            has_sleepable_uprobes: sleeper.is_ok(),
            return_probes_trip_shadow_stacks: shadow_stacks::are_mishandled(),
            has_uprobe_multi,
            // The fix for the filter also began to reject negative ids.
            has_process_filter: error_for(Some(u32::MAX)) == Some(libc::EINVAL),
            return_probes_trip_seccomp: return_call_fails_with(libc::EPERM, true)
                && !return_call_fails_with(libc::ENOSYS, false),
        }
    }

    pub fn check(&self) -> Result<(), Error> {
        match self.lack {
            _ if !self.is_privileged => Err(Error::NotPrivileged),
            Some(lack) => Err(Error::KernelLacks(lack)),
            None => Ok(()),
        }
    }

    /// What keeps `--cpu` from using the scheduler's tracepoints, and how to get them.
    pub fn lack_for_cpu(&self) -> Option<String> {
        match self.lack {
            _ if !self.is_privileged => Some("that needs root, so run this with sudo".into()),
            Some(lack) => Some(format!("this kernel {lack}")),
            None if !self.has_sleepable_uprobes => Some("that needs Linux 6.0 or later".into()),
            None => None,
        }
    }

    pub fn attaching(&self, scope: &Scope) -> Attaching {
        match self.has_uprobe_multi && (self.has_process_filter || *scope == Scope::Host) {
            true => Attaching::InBulk,
            false if self.has_sleepable_uprobes => Attaching::OneByOne,
            false => Attaching::WithoutCookies,
        }
    }
}

/// Makes the `uretprobe` system call in a throwaway child, perhaps under a filter that rejects it.
/// A kernel that runs the call answers a caller like this one with SIGILL.
fn return_call_fails_with(errno: i32, filtered: bool) -> bool {
    extern "C" fn leave(_: i32) {
        // SAFETY: `_exit` may be called from a signal handler.
        unsafe { libc::_exit(1) }
    }
    let step = |code: u32, jt, jf, k| libc::sock_filter { code: code as u16, jt, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 0, 1, SYS_URETPROBE),
        step(libc::BPF_RET | libc::BPF_K, 0, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the child makes only system calls, on memory that was set up before the fork.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::signal(libc::SIGILL, leave as *const () as usize);
            if filtered {
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
                libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program);
            }
            let failed = libc::syscall(SYS_URETPROBE.into()) < 0;
            libc::_exit(i32::from(!failed || *libc::__errno_location() != errno));
        }
        let mut status = -1;
        child > 0 && libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bulk_link_that_would_cover_only_one_thread_is_not_used_for_a_process() {
        let linux_6_8 = Capabilities {
            is_privileged: true,
            has_uprobe_multi: true,
            has_sleepable_uprobes: true,
            ..Capabilities::default()
        };
        let scopes = [Scope::Host, Scope::Processes(vec![1]), Scope::LaunchedBy(1)];
        assert_eq!(
            scopes.map(|it| linux_6_8.attaching(&it)),
            [Attaching::InBulk, Attaching::OneByOne, Attaching::OneByOne]
        );
    }
}
