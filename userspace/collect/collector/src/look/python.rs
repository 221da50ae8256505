//! A stopped thread's CPython frames.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rocprof_bpf_records::{
    cpython::{self, Reader},
    stacks::{Code, Space},
};
use rocprof_bpf_symbols::python::{self, CodeObject};

use super::Subject;
use crate::code::RawPythonFrame;

const MAX_THREADS: usize = 4096;

impl Reader for Subject {
    fn read<T: Pod>(&self, address: u64) -> Option<T> {
        Subject::read(self, address)
    }

    fn copy<const N: usize>(&self, to: &mut [u8; N], address: u64, bytes: u64) -> u32 {
        let bytes = self.bytes(address, bytes.min(N as u64)).unwrap_or_default();
        to[..bytes.len()].copy_from_slice(&bytes);
        bytes.len() as u32
    }
}

impl Subject {
    /// Where CPython keeps the address of its main interpreter, and how it is laid out.
    pub(super) fn interpreter(&self) -> Option<Space> {
        let candidates = self
            .space
            .modules
            .iter()
            .filter(|module| python::may_be_interpreter(module.mapping.file_name()));
        let (found, bias) = candidates
            .take(4)
            .find_map(|module| Some((python::recognize(&module.elf)?.ok()?, module.bias)))?;
        let interpreter = found.main.wrapping_add(bias);
        Some(Space { interpreter, python: found.layout, ..Space::default() })
    }

    /// The thread's frames, and the path of the PyTorch module that it is in.
    pub(super) fn python_frames(
        &self,
        space: &Space,
        thread_pointer: u64,
    ) -> (Vec<RawPythonFrame>, Option<String>) {
        let state = cpython::thread_state::<MAX_THREADS, _>(self, space, thread_pointer);
        let innermost = cpython::innermost_frame(self, &space.python, state, thread_pointer);
        let module = rocprof_bpf_pytorch::module_path(self, &space.python, innermost);
        let mut frames = Vec::new();
        cpython::each_frame(self, space, innermost, |_, frame, address| {
            let mut record = Code::zeroed();
            if address != 0 {
                cpython::describe_code(self, space, address, frame.code, &mut record);
            }
            let code = (record.name.length > 0).then(|| Arc::new(CodeObject::new(&record)));
            frames.push(RawPythonFrame { frame, code });
            Some(())
        });
        (frames, (!module.is_empty()).then(|| module.to_string()))
    }
}
