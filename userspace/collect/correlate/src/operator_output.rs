//! What a trace wants of operators, and what is kept of them across its processes.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use rocprof_bpf_model::{
    AgentId, Event, Operator, OperatorId, OperatorWork, Phase, ProcessId, Stack, StackId, Status,
};
use rustc_hash::FxHashMap;

use crate::process::Called;

/// The phase of the latest kernels, and how many in a row had it.
#[derive(Default)]
struct Pass {
    phase: Phase,
    kernels: usize,
}

#[derive(Default)]
struct Live {
    work: FxHashMap<(ProcessId, AgentId), (OperatorWork, Pass)>,
    retired: Rc<RefCell<Vec<OperatorId>>>,
}

#[derive(Default)]
pub struct OperatorOutput {
    /// They are recorded now and then, and so appear only in statuses.
    pub is_only_counted: bool,
    live: Option<Live>,
    /// Some process has a PyTorch that is not known, so stacks are searched for operators.
    pub reads_stacks: bool,
    names: FxHashMap<StackId, Arc<str>>,
    awaiting_names: FxHashMap<StackId, OperatorId>,
}

impl OperatorOutput {
    pub fn expect_statuses(&mut self) {
        self.live = Some(Live::default());
    }

    pub fn is_live(&self) -> bool {
        self.live.is_some()
    }

    pub fn retired(&self) -> Option<Rc<RefCell<Vec<OperatorId>>>> {
        Some(self.live.as_ref()?.retired.clone())
    }

    /// A kernel has ended that was launched while its process's operators were recorded.
    pub fn count_kernel(
        &mut self,
        process: ProcessId,
        gpu: AgentId,
        nanoseconds: u64,
        operator: Option<&Called>,
    ) {
        let Some(live) = &mut self.live else { return };
        let (work, pass) = live.work.entry((process, gpu)).or_insert_with(|| {
            (OperatorWork { process, gpu, ..OperatorWork::default() }, Pass::default())
        });
        let phase = operator.map(|called| called.operator.phase).unwrap_or_default();
        *pass = Pass { phase, kernels: if phase == pass.phase { pass.kernels + 1 } else { 1 } };
        if matches!(phase, Phase::Backward | Phase::Optimizer) {
            work.longest_pass = work.longest_pass.max(pass.kernels);
        }
        work.kernel_ns = work.kernel_ns.saturating_add(nanoseconds);
        if operator.is_none() {
            work.unexplained_ns = work.unexplained_ns.saturating_add(nanoseconds);
        }
        for called in operator
            .into_iter()
            .flat_map(Called::outwards)
            .take_while(|called| !called.is_counted.replace(true))
        {
            *work.calls.entry(called.operator.id).or_default() += 1;
        }
    }

    pub fn add_to_status(&mut self, status: &mut Status) {
        if let Some(live) = &mut self.live {
            status.operator_work.extend(live.work.drain().map(|(_, (work, _))| work));
            status.retired_operators.append(&mut live.retired.borrow_mut());
        }
    }

    pub fn name_in(&self, stack: StackId) -> Option<Arc<str>> {
        self.names.get(&stack).cloned()
    }

    pub fn await_name(&mut self, stack: StackId, operator: OperatorId) {
        self.awaiting_names.insert(stack, operator);
    }

    /// A stack has been given its frames. Returns the better definition of any operator that waited for them.
    pub fn note_frames(&mut self, stack: &Stack) -> Option<Event> {
        let name = self.reads_stacks.then(|| stack.operator_name())??;
        self.names.insert(stack.id, name.as_str().into());
        let id = self.awaiting_names.remove(&stack.id)?;
        Some(Event::Operator(Operator { id, name, ..Operator::default() }))
    }
}
