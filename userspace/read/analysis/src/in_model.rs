//! Where in a model something happened.

use std::collections::BTreeMap;

use rocprof_bpf_model::{Correlation, Operator, OperatorEnding, OperatorName, ThreadId, Time};
use rocprof_bpf_view::{Activity, Detail};
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct InModel {
    pub operator: Option<String>,
    pub module: Option<String>,
}

impl InModel {
    pub fn of(operator: Option<&Operator>) -> Self {
        Self {
            operator: operator.map(|operator| operator.name.clone()),
            module: operator.and_then(|operator| operator.module.clone()),
        }
    }

    pub fn named(name: Option<&OperatorName>) -> Self {
        Self {
            operator: name.map(|name| name.name.to_string()),
            module: name.and_then(|name| name.module.as_deref()).map(String::from),
        }
    }

    pub fn is_known(&self) -> bool {
        *self != Self::default()
    }
}

/// The operators that were still open when their threads were last seen.
#[derive(Default)]
pub struct OpenOperators(BTreeMap<ThreadId, (Time, Correlation, InModel)>);

impl OpenOperators {
    pub fn observe(&mut self, activity: &Activity<'_>) {
        let Detail::Operator(call, operator) = activity.detail else { return };
        let known = self.0.get(&call.thread);
        match call.ending {
            // Of those that were open at one time, the innermost has the highest number.
            OperatorEnding::Unfinished
                if known.is_none_or(|(_, number, _)| *number < call.correlation) =>
            {
                self.0.insert(
                    call.thread,
                    (call.span.end(), call.correlation, InModel::of(Some(operator))),
                );
            }
            // The thread has gone on, so that one's end was only lost.
            OperatorEnding::Returned
                if known.is_some_and(|(last_seen, ..)| *last_seen < call.span.start) =>
            {
                self.0.remove(&call.thread);
            }
            OperatorEnding::Unfinished | OperatorEnding::Returned | OperatorEnding::Replayed => {}
        }
    }

    pub fn innermost(&self, thread: ThreadId) -> InModel {
        self.0.get(&thread).map(|(.., model)| model.clone()).unwrap_or_default()
    }
}
