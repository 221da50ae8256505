//! The return addresses that return probes have replaced on a thread's stack, whoever's probes
//! those are. The kernel keeps the originals, and a BPF iterator over that one thread reads them.
//!
//! It needs root and Linux 6.1. Without them a stack ends at the probed call.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsRawFd, OwnedFd},
    sync::OnceLock,
};

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type};

use super::{
    instructions::{self, FRAME_POINTER, load, store},
    programs::{self, Kind, bpf},
    types::Types,
};

/// One for each library that a call can pass through: RCCL, HIP, HSA, and one to spare.
const MAX_RETURNS: usize = 4;
/// Where on the stack a return address lies, and what it was.
type Return = [u64; 2];
const ITERATOR: u32 = bpf_attach_type::BPF_TRACE_ITER as u32;
const SEQ_WRITE: u32 = 127;

/// A load through a null pointer gives zero, so the list needs no test for its end.
fn code(types: &Types<'_>) -> Option<Vec<bpf_insn>> {
    const CONTEXT: u8 = 1;
    const ITEM: u8 = 6;
    const VALUE: u8 = 2;
    let offset = |structure, field| i16::try_from(types.offset(structure, field)?).ok();
    let bytes = size_of::<[Return; MAX_RETURNS]>() as i16;
    let mut body = vec![
        load(ITEM, ITEM, offset("task_struct", "utask")?),
        load(ITEM, ITEM, offset("uprobe_task", "return_instances")?),
    ];
    for place in (-bytes..0).step_by(size_of::<Return>()) {
        body.extend([
            load(VALUE, ITEM, offset("return_instance", "stack")?),
            store(FRAME_POINTER, place, VALUE),
            load(VALUE, ITEM, offset("return_instance", "orig_ret_vaddr")?),
            store(FRAME_POINTER, place + 8, VALUE),
            load(ITEM, ITEM, offset("return_instance", "next")?),
        ]);
    }
    body.push(load(CONTEXT, CONTEXT, offset("bpf_iter__task", "meta")?));
    body.push(load(CONTEXT, CONTEXT, offset("bpf_iter_meta", "seq")?));
    body.extend(instructions::call_with_stack(SEQ_WRITE, bytes));
    let task = load(ITEM, CONTEXT, offset("bpf_iter__task", "task")?);
    let start = vec![task, instructions::skip_if_zero(ITEM, body.len() as i16)];
    Some([start, body, instructions::nothing()].concat())
}

fn load_program() -> Option<OwnedFd> {
    let btf = std::fs::read("/sys/kernel/btf/vmlinux").ok()?;
    let types = Types::parse(&btf)?;
    let kind = Kind {
        program_type: bpf_prog_type::BPF_PROG_TYPE_TRACING,
        attach_type: ITERATOR,
        attach_function: types.function("bpf_iter_task")?,
        may_sleep: false,
    };
    programs::load("hidden_returns", &code(&types)?, kind).ok()
}

fn read(program: &OwnedFd, tid: u32) -> io::Result<[Return; MAX_RETURNS]> {
    // The `task` member of `bpf_iter_link_info`: a thread, a process, and a process's descriptor.
    let only_thread = [tid, 0, 0];
    // SAFETY: `bpf_attr` is plain integers, and the address outlives the call.
    let iterator = unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        let create = &mut attributes.link_create;
        create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        create.attach_type = ITERATOR;
        create.__bindgen_anon_3.__bindgen_anon_1.iter_info = only_thread.as_ptr() as u64;
        create.__bindgen_anon_3.__bindgen_anon_1.iter_info_len = size_of_val(&only_thread) as u32;
        let link = bpf(bpf_cmd::BPF_LINK_CREATE, &mut attributes)?;
        let mut attributes: bpf_attr = std::mem::zeroed();
        attributes.iter_create.link_fd = link.as_raw_fd() as u32;
        bpf(bpf_cmd::BPF_ITER_CREATE, &mut attributes)?
    };
    let mut returns = [Return::default(); MAX_RETURNS];
    File::from(iterator).read_exact(bytemuck::bytes_of_mut(&mut returns))?;
    Ok(returns)
}

/// Makes it ready, so that no thread is kept stopped for that.
pub fn prepare() -> Option<&'static OwnedFd> {
    static PROGRAM: OnceLock<Option<OwnedFd>> = OnceLock::new();
    PROGRAM.get_or_init(|| rustix::process::geteuid().is_root().then(load_program)?).as_ref()
}

/// What lay at this address of the thread's stack, if a return probe has replaced it.
pub fn at(tid: u32, address: u64) -> Option<u64> {
    let returns = read(prepare()?, tid).ok()?;
    returns.into_iter().find(|[place, _]| *place == address).map(|[_, original]| original)
}
