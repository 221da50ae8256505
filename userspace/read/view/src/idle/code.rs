//! What a stack says of the code that is running.

use rocprof_bpf_model::{Frame, Stack};

use super::Cause;

/// The beginnings of the names of functions that compile kernels or load them.
const COMPILING_FUNCTIONS: [&str; 7] = [
    "hipModuleLoad",
    "hipLibraryLoad",
    "hipLinkComplete",
    "hiprtcCompileProgram",
    "hiprtcLinkComplete",
    "amd_comgr_",
    "hsa_executable_",
];
/// Parts of the paths of libraries and Python packages that do.
const COMPILING_FILES: [&str; 14] = [
    "libamd_comgr",
    "libhiprtc",
    "libLLVM",
    "libclang-cpp",
    "/triton/compiler/",
    "/triton/backends/amd/compiler.py",
    "/torch/_dynamo/convert_frame.py",
    "/torch/_inductor/compile_fx.py",
    "/torch/_inductor/async_compile.py",
    "/cupy/cuda/compiler.py",
    "/jax/_src/compiler.py",
    "/tinygrad/codegen/",
    "/tinygrad/renderer/",
    "/tinygrad/runtime/support/compiler_",
];
/// Parts of the names of functions and files in which a rank exchanges data with its peers on the host.
const PEERS: [&str; 5] =
    ["gloo::", "c10d::Work::", "libgloo", "libmpi.so", "/distributed/distributed_c10d.py"];
const ROCM_LIBRARIES: [&str; 3] = ["libamdhip64", "libhsa-runtime64", "librocprof"];
const SYSTEM_LIBRARIES: [&str; 9] = [
    "libc.so",
    "libc-",
    "libm.so",
    "libpthread",
    "libstdc++",
    "libgcc_s",
    "ld-linux",
    "[vdso]",
    "unknown",
];

const STANDARD_NAMESPACES: [&str; 3] = ["std::", "void std::", "__gnu_cxx::"];

pub fn compiles(function: &str) -> bool {
    COMPILING_FUNCTIONS.iter().any(|start| function.starts_with(start))
}

fn is_in(frame: &Frame, libraries: &[&str]) -> bool {
    libraries.iter().any(|start| frame.file.starts_with(start))
}

/// Where the stack alone tells it.
pub fn cause_in(stack: &Stack) -> Option<Cause> {
    let is_compilers = |frame: &Frame| {
        compiles(&frame.function) || COMPILING_FILES.iter().any(|part| frame.file.contains(part))
    };
    if stack.frames.iter().any(is_compilers) {
        return Some(Cause::Compiling);
    }
    let of_frame = |frame: &Frame| match () {
        () if is_in(frame, &ROCM_LIBRARIES) => Some(Cause::RocmCall),
        () if frame.collects_garbage() => Some(Cause::GarbageCollection),
        () => PEERS
            .iter()
            .any(|part| frame.function.contains(part) || frame.file.contains(part))
            .then_some(Cause::Peer),
    };
    stack.frames.iter().find_map(of_frame)
}

/// The higher, the likelier it is that the user can change this line.
fn rank(frame: &Frame) -> u8 {
    let file = &frame.file;
    // A template of C++'s own library is compiled into whichever file uses it.
    let is_standard = STANDARD_NAMESPACES.iter().any(|start| frame.function.starts_with(start))
        || file.contains("/include/c++/")
        || file.contains("/libstdc++-v3/");
    if is_standard {
        0
    } else if file.ends_with(".py") {
        match (file.contains("-packages/"), file.contains("/lib/python3")) {
            (true, _) => 5,
            (false, true) => 3,
            (false, false) => 6,
        }
    } else if frame.line.is_some() && file.starts_with('/') && !file.starts_with("/usr/") {
        4
    } else if frame.line.is_none() && !file.is_empty() {
        match () {
            () if is_in(frame, &SYSTEM_LIBRARIES) => 0,
            () if is_in(frame, &ROCM_LIBRARIES) => 1,
            () => 2,
        }
    } else {
        0
    }
}

/// The innermost frame of the job's own, or else of a package or library that it uses. A stack with
/// only the system's frames, as that of a new thread, has none.
pub fn own_frame(stack: &Stack) -> Option<&Frame> {
    stack.frames.iter().rev().filter(|frame| rank(frame) > 0).max_by_key(|frame| rank(frame))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack(frames: &[(&str, &str)]) -> Stack {
        let frame = |&(function, file): &(&str, &str)| Frame {
            function: function.into(),
            file: file.into(),
            line: file.contains('/').then_some(1),
        };
        Stack { frames: frames.iter().map(frame).collect(), ..Stack::default() }
    }

    #[test]
    fn a_stall_is_placed_in_the_innermost_code_that_the_user_wrote() {
        let frames = [
            ("read", "libc.so.6"),
            ("decode", "libjpeg.so.8"),
            ("get", "/usr/lib/python3.11/queue.py"),
            ("__next__", "/venv/lib/python3.11/site-packages/torch/dataloader.py"),
            ("train", "/home/train.py"),
            ("<module>", "/home/train.py"),
        ];
        let place = |count| own_frame(&stack(&frames[..count])).unwrap().function.clone();
        assert_eq!([6, 4, 3, 2].map(place), ["train", "__next__", "get", "decode"]);
    }

    #[test]
    fn the_standard_libraries_are_never_blamed() {
        let frames = [
            ("futex", "libc.so.6"),
            ("std::condition_variable::wait", "libplugin.so"),
            ("_M_run", "/opt/gcc/include/c++/13/bits/std_thread.h"),
            ("execute_native_thread_routine", "libstdc++.so.6"),
            ("Pool::work", "libplugin.so"),
        ];
        assert_eq!(own_frame(&stack(&frames[..4])), None);
        assert_eq!(own_frame(&stack(&frames)).unwrap().function, "Pool::work");
    }

    #[test]
    fn loading_code_inside_a_launch_is_compiling() {
        let launch = ("hipLaunchKernel", "libamdhip64.so.7");
        assert_eq!(cause_in(&stack(&[launch])), Some(Cause::RocmCall));
        let loading = stack(&[("hsa_executable_freeze", "libhsa-runtime64.so.1"), launch]);
        assert_eq!(cause_in(&loading), Some(Cause::Compiling));
        assert_eq!(cause_in(&stack(&[("main", "app")])), None);
    }

    #[test]
    fn peers_and_the_collector_are_known_by_their_frames() {
        let cause = |function| cause_in(&stack(&[("futex", "libc.so.6"), (function, "lib.so")]));
        assert_eq!(cause("c10d::Work::wait"), Some(Cause::Peer));
        assert_eq!(cause("gc_collect_main"), Some(Cause::GarbageCollection));
    }
}
