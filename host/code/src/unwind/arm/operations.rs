//! The effects on registers and on the stack that both instructions and `.ARM.exidx` are read as.

use crate::unwind::{
    Cut, Registers,
    dwarf::{Base, Caller, Rule, Rules},
    memory::StackMemory,
};

pub(super) const IP: u8 = 12;
pub(super) const SP: u8 = 13;
pub(super) const LR: u8 = 14;
pub(super) const PC: u8 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Sets a register to another one plus a constant.
    Add { to: u8, from: u8, amount: i32 },
    /// Loads a register from this offset from the stack pointer.
    Load(u8, i32),
    /// Stores a register at this offset from the stack pointer.
    Store(u8, i32),
    /// Makes a register unknown.
    Forget(u8),
}

/// Where execution goes after an instruction. Distances count from the instruction's first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    /// The next this many instructions are conditional.
    IfThen(u32),
    Jump(i32),
    /// It either jumps or goes on.
    Branch(i32),
    Call,
    Return,
    /// It jumps to an address that is computed from this register.
    Indirect(u8),
    /// It goes on with the A32 instruction in the next word.
    ToA32,
    /// It does not go on, or its targets are not known.
    Stop,
}

impl Operation {
    pub(super) fn move_stack(amount: i32) -> Self {
        Self::Add { to: SP, from: SP, amount }
    }
}

fn listed(mask: u32) -> impl Iterator<Item = (u8, i32)> {
    (0..16).filter(move |register| mask >> register & 1 == 1).zip((0..).step_by(4))
}

/// Adds the operations that push the registers in `mask`.
pub(super) fn push(mask: u32, out: &mut Vec<Operation>) -> Flow {
    out.push(Operation::move_stack(-4 * mask.count_ones() as i32));
    out.extend(listed(mask).map(|(register, offset)| Operation::Store(register, offset)));
    Flow::Next
}

/// Adds the operations that pop the registers in `mask`.
pub(super) fn pop(mask: u32, out: &mut Vec<Operation>) -> Flow {
    // If the stack pointer itself is popped, that has to come last.
    let mut last = Operation::move_stack(4 * mask.count_ones() as i32);
    for (register, offset) in listed(mask) {
        match register {
            SP => last = Operation::Load(SP, offset),
            _ => out.push(Operation::Load(register, offset)),
        }
    }
    out.push(last);
    if mask >> PC & 1 == 1 { Flow::Return } else { Flow::Next }
}

/// A load or a store of one or two registers, relative to the stack pointer.
pub(super) struct Transfer<'a> {
    pub registers: &'a [u32],
    pub is_load: bool,
    pub offset: i32,
    /// Whether the offset is added before the access.
    pub is_indexed: bool,
    /// Whether the offset is added to the stack pointer.
    pub writes_back: bool,
}

impl Transfer<'_> {
    pub fn add_to(&self, out: &mut Vec<Operation>) -> Flow {
        let first = if self.is_indexed { self.offset } else { 0 };
        let operation = if self.is_load { Operation::Load } else { Operation::Store };
        let places = self.registers.iter().zip([first, first + 4]);
        out.extend(places.map(|(&register, offset)| operation(register as u8, offset)));
        out.extend(self.writes_back.then(|| Operation::move_stack(self.offset)));
        if self.is_load && self.registers == [u32::from(PC)] { Flow::Return } else { Flow::Next }
    }
}

/// Adds the operation of an `ADD`, a `SUB` or a `MOV`.
pub(super) fn add(to: u32, from: u32, amount: i32, out: &mut Vec<Operation>) -> Flow {
    match (to as u8, from as u8) {
        (PC, LR) => return Flow::Return,
        (PC, from) => return Flow::Indirect(from),
        (to, PC) => out.push(Operation::Forget(to)),
        (to, from) => out.push(Operation::Add { to, from, amount }),
    }
    Flow::Next
}

/// Translates the DWARF rules of an ordinary function. Returns `None` for any other rules.
pub fn operations_of(rules: &Rules) -> Option<Vec<Operation>> {
    let Rule::Value(Base::Register(from), amount) = rules.cfa else { return None };
    let mut operations = vec![Operation::Add { to: SP, from, amount: amount.try_into().ok()? }];
    for (register, rule) in &rules.registers {
        let Rule::Saved(Base::Cfa, offset) = *rule else { return None };
        operations.push(Operation::Load(*register, offset.try_into().ok()?));
    }
    (rules.return_column == LR && !rules.is_signal).then_some(operations)
}

/// Returns whether the operations take a return address from the stack.
pub fn restores_return(operations: &[Operation]) -> bool {
    operations.iter().any(|operation| matches!(operation, Operation::Load(LR | PC, _)))
}

/// Changes `registers` to those of the caller, and returns where the caller continues.
pub fn apply(
    operations: &[Operation],
    registers: &mut Registers,
    memory: &StackMemory<'_>,
) -> Caller {
    let mut stored = Vec::new();
    let mut return_register = LR;
    let mut failure = Caller::Unknown;
    for &operation in operations {
        let Some(sp) = registers.get(SP) else { return Caller::Lost(Cut::MissingRegister) };
        let place = |offset: i32| u64::from((sp as u32).wrapping_add_signed(offset));
        match operation {
            Operation::Add { to, from, amount } => {
                let sum = registers.get(from).map(|value| value.wrapping_add_signed(amount.into()));
                registers.set(to, sum);
            }
            Operation::Store(from, offset) => stored.push((place(offset), registers.get(from))),
            Operation::Load(to, offset) => {
                let value = match stored.iter().rfind(|(address, _)| *address == place(offset)) {
                    Some(&(_, value)) => value,
                    None => {
                        let read = memory.read(place(offset), 4);
                        read.inspect_err(|&why| failure = Caller::Lost(why)).ok()
                    }
                };
                registers.set(to, value);
                if to == PC {
                    return_register = PC;
                }
            }
            Operation::Forget(register) => registers.set(register, None),
        }
    }
    registers.get(return_register).map_or(failure, Caller::At)
}
