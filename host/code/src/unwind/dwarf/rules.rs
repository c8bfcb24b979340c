//! The rules that lead from the registers of a frame to those of its caller.

use super::{caller::Caller, expression::evaluate};
use crate::{
    bytes::Bytes,
    elf::ElfMachine,
    unwind::{Cut, Registers, memory::StackMemory},
};

/// What the offset of a [`Rule`] is added to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// The canonical frame address, which is the caller's stack pointer at the time of the call.
    Cfa,
    Register(u8),
}

/// How to get the value that one register had in the caller.
#[derive(Clone, Debug)]
pub enum Rule {
    /// The value is lost. For the return address, this marks the outermost frame.
    Undefined,
    Value(Base, i64),
    /// The value is in memory, at this address.
    Saved(Base, i64),
    /// The value is the result of a DWARF expression.
    Computed(Bytes),
    /// The value is in memory, at the address that a DWARF expression gives.
    SavedAt(Bytes),
}

/// The rules at one instruction. A register without a rule keeps its value.
#[derive(Clone, Debug)]
pub struct Rules {
    pub cfa: Rule,
    pub registers: Vec<(u8, Rule)>,
    /// The register that holds the return address once the rules are applied.
    pub return_column: u8,
    /// Whether the next frame did not call this one, but was interrupted by a signal.
    pub is_signal: bool,
    /// In an interpreter of Android's runtime, the address of the bytecode that it is running.
    pub bytecode: Option<Rule>,
}

impl Rules {
    /// Returns the rule of a register, if it has one.
    pub fn of(&self, register: u8) -> Option<&Rule> {
        self.registers.iter().find(|(other, _)| *other == register).map(|(_, rule)| rule)
    }

    /// Changes `registers` to those of the caller, and returns where the caller continues.
    pub fn apply(&self, registers: &mut Registers, memory: &StackMemory<'_>) -> Caller {
        let own = *registers;
        let roles = own.roles;
        let cfa =
            self.cfa.value(None, &own, memory).or_else(|why| self.cfa_by_record(&own).ok_or(why));
        let cfa = match cfa {
            Ok(cfa) => cfa,
            Err(_) if matches!(self.of(self.return_column), Some(Rule::Undefined)) => {
                return Caller::None;
            }
            Err(why) => return why,
        };
        registers.set(roles.sp, Some(cfa));
        let mut caller = None;
        for (register, rule) in &self.registers {
            let is_return = *register == self.return_column;
            let value = match *rule {
                Rule::Undefined if is_return => return Caller::None,
                // Tables often keep the rule of a register after an epilogue has popped it.
                Rule::Saved(Base::Cfa, offset)
                    if memory.is_popped(cfa.wrapping_add_signed(offset))
                        && *register != roles.pc =>
                {
                    own.get(*register).ok_or(Caller::Lost(Cut::MissingRegister))
                }
                _ => rule.value(Some(cfa), &own, memory),
            };
            registers.set(*register, value.ok());
            // The rules of a signal frame restore both the link register and the PC.
            if is_return && caller.is_none() || *register == roles.pc {
                caller = Some(value.map_or_else(|why| why, Caller::At));
            }
        }
        let unchanged = || own.get(self.return_column).map(Caller::At);
        caller.or_else(unchanged).unwrap_or(Caller::Lost(Cut::MissingRegister))
    }

    /// A step by frame pointer does not give the stack pointer on AArch64, because a frame record
    /// can be anywhere in its frame. But the rules say where this function keeps its own record,
    /// and the frame pointer points at it.
    fn cfa_by_record(&self, own: &Registers) -> Option<u64> {
        let roles = own.roles;
        let (&Rule::Saved(Base::Cfa, record), &Rule::Saved(Base::Cfa, link)) =
            (self.of(roles.fp)?, self.of(roles.lr?)?)
        else {
            return None;
        };
        let applies = own.machine == ElfMachine::Aarch64
            && own.get(roles.sp).is_none()
            && link == record.wrapping_add(8);
        Some(own.get(roles.fp).filter(|_| applies)?.wrapping_sub(record as u64))
    }
}

impl Rule {
    /// Returns the value that the rule describes. `cfa` is `None` while it is being computed.
    #[inline]
    pub fn value(
        &self,
        cfa: Option<u64>,
        own: &Registers,
        memory: &StackMemory<'_>,
    ) -> Result<u64, Caller> {
        let sum = |base: Base, offset: i64| {
            let base = match base {
                Base::Cfa => cfa.ok_or(Caller::Unknown),
                Base::Register(number) => own.get(number).ok_or(Caller::Lost(Cut::MissingRegister)),
            };
            Ok(own.wrap(base?.wrapping_add_signed(offset)))
        };
        let read = |address| memory.read(address, own.roles.word).map_err(Caller::Lost);
        match self {
            Self::Saved(base, offset) => read(sum(*base, *offset)?),
            Self::Value(base, offset) => sum(*base, *offset),
            Self::Computed(expression) => evaluate(expression, cfa, own, memory),
            Self::SavedAt(expression) => read(evaluate(expression, cfa, own, memory)?),
            Self::Undefined => Err(Caller::Unknown),
        }
    }
}
