//! Lets Ctrl-C stop an export at a point where it can clean up.

use std::{
    mem::zeroed,
    ptr::{null, null_mut},
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

/// The signal that came, or zero.
static SIGNAL: AtomicI32 = AtomicI32::new(0);

#[derive(Debug, thiserror::Error)]
#[error("interrupted, and no file was written or replaced")]
pub struct Interrupted(i32);

impl Interrupted {
    /// As a shell gives it for a program that the signal ended.
    pub fn exit_status(&self) -> u8 {
        128 + self.0 as u8
    }
}

extern "C" fn note(signal: i32) {
    SIGNAL.store(signal, Relaxed);
}

/// Puts the earlier handlers and mask back when it is dropped.
pub struct Watch {
    earlier_actions: Vec<(i32, libc::sigaction)>,
    earlier_mask: libc::sigset_t,
}

impl Watch {
    /// A tracer survives SIGTERM and SIGHUP so as to write its files, and that stays so. They stop
    /// only an export that they would have killed.
    pub fn start() -> Self {
        SIGNAL.store(0, Relaxed);
        // SAFETY: all zeros is a valid action and a valid set, and `note` only stores a number.
        unsafe {
            let mut watch = Self { earlier_actions: Vec::new(), earlier_mask: zeroed() };
            for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
                let mut earlier: libc::sigaction = zeroed();
                libc::sigaction(signal, null(), &mut earlier);
                let is_handled = signal != libc::SIGINT && earlier.sa_sigaction != libc::SIG_DFL;
                if is_handled || earlier.sa_sigaction == libc::SIG_IGN {
                    continue;
                }
                // This discards one that is pending: it was meant for the application.
                libc::signal(signal, libc::SIG_IGN);
                libc::signal(signal, note as *const () as usize);
                watch.earlier_actions.push((signal, earlier));
            }
            let mut interrupt = zeroed();
            libc::sigaddset(&mut interrupt, libc::SIGINT);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &interrupt, &mut watch.earlier_mask);
            watch
        }
    }

    pub fn check(&self) -> Result<(), Interrupted> {
        match SIGNAL.load(Relaxed) {
            0 => Ok(()),
            signal => Err(Interrupted(signal)),
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // SAFETY: the mask and the actions are those that the system gave.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.earlier_mask, null_mut());
            for (signal, action) in &self.earlier_actions {
                libc::sigaction(*signal, action, null_mut());
            }
        }
    }
}
