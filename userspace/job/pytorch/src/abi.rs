//! The exports of PyTorch that are used, and the layouts of the few structures that are read.
//!
//! The layouts are those of the headers in each release's wheel. A nightly build has the number of
//! the release that it leads to, so a layout that has changed is told by the library itself.

use core::ffi::{CStr, c_char, c_int};

use rocprof_bpf_records::operators::{KNOWN_MINORS, State, state, tag};

use crate::python::Python;

/// The file that has PyTorch's dispatcher, in every build.
pub const LIBRARY: &[u8] = b"libtorch_cpu.so";

#[derive(Clone, Copy)]
pub struct Export {
    pub address: u64,
    pub bytes: u64,
}

/// Offsets in `at::RecordFunction`.
#[derive(Clone, Copy)]
pub struct CallLayout {
    pub sequence: u64,
    pub inputs: u64,
    pub forward_thread: u64,
    pub is_asynchronous: u64,
}

impl CallLayout {
    pub const THREAD: u64 = 88;
    pub const SCOPE: u64 = 96;
    /// The wheels up to 2.6 have the `std::string` from before C++11, which is 24 bytes shorter.
    const WITH_OLD_STRINGS: Self =
        Self { sequence: 176, inputs: 184, forward_thread: 280, is_asynchronous: 296 };
    const USUAL: Self =
        Self { sequence: 200, inputs: 208, forward_thread: 304, is_asynchronous: 320 };
}

/// Offsets in `c10::TensorImpl`.
#[derive(Clone, Copy)]
pub struct TensorLayout {
    pub sizes_and_strides: u64,
    pub element: u64,
    /// Of the byte with `sizes_strides_policy_`.
    pub policy: u64,
}

impl TensorLayout {
    /// `bytes` is the size of the structure, which lost a word in 2.13.
    fn of_size(bytes: u64) -> Option<Self> {
        match bytes {
            184 => Some(Self { sizes_and_strides: 64, element: 168, policy: 174 }),
            176 => Some(Self { sizes_and_strides: 56, element: 160, policy: 166 }),
            _ => None,
        }
    }
}

/// The first argument is where a `std::unique_ptr<ObserverContext>` is returned.
pub type Start = unsafe extern "C" fn(*mut u64, u64) -> *mut u64;
pub type End = unsafe extern "C" fn(u64, u64);

/// `at::RecordFunctionCallback`
#[repr(C)]
pub struct Callback {
    pub start: Start,
    pub end: End,
    pub sampling_probability: f64,
    pub scopes: [bool; 10],
    pub needs_inputs: bool,
    pub needs_outputs: bool,
    pub needs_ids: bool,
}

/// A `std::optional<at::StepCallbacks>`.
pub type StepCallbacks = [u64; 13];
/// A method of `c10::IValue`.
pub type Question = unsafe extern "C" fn(u64) -> bool;

pub struct Functions {
    pub add_callback: unsafe extern "C" fn(Callback) -> u64,
    pub remove_callback: unsafe extern "C" fn(u64),
    pub step_callbacks: unsafe extern "C" fn(*mut StepCallbacks, u8) -> *mut StepCallbacks,
    pub name: unsafe extern "C" fn(u64) -> *const c_char,
    /// It is negative outside a backward pass.
    pub graph_task: unsafe extern "C" fn() -> c_int,
    pub is_tensor_list: Question,
    pub is_integer_list: Question,
    pub is_bool_list: Question,
    pub is_double_list: Question,
}

/// A PyTorch whose layouts are known, and the Python around it.
pub struct PyTorch {
    pub(crate) functions: Functions,
    pub(crate) calls: CallLayout,
    pub(crate) tensors: TensorLayout,
    /// The address of the one `c10::TensorImpl` that every undefined tensor points to.
    pub(crate) undefined_tensor: u64,
    /// Among the tags of `c10::IValue`.
    pub(crate) bool_tag: u32,
    pub(crate) python: Option<Python>,
    /// What to tell a collector when recording begins.
    pub(crate) state: State,
}

pub(crate) type Lookup<'a> = &'a dyn Fn(&CStr) -> Option<Export>;

/// # Safety
/// `F` is the type of a pointer to the function with this name.
pub(crate) unsafe fn function<F>(find: Lookup<'_>, name: &CStr) -> Option<F> {
    // SAFETY: the caller vouches for the type, and the address is the function's.
    Some(unsafe { core::mem::transmute_copy(&find(name)?.address) })
}

impl Functions {
    fn find(find: Lookup<'_>) -> Option<Self> {
        // SAFETY: each mangled name spells the parameters that its field has.
        unsafe {
            Some(Self {
                add_callback: function(
                    find,
                    c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE",
                )?,
                remove_callback: function(find, c"_ZN2at14removeCallbackEm")?,
                step_callbacks: function(
                    find,
                    c"_ZN2at27getStepCallbacksUnlessEmptyENS_11RecordScopeE",
                )?,
                name: function(find, c"_ZNK2at14RecordFunction4nameEv")?,
                graph_task: function(find, c"_ZN5torch8autograd25get_current_graph_task_idEv")?,
                is_tensor_list: function(find, c"_ZNK3c106IValue12isTensorListEv")?,
                is_integer_list: function(find, c"_ZNK3c106IValue9isIntListEv")?,
                is_bool_list: function(find, c"_ZNK3c106IValue10isBoolListEv")?,
                is_double_list: function(find, c"_ZNK3c106IValue12isDoubleListEv")?,
            })
        }
    }
}

/// The major and the minor number. 2.4 to 2.6 are alike and do not tell theirs, so each is 2.4.
fn version(find: Lookup<'_>) -> Option<[u32; 2]> {
    // SAFETY: it takes nothing, and returns a constant.
    let stated = unsafe { function::<extern "C" fn() -> u64>(find, c"aoti_torch_abi_version") };
    match stated.map(|stated| stated().to_be_bytes()) {
        Some([major, minor, ..]) => Some([major.into(), minor.into()]),
        None => find(c"aoti_torch_check_inf_and_nan").map(|_| [2, 4]),
    }
}

fn call_layout(find: Lookup<'_>) -> Option<CallLayout> {
    let usual = find(c"_ZN2at11show_configB5cxx11Ev").map(|_| CallLayout::USUAL);
    usual.or_else(|| {
        find(c"_ZN2at14RecordFunction6beforeESsl").map(|_| CallLayout::WITH_OLD_STRINGS)
    })
}

impl PyTorch {
    /// The error is what to tell a collector of a PyTorch that must be left alone.
    ///
    /// # Safety
    /// `find` gives the exports of [`LIBRARY`], of the libraries that it needs, and of CPython.
    /// All of those have been relocated, and stay loaded.
    pub unsafe fn recognize(find: Lookup<'_>) -> Result<Self, State> {
        let version = version(find).unwrap_or_default();
        let refusal =
            State { tag: tag::STATE, state: state::UNKNOWN_PYTORCH, version, ..State::default() };
        let [first, last] = KNOWN_MINORS;
        let [major, minor] = version;
        if major != 2 || !(first..=last).contains(&minor) {
            return Err(refusal);
        }
        let undefined_tensor = find(c"_ZN3c1019UndefinedTensorImpl10_singletonE").ok_or(refusal)?;
        let mut state = State { state: state::ON, ..refusal };
        Ok(Self {
            functions: Functions::find(find).ok_or(refusal)?,
            calls: call_layout(find).ok_or(refusal)?,
            tensors: TensorLayout::of_size(undefined_tensor.bytes).ok_or(refusal)?,
            undefined_tensor: undefined_tensor.address,
            bool_tag: if minor < 9 { 9 } else { 10 },
            python: Python::recognize(find, &mut state),
            state,
        })
    }
}
