//! The callbacks that PyTorch calls around each operator.
//!
//! A call is sent as a key, which is a hash of its name, its inputs and its site. What the key
//! stands for is sent once.

use arrayvec::{ArrayString, ArrayVec};
use bytemuck::{Pod, Zeroable};
use rocprof_bpf_records::{
    cpython::Reader,
    operators::{Begin, Definition, End, MAX_RECORD_WORDS, Module, State, tag},
    stacks::mix,
};
use spin::Once;

use crate::{
    PyTorch,
    abi::{Callback, StepCallbacks},
    call::Call,
    inputs,
    memory::Checked,
    paths,
    python::{self, Python, Site},
    sent::Sent,
};

/// The way out of the process, for one callback on one thread.
pub trait Recorder: Sized {
    /// `None` if operators are not wanted just now.
    fn at_begin() -> Option<Self>;

    /// For an operator whose beginning was sent.
    fn at_end() -> Option<Self>;

    /// It changes whenever the records may go to a collector that has none of the definitions.
    fn audience(&self) -> u64;

    /// Says whether there was room.
    fn send(&mut self, record: &[u64]) -> bool;

    /// Asks the kernel about the page with this number.
    fn is_readable(page: u64) -> bool;
}

static PYTORCH: Once<PyTorch> = Once::new();

/// An `at::ObserverContext` that PyTorch may delete any number of times. It marks a call whose
/// beginning was sent.
static WAS_SENT: &[extern "C" fn(u64); 2] = {
    extern "C" fn destroy(_context: u64) {}
    &[destroy, destroy]
};

type Words = ArrayVec<u64, MAX_RECORD_WORDS>;
type Name = ArrayString<512>;

#[inline(always)]
fn words_of<T: Pod>(record: &T) -> &[u64] {
    bytemuck::try_cast_slice(bytemuck::bytes_of(record)).unwrap_or_default()
}

#[inline(always)]
fn packed(text: &[u8]) -> impl Iterator<Item = u64> {
    let (whole, rest) = text.as_chunks();
    let last =
        (!rest.is_empty()).then(|| rest.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)));
    whole.iter().map(|word| u64::from_le_bytes(*word)).chain(last)
}

/// `None` if they do not fit into a record.
fn joined(head: &[u64], inputs: &[u64], texts: &[&[u8]]) -> Option<Words> {
    let mut record = Words::new();
    let mut words =
        head.iter().chain(inputs).copied().chain(texts.iter().flat_map(|text| packed(text)));
    words.try_for_each(|word| record.try_push(word)).ok()?;
    Some(record)
}

/// A backward pass calls a layer again with none of its callers, so no module is named there.
#[cold]
#[inline(never)]
fn introduce_module<R: Recorder>(
    recorder: &mut R,
    call: Call<'_>,
    site: &Site,
    key: u64,
) -> Option<u64> {
    let [identity, _] = site.modules;
    let sent = Sent::to(recorder.audience());
    if call.is_in_backward_pass() {
        return Some(if sent.has(identity) { identity } else { 0 });
    }
    let layout = &call.pytorch.python.as_ref()?.space.python;
    let path = paths::module_path(&Checked::<R>::new(), layout, site.innermost_frame);
    let head = Module { tag: tag::MODULE, path_bytes: path.len() as u32, keys: [key, identity] };
    recorder.send(&joined(words_of(&head), &[], &[path.as_bytes()])?).then_some(())?;
    head.keys.into_iter().for_each(|key| sent.add(key));
    Some(key)
}

/// The file and the function of the site's frame.
fn source_of(call: Call<'_>, python: &Python, site: &Site) -> [Name; 2] {
    let layout = &python.space.python;
    [layout.code_file, layout.code_name].map(|offset| {
        let text = python::string(&call.memory, layout, call.memory.word(site.code, offset));
        let mut name = Name::new();
        let _ = text.characters().try_for_each(|character| name.try_push(character));
        name
    })
}

#[cold]
#[inline(never)]
fn define<R: Recorder>(
    recorder: &mut R,
    call: Call<'_>,
    site: &Site,
    head: Definition,
) -> Option<()> {
    /// The rest of a record is for its head and its texts.
    const MAX_INPUT_WORDS: usize = MAX_RECORD_WORDS - 300;
    let mut inputs = ArrayVec::<u64, MAX_INPUT_WORDS>::new();
    let mut lacks_inputs = false;
    inputs::describe(call, |word| lacks_inputs |= inputs.try_push(word).is_err());
    if lacks_inputs {
        inputs.clear();
    }
    let python = call.pytorch.python.as_ref().filter(|_| site.code != 0);
    let [file, function] = python.map(|python| source_of(call, python, site)).unwrap_or_default();
    let name = call.name();
    let head = Definition {
        tag: tag::DEFINITION,
        lacks_inputs: lacks_inputs.into(),
        input_words: inputs.len() as u16,
        name_bytes: name.len() as u16,
        file_bytes: file.len() as u16,
        function_bytes: function.len() as u16,
        line: python.map_or(0, |python| python.line_of(site)),
        ..head
    };
    let record = joined(words_of(&head), &inputs, &[name, file.as_bytes(), function.as_bytes()])?;
    recorder.send(&record).then(|| Sent::to(recorder.audience()).add(head.key))
}

/// `None` if there was no room.
#[inline(always)]
fn begin<R: Recorder>(recorder: &mut R, call: Call<'_>) -> Option<()> {
    let scope = call.scope();
    let is_asynchronous = call.is_asynchronous();
    let mut signature =
        packed(call.name()).fold(mix(1 + u64::from(scope), u64::from(is_asynchronous) << 8), mix);
    inputs::describe(call, |word| signature = mix(signature, word));

    let sent = Sent::to(recorder.audience());
    let site =
        call.pytorch.python.as_ref().map(|python| python.site(call.memory)).unwrap_or_default();
    let [identity, caller] = site.modules;
    let mut module = if identity == 0 { 0 } else { mix(identity, caller.rotate_left(1)) };
    if module != 0 && !sent.has(module) {
        module = introduce_module(recorder, call, &site, module)?;
    }
    let key = mix(mix(mix(signature, module), site.frame.code), site.frame.position.into());
    if !sent.has(key) {
        let head =
            Definition { scope, is_asynchronous, key, signature, module, ..Definition::zeroed() };
        define(recorder, call, &site, head)?;
    }
    let begin = Begin {
        tag: tag::BEGIN,
        node_thread: call.node_thread(),
        definition: key,
        handle: call.address,
        sequence: call.sequence(),
    };
    recorder.send(words_of(&begin)).then_some(())
}

/// # Safety
/// As PyTorch calls a start callback.
unsafe extern "C" fn on_start<R: Recorder>(context: *mut u64, function: u64) -> *mut u64 {
    let was_sent = PYTORCH.get().and_then(|pytorch| {
        // SAFETY: PyTorch has passed it, and it is used only within this callback.
        let call = unsafe { Call::new(pytorch, function) };
        begin(&mut R::at_begin()?, call)
    });
    // SAFETY: PyTorch has passed the place for the result.
    unsafe { context.write(was_sent.map_or(0, |()| &raw const WAS_SENT as u64)) };
    context
}

extern "C" fn on_end<R: Recorder>(function: u64, context: u64) {
    if context != 0
        && let Some(mut recorder) = R::at_end()
    {
        recorder.send(words_of(&End { tag: tag::END, padding: 0, handle: function }));
    }
}

/// The process's one PyTorch, to which the callbacks can be added.
#[derive(Clone, Copy)]
pub struct Observer(&'static PyTorch);

impl Observer {
    pub fn new(pytorch: PyTorch) -> Self {
        Self(PYTORCH.call_once(|| pytorch))
    }

    pub fn get() -> Option<Self> {
        PYTORCH.get().map(Self)
    }

    /// What to tell a collector when recording begins.
    pub fn state(self) -> State {
        self.0.state
    }

    /// Once Python has ended, PyTorch's static objects may go at any moment.
    pub fn has_python_ended(self) -> bool {
        self.0.python.as_ref().is_some_and(|python| !python.is_running())
    }

    /// Returns the callbacks' handle. Each thread takes them up at its next operator.
    ///
    /// # Safety
    /// PyTorch's static objects have not been destroyed.
    pub unsafe fn start<R: Recorder>(self) -> u64 {
        let callback = Callback {
            start: on_start::<R>,
            end: on_end::<R>,
            sampling_probability: 1.0,
            scopes: [true; 10],
            needs_inputs: true,
            needs_outputs: false,
            needs_ids: false,
        };
        // SAFETY: its list of callbacks is still there, and it locks that itself.
        unsafe { (self.0.functions.add_callback)(callback) }
    }

    /// # Safety
    /// PyTorch's static objects have not been destroyed, and this is the first use of a handle from `start`.
    pub unsafe fn stop(self, handle: u64) {
        // SAFETY: its list of callbacks is still there, and has this one.
        unsafe { (self.0.functions.remove_callback)(handle) }
    }

    /// Has the calling thread take up the present callbacks. Otherwise the child of its fork would
    /// do so, under a lock of PyTorch's that another thread may hold as the child is made.
    ///
    /// # Safety
    /// PyTorch's static objects have not been destroyed.
    pub unsafe fn prepare_for_fork(self) {
        // SAFETY: the result has room, and owns no memory unless more than four tools listen.
        unsafe { (self.0.functions.step_callbacks)(&mut StepCallbacks::default(), 0) };
    }
}
