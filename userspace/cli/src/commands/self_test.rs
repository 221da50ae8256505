//! `rocprof-bpf doctor --self-test`: traces a small HIP program, which is this one, and checks the trace.

use std::{
    ffi::{OsString, c_void},
    path::Path,
    process::ExitCode,
};

use anyhow::{Result, ensure};
use libloading::Library;
use rocprof_bpf_collector::kernel::Capabilities;
use rocprof_bpf_model::{Call, Definitions, Event, Origin, Timing};

use super::trace;
use crate::{flags::TraceFlags, invoker::Invoker, recordings};

pub const COMMAND: &str = "__exercise";
const ROUNDS: usize = 20;
const BYTES: usize = 8 << 20;
const HOST_TO_DEVICE: i32 = 1;
const DEVICE_TO_HOST: i32 = 2;
/// How far the GPU's clock may seem to be from the host's.
const SLACK_NS: u64 = 50_000;

/// HIP fills memory with a kernel of its own, so this needs no compiler.
pub fn exercise(hip: &Path) -> Result<ExitCode> {
    type Memory = *mut c_void;
    let check = |name: &str, status: i32| {
        ensure!(status == 0, "{name} failed with {status}: does `rocminfo` work for this user?");
        Ok(())
    };
    // SAFETY: these are HIP's signatures, and each buffer has `BYTES`.
    unsafe {
        // HIP does not survive being unloaded.
        let hip = Box::leak(Box::new(Library::new(hip)?));
        let allocate = hip.get::<unsafe extern "C" fn(*mut Memory, usize) -> i32>("hipMalloc")?;
        let pin =
            hip.get::<unsafe extern "C" fn(*mut Memory, usize, u32) -> i32>("hipHostMalloc")?;
        let copy =
            hip.get::<unsafe extern "C" fn(Memory, Memory, usize, i32) -> i32>("hipMemcpy")?;
        let fill = hip.get::<unsafe extern "C" fn(Memory, i32, usize) -> i32>("hipMemset")?;
        let wait = hip.get::<unsafe extern "C" fn() -> i32>("hipDeviceSynchronize")?;
        let mut device = Memory::default();
        let mut host = Memory::default();
        check("hipMalloc", allocate(&mut device, BYTES))?;
        check("hipHostMalloc", pin(&mut host, BYTES, 0))?;
        for round in 1..=ROUNDS as u8 {
            check("hipMemset", fill(device, 0, BYTES))?;
            check("hipDeviceSynchronize", wait())?;
            host.write_bytes(round, BYTES);
            check("hipMemcpy", copy(device, host, BYTES, HOST_TO_DEVICE))?;
            host.write_bytes(0, BYTES);
            check("hipMemcpy", copy(host, device, BYTES, DEVICE_TO_HOST))?;
            ensure!(
                std::slice::from_raw_parts(host.cast::<u8>(), BYTES).iter().all(|it| *it == round),
                "the bytes that came back from the GPU are not those that were sent"
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(Default)]
struct Seen {
    definitions: Definitions,
    calls: Vec<Call>,
    /// With whether each is a kernel.
    work: Vec<(Origin, Timing, bool)>,
    gaps: Vec<String>,
}

impl Seen {
    fn observe(&mut self, event: &Event) {
        self.definitions.observe(event);
        match event {
            Event::Call(call) => self.calls.push(call.clone()),
            Event::Dispatch(dispatch) => {
                self.work.push((dispatch.origin.clone(), dispatch.timing, true))
            }
            Event::Copy(copy) => self.work.push((copy.origin.clone(), copy.timing, false)),
            Event::Gap(gap) => self.gaps.push(gap.reason.to_string()),
            Event::Loss(_) => self.gaps.push("events were lost".into()),
            _ => {}
        }
    }

    fn calls_to(&self, name: &str) -> Vec<&Call> {
        self.calls
            .iter()
            .filter(|call| {
                self.definitions.functions.get(&call.function).is_some_and(|it| it.name == name)
            })
            .collect()
    }

    /// How many of `calls` caused work that ran between their start and the end of the same of `waits`.
    fn timed(&self, calls: &[&Call], waits: &[&Call], needs_kernel: bool) -> usize {
        let is_timed = |(call, wait): &(&&Call, &&Call)| {
            self.work.iter().any(|(origin, timing, is_kernel)| {
                let is_within = matches!(timing, Timing::Ran(it) if it.start >= call.span.start && it.end() <= wait.span.end().plus(SLACK_NS));
                origin.cause.is_some_and(|it| it.correlation == call.correlation) && is_within && *is_kernel >= needs_kernel
            })
        };
        calls.iter().zip(waits).filter(is_timed).count()
    }

    fn checks(&self) -> Vec<(bool, String)> {
        let [fills, waits, copies] =
            ["hipMemset", "hipDeviceSynchronize", "hipMemcpy"].map(|it| self.calls_to(it));
        let count =
            |found: usize, all: usize, what| (found == all, format!("{found} of {all} {what}"));
        let gpus =
            self.definitions.agents.values().filter(|it| it.is_gpu()).map(|gpu| &gpu.name[..]);
        let gpus: Vec<_> = gpus.collect();
        vec![
            (!gpus.is_empty(), format!("GPUs seen: {}", gpus.join(", "))),
            count(fills.len() + waits.len() + copies.len(), 4 * ROUNDS, "calls were recorded"),
            count(
                self.timed(&fills, &waits, true),
                ROUNDS,
                "kernels ran between their launch and its wait",
            ),
            count(self.timed(&copies, &copies, false), 2 * ROUNDS, "copies ran within their call"),
            (
                self.gaps.is_empty(),
                format!(
                    "gaps: {}",
                    if self.gaps.is_empty() { "none".into() } else { self.gaps.join("; ") }
                ),
            ),
        ]
    }
}

/// Says whether each check held. As any launch does, it gives up root for good.
pub fn run(hip: &Path, invoker: Invoker) -> Result<Vec<(bool, String)>> {
    let folder =
        Path::new("/tmp").join(format!("rocprof-bpf-self-test-{:016x}", fastrand::u64(..)));
    // Whoever can have uprobes will use them for running processes, so those are tested.
    let way = if Capabilities::detect().check().is_ok() { "uprobes" } else { "in-process" };
    let flags = TraceFlags::parse([
        "--calls",
        way,
        "--log-level",
        "error",
        "-f",
        "rpb",
        "-o",
        "test",
        "-d",
        &folder.to_string_lossy(),
    ])?;
    // Through a shell, so that a crash is reported here and does not end this program too.
    let mut application =
        ["sh", "-c", r#"timeout 50 "$@" || exit 1"#, "sh"].map(OsString::from).to_vec();
    application.extend([std::env::current_exe()?.into(), COMMAND.into(), hip.into()]);
    let has_worked =
        trace::run(&trace::Arguments { application, flags }, invoker)? == ExitCode::SUCCESS;
    let mut seen = Seen::default();
    let path = folder.join("test_results.rpb");
    let read =
        recordings::Input::whole(&path).and_then(|input| input.each(|event| seen.observe(event)));
    let _ = std::fs::remove_dir_all(folder);
    read?;
    let outcome = if has_worked { "got its own bytes back" } else { "failed" };
    Ok([
        vec![(has_worked, format!("a traced program on {} {outcome}", hip.display()))],
        seen.checks(),
    ]
    .concat())
}
