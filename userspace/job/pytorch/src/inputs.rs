//! An operator's inputs, as the words of `rocprof_bpf_records::operators::input`.
//!
//! Tensors are read where they lie, since asking one for its sizes may run Python code or throw.

use rocprof_bpf_records::operators::{InputHead, input};

use crate::{abi::Question, call::Call};

/// A `c10::IValue` is a word of payload, and then its tag.
const VALUE_BYTES: u64 = 16;
const TAG_OFFSET: u64 = 8;
const TENSOR_TAG: u32 = 1;
const DOUBLE_TAG: u32 = 3;
const INTEGER_TAG: u32 = 5;
/// In a `c10::ListImpl`: the two ends of its vector of values.
const LIST_ENDS_OFFSET: u64 = 16;
/// PyTorch's profiler describes no longer list either.
const MAX_LISTED: u64 = 30;

/// A tensor of at most this rank has its sizes within it, and its strides after so many words.
const INLINE_RANK: u64 = 5;
const MAX_RANK: u64 = 64;
const POLICY_SHIFT: u8 = 2;
const POLICY_BITS: u8 = 3;
const PLAIN_POLICY: u8 = 0;
const CUSTOM_STRIDES_POLICY: u8 = 1;

struct Describer<'a, F> {
    call: Call<'a>,
    push: F,
}

impl<F: FnMut(u64)> Describer<'_, F> {
    #[inline(always)]
    fn head(&mut self, kind: u16, element: u16, count: u64) {
        (self.push)(bytemuck::cast(InputHead { kind, element, count: count as u32 }));
    }

    #[inline(always)]
    fn words(&mut self, first: u64, count: u64) {
        for index in 0..count {
            (self.push)(self.call.memory.at(first + 8 * index));
        }
    }

    #[inline(always)]
    fn tensor(&mut self, tensor: u64, wants_strides: bool) {
        let memory = self.call.memory;
        let layout = self.call.pytorch.tensors;
        if tensor == 0 || tensor == self.call.pytorch.undefined_tensor {
            return self.head(input::OTHER, 0, 0);
        }
        let element = memory.at(tensor + layout.element);
        let policy = memory.at::<u8>(tensor + layout.policy) >> POLICY_SHIFT & POLICY_BITS;
        let rank: u64 = memory.at(tensor + layout.sizes_and_strides);
        if policy > CUSTOM_STRIDES_POLICY || rank > MAX_RANK {
            return self.head(input::TENSOR_WITHOUT_SIZES, element, 0);
        }
        let storage = tensor + layout.sizes_and_strides + 8;
        let sizes = if rank <= INLINE_RANK { storage } else { memory.at(storage) };
        let has_strides = wants_strides && policy == PLAIN_POLICY;
        self.head(
            if has_strides { input::TENSOR } else { input::TENSOR_WITHOUT_STRIDES },
            element,
            rank,
        );
        self.words(sizes, rank);
        if has_strides {
            self.words(sizes + 8 * rank.max(INLINE_RANK), rank);
        }
    }

    /// PyTorch says whether it is a list, since the number of that tag differs between versions.
    fn list(&mut self, value: u64) {
        let memory = self.call.memory;
        let functions = &self.call.pytorch.functions;
        // SAFETY: each of these takes an `IValue`, and only reads it.
        let says = |question: Question| unsafe { question(value) };
        let kind = match () {
            () if says(functions.is_integer_list) => input::INTEGERS,
            () if says(functions.is_tensor_list) => input::TENSORS,
            () if says(functions.is_bool_list) => input::BOOLS,
            () if says(functions.is_double_list) => return self.head(input::NUMBERS, 0, 0),
            () => return self.head(input::OTHER, 0, 0),
        };
        let [first, end]: [u64; 2] = memory.at(memory.at::<u64>(value) + LIST_ENDS_OFFSET);
        let count = end.wrapping_sub(first) / VALUE_BYTES;
        if count > MAX_LISTED {
            return self.head(if kind == input::TENSORS { kind } else { input::NUMBERS }, 0, 0);
        }
        self.head(kind, 0, count);
        for item in (0..count).map(|index| first + index * VALUE_BYTES) {
            match kind {
                input::INTEGERS => (self.push)(memory.at(item)),
                input::BOOLS => (self.push)(memory.at::<u8>(item).into()),
                _ if memory.at::<u32>(item + TAG_OFFSET) == TENSOR_TAG => {
                    self.tensor(memory.at(item), false)
                }
                _ => self.head(input::OTHER, 0, 0),
            }
        }
    }

    #[inline(always)]
    fn value(&mut self, value: u64) {
        let memory = self.call.memory;
        let bool_tag = self.call.pytorch.bool_tag;
        match memory.at::<u32>(value + TAG_OFFSET) {
            TENSOR_TAG => self.tensor(memory.at(value), true),
            INTEGER_TAG => {
                self.head(input::INTEGER, 0, 1);
                (self.push)(memory.at(value));
            }
            tag if tag == bool_tag => {
                self.head(input::BOOL, 0, 1);
                (self.push)(memory.at::<u8>(value).into());
            }
            // The value of a fraction is left out. One such as a learning rate is new at each step.
            tag if (DOUBLE_TAG..bool_tag).contains(&tag) => self.head(input::INTEGER, 0, 0),
            tag if tag > bool_tag => self.list(value),
            _ => self.head(input::OTHER, 0, 0),
        }
    }
}

/// Gives each word to `push`.
#[inline(always)]
pub fn describe(call: Call<'_>, push: impl FnMut(u64)) {
    let [first, count] = call.inputs();
    let mut describer = Describer { call, push };
    for index in 0..count {
        describer.value(first + index * VALUE_BYTES);
    }
}
