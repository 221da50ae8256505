//! Kernels as their launch calls describe them, for a process whose queues no shim watches.

use rocprof_bpf_model::{
    Call, Dispatch, Domain, Event, GapReason, Kernel, KernelId, Origin, Time, Timing, WhyUntimed,
};
use rocprof_bpf_records::shim;
use rocprof_bpf_symbols::actions::{Action, Launch, LaunchForm};
use rustc_hash::FxHashMap;

use super::{Wish, activities::Names, output::Output, process::ProcessTrace};
use crate::attach::functions::Traced;

const MAX_HANDLES: usize = 1 << 20;
const MAX_CAPTURED: usize = 1 << 16;
const STREAM_PER_THREAD: u64 = 2;
const INJECTION_RETRY_NS: u64 = 1_000_000_000;

/// A stream or an event, and the thread if it is that thread's own stream.
type Handle = (u64, u32);

#[derive(Default)]
pub struct Launches {
    pub kernels: FxHashMap<u64, KernelId>,
    /// What is part of a graph under capture, and the stream that began it. Nothing there runs.
    captured: FxHashMap<Handle, Handle>,
    pub undescribed: u64,
    /// Graph launches and copies that HIP has yet to report. HIP 6.4 never reports some graphs.
    pub unreported: u64,
    pub are_recorded: bool,
    next_injection: Time,
}

pub fn blank_dispatch(origin: Origin, timing: Timing) -> Dispatch {
    Dispatch {
        origin,
        timing,
        number: 0,
        kernel: None,
        agent: None,
        queue: 0,
        grid: [0; 3],
        workgroup: [0; 3],
        scratch_bytes: 0,
        lds_bytes: 0,
        copy: None,
    }
}

fn stream_of(tid: u32, call: &Call, function: &Traced) -> Option<Handle> {
    Some(match *call.arguments.get(usize::from(function.signature.stream_word?))? {
        0 if !function.definition.name.ends_with("_spt") => (0, 0),
        0 | STREAM_PER_THREAD => (STREAM_PER_THREAD, tid),
        stream => (stream, 0),
    })
}

impl ProcessTrace {
    /// The call succeeded, and no shim watches the queues.
    pub fn act(
        &mut self,
        tid: u32,
        call: &Call,
        function: &Traced,
        output: &mut Output,
    ) -> Option<()> {
        let action = function.signature.action?;
        if function.definition.domain != Domain::HipRuntime {
            return None;
        }
        self.ask_for_shim(call.span.end(), output);
        let stream = stream_of(tid, call, function);
        let captured = &mut self.launches_seen.captured;
        let capture = stream.and_then(|stream| captured.get(&stream).copied());
        let event = || Some((*call.arguments.get(function.signature.word_of(&["event"])?)?, 0));
        let has_room = captured.len() < MAX_CAPTURED;
        match (action, capture) {
            (Action::BeginCapture, _) if has_room => _ = captured.insert(stream?, stream?),
            (Action::EndCapture, Some(ended)) => captured.retain(|_, capture| *capture != ended),
            (Action::EndCapture, None) => self.shortfall(None, GapReason::CaptureUnderWay, output),
            (Action::RecordEvent, Some(capture)) if has_room => {
                _ = captured.insert(event()?, capture)
            }
            (Action::WaitForEvent, None) if has_room => {
                captured.insert(stream?, *captured.get(&event()?)?);
            }
            (Action::GetFunction, _) if output.domains.contains(Domain::Kernel) => {
                let name = self.threads.get_mut(&tid)?.markers.take_text()?;
                self.define_kernel(*call.arguments.first()?, name.to_string(), output)?;
            }
            (_, None) if action.submits() => self.submitted(tid, action, call, function, output)?,
            _ => {}
        }
        Some(())
    }

    fn ask_for_shim(&mut self, time: Time, output: &mut Output) {
        let has_shim = self.shim.kind.is_some() || self.shim.is_heard;
        if !has_shim && time >= self.launches_seen.next_injection {
            self.launches_seen.next_injection = time.plus(INJECTION_RETRY_NS);
            output.wishes.push(Wish::Shim { pid: self.pid() });
        }
    }

    fn define_kernel(
        &mut self,
        handle: u64,
        symbol: String,
        output: &mut Output,
    ) -> Option<Kernel> {
        if self.launches_seen.kernels.len() >= MAX_HANDLES {
            return None;
        }
        let (id, process) = (KernelId(output.next_id()), self.definition.id);
        let kernel = Kernel { id, process, symbol, ..Kernel::default() };
        self.launches_seen.kernels.insert(handle, id);
        output.push(Event::Kernel(kernel.clone()));
        Some(kernel)
    }

    fn kernel_of(&mut self, handle: u64, launch: Launch, output: &mut Output) -> Option<KernelId> {
        if let Some(known) = self.launches_seen.kernels.get(&handle) {
            return Some(*known);
        }
        let kernel = self.define_kernel(handle, format!("(kernel at {handle:#x})"), output)?;
        let (pid, id, is_compiled_in) =
            (self.pid(), kernel.id, launch.form == LaunchForm::Compiled);
        output.wishes.push(Wish::KernelName { pid, handle, is_compiled_in, kernel });
        Some(id)
    }

    fn submitted(
        &mut self,
        tid: u32,
        action: Action,
        call: &Call,
        function: &Traced,
        output: &mut Output,
    ) -> Option<()> {
        // The shim stood down during this call, and had recorded its kernel by then.
        if self.threads.get(&tid)?.last_dispatch >= call.span.start {
            return None;
        }
        let is_reported = self.shim.hears_from_hip();
        let own_time = call.span.start.0.saturating_add_signed(self.clock_offset);
        let from = shim::Origin { time: own_time, tid, is_certain: 1 };
        let domain = if action == Action::Copy { Domain::Copy } else { Domain::Kernel };
        let origin = self.origin(domain, from, call.span.end(), output)?;
        let why = match () {
            () if is_reported => WhyUntimed::NotReported,
            () if self.shim.has_stood_down => WhyUntimed::OtherTool,
            () => WhyUntimed::NoShim,
        };
        let mut dispatch = blank_dispatch(origin, Timing::Untimed(why));
        match action {
            Action::Launch(launch) => {
                let geometry = launch.geometry(&call.arguments)?;
                self.dispatches += 1;
                (dispatch.number, dispatch.grid) = (self.dispatches, geometry.grid);
                dispatch.workgroup = geometry.workgroup.map(|size| size as u16);
                dispatch.lds_bytes = geometry.dynamic_lds_bytes;
                dispatch.kernel = self.kernel_of(*call.arguments.first()?, launch, output);
                self.launches_seen.are_recorded = true;
            }
            _ if is_reported => {}
            Action::Copy => return None,
            _ => {
                self.launches_seen.undescribed += 1;
                return None;
            }
        }
        match is_reported {
            true => self.await_reports(dispatch, from, call, function, output),
            false => {
                self.submit(Event::Dispatch(dispatch), Names::NONE, None, from, output).map(drop)
            }
        }
    }
}
