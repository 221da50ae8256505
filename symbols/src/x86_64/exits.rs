//! The places to probe so that every return of a function is seen.
//!
//! The kernel single-steps a `ret`, at about ten times the cost of a branch, which it emulates. So
//! the probes go on the last branch of each way to a `ret`, where the `epilogue` after it is plain.

use std::ops::Range;

use iced_x86::{Code, ConditionCode, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rocprof_bpf_records::exits::{ALWAYS, ANY_FUNCTION, Exit, form};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    bodies::{Bodies, Target},
    epilogue::Outlook,
};

/// Of one function: its own, its cold part, and those of the functions that it ends by jumping to.
const MAX_PARTS: usize = 64;
const MAX_EPILOGUE_INSTRUCTIONS: usize = 48;
/// A call may pass each of them without returning, and pays for each. More would cost as much as a step.
const MAX_CONDITIONAL_PROBES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Found {
    pub address: u64,
    pub exit: Exit,
    pub is_stepped: bool,
}

/// All the code that a function may run before it returns, but for its callees.
#[derive(Default)]
pub struct Reach {
    /// In order of address.
    instructions: Vec<Instruction>,
    /// By the address that they lead to: the places of jumps among `instructions`.
    jumps_to: FxHashMap<u64, Vec<usize>>,
    /// The addresses that calls or a `switch` may lead to.
    entrances: FxHashSet<u64>,
    /// The addresses of the jumps whose end cannot be followed.
    departures: Vec<u64>,
    /// The functions whose table it ends by jumping through, as a dispatching stub does.
    pub getters: Vec<u64>,
}

fn is_direct_jump(instruction: &Instruction) -> bool {
    matches!(
        instruction.flow_control(),
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch
    )
}

/// The processor's number for it. `None` for a branch that the kernel does not emulate.
fn condition_of(jump: &Instruction) -> Option<u8> {
    if jump.is_jcc_short_or_near() {
        Some(jump.condition_code() as u8 - ConditionCode::o as u8)
    } else {
        jump.is_jmp_short_or_near().then_some(ALWAYS)
    }
}

/// The kernel refuses a whole link if it cannot step one of its instructions.
fn is_steppable(instruction: &Instruction) -> bool {
    use Mnemonic::{Add, Cmp, Jmp, Lea, Leave, Mov, Pop, Ret, Sub, Test, Xor};
    let is_usual = matches!(
        instruction.mnemonic(),
        Add | Cmp | Jmp | Lea | Leave | Mov | Pop | Ret | Sub | Test | Xor
    );
    is_usual
        && !instruction.has_segment_prefix()
        && !instruction.has_lock_prefix()
        && !instruction.op0_register().is_segment_register()
}

fn reads_stack_guard(instruction: &Instruction) -> bool {
    const GUARD_OFFSET: u64 = 0x28;
    instruction.segment_prefix() == Register::FS
        && instruction.memory_displacement64() == GUARD_OFFSET
}

/// `before` ends with an indirect jump. For a `switch`, compilers add an offset to its table's address.
fn is_switch(before: &[Instruction]) -> bool {
    let [earlier @ .., jump] = before else { return false };
    let last_change =
        earlier.iter().rfind(|instruction| instruction.op0_register() == jump.op0_register());
    jump.has_segment_prefix()
        || (jump.op0_kind() == OpKind::Register
            && last_change.is_some_and(|change| change.mnemonic() == Mnemonic::Add))
}

/// The functions that may give the table through which the jump at `place` goes. HIP's stubs call
/// theirs just before the jump. RCCL's keep the table in a variable, and call theirs only once.
fn getters_in(body: &[Instruction], place: usize, bodies: &Bodies<'_>) -> Vec<u64> {
    let own_callee = |call: &Instruction| match (call.code() == Code::Call_rel32_64)
        .then(|| bodies.target_of(call))?
    {
        Target::Own(getter) => Some(getter),
        Target::AnotherLibrary => None,
    };
    match body[..place].iter().rfind(|instruction| instruction.flow_control() == FlowControl::Call)
    {
        Some(call) => Vec::from_iter(own_callee(call)),
        None => body.iter().filter_map(own_callee).collect(),
    }
}

impl Reach {
    /// `None` if some of its code cannot be read.
    pub fn of(function: u64, bodies: &mut Bodies<'_>) -> Option<Self> {
        let mut reach = Self::default();
        let mut parts: Vec<Range<u64>> = Vec::new();
        let mut pending = vec![function];
        let mut tables = Vec::new();
        while let Some(address) = pending.pop() {
            if parts.iter().any(|part| part.contains(&address)) {
                continue;
            }
            let part = bodies.extent_at(address).filter(|_| parts.len() < MAX_PARTS)?;
            let body = bodies.decode(&part)?;
            reach.entrances.insert(part.start);
            if reach.note_ways_out(&body, &part, bodies, &mut pending) {
                let addresses =
                    body.iter().filter(|instruction| instruction.code() == Code::Lea_r64_m);
                let addresses = addresses.filter(|it| it.is_ip_rel_memory_operand());
                tables.extend(addresses.map(Instruction::ip_rel_memory_address));
            }
            reach.instructions.extend(body);
            parts.push(part);
        }
        reach.instructions.sort_unstable_by_key(Instruction::ip);
        for table in tables {
            let mut targets = bodies.switch_targets(table);
            targets.truncate(
                targets.iter().take_while(|target| reach.place_of(**target).is_some()).count(),
            );
            reach.entrances.extend(targets);
        }
        reach.index_jumps();
        Some(reach)
    }

    fn index_jumps(&mut self) {
        for (place, jump) in self.instructions.iter().enumerate() {
            if is_direct_jump(jump) {
                self.jumps_to.entry(jump.near_branch_target()).or_default().push(place);
            }
        }
    }

    /// Adds the code that `body` jumps to to `pending`. Says whether it has a `switch`.
    fn note_ways_out(
        &mut self,
        body: &[Instruction],
        part: &Range<u64>,
        bodies: &Bodies<'_>,
        pending: &mut Vec<u64>,
    ) -> bool {
        let mut has_switch = false;
        for (place, jump) in body.iter().enumerate() {
            let target = match jump.flow_control() {
                FlowControl::IndirectBranch if jump.is_ip_rel_memory_operand() => {
                    bodies.target_through(jump.ip_rel_memory_address())
                }
                FlowControl::IndirectBranch if is_switch(&body[..=place]) => {
                    has_switch = true;
                    continue;
                }
                FlowControl::IndirectBranch => {
                    self.getters.extend(getters_in(body, place, bodies));
                    Target::AnotherLibrary
                }
                _ if is_direct_jump(jump) && !part.contains(&jump.near_branch_target()) => {
                    bodies.target_of(jump)
                }
                _ => continue,
            };
            match target {
                Target::Own(address) => pending.push(address),
                Target::AnotherLibrary => self.departures.push(jump.ip()),
            }
        }
        has_switch
    }

    fn place_of(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, Instruction::ip).ok()
    }

    fn runs_on(&self, place: usize) -> bool {
        use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
        let instruction = &self.instructions[place];
        let next = self.instructions.get(place + 1);
        next.is_some_and(|next| next.ip() == instruction.next_ip())
            && !matches!(
                instruction.flow_control(),
                Exception | IndirectBranch | Return | UnconditionalBranch
            )
    }

    /// A probe in a loop would be paid for at each turn.
    fn is_in_loop(&self, start: usize) -> bool {
        // The stack protector's branch leads to a call that never returns, whatever follows that.
        if self.instructions[..start].last().is_some_and(reads_stack_guard) {
            return false;
        }
        let mut is_seen = vec![false; self.instructions.len()];
        let mut pending = vec![start];
        while let Some(place) = pending.pop() {
            let instruction = &self.instructions[place];
            let target = is_direct_jump(instruction).then(|| instruction.near_branch_target());
            // A call that is followed by a landing pad does not come back.
            let next = self.runs_on(place).then_some(place + 1);
            let next = next.filter(|next| self.instructions[*next].code() != Code::Endbr64);
            for successor in
                next.into_iter().chain(target.and_then(|address| self.place_of(address)))
            {
                if !std::mem::replace(&mut is_seen[successor], true) {
                    pending.push(successor);
                }
            }
        }
        is_seen[start]
    }

    /// The probe for a branch that leads to an epilogue, if it jumps or else if it does not.
    fn at_branch(&self, place: usize, jumps: bool, outlook: Outlook, entry: u64) -> Option<Found> {
        let branch = &self.instructions[place];
        let condition = condition_of(branch)? ^ u8::from(!jumps);
        let is_usable = branch.ip() != entry
            && !branch.has_segment_prefix()
            && (condition == ALWAYS || !self.is_in_loop(place));
        let exit = outlook.as_exit(condition).filter(|_| is_usable)?;
        Some(Found { address: branch.ip(), exit, is_stepped: false })
    }

    /// Probes that lie before the instruction at `place`, on every way to it.
    fn before(
        &self,
        place: usize,
        outlook: Outlook,
        entry: u64,
        depth: usize,
    ) -> Option<Vec<Found>> {
        let instruction = &self.instructions[place];
        if self.entrances.contains(&instruction.ip()) || depth == MAX_EPILOGUE_INSTRUCTIONS {
            return None;
        }
        let jumps = self.jumps_to.get(&instruction.ip()).map_or(&[][..], Vec::as_slice);
        let at_jumps = jumps.iter().map(|jump| self.at_branch(*jump, true, outlook, entry));
        let mut found = at_jumps.collect::<Option<Vec<_>>>()?;
        let Some(earlier) = place.checked_sub(1).filter(|earlier| self.runs_on(*earlier)) else {
            // Nothing leads to padding. Other code is reached in some way that is not known.
            let is_padding = instruction.mnemonic() == Mnemonic::Nop;
            return (is_padding || !jumps.is_empty()).then_some(found);
        };
        match self.instructions[earlier].flow_control() {
            FlowControl::Next => {
                let outlook = outlook.before(&self.instructions[earlier])?;
                found.extend(self.up_to(earlier, outlook, entry, depth + 1)?);
            }
            FlowControl::ConditionalBranch => {
                found.push(self.at_branch(earlier, false, outlook, entry)?);
            }
            _ => return None,
        }
        let conditional = found.iter().filter(|found| found.exit.condition != ALWAYS).count();
        (conditional <= MAX_CONDITIONAL_PROBES).then_some(found)
    }

    /// The same, or else one probe on that instruction itself.
    fn up_to(
        &self,
        place: usize,
        outlook: Outlook,
        entry: u64,
        depth: usize,
    ) -> Option<Vec<Found>> {
        let instruction = &self.instructions[place];
        // The kernel promises no order among the probes of one instruction.
        if instruction.ip() == entry {
            return None;
        }
        self.before(place, outlook, entry, depth).or_else(|| {
            let exit = outlook.as_exit(ALWAYS).filter(|_| is_steppable(instruction))?;
            Some(vec![Found { address: instruction.ip(), exit, is_stepped: true }])
        })
    }

    /// `entry` is the address of the probe that sees a call begin.
    pub fn returns(&self, entry: u64) -> Vec<Found> {
        let places = 0..self.instructions.len();
        let returns = places.filter(|place| self.instructions[*place].code() == Code::Retnq);
        returns
            .filter_map(|place| self.up_to(place, Outlook::AT_RETURN, entry, 0))
            .flatten()
            .collect()
    }

    /// The probes that see a call leave for code whose returns are not known.
    pub fn departures(&self, entry: u64) -> Vec<Found> {
        let probe = |address: &u64| {
            let jump = &self.instructions[self.place_of(*address)?];
            let condition = condition_of(jump);
            let exit = Exit {
                function: ANY_FUNCTION,
                condition: condition.unwrap_or(ALWAYS),
                form: form::DEPARTS,
                ..Exit::default()
            };
            let is_usable = *address != entry && (condition.is_some() || is_steppable(jump));
            is_usable.then_some(Found { address: *address, exit, is_stepped: condition.is_none() })
        };
        self.departures.iter().filter_map(probe).collect()
    }
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions};

    use super::*;

    const PUSH_RBX: &[u8] = &[0x53];
    const POP_RBX: &[u8] = &[0x5b];
    const CALL: &[u8] = &[0xe8, 0, 0, 1, 0];
    const MOV_EAX_EBX: &[u8] = &[0x89, 0xd8];
    const ADD_RSP_16: &[u8] = &[0x48, 0x83, 0xc4, 16];
    const RET: &[u8] = &[0xc3];
    const IS_EQUAL: u8 = 4;
    const RBX: i16 = 3;

    /// Each exit's offset, condition, depth of stack and result, and whether it is stepped.
    fn exits_of(parts: &[&[u8]]) -> Vec<(u64, u8, i16, i16, bool)> {
        let code = parts.concat();
        let decoder = Decoder::with_ip(64, &code, 0, DecoderOptions::NONE);
        let mut reach = Reach { instructions: decoder.into_iter().collect(), ..Reach::default() };
        reach.index_jumps();
        let mut found = reach.returns(0);
        found.sort_unstable();
        let brief = |Found { address, exit, is_stepped }| {
            (address, exit.condition, exit.stack_words, exit.result, is_stepped)
        };
        found.into_iter().map(brief).collect()
    }

    #[test]
    fn the_last_branch_of_each_way_to_a_return_is_probed() {
        let jne_to_cold = &[0x75, 8][..];
        let jump_back = &[0xeb, 0xf1][..];
        let code = [PUSH_RBX, jne_to_cold, MOV_EAX_EBX, ADD_RSP_16, POP_RBX, RET, CALL, jump_back];
        assert_eq!(exits_of(&code), [(1, IS_EQUAL, 3, RBX, false), (16, ALWAYS, 3, RBX, false)]);
    }

    #[test]
    fn no_probe_comes_before_a_call_or_a_store() {
        let store_through_rbx = &[0x89, 0x03][..];
        let jne_next = &[0x75, 0][..];
        assert_eq!(exits_of(&[PUSH_RBX, jne_next, CALL, POP_RBX, RET]), [(8, ALWAYS, 1, 0, true)]);
        let stores = [PUSH_RBX, jne_next, store_through_rbx, POP_RBX, RET];
        assert_eq!(exits_of(&stores), [(5, ALWAYS, 1, 0, true)]);
    }

    #[test]
    fn no_probe_is_in_a_loop_or_shares_the_entrys_instruction() {
        let jne_back_to_call = &[0x75, 0xf9][..];
        let spins = [PUSH_RBX, CALL, jne_back_to_call, POP_RBX, RET];
        assert_eq!(exits_of(&spins), [(8, ALWAYS, 1, 0, true)]);
        assert_eq!(exits_of(&[MOV_EAX_EBX, RET]), [(2, ALWAYS, 0, 0, true)]);
        assert_eq!(exits_of(&[RET]), []);
    }

    #[test]
    fn a_result_that_is_computed_is_waited_for() {
        let jump_next = &[0xeb, 0][..];
        let add_eax_ebx = &[0x01, 0xd8][..];
        let mov_eax_7 = &[0xb8, 7, 0, 0, 0][..];
        let computes = [PUSH_RBX, jump_next, add_eax_ebx, POP_RBX, RET];
        assert_eq!(exits_of(&computes), [(5, ALWAYS, 1, 0, true)]);
        let constant = [PUSH_RBX, jump_next, mov_eax_7, POP_RBX, RET];
        assert_eq!(exits_of(&constant), [(1, ALWAYS, 1, 7, false)]);
    }
}
