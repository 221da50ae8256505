//! A framework's operators, such as PyTorch's `aten::mm`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Correlation, Frame, MarkerKind, OperatorId, Span, Stack, ThreadId};

/// The name of an operator that is known only by a stack which names none.
pub const UNKNOWN_OPERATOR: &str = "(unknown operator)";

/// Autograd puts an operator of such a name around each node of the backward pass.
pub fn is_backward_node(name: &str) -> bool {
    name.starts_with("autograd::engine::evaluate_function")
}

/// An operator in a few words, for an event that refers to no definition.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OperatorName {
    pub name: Arc<str>,
    pub module: Option<Arc<str>>,
}

impl Stack {
    /// Of the innermost frame of PyTorch's dispatcher, such as `at::_ops::add_Tensor::call`.
    pub fn operator_name(&self) -> Option<String> {
        let mut functions = self.frames.iter().map(|frame| &frame.function);
        let (with_overload, _) =
            functions.find_map(|function| function.strip_prefix("at::_ops::")?.split_once("::"))?;
        // An overload's name follows an underscore. Most are capitalized, and an operator's never is.
        let capital = with_overload.find(char::is_uppercase).unwrap_or(with_overload.len());
        let name =
            with_overload[..capital].strip_suffix('_').filter(|_| capital < with_overload.len());
        let name = name.unwrap_or(with_overload);
        let overloads = ["_out", "_dim", "_int"];
        Some(format!(
            "aten::{}",
            overloads.iter().find_map(|overload| name.strip_suffix(overload)).unwrap_or(name)
        ))
    }
}

impl MarkerKind {
    /// Of a `record_function` scope. A step holds what the backward thread launches, too.
    pub fn of_scope(message: &str) -> Self {
        if message.starts_with("ProfilerStep#") { Self::Free } else { Self::Nested }
    }
}

/// A definition: all that the calls from one place in a model have in common.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Operator {
    pub id: OperatorId,
    pub name: String,
    /// `None` if shapes were not recorded.
    pub inputs: Option<Vec<Input>>,
    /// The operator that calls this one.
    pub parent: Option<OperatorId>,
    pub phase: Phase,
    /// The modules around it, outermost first, joined by dots. A backward operator has those of
    /// its forward operator, and its source too.
    pub module: Option<String>,
    /// The innermost frame that is not the framework's own.
    pub source: Option<Frame>,
    pub collective: Option<Collective>,
}

/// Types have PyTorch's names, such as `float`, `c10::BFloat16` and `Scalar`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Input {
    Tensor(Tensor),
    /// The sizes of each tensor of a list.
    Tensors(Vec<Vec<u64>>),
    /// Any other argument, as Python prints it. The text is empty where it is not known.
    Value {
        kind: String,
        text: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tensor {
    pub element: String,
    pub sizes: Vec<u64>,
    /// Empty if they were not recorded.
    pub strides: Vec<i64>,
}

impl Input {
    pub fn tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    pub fn type_name(&self) -> &str {
        match self {
            Self::Tensor(tensor) => &tensor.element,
            Self::Tensors(_) => "TensorList",
            Self::Value { kind, .. } => kind,
        }
    }
}

impl Operator {
    /// A JSON array with the sizes of each input, as PyTorch's profiler writes it.
    pub fn shapes(&self) -> Option<String> {
        let sizes = self.inputs.as_ref()?.iter().map(|input| match input {
            Input::Tensor(tensor) => format!("{:?}", tensor.sizes),
            Input::Tensors(sizes) => format!("{sizes:?}"),
            Input::Value { .. } => "[]".into(),
        });
        Some(format!("[{}]", Vec::from_iter(sizes).join(", ")))
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// All that is none of the others, so also all of inference.
    #[default]
    Forward,
    Backward,
    /// Forward work that is done again during the backward pass, as checkpointing does.
    Recomputation,
    Optimizer,
}

impl Phase {
    pub const ALL: [Self; 4] =
        [Self::Forward, Self::Backward, Self::Recomputation, Self::Optimizer];

    /// Of what is called within a scope that begins in this phase.
    pub fn within_scope(self, message: &str) -> Self {
        if message.starts_with("Optimizer.") { Self::Optimizer } else { self }
    }

    /// Of a call within one of this phase. It `is_forward_again` if it is in a module that the outer
    /// call was not in, or if autograd follows it as it did the same call in a forward pass. Autograd
    /// also follows calls while it takes a second derivative, but not the same ones.
    pub fn of_inner_call(self, is_forward_again: impl FnOnce() -> bool) -> Self {
        if self == Self::Backward && is_forward_again() { Self::Recomputation } else { self }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::Backward => "backward",
            Self::Recomputation => "recomputation",
            Self::Optimizer => "optimizer",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Collective {
    /// Such as `allreduce`.
    pub name: String,
    /// The name of its process group.
    pub group: Option<String>,
    pub ranks: Option<u32>,
    /// Of its input or its output, whichever is larger.
    pub bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OperatorCall {
    pub thread: ThreadId,
    pub operator: OperatorId,
    pub correlation: Correlation,
    pub span: Span,
    pub ending: OperatorEnding,
    /// The call of an operator around this one.
    pub parent: Option<Correlation>,
    /// Of a backward operator: the call whose gradient it computes.
    pub forward: Option<Correlation>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OperatorEnding {
    #[default]
    Returned,
    Unfinished,
    /// It was called when a graph was captured. Its span is the instant of one launch of that graph.
    Replayed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperatorRef {
    pub operator: OperatorId,
    pub correlation: Correlation,
}
