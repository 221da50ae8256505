//! Which operator a kernel or a copy is credited to.

use std::rc::Rc;

use rocprof_bpf_model::{Call, Event, OperatorEnding, ProcessId, Span, Timing};

use crate::{
    output::Output,
    process::{
        operators::Called,
        replays::{Replay, Shape},
    },
};

/// What a piece of GPU work knows of its operator.
#[derive(Clone, Default)]
pub struct Credit {
    pub operator: Option<Rc<Called>>,
    /// Its process, if that's operators were being recorded.
    pub watched: Option<ProcessId>,
    /// It is one of the kernels with which HIP copies and fills.
    pub is_of_runtime: bool,
}

/// What a call has to give to the work that is submitted within it.
pub enum Creditor {
    /// It launches a graph whose capture was seen.
    Replay(Replay),
    /// It stands in for an operator, where the work has none.
    Itself { called: Rc<Called>, is_used: bool },
}

impl Credit {
    pub fn give_to(&self, event: &mut Event, output: &Output) {
        if let Some(origin) = event.origin_mut().filter(|_| !output.operators.is_only_counted) {
            origin.operator = self.operator.as_deref().map(Called::reference);
        }
    }

    /// The work is over, and has its names.
    pub fn count(&self, event: &Event, output: &mut Output) {
        if let Some(process) = self.watched
            && let Event::Dispatch(kernel) = event
            && let (Timing::Ran(span), Some(gpu), None) =
                (kernel.timing, kernel.agent, &kernel.copy)
        {
            output.operators.count_kernel(process, gpu, span.nanoseconds, self.operator.as_deref());
        }
    }

    fn shape_of(&self, event: &Event) -> Option<Shape> {
        Some(match event {
            Event::Copy(copy) => Shape::Copy { bytes: Some(copy.bytes) },
            Event::Dispatch(kernel) => match &kernel.copy {
                Some(copy) => Shape::Copy { bytes: Some(copy.bytes) },
                None if self.is_of_runtime => Shape::Fill,
                None => Shape::Kernel(Some([kernel.grid, kernel.workgroup.map(u32::from)])),
            },
            _ => return None,
        })
    }
}

impl Creditor {
    /// Work comes in the order in which it was submitted, and calls from the innermost out.
    pub fn credit(&mut self, event: &mut Event, credit: &mut Credit) {
        let Some(shape) = credit.shape_of(event) else { return };
        match self {
            Self::Replay(replay) => {
                let Some((operator, stack)) = replay.next(shape) else { return };
                credit.operator = operator.or(credit.operator.take());
                if let Some(origin) = event.origin_mut() {
                    origin.stack = stack.or(origin.stack);
                }
            }
            Self::Itself { called, is_used } if credit.operator.is_none() => {
                credit.operator = Some(called.clone());
                *is_used = true;
            }
            Self::Itself { .. } => {}
        }
    }

    /// No more work of this call will come.
    pub fn release(self, call: &Call, output: &mut Output) {
        match self {
            _ if output.operators.is_only_counted => {}
            Self::Replay(replay) => {
                let span = Span::at(call.span.start);
                output.events.extend(
                    replay
                        .calls()
                        .map(|called| called.event(call.thread, span, OperatorEnding::Replayed)),
                );
            }
            Self::Itself { called, is_used: true } => {
                output.push(called.event(call.thread, call.span, OperatorEnding::Returned))
            }
            Self::Itself { .. } => {}
        }
    }
}
