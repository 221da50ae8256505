//! One thread's records, copied out of the shared memory and made to read as the probes' do.

use bytemuck::Pod;
use rocprof_bpf_records::{
    in_process::Introduction,
    maps::{MAX_DEPTH, ThreadState},
    ring::{Bytes, Call, Ids, kind},
    stacks::{Code, Page, Stack, StackHead},
};
use rustc_hash::FxHashMap;

use super::memory::{CallMemory, Cursor};

/// Past this, a process's further stacks are left out.
const MAX_STACKS: usize = 1 << 20;

/// What a process's records mean in the trace.
pub struct Translation {
    pub pid: u32,
    /// How far the process's clock is ahead of the host's.
    clock_offset: i64,
    /// From the process's own id for each stack to the trace's, and whether it is named again.
    stacks: FxHashMap<u32, (u32, bool)>,
}

impl Translation {
    pub fn new(pid: u32, clock_offset: i64) -> Self {
        Self { pid, clock_offset, stacks: FxHashMap::default() }
    }

    #[inline]
    pub fn host_time(&self, own: u64) -> u64 {
        own.saturating_add_signed(self.clock_offset.saturating_neg())
    }

    #[inline]
    fn translate_call(&mut self, call: &mut Call, thread: u32) {
        call.thread = thread;
        call.depth = call.depth.min(MAX_DEPTH as u8);
        call.start = self.host_time(call.start);
        call.end = self.host_time(call.end);
        if call.stack != 0 {
            let (id, lasts) = self.stacks.get(&call.stack).copied().unwrap_or_default();
            if !lasts {
                self.stacks.remove(&call.stack);
            }
            call.stack = id;
        }
    }
}

pub struct Stream {
    pub slot: usize,
    pub serial: u32,
    pub tid: Ids,
    pub name: [u8; 16],
    /// It has sent records since its name was last read.
    pub is_active: bool,
    /// How many calls the slot's earlier threads have sent.
    pub sent_before: u64,
    pub cursor: Cursor,
    words: Vec<u64>,
    position: usize,
    /// By depth: when the call began whose record was read last.
    latest_starts: [u64; MAX_DEPTH + 1],
}

fn head<T: Pod>(words: &[u64]) -> Option<&T> {
    bytemuck::try_from_bytes(bytemuck::cast_slice(words).get(..size_of::<T>())?).ok()
}

fn head_mut<T: Pod>(words: &mut [u64]) -> Option<&mut T> {
    bytemuck::try_from_bytes_mut(bytemuck::cast_slice_mut(words).get_mut(..size_of::<T>())?).ok()
}

/// Of the first record, in words. `None` if it is of no kind that the hook sends, or is cut short.
#[inline]
fn length_of(words: &[u64]) -> Option<usize> {
    let bytes = match *words.first()? as u8 {
        kind::CALL => size_of::<Call>() + 8 * usize::from(head::<Call>(words)?.argument_count),
        kind::TEXT | kind::OPERATOR => {
            size_of::<Bytes>() + usize::from(head::<Bytes>(words)?.length)
        }
        kind::STACK => size_of::<Stack>(),
        kind::STACK_PAGE => size_of::<Page>(),
        kind::PYTHON_CODE => size_of::<Code>(),
        _ => return None,
    };
    Some(bytes.div_ceil(8)).filter(|length| *length <= words.len())
}

impl Stream {
    pub fn new(slot: usize, serial: u32, tid: Ids, name: [u8; 16]) -> Self {
        Self {
            slot,
            serial,
            tid,
            name,
            is_active: false,
            sent_before: 0,
            cursor: Cursor::default(),
            words: Vec::new(),
            position: 0,
            latest_starts: [0; MAX_DEPTH + 1],
        }
    }

    /// When the next record was sent, by the process's clock. Zero for one that precedes a call.
    #[inline]
    pub fn next_time(&mut self, memory: &CallMemory) -> Option<u64> {
        if self.position == self.words.len() {
            if !memory.read(self.slot, &mut self.cursor, &mut self.words) {
                return None;
            }
            self.position = 0;
            self.is_active = true;
        }
        let words = &self.words[self.position..];
        let time = match words.first().map(|word| *word as u8) {
            Some(kind::CALL) => head::<Call>(words).map(|call| call.end),
            Some(kind::OPERATOR) => head::<Bytes>(words).map(|header| header.time),
            _ => self.successor().map(|next| next.since),
        };
        Some(time.unwrap_or(0))
    }

    fn successor(&self) -> Option<Introduction> {
        let record = head::<Introduction>(&self.words[self.position..]);
        record.filter(|record| record.kind == u32::from(kind::SUCCESSOR)).copied()
    }

    /// If the next record is that of a new thread, which has taken the slot over.
    #[inline]
    pub fn take_successor(&mut self) -> Option<Introduction> {
        self.successor().inspect(|_| self.position += size_of::<Introduction>() / 8)
    }

    /// `None` if the process has spoilt its memory. The rest of that chunk is then passed over.
    #[inline]
    pub fn take(&mut self, translation: &mut Translation, last_stack: &mut u32) -> Option<&[u8]> {
        let start = self.position;
        let Some(length) = length_of(&self.words[start..]) else {
            self.position = self.words.len();
            return None;
        };
        self.position += length;
        let record = &mut self.words[start..self.position];
        match record[0] as u8 {
            kind::CALL => {
                let call: &mut Call = head_mut(record)?;
                translation.translate_call(call, self.serial);
                self.latest_starts[usize::from(call.depth)] = call.start;
            }
            kind::TEXT => head_mut::<Bytes>(record)?.thread = self.serial,
            kind::OPERATOR => {
                let header: &mut Bytes = head_mut(record)?;
                header.thread = self.serial;
                header.time = translation.host_time(header.time);
            }
            kind::STACK_PAGE => head_mut::<Page>(record)?.thread = self.serial,
            kind::STACK if translation.stacks.len() >= MAX_STACKS => return None,
            kind::STACK => {
                let stack: &mut StackHead = head_mut(record)?;
                *last_stack = last_stack.wrapping_add(1);
                translation.stacks.insert(stack.id, (*last_stack, stack.is_remembered != 0));
                *stack = StackHead {
                    id: *last_stack,
                    thread: self.serial,
                    pid: translation.pid,
                    ..*stack
                };
            }
            _ => {}
        }
        Some(bytemuck::cast_slice(record))
    }

    /// For learning how far the thread has come. Its calls name no stacks.
    pub fn peek(&self, memory: &CallMemory, translation: &Translation) -> ThreadState {
        let mut state = ThreadState { serial: self.serial, ..memory.state(self.slot) };
        state.sent = state.sent.saturating_sub(self.sent_before);
        for frame in &mut state.frames {
            frame.call.start = translation.host_time(frame.call.start);
            frame.call.stack = 0;
        }
        state
    }

    /// The calls that were open in `state`, less those whose records have been read since.
    pub fn still_open(&self, mut state: ThreadState, translation: &mut Translation) -> ThreadState {
        state.serial = self.serial;
        state.depth = state.depth.min(MAX_DEPTH as u8);
        for depth in (0..usize::from(state.depth)).rev() {
            let call = &mut state.frames[depth].call;
            translation.translate_call(call, self.serial);
            if call.start <= self.latest_starts[depth] {
                state.depth = depth as u8;
            }
        }
        state
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stream_of(records: &[&[u8]]) -> Stream {
        let words =
            records.concat().as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        Stream { words, ..Stream::new(0, 77, Ids::default(), [0; 16]) }
    }

    fn call(stack: u32) -> Call {
        Call { kind: kind::CALL, thread: 1234, stack, start: 1000, end: 1500, ..Call::default() }
    }

    #[test]
    fn a_record_gets_the_traces_thread_clock_and_stack() {
        let mut stack: Stack = bytemuck::Zeroable::zeroed();
        stack.head = StackHead { kind: kind::STACK, id: 1, ..stack.head };
        let call = call(1);
        let call = bytemuck::bytes_of(&call);
        let mut stream = stream_of(&[bytemuck::bytes_of(&stack), call, call]);
        let mut translation = Translation::new(5, 400);
        let mut next = || stream.take(&mut translation, &mut 40).unwrap().to_vec();
        let head: StackHead = bytemuck::pod_read_unaligned(&next()[..size_of::<StackHead>()]);
        assert_eq!([head.id, head.thread, head.pid], [41, 77, 5]);
        let first: Call = bytemuck::pod_read_unaligned(&next());
        assert_eq!((first.thread, first.stack, first.start, first.end), (77, 41, 600, 1100));
        // That stack was not one to be named again.
        assert_eq!(bytemuck::pod_read_unaligned::<Call>(&next()).stack, 0);
    }

    #[test]
    fn a_process_cannot_send_what_only_the_collector_may_say() {
        for kind in [kind::THREAD_SEEN, kind::PROCESS_EXIT, kind::BATCH, kind::STACK, 0, 200] {
            let mut stream = stream_of(&[bytemuck::bytes_of(&Call { kind, ..call(0) })]);
            assert!(stream.take(&mut Translation::new(5, 0), &mut 0).is_none());
            assert_eq!(stream.position, stream.words.len());
        }
    }

    #[test]
    fn a_call_whose_record_is_out_is_not_open_too() {
        let mut stream = stream_of(&[bytemuck::bytes_of(&Call { depth: 1, ..call(0) })]);
        let mut translation = Translation::new(5, 0);
        stream.take(&mut translation, &mut 0).unwrap();
        let mut state = ThreadState { depth: 2, ..ThreadState::default() };
        state.frames[0].call = Call { start: 900, ..call(0) };
        state.frames[1].call = call(0);
        assert_eq!(stream.still_open(state, &mut translation).depth, 1);
    }
}
