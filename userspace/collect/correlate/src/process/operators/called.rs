//! One call of an operator, with those around it. Kernels and captured graphs keep it alive.

use std::{
    cell::{Cell, RefCell},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    rc::Rc,
    sync::Arc,
};

use rocprof_bpf_model::{
    Correlation, Event, Frame, OperatorCall, OperatorEnding, OperatorId, OperatorName, OperatorRef,
    Phase, Span, ThreadId,
};

/// A process numbers its API calls itself, from 1. Its operators' calls are numbered from here.
const FIRST_CORRELATION: u64 = 1_000_000_000_000;

#[derive(Clone, Default)]
pub struct Correlations(Rc<Cell<u64>>);

impl Correlations {
    #[inline]
    pub fn next(&self) -> Correlation {
        self.0.update(|count| count + 1);
        Correlation(FIRST_CORRELATION + self.0.get())
    }
}

pub fn hash_of(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// Where in a model an operator was called.
#[derive(Default)]
pub struct Site {
    pub module: Option<Arc<str>>,
    pub source: Option<Frame>,
    /// Zero if it has neither.
    pub hash: u64,
}

impl Site {
    pub fn new(module: Option<Arc<str>>, source: Option<Frame>) -> Self {
        let mut site = Self { module, source, hash: 0 };
        if !site.is_empty() {
            site.hash = hash_of((
                &site.module,
                site.source.as_ref().map(|frame| (&frame.file, frame.line)),
            ));
        }
        site
    }

    pub fn is_empty(&self) -> bool {
        self.module.is_none() && self.source.is_none()
    }

    pub fn text_bytes(&self) -> usize {
        let source =
            self.source.as_ref().map_or(0, |frame| frame.file.len() + frame.function.len());
        source + self.module.as_ref().map_or(0, |module| module.len())
    }
}

/// An operator that the trace has a definition of.
pub struct Defined {
    pub id: OperatorId,
    pub name: Arc<str>,
    pub phase: Phase,
    pub site: Rc<Site>,
    /// Its definition refers to that of the operator around it.
    pub _parent: Option<Rc<Defined>>,
    /// For a trace that runs for months: where to say that no later event refers to it.
    pub retired: Option<Rc<RefCell<Vec<OperatorId>>>>,
}

impl Drop for Defined {
    fn drop(&mut self) {
        if let Some(retired) = &self.retired {
            retired.borrow_mut().push(self.id);
        }
    }
}

pub struct Called {
    pub operator: Rc<Defined>,
    pub correlation: Correlation,
    pub parent: Option<Rc<Called>>,
    pub forward: Option<Correlation>,
    /// A kernel of it has ended, and it has been counted for a status.
    pub is_counted: Cell<bool>,
}

impl Called {
    pub fn new(operator: Rc<Defined>, correlation: Correlation, parent: Option<Rc<Self>>) -> Self {
        Self { operator, correlation, parent, forward: None, is_counted: Cell::new(false) }
    }

    pub fn reference(&self) -> OperatorRef {
        OperatorRef { operator: self.operator.id, correlation: self.correlation }
    }

    pub fn name(&self) -> OperatorName {
        OperatorName { name: self.operator.name.clone(), module: self.operator.site.module.clone() }
    }

    /// It, and then each around it.
    pub fn outwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |inner| inner.parent.as_deref())
    }

    pub fn event(&self, thread: ThreadId, span: Span, ending: OperatorEnding) -> Event {
        Event::OperatorCall(OperatorCall {
            thread,
            operator: self.operator.id,
            correlation: self.correlation,
            span,
            ending,
            parent: self.parent.as_ref().map(|parent| parent.correlation),
            forward: self.forward,
        })
    }
}
