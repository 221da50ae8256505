//! Records become stacks of addresses, and rules for the walker that sent them.

use std::{
    collections::{VecDeque, hash_map::Entry},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use rocprof_bpf_model::{StackId, Time};
use rocprof_bpf_records::{
    ring::kind,
    stacks::{
        Code, MAX_NATIVE_FRAMES, MAX_PAGES, MAX_REMEMBERED, PAGE_BYTES, Page, PythonFrame, Rule,
        RuleKey, Stack, base, walk,
    },
};
use rocprof_bpf_symbols::python::CodeObject;
use rustc_hash::FxHashMap;

use super::{
    frames::{RawPythonFrame, RawStack},
    naming::Namer,
    spaces::{Space, Spaces},
    walker::Walker,
};
use crate::kernel::now;

const MAX_CODE_BYTES: usize = 64 << 20;
const MAX_LASTING_ALIASES: usize = 1 << 18;
const MAX_THREADS_SENDING: usize = 256;
/// How long a stack waits for the code objects that follow it in the ring.
const CODE_WAIT_NS: u64 = 1_000_000_000;

/// What the calls that name the stack `sent` are to name instead.
pub struct Sighting {
    pub sent: u32,
    pub id: StackId,
    /// Otherwise only one call names it.
    pub lasts: bool,
}

#[derive(Default)]
pub struct Stacks {
    /// For each thread's next stack.
    pages: FxHashMap<u32, VecDeque<Page>>,
    rules: FxHashMap<(u64, u64), Rule>,
    /// Stacks that were sent raw, by their hashes. Until it has its rules, one comes again and again.
    unwound: FxHashMap<u64, StackId>,
    hasher: RandomState,
    lasting_aliases: usize,
    /// With their spaces.
    codes: FxHashMap<u64, (u64, Arc<CodeObject>)>,
    code_bytes: usize,
    awaiting_code: VecDeque<(Time, RawStack, Vec<PythonFrame>)>,
}

fn bounded<K, V>(map: &mut FxHashMap<K, V>, limit: usize) -> &mut FxHashMap<K, V> {
    if map.len() >= limit {
        map.clear();
    }
    map
}

impl Stacks {
    pub fn takes(record: &[u8]) -> bool {
        matches!(record.first(), Some(&(kind::STACK | kind::STACK_PAGE | kind::PYTHON_CODE)))
    }

    pub fn record(
        &mut self,
        record: &[u8],
        spaces: &mut Spaces,
        walker: &mut dyn Walker,
    ) -> Option<Sighting> {
        match *record.first()? {
            kind::STACK_PAGE => {
                let page: &Page = bytemuck::try_from_bytes(record).ok()?;
                let pages =
                    bounded(&mut self.pages, MAX_THREADS_SENDING).entry(page.thread).or_default();
                pages.push_front(*page);
                pages.truncate(MAX_PAGES as usize);
            }
            kind::PYTHON_CODE if self.code_bytes < MAX_CODE_BYTES => {
                let record: &Code = bytemuck::try_from_bytes(record).ok()?;
                if let Entry::Vacant(entry) = self.codes.entry(record.key) {
                    self.code_bytes +=
                        entry.insert((record.space, Arc::new(CodeObject::new(record)))).1.bytes();
                }
            }
            kind::STACK => {
                return self.stack(bytemuck::try_from_bytes(record).ok()?, spaces, walker);
            }
            _ => {}
        }
        None
    }

    /// Adds to `stack` the frames beyond the last that the probes had a rule for.
    fn unwind(
        &mut self,
        record: &Stack,
        space: &Space,
        stack: &mut RawStack,
        walker: &mut dyn Walker,
    ) {
        let pages = self.pages.remove(&record.head.thread).unwrap_or_default();
        let read = |address: u64| {
            let page =
                pages.iter().find(|page| address.wrapping_sub(page.address) < PAGE_BYTES as u64)?;
            Some(u64::from_le_bytes(
                *page.bytes[(address - page.address) as usize..].first_chunk()?,
            ))
        };
        let mut frame = record.head.last;
        while stack.native.len() <= MAX_NATIVE_FRAMES {
            let rules = bounded(&mut self.rules, MAX_REMEMBERED as usize);
            let rule = *rules
                .entry((space.id, frame.pc))
                .or_insert_with(|| space.rule_for(frame.pc).unwrap_or_default());
            // Even one that is known here: the probes forget, too.
            walker.add_rule(RuleKey { space: space.id, pc: frame.pc }, rule);
            stack.is_cut = rule.base != base::OUTERMOST;
            let Some(caller) = rule.caller(frame, read) else { break };
            stack.native.push(caller.pc);
            frame = caller;
        }
        stack.native.truncate(MAX_NATIVE_FRAMES);
    }

    fn stack(
        &mut self,
        record: &Stack,
        spaces: &mut Spaces,
        walker: &mut dyn Walker,
    ) -> Option<Sighting> {
        let head = record.head;
        let python = record.python.get(..head.python_count as usize)?.to_vec();
        let mut stack = RawStack {
            id: StackId(head.id),
            space: spaces.find(head.pid, head.space).cloned(),
            native: record.native.get(..head.native_count as usize)?.to_vec(),
            python: Vec::new(),
            is_cut: head.outcome != walk::WHOLE,
        };
        if let Some(space) = stack.space.clone().filter(|_| head.outcome == walk::NEEDS_RULE) {
            self.unwind(record, &space, &mut stack, walker);
        }
        stack.is_cut |= head.python_is_cut != 0;
        let hash =
            self.hasher.hash_one((stack.space.as_ref().map(|it| it.id), &stack.native, &python));
        let first =
            *bounded(&mut self.unwound, MAX_REMEMBERED as usize).entry(hash).or_insert(stack.id);
        let lasts = head.is_remembered != 0;
        self.lasting_aliases += usize::from(lasts && first != stack.id);
        let id = if lasts && self.lasting_aliases > MAX_LASTING_ALIASES { stack.id } else { first };
        if id == stack.id {
            self.awaiting_code.push_back((now(), stack, python));
        }
        Some(Sighting { sent: head.id, id, lasts })
    }

    /// Hands on the stacks whose code objects have come, or will not.
    pub fn pass_on(&mut self, time: Time, namer: &Namer) {
        let is_ready = |(since, _, python): &mut (Time, RawStack, Vec<PythonFrame>)| {
            time.since(*since) > CODE_WAIT_NS
                || python
                    .iter()
                    .all(|frame| frame.code == 0 || self.codes.contains_key(&frame.code))
        };
        while let Some((_, stack, python)) = self.awaiting_code.pop_front_if(is_ready) {
            let with_code = |frame: PythonFrame| RawPythonFrame {
                frame,
                code: self.codes.get(&frame.code).map(|it| it.1.clone()),
            };
            namer.name_stack(RawStack {
                python: python.into_iter().map(with_code).collect(),
                ..stack
            });
        }
    }

    pub fn forget_spaces(&mut self, ids: &[u64]) {
        if !ids.is_empty() {
            self.rules.retain(|(space, _), _| !ids.contains(space));
            self.codes.retain(|_, (space, _)| !ids.contains(space));
            self.code_bytes = self.codes.values().map(|(_, code)| code.bytes()).sum();
        }
    }
}
