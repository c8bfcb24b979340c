//! Recognizes the code through which a signal handler returns, and describes the kernel's signal
//! frame. That code often has no unwind table, and on AArch64 a table that skips a frame.

use super::{
    Registers,
    dwarf::{Base, Rule, Rules},
    memory::StackMemory,
    registers::Roles,
};
use crate::elf::ElfMachine;

/// Where a signal frame holds the interrupted registers, as an offset from the stack pointer.
const AARCH64_REGISTERS: i64 = 312;
const ARM_REGISTERS: i64 = 32;
/// A handler with `SA_SIGINFO` has a `siginfo_t` below the rest of the frame.
const ARM_REGISTERS_WITH_INFO: i64 = 128 + ARM_REGISTERS;
const X86_64_REGISTERS: i64 = 40;
/// The DWARF numbers of the registers in the order of x86-64's `sigcontext`.
const X86_64_ORDER: [u8; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
/// The first word of 32-bit Arm's signal frame without a `siginfo_t`.
const ARM_MAGIC: u64 = 0x5ac3_c35a;

/// The instructions that call `sigreturn` or `rt_sigreturn`, and the frame that each one leaves.
const TRAMPOLINES: [(ElfMachine, &[u8], i64); 12] = [
    (ElfMachine::Aarch64, b"\x68\x11\x80\xd2\x01\x00\x00\xd4", AARCH64_REGISTERS),
    (ElfMachine::X86_64, b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05", X86_64_REGISTERS),
    (ElfMachine::Arm, b"\x77\x70\xa0\xe3\x00\x00\x00\xef", ARM_REGISTERS),
    (ElfMachine::Arm, b"\x77\x70\xa0\xe3\x77\x00\x90\xef", ARM_REGISTERS),
    (ElfMachine::Arm, b"\x77\x00\x90\xef", ARM_REGISTERS),
    (ElfMachine::Arm, b"\x77\x27\x00\xdf", ARM_REGISTERS),
    (ElfMachine::Arm, b"\x4f\xf0\x77\x07\x00\xdf", ARM_REGISTERS),
    (ElfMachine::Arm, b"\xad\x70\xa0\xe3\x00\x00\x00\xef", ARM_REGISTERS_WITH_INFO),
    (ElfMachine::Arm, b"\xad\x70\xa0\xe3\xad\x00\x90\xef", ARM_REGISTERS_WITH_INFO),
    (ElfMachine::Arm, b"\xad\x00\x90\xef", ARM_REGISTERS_WITH_INFO),
    (ElfMachine::Arm, b"\xad\x27\x00\xdf", ARM_REGISTERS_WITH_INFO),
    (ElfMachine::Arm, b"\x4f\xf0\xad\x07\x00\xdf", ARM_REGISTERS_WITH_INFO),
];

/// Returns the rules of a signal frame if the code at `offset` returns from a handler. A return
/// address points at the start of that code. An interrupted frame can be anywhere in it.
pub(super) fn by_code(
    machine: ElfMachine,
    code: &[u8],
    offset: usize,
    is_return: bool,
) -> Option<Rules> {
    let mut own = TRAMPOLINES.iter().filter(|(of, ..)| *of == machine);
    let (.., registers) = own.find(|(_, trampoline, _)| {
        let reach = if is_return { 0 } else { trampoline.len() - 1 };
        (offset.saturating_sub(reach)..=offset)
            .any(|start| code.get(start..).is_some_and(|rest| rest.starts_with(trampoline)))
    })?;
    Some(frame(machine, *registers))
}

/// Returns the rules of a signal frame if the stack holds one. This is for the code that the kernel
/// maps into each process, of which a perf.data file has no copy.
pub(super) fn by_stack(
    path: &str,
    registers: &Registers,
    memory: &StackMemory<'_>,
) -> Option<Rules> {
    let sp = registers.get(registers.roles.sp)?;
    let read = |address: u64| memory.read(address, registers.roles.word).ok();
    let offset = match registers.machine {
        ElfMachine::Arm if path == "[sigpage]" && read(sp)? == ARM_MAGIC => ARM_REGISTERS,
        ElfMachine::Arm if path == "[sigpage]" => ARM_REGISTERS_WITH_INFO,
        ElfMachine::Aarch64 if path == "[vdso]" => {
            // Above the frame, the kernel puts a frame record with the same X29 and X30.
            let record = registers.get(registers.roles.fp)?;
            let saved = sp.wrapping_add_signed(AARCH64_REGISTERS + 29 * 8);
            let pair = |at: u64| read(at).zip(read(at.wrapping_add(8)));
            (record > saved && pair(record)? == pair(saved)?).then_some(AARCH64_REGISTERS)?
        }
        _ => return None,
    };
    Some(frame(registers.machine, offset))
}

fn frame(machine: ElfMachine, offset: i64) -> Rules {
    let Roles { pc, sp, word, .. } = Roles::of(machine);
    let order =
        if machine == ElfMachine::X86_64 { X86_64_ORDER.into() } else { Vec::from_iter(0..=pc) };
    let saved = |(register, place): (u8, i64)| {
        (register, Rule::Saved(Base::Register(sp), offset + place * i64::from(word)))
    };
    Rules {
        cfa: Rule::Value(Base::Register(sp), 0),
        registers: order.into_iter().zip(0..).map(saved).collect(),
        return_column: pc,
        is_signal: true,
        bytecode: None,
    }
}
