//! A process beside the application that only notes which signals it gets.
//!
//! A signal does not say whether it was sent to one process, or to a whole process group or job. If
//! the witness has it too, so has the application, and the launcher must not pass it on again.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Command, ExitCode, Stdio},
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, poll};

use super::signals::{Inbox, Received};

pub const COMMAND: &str = "__witness";
/// A scheduler that ends a job signals its processes one by one, within about this long.
pub const LONGEST_SWEEP: Duration = Duration::from_millis(100);
/// Only a witness that has been stopped takes this long to answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// A signal's number and its sender. Zeros end an answer.
type Testimony = [u32; 2];

pub struct Witness {
    process: Child,
    stream: UnixStream,
    heard: Vec<(Testimony, Instant)>,
}

impl Witness {
    /// Every signal is blocked already, and the witness inherits that. Its command has the
    /// application's words and not this program's name, so that `pkill` picks both or neither.
    pub fn start(words: &[OsString]) -> io::Result<Self> {
        let (stream, theirs) = UnixStream::pair()?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("signals-of").args([COMMAND, "--"]).args(words);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: the closure makes one system call. Rust would otherwise unblock every signal.
        unsafe {
            command.pre_exec(|| {
                super::signals::block_all();
                Ok(())
            })
        };
        Ok(Self { process: command.spawn()?, stream, heard: Vec::new() })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Takes one thing that it has to say. Says whether that was a signal.
    pub fn listen(&mut self) -> io::Result<bool> {
        let mut testimony = Testimony::default();
        self.stream.read_exact(bytemuck::bytes_of_mut(&mut testimony))?;
        self.heard.retain(|(_, time)| time.elapsed() < 2 * PATIENCE);
        self.heard.push((testimony, Instant::now()));
        Ok(testimony != Testimony::default())
    }

    /// The launcher got this signal at `time`, at least a sweep's length ago.
    pub fn has_got(&mut self, signal: Received, time: Instant) -> bool {
        if self.stream.write_all(&[0]).is_ok() {
            while let Ok(true) = self.listen() {}
        }
        let is_it = |(testimony, heard): &(Testimony, Instant)| {
            *testimony == [signal.number as u32, signal.sender] && *heard + LONGEST_SWEEP >= time
        };
        self.heard.iter().any(is_it)
    }
}

impl AsFd for Witness {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Tells of each signal as it comes. Asked with a byte, it says when it has told of all so far.
pub fn serve() -> io::Result<ExitCode> {
    super::close_inherited_descriptors();
    let mut launcher = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let inbox = Inbox::open()?;
    loop {
        let mut awaited =
            [PollFd::new(&launcher, PollFlags::IN), PollFd::new(&inbox, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut awaited, None))?;
        let is_asked = !awaited[0].revents().is_empty();
        while let Some(signal) = inbox.next() {
            launcher.write_all(bytemuck::bytes_of(&[signal.number as u32, signal.sender]))?;
        }
        if is_asked {
            if launcher.read(&mut [0])? == 0 {
                return Ok(ExitCode::SUCCESS);
            }
            launcher.write_all(bytemuck::bytes_of(&Testimony::default()))?;
        }
    }
}
