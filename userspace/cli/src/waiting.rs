//! What ends a trace.

use std::{
    future::pending,
    io::{self, Read},
    time::Duration,
};

use tokio::signal::unix::{Signal, SignalKind, signal};

pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// With no duration, it waits for ever.
pub async fn elapsed(duration: Option<Duration>) {
    match duration {
        Some(duration) => tokio::time::sleep(duration).await,
        None => pending().await,
    }
}

/// If the input ends or cannot be read, it waits for ever.
pub async fn enter() {
    // A job in the background is stopped when it reads its terminal. So the read fails instead.
    // SAFETY: ignoring is always a valid action.
    unsafe { libc::signal(libc::SIGTTIN, libc::SIG_IGN) };
    let (sender, pressed) = tokio::sync::oneshot::channel();
    // The runtime would wait at its end for a read of its own, which cannot be cancelled.
    std::thread::spawn(move || {
        let bytes = io::stdin().lock().bytes();
        if bytes.map_while(Result::ok).any(|byte| byte == b'\n') {
            let _ = sender.send(());
        }
    });
    if pressed.await.is_err() {
        pending().await
    }
}

/// From when this is made, none of these signals ends the process.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hang_up: Signal,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hang_up: signal(SignalKind::hangup())?,
        })
    }

    pub async fn next(&mut self) -> SignalKind {
        tokio::select! {
            _ = self.interrupt.recv() => SignalKind::interrupt(),
            _ = self.terminate.recv() => SignalKind::terminate(),
            _ = self.hang_up.recv() => SignalKind::hangup(),
        }
    }
}
