//! Answers the hooks and shims of launched processes. Each waits for its answer.

use std::{io, sync::atomic::Ordering::Relaxed, time::Duration};

use bytemuck::Zeroable;
use rocprof_bpf_correlate::ShimKind;
use rocprof_bpf_model::GapReason;
use rocprof_bpf_records::{
    in_process::{PATIENCE_SECONDS, Request, purpose},
    ring::kind,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    sync::mpsc::UnboundedSender,
    time::timeout,
};

use super::{InProcess, client::Outlet, memory::CallMemory};
use crate::{Error, host::unsent, kernel::now, pipeline::Pipeline};

const PATIENCE: Duration = Duration::from_secs(PATIENCE_SECONDS);

pub struct Asked {
    pid: u32,
    request: Request,
    connection: UnixStream,
}

/// Meanwhile, so that a process which has stopped halfway holds up no other.
pub fn read_meanwhile(pid: u32, mut connection: UnixStream, inbox: UnboundedSender<Asked>) {
    tokio::spawn(timeout(PATIENCE, async move {
        let mut request = Request::zeroed();
        if connection.read_exact(bytemuck::bytes_of_mut(&mut request)).await.is_ok() {
            let _ = inbox.send(Asked { pid, request, connection });
        }
    }));
}

fn explain_failure(errno: i32) -> Option<String> {
    Some(match errno {
        // The collector has hung up, and has said why.
        libc::ECONNRESET => return None,
        libc::EFBIG => "its limit on the size of files is under 6 MiB: raise `ulimit -f`".into(),
        libc::ENOMEM => "it has no room for 6 MiB of addresses: raise `ulimit -v`".into(),
        libc::ESTALE => "a ROCm library is not the same in memory as on disk".into(),
        libc::ERANGE => "it has loaded more than 8192 ROCm functions".into(),
        _ => format!("its functions cannot be wrapped ({})", io::Error::from_raw_os_error(errno)),
    })
}

impl InProcess {
    fn wrappers_for(&mut self, pid: u32, request: &Request) -> io::Result<Vec<u8>> {
        let soname = request.soname.split(|byte| *byte == 0).next().unwrap_or_default();
        let wrappers =
            self.wrappers.for_library(pid, request.subject, soname, &mut self.functions)?;
        Ok([&(wrappers.len() as u64).to_le_bytes()[..], bytemuck::cast_slice(&wrappers)].concat())
    }

    fn share_memory(
        &mut self,
        pid: u32,
        descriptor: u64,
        pipeline: &mut Pipeline<'_>,
    ) -> io::Result<Vec<u8>> {
        let client = self.clients.get_mut(&pid).filter(|client| client.memory.is_none());
        let client = client.ok_or(io::ErrorKind::AlreadyExists)?;
        let memory = CallMemory::open(pid, descriptor)?;
        let switches = memory.switches();
        switches.stage.store(self.stage, Relaxed);
        switches.regions.store(pipeline.config.regions().0, Relaxed);
        switches.records_stacks.store(pipeline.config.records_stacks.into(), Relaxed);
        switches.records_operators.store(pipeline.config.wants_operators().into(), Relaxed);
        if let Some(earlier) = client.earlier_memory.take() {
            memory.resume_from(&earlier);
        }
        pipeline.expect_calls(pid, &mut &*client.memory.insert(memory));
        Ok(vec![1])
    }

    fn meet_shim(&mut self, pid: u32, pipeline: &mut Pipeline<'_>) {
        self.strays.judge(pid, &self.functions, pipeline);
        let is_new = self.clients.get(&pid).is_some_and(|client| client.listener.is_none());
        if !is_new || !self.wants_shims {
            return;
        }
        pipeline.correlator.source.preview(pid);
        pipeline.correlator.shim_mapped(pid, ShimKind::Current);
        let no_outbox = || io::Error::other("its shim could make no shared memory of 2 MiB");
        let outcome = unsent::mapping_in(pid)
            .ok_or_else(no_outbox)
            .and_then(|mapping| self.listen(pid, &mapping));
        if let Err(error) = outcome {
            pipeline.shortfall(pid, GapReason::NotListening { pid, reason: error.to_string() });
        } else if let Err(error) = self.give_order(pid) {
            pipeline.shortfall(pid, GapReason::InspectionFailed { reason: error.to_string() });
        }
    }

    pub(super) fn answer(
        &mut self,
        asked: Asked,
        pipeline: &mut Pipeline<'_>,
    ) -> Result<(), Error> {
        let Asked { pid, request, mut connection } = asked;
        self.end_ended(now(), pipeline)?;
        self.admit(pid, request.program);
        let Some(client) = self.clients.get_mut(&pid) else { return Ok(()) };
        if std::mem::replace(&mut client.program, request.program) != request.program {
            let mut outlet =
                Outlet { pipeline, functions: &self.functions.traced, numbers: &mut self.numbers };
            client.end_program(kind::EXEC, now(), &mut outlet)?;
        }
        if request.purpose != purpose::SHIM {
            self.strays.note_hooked(pid);
        }
        let answer = match request.purpose {
            purpose::LIBRARY => self.wrappers_for(pid, &request),
            purpose::MEMORY => self.share_memory(pid, request.subject, pipeline),
            purpose::SHIM => {
                self.meet_shim(pid, pipeline);
                return Ok(());
            }
            purpose::MAPPINGS => {
                client.with_walker(|walker| pipeline.look_at(pid, walker));
                return Ok(());
            }
            _ => match explain_failure(request.subject as i32) {
                Some(reason) => Err(io::Error::other(reason)),
                None => return Ok(()),
            },
        };
        match answer {
            Ok(bytes) => {
                drop(tokio::spawn(timeout(
                    PATIENCE,
                    async move { connection.write_all(&bytes).await },
                )))
            }
            Err(error) => {
                pipeline.shortfall(pid, GapReason::NotWrapped { pid, reason: error.to_string() })
            }
        }
        Ok(())
    }
}
