//! The collector as a process of its own, and both ends of the conversation with it.
//!
//! For each job it is sent an order with four descriptors, answers once the trace has begun, and
//! answers again when it is over. It leaves when the conversation ends, however that happens.

use std::{
    fs::File,
    io::{BufRead, BufReader, IoSlice, IoSliceMut, PipeWriter, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    process::{Command, ExitCode, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rocprof_bpf_collector::{Collector, Config, Error, Launcher, kernel::Capabilities};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg, sockopt::socket_peercred,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{output::sink::Recorder, request::CollectRequest, waiting};

pub const COMMAND: &str = "__collect";

#[derive(Serialize, Deserialize)]
struct Order {
    config: Config,
    duration: Option<Duration>,
    log_level: String,
    /// Of the process that launches the application.
    pid: u32,
    uid: u32,
}

type Answer = Result<(), String>;

fn send(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

/// A byte at a time, so that nothing past the line is taken from the stream.
fn receive<T: DeserializeOwned>(stream: &UnixStream) -> Result<T> {
    let mut line = String::new();
    ensure!(
        BufReader::with_capacity(1, stream).read_line(&mut line)? > 0,
        "the collector was killed"
    );
    Ok(serde_json::from_str(&line)?)
}

fn listen() -> Result<(UnixListener, String)> {
    let name = format!("rocprof-bpf-{}-{:016x}", std::process::id(), fastrand::u64(..));
    Ok((UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?, name))
}

pub struct Helper {
    stream: UnixStream,
    pub may_probe: bool,
}

/// A trace under way.
pub struct Session<'a> {
    helper: &'a Helper,
    /// The abstract socket on which launched processes announce themselves.
    pub hook_name: String,
    /// Closing it ends the trace.
    running: PipeWriter,
}

impl Helper {
    /// `needs_probes` says what for, if it does. Then it is started through sudo, unless this
    /// process may load probes itself.
    pub fn start(needs_probes: Option<&str>) -> Result<Self> {
        let (listener, name) = listen()?;
        let program = std::env::current_exe()?;
        let own_uid = rustix::process::geteuid();
        let needs_sudo =
            needs_probes.is_some() && !own_uid.is_root() && !Capabilities::detect().is_privileged;
        let mut command = Command::new(if needs_sudo { "sudo".into() } else { program.clone() });
        if needs_sudo {
            command
                .args([
                    "-p",
                    "rocprof-bpf needs root to attach its probes. Password for %p: ",
                    "--",
                ])
                .arg(program);
        }
        let output =
            command.args([COMMAND, &name]).stdin(Stdio::null()).stdout(Stdio::null()).output();
        let complaint = match output {
            Ok(output) if output.status.success() => None,
            Ok(output) => Some(
                String::from_utf8_lossy(&output.stderr)
                    .lines()
                    .last()
                    .unwrap_or("no reason given")
                    .into(),
            ),
            Err(_) if needs_sudo => Some("sudo is not installed".into()),
            Err(error) => Some(error.to_string()),
        };
        match (complaint, needs_probes.filter(|_| needs_sudo)) {
            (Some(complaint), Some(what)) => {
                bail!("{what} needs root ({complaint}): run this as root")
            }
            (Some(complaint), None) => bail!("the collector could not be started: {complaint}"),
            (None, _) => {}
        }
        let may_probe = needs_probes.is_some() || own_uid.is_root();
        listener.set_nonblocking(true)?;
        // Any user can connect to an abstract socket.
        let is_ours = |stream: &UnixStream| {
            socket_peercred(stream).is_ok_and(|peer| peer.uid.is_root() || peer.uid == own_uid)
        };
        listener
            .incoming()
            .map_while(Result::ok)
            .find(is_ours)
            .map(|stream| Self { stream, may_probe })
            .context("the collector did not start")
    }

    fn answer(&self) -> Result<()> {
        receive::<Answer>(&self.stream)?.map_err(anyhow::Error::msg)
    }

    /// Returns once the trace has begun.
    pub fn begin(&self, request: &CollectRequest, recording: &File) -> Result<Session<'_>> {
        let (hook, hook_name) = listen()?;
        let (stopped, running) = std::io::pipe()?;
        let stderr = std::io::stderr();
        let descriptors = [recording.as_fd(), hook.as_fd(), stopped.as_fd(), stderr.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(&self.stream, &[IoSlice::new(b" ")], &mut control, SendFlags::NOSIGNAL)?;
        let config = request.config.clone();
        let log_level = log::max_level().to_string();
        let uid = rustix::process::geteuid().as_raw();
        send(
            &self.stream,
            &Order { config, duration: request.duration, log_level, pid: std::process::id(), uid },
        )?;
        self.answer()?;
        Ok(Session { helper: self, hook_name, running })
    }
}

impl Session<'_> {
    /// Returns once the recording is complete.
    pub fn end(self) -> Result<()> {
        drop(self.running);
        self.helper.answer()
    }
}

/// Empty when the conversation is over.
fn receive_descriptors(stream: &UnixStream) -> Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    Ok(match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    })
}

async fn collect(
    stream: &UnixStream,
    [recording, hook, stopped, stderr]: [OwnedFd; 4],
) -> Result<()> {
    let order: Order = receive(stream)?;
    rustix::stdio::dup2_stderr(stderr)?;
    log::set_max_level(order.log_level.parse().unwrap_or(log::LevelFilter::Warn));
    let recorder = Recorder::new(recording.into(), false).map_err(Error::Output)?;
    let collector = Collector::start(&order.config, recorder)?;
    let launcher = Launcher::new(hook.into(), order.pid, order.uid)?;
    let stopped = tokio::net::unix::pipe::Receiver::from_owned_fd(stopped)?;
    send(stream, &Answer::Ok(()))?;
    let stop = async {
        tokio::select! {
            _ = stopped.readable() => {}
            () = waiting::elapsed(order.duration) => {}
        }
    };
    collector.run(stop, Some(launcher)).await?;
    Ok(())
}

/// Leaves sudo and the terminal behind, so that the application has the terminal to itself.
fn detach() -> Result<()> {
    // SAFETY: this process has one thread.
    if unsafe { libc::daemon(0, 0) } != 0 {
        bail!(std::io::Error::last_os_error());
    }
    // A job's scheduler signals every process in it. This one leaves when its user's process does.
    super::signals::block_all();
    Ok(())
}

pub fn serve(socket_name: &str) -> Result<ExitCode> {
    super::close_inherited_descriptors();
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket_name)?)?;
    detach()?;
    while let Ok(descriptors) = receive_descriptors(&stream)?.try_into() {
        let outcome = waiting::runtime()?.block_on(collect(&stream, descriptors));
        send(&stream, &outcome.map_err(|error| format!("{error:#}")))?;
    }
    Ok(ExitCode::SUCCESS)
}
