//! What a function will return, and to whom, as seen from some instructions before its `ret`.

use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use rocprof_bpf_records::exits::{ANY_FUNCTION, Exit, form};

/// An address on the stack. Its base is the stack pointer or the frame pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Place {
    base: Register,
    offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value {
    Constant(i64),
    InRegister(Register),
    OnStack(Place),
}

/// In terms of the registers as they are before some instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outlook {
    return_address: Place,
    result: Value,
    /// Only the result's low 32 bits will be kept.
    is_narrow: bool,
}

pub fn writes(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
}

impl Place {
    fn new(base: Register, offset: i64) -> Option<Self> {
        matches!(base, Register::RSP | Register::RBP).then_some(Self { base, offset })
    }

    fn named_by(instruction: &Instruction) -> Option<Self> {
        let is_plain =
            instruction.memory_index() == Register::None && !instruction.has_segment_prefix();
        let place =
            Self::new(instruction.memory_base(), instruction.memory_displacement64() as i64);
        place.filter(|_| is_plain)
    }

    /// `instruction` changes its base.
    fn before(self, instruction: &Instruction) -> Option<Self> {
        let is_from_sp = self.base == Register::RSP;
        let immediate = || instruction.immediate(1) as i64;
        let old = match instruction.code() {
            Code::Add_rm64_imm8 | Code::Add_rm64_imm32 => Self::new(self.base, immediate()),
            Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 => Self::new(self.base, -immediate()),
            Code::Pop_r64 if is_from_sp && instruction.op0_register() != Register::RSP => {
                Self::new(Register::RSP, 8)
            }
            Code::Leaveq if is_from_sp => Self::new(Register::RBP, 8),
            Code::Lea_r64_m => Self::named_by(instruction),
            Code::Mov_r64_rm64 | Code::Mov_rm64_r64 => Self::new(instruction.op1_register(), 0),
            _ => None,
        }?;
        Self::new(old.base, old.offset.checked_add(self.offset)?)
    }
}

/// What the instruction puts in the register that it names first.
fn value_given_by(instruction: &Instruction) -> Option<Value> {
    let destination = instruction.op0_register();
    if !destination.is_gpr32() && !destination.is_gpr64() {
        return None;
    }
    match (instruction.mnemonic(), instruction.op1_kind()) {
        (Mnemonic::Pop, _) => Place::new(Register::RSP, 0).map(Value::OnStack),
        (Mnemonic::Xor, OpKind::Register) if instruction.op1_register() == destination => {
            Some(Value::Constant(0))
        }
        (Mnemonic::Mov, OpKind::Register) if instruction.op1_register().is_gpr() => {
            Some(Value::InRegister(instruction.op1_register().full_register()))
        }
        (Mnemonic::Mov, OpKind::Memory) => Place::named_by(instruction).map(Value::OnStack),
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64) => {
            Some(Value::Constant((instruction.immediate(1) as i32).into()))
        }
        _ => None,
    }
}

impl Outlook {
    pub const AT_RETURN: Self = Self {
        return_address: Place { base: Register::RSP, offset: 0 },
        result: Value::InRegister(Register::RAX),
        is_narrow: false,
    };

    /// One instruction earlier. `None` if that one is not understood, or if it writes to memory,
    /// where it could be storing what the call gives back through a pointer.
    pub fn before(self, instruction: &Instruction) -> Option<Self> {
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(instruction);
        if info.used_memory().iter().any(|used| writes(used.access())) {
            return None;
        }
        let changes = |register| {
            let mut used = info.used_registers().iter();
            used.any(|used| writes(used.access()) && used.register().full_register() == register)
        };
        let earlier = |place: Place| match changes(place.base) {
            true => place.before(instruction),
            false => Some(place),
        };
        let mut outlook = Self { return_address: earlier(self.return_address)?, ..self };
        match self.result {
            Value::InRegister(register) if changes(register) => {
                let destination = instruction.op0_register();
                outlook.result = value_given_by(instruction)
                    .filter(|_| destination.full_register() == register)?;
                outlook.is_narrow |= destination.is_gpr32();
            }
            Value::OnStack(place) => outlook.result = Value::OnStack(earlier(place)?),
            Value::InRegister(_) | Value::Constant(_) => {}
        }
        Some(outlook)
    }

    /// `None` if a cookie has no room for it.
    pub fn as_exit(self, condition: u8) -> Option<Exit> {
        let (kind, result) = match self.result {
            Value::Constant(value) => (0, value),
            Value::InRegister(register) => (form::RESULT_IN_REGISTER, register.number() as i64),
            Value::OnStack(Place { base: Register::RBP, offset }) => {
                (form::RESULT_ON_STACK | form::RESULT_FROM_BP, offset)
            }
            Value::OnStack(place) => (form::RESULT_ON_STACK, place.offset),
        };
        let Place { base, offset } = self.return_address;
        let narrow = if self.is_narrow { form::RESULT_IS_NARROW } else { 0 };
        let from_bp = if base == Register::RBP { form::RETURN_FROM_BP } else { 0 };
        Some(Exit {
            function: ANY_FUNCTION,
            condition,
            form: kind | narrow | from_bp,
            stack_words: (offset / 8).try_into().ok().filter(|_| offset % 8 == 0)?,
            result: result.try_into().ok()?,
        })
    }
}
