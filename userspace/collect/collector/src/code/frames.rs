//! Names the frames of a stack, and puts CPython's among the native ones.

use std::sync::Arc;

use rocprof_bpf_model::{Frame, Stack, StackId};
use rocprof_bpf_records::{in_process::HOOK_FILE_NAME, stacks::PythonFrame};
use rocprof_bpf_symbols::python::{self, CodeObject};

use super::spaces::{Module, Space};

pub struct RawPythonFrame {
    pub frame: PythonFrame,
    pub code: Option<Arc<CodeObject>>,
}

/// Innermost frames first.
pub struct RawStack {
    pub id: StackId,
    pub space: Option<Arc<Space>>,
    /// Return addresses.
    pub native: Vec<u64>,
    pub python: Vec<RawPythonFrame>,
    pub is_cut: bool,
}

fn python_frames(run: &[RawPythonFrame]) -> impl Iterator<Item = Frame> {
    run.iter().filter(|python| python.frame.code != 0).map(|python| match &python.code {
        // A sample can catch a frame that is half made.
        Some(code) if !code.name.is_empty() => Frame {
            function: code.name.clone(),
            file: code.file.clone(),
            line: code.line_at(python.frame.position),
        },
        _ => Frame { function: "(unknown)".into(), file: "Python".into(), line: None },
    })
}

/// `source` gives the frames at an address of a file's own.
pub fn name(stack: &RawStack, mut source: impl FnMut(&Space, &Module, u64) -> Vec<Frame>) -> Stack {
    let mut runs = stack.python.split_inclusive(|python| python.frame.ends_run != 0);
    let mut frames = Vec::new();
    let mut after_last_run = None;
    let mut unknown_python = stack.space.as_ref().and_then(|space| space.unknown_python.as_ref());
    for call in stack.native.iter().map(|address| address.wrapping_sub(1)) {
        let Some((space, module)) =
            stack.space.as_ref().and_then(|space| Some((space, space.module_at(call)?)))
        else {
            frames.push(Frame {
                function: format!("{call:#x}"),
                file: "unknown".into(),
                line: None,
            });
            continue;
        };
        let own = call.wrapping_sub(module.bias);
        let library = module.mapping.file_name();
        if library == HOOK_FILE_NAME {
            continue;
        }
        if let Some(version) = unknown_python.take_if(|_| python::may_be_interpreter(library)) {
            let function = format!("(the frames of CPython {version} cannot be read)");
            frames.push(Frame { function, ..Frame::default() });
        }
        let mut named = source(space, module, own);
        // The interpreter's own frames say nothing that the Python frames do not, but for its collector's.
        if !stack.python.is_empty() && python::may_be_interpreter(library) {
            let collector = named.iter().find(|frame| frame.collects_garbage());
            if let Some(frame) = collector.filter(|_| !frames.iter().any(Frame::collects_garbage)) {
                frames.push(Frame {
                    function: frame.function.clone(),
                    file: library.into(),
                    line: None,
                });
            }
            if named.last().is_some_and(|frame| frame.function.starts_with(python::LOOP_FUNCTION)) {
                frames.extend(runs.next().into_iter().flat_map(python_frames));
            }
            after_last_run = Some(frames.len());
            continue;
        }
        if named.is_empty() {
            named.push(Frame { function: format!("{library}+{own:#x}"), ..Frame::default() });
        }
        named
            .iter_mut()
            .filter(|frame| frame.file.is_empty())
            .for_each(|frame| frame.file = library.into());
        frames.append(&mut named);
    }
    // The native stack was cut, or the interpreter's loop could not be told by name.
    let rest = after_last_run.filter(|_| !stack.is_cut).unwrap_or(frames.len());
    frames.splice(rest..rest, runs.flat_map(python_frames));
    Stack { id: stack.id, frames, is_cut: stack.is_cut }
}
