//! Threads' stacks, and the ROCm call that each is in.

use std::{collections::BTreeMap, io};

use rocprof_bpf_model::{Event, Stack, StackId};
use rocprof_bpf_records::{
    in_process::HOOK_FILE_NAME,
    stacks::{MAX_NATIVE_FRAMES, Registers, Space, base},
};
use rocprof_bpf_symbols::exports::{Export, Exports};

use super::{Subject, library_of, pause};
use crate::{
    code::{Module, Namer, RawStack},
    host::process,
    x86_64,
};

/// A thread that spins is often caught in code that has no rule for unwinding, such as the vDSO.
const ATTEMPTS: usize = 25;

pub struct Thread {
    pub tid: u32,
    pub name: String,
    /// The outermost ROCm function, where the application called one.
    pub call: Option<String>,
    /// The return addresses in the application, by which two looks are compared.
    pub callers: Vec<u64>,
    /// Of PyTorch.
    pub module: Option<String>,
    pub stack: Stack,
}

impl Subject {
    fn unwind(&self, tid: u32, registers: Registers) -> RawStack {
        let mut stack = RawStack {
            id: StackId(tid),
            space: Some(self.space.clone()),
            native: Vec::new(),
            python: Vec::new(),
            is_cut: true,
        };
        // As if it were a return address, like the rest.
        let mut frame = Some(Registers { pc: registers.pc.wrapping_add(1), ..registers });
        while let Some(now) = frame.filter(|_| stack.native.len() < MAX_NATIVE_FRAMES) {
            let rule = self.space.rule_for(now.pc).unwrap_or_default();
            stack.native.push(now.pc);
            stack.is_cut = rule.base != base::OUTERMOST;
            frame = rule.caller(now, |address| self.read(address));
        }
        stack
    }

    fn outermost_in_rocm(&self, stack: &RawStack) -> Option<usize> {
        stack.native.iter().rposition(|frame| {
            self.space.module_at(frame.wrapping_sub(1)).and_then(library_of).is_some()
        })
    }

    /// ROCm's own threads have nothing outside it but what starts a thread.
    fn is_rocms_own(&self, stack: &RawStack, outermost: usize) -> bool {
        let is_start = |frame: &u64| {
            let name = self
                .space
                .module_at(frame.wrapping_sub(1))
                .map_or("", |module| module.mapping.file_name());
            ["libc.so", "libc-2", "libpthread", "libstdc++"]
                .iter()
                .any(|start| name.starts_with(start))
        };
        !stack.is_cut && stack.native[outermost + 1..].iter().all(is_start)
    }

    fn is_in_hook(&self, address: u64) -> bool {
        self.space
            .module_at(address)
            .is_some_and(|module| module.mapping.file_name() == HOOK_FILE_NAME)
    }

    /// The hook has put each wrapper's address into its library's symbols.
    fn export_wrapped_by(&self, wrapper: u64, module: &Module) -> Option<String> {
        let library = library_of(module)?;
        let exports = Exports::of(&module.elf).ok()?;
        let leads_there = |export: &Export<'_>| {
            let place = exports.place_of_value(export).map(|place| place.wrapping_add(module.bias));
            place.and_then(|place| self.read(place)) == Some(wrapper.wrapping_sub(module.bias))
        };
        let all = exports.exports(|name| library.domain_of(name).is_some()).ok()?;
        all.into_iter().find(leads_there).map(|export| export.function.into())
    }

    /// The function that was called, which may have jumped on and so be in no frame.
    fn export_called_from(&self, return_address: u64) -> Option<String> {
        let target = x86_64::called_before(return_address, &self.memory)?;
        if self.is_in_hook(target) {
            return self
                .space
                .modules
                .iter()
                .find_map(|module| self.export_wrapped_by(target, module));
        }
        let module = self.space.module_at(target).filter(|module| library_of(module).is_some())?;
        Some(
            Exports::of(&module.elf)
                .ok()?
                .function_just_before(target.wrapping_sub(module.bias), 0)?
                .into(),
        )
    }

    /// With the PyTorch module that the thread is in.
    fn stack_of(
        &self,
        tid: u32,
        interpreter: Option<&Space>,
    ) -> Option<(RawStack, Option<String>)> {
        let is_of_interest = |stack: &RawStack| {
            tid == self.pid
                || self
                    .outermost_in_rocm(stack)
                    .is_some_and(|outermost| !self.is_rocms_own(stack, outermost))
        };
        let mut best = pause::of_sleeper(tid).map(|registers| self.unwind(tid, registers));
        let needs_pause = best
            .as_ref()
            .is_none_or(|stack| stack.is_cut || (interpreter.is_some() && is_of_interest(stack)));
        let mut module = None;
        for _ in (0..ATTEMPTS).filter(|_| needs_pause) {
            let look = |registers, thread_pointer| {
                let frames =
                    interpreter.map(|interpreter| self.python_frames(interpreter, thread_pointer));
                let (python, module) = frames.unwrap_or_default();
                (RawStack { python, ..self.unwind(tid, registers) }, module)
            };
            let Some((stack, in_module)) = pause::meanwhile(tid, look) else { break };
            module = in_module;
            let is_enough = !stack.is_cut || stack.native.len() > 2;
            best = Some(stack);
            if is_enough {
                break;
            }
            std::thread::sleep(std::time::Duration::from_micros(300));
        }
        best.filter(is_of_interest).map(|stack| (stack, module))
    }

    /// The first thread, and those that the application has in ROCm. Also, how many could not be seen.
    pub fn threads(&self, with_names: bool) -> io::Result<(Vec<Thread>, usize)> {
        let mut namer = Namer::start()?;
        let interpreter = self.interpreter();
        let mut threads = BTreeMap::new();
        let mut unseen = 0;
        for entry in std::fs::read_dir(format!("/proc/{}/task", self.pid))?.flatten() {
            let Some(tid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else {
                continue;
            };
            let Some((stack, module)) = self.stack_of(tid, interpreter.as_ref()) else {
                unseen += usize::from(
                    process::status(tid, "TracerPid") > Some(0) && pause::of_sleeper(tid).is_none(),
                );
                continue;
            };
            let outermost = self.outermost_in_rocm(&stack);
            let mut callers = stack.native[outermost.map_or(0, |index| index + 1)..].to_vec();
            callers.retain(|frame| !self.is_in_hook(*frame));
            let call = outermost.and_then(|index| {
                let address = stack.native[index].wrapping_sub(1);
                let called = callers.first();
                let module = self.space.module_at(address)?;
                let around = || {
                    Some(
                        Exports::of(&module.elf)
                            .ok()?
                            .function_just_before(address.wrapping_sub(module.bias), u64::MAX / 2)?
                            .into(),
                    )
                };
                let name =
                    called.and_then(|address| self.export_called_from(*address)).or_else(around);
                name.or_else(|| Some(format!("a function of {}", library_of(module)?.stem)))
            });
            let name = process::read(tid, "comm", 64).trim_end().into();
            threads
                .insert(tid, Thread { tid, name, call, callers, module, stack: Stack::default() });
            with_names.then(|| namer.name_stack(stack));
        }
        for answer in namer.last_answers() {
            if let Event::Stack(stack) = answer {
                threads.entry(stack.id.0).and_modify(|it: &mut Thread| it.stack = stack);
            }
        }
        Ok((threads.into_values().collect(), unseen))
    }
}
