//! What a process has said that its keys stand for.

use std::{rc::Rc, sync::Arc};

use rocprof_bpf_model::{Frame, Input};
use rocprof_bpf_records::operators::{DEFINITIONS_PER_ROUND, Definition, Module, scope};
use rustc_hash::FxHashMap;

use super::{Site, inputs};
use crate::bytes::split;

/// Of one generation of a table.
const MAX_ENTRIES: usize = 2 * DEFINITIONS_PER_ROUND as usize;
const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub enum Inputs {
    #[default]
    Unknown,
    /// As the process sent them.
    Words(Box<[u8]>),
    Known(Vec<Input>),
}

/// An operator as the process sees it, before anything is known of the calls around it.
#[derive(Default)]
pub struct Description {
    pub name: Arc<str>,
    pub inputs: Inputs,
    /// It is the same for the same name and inputs.
    pub signature: u64,
    pub site: Rc<Site>,
    pub scope: u8,
    pub is_asynchronous: bool,
}

impl Description {
    /// It is shown as a range, as PyTorch's profiler shows it.
    pub fn is_scope(&self) -> bool {
        self.scope == scope::USER || self.is_asynchronous
    }

    pub fn inputs(&self) -> Option<Vec<Input>> {
        match &self.inputs {
            Inputs::Unknown => None,
            Inputs::Words(words) => inputs::parse(words),
            Inputs::Known(inputs) => Some(inputs.clone()),
        }
    }

    pub fn bytes(&self) -> usize {
        let inputs = if let Inputs::Words(words) = &self.inputs { words.len() } else { 0 };
        size_of::<Self>() + self.name.len() + self.site.text_bytes() + inputs
    }
}

/// The latest entries, in two generations. The older is forgotten when the newer is full.
struct Latest<T> {
    newer: FxHashMap<u64, T>,
    older: FxHashMap<u64, T>,
    newer_bytes: usize,
}

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self { newer: FxHashMap::default(), older: FxHashMap::default(), newer_bytes: 0 }
    }
}

impl<T: Clone> Latest<T> {
    fn insert(&mut self, key: u64, value: T, bytes: usize) {
        if self.newer.len() >= MAX_ENTRIES || self.newer_bytes >= MAX_BYTES {
            *self = Self { older: std::mem::take(&mut self.newer), ..Self::default() };
        }
        self.newer.insert(key, value);
        self.newer_bytes += bytes;
    }

    #[inline]
    fn get(&self, key: u64) -> Option<T> {
        self.newer.get(&key).or_else(|| self.older.get(&key)).cloned()
    }
}

#[derive(Default)]
pub struct Descriptions {
    modules: Latest<Arc<str>>,
    operators: Latest<Rc<Description>>,
}

/// Takes so many bytes, and their padding, off the front.
fn take<'a>(rest: &mut &'a [u8], bytes: usize) -> Option<&'a [u8]> {
    let (padded, after) = rest.split_at_checked(bytes.next_multiple_of(8))?;
    *rest = after;
    padded.get(..bytes)
}

impl Descriptions {
    /// `None` if the record is cut short.
    pub fn add_module(&mut self, record: &[u8]) -> Option<()> {
        let (head, mut rest) = split::<Module>(record)?;
        let path: Arc<str> =
            String::from_utf8_lossy(take(&mut rest, head.path_bytes as usize)?).into();
        for key in head.keys {
            self.modules.insert(key, path.clone(), path.len());
        }
        Some(())
    }

    /// `None` if the record is cut short.
    pub fn add_operator(&mut self, record: &[u8]) -> Option<()> {
        let (head, mut rest) = split::<Definition>(record)?;
        let words = take(&mut rest, 8 * usize::from(head.input_words))?;
        let mut text = |bytes: u16| take(&mut rest, bytes.into()).map(String::from_utf8_lossy);
        let name = text(head.name_bytes)?;
        let file = text(head.file_bytes)?;
        let function = text(head.function_bytes)?;
        let line = u32::try_from(head.line).ok().filter(|line| *line > 0);
        let source = (!file.is_empty()).then(|| Frame {
            function: function.into(),
            file: file.into(),
            line,
        });
        let module = self.modules.get(head.module).filter(|path| !path.is_empty());
        let description = Description {
            name: name.into(),
            inputs: if head.lacks_inputs == 0 {
                Inputs::Words(words.into())
            } else {
                Inputs::Unknown
            },
            signature: head.signature,
            site: Rc::new(Site::new(module, source)),
            scope: head.scope,
            is_asynchronous: head.is_asynchronous != 0,
        };
        let bytes = description.bytes();
        self.operators.insert(head.key, Rc::new(description), bytes);
        Some(())
    }

    #[inline]
    pub(super) fn get(&self, key: u64) -> Option<Rc<Description>> {
        self.operators.get(key)
    }
}
