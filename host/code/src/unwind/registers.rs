//! The registers of one frame, by their DWARF numbers.

use coretrail_format::records::CopiedRegisters;

use crate::elf::ElfMachine;

/// The size of the register file: AArch64's X0 to X30, SP, PC and VG.
const SLOTS: usize = 34;
/// The number of AArch64's VG, the length of an SVE vector, both in DWARF and in perf.
const VECTOR_GRANULE: u8 = 46;
/// Stands for a register of perf's that unwind tables never use.
const UNUSED: u8 = u8::MAX;
/// The DWARF numbers of the x86 registers, in perf's order.
const X86_64: [u8; 24] = [
    0, 3, 2, 1, 4, 5, 6, 7, 16, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, 8, 9, 10,
    11, 12, 13, 14, 15,
];
const X86: [u8; 9] = [0, 3, 1, 2, 6, 7, 5, 4, 8];

/// The DWARF numbers of the registers that have a role in every frame.
#[derive(Clone, Copy)]
pub(super) struct Roles {
    pub pc: u8,
    pub sp: u8,
    pub fp: u8,
    /// The link register. On x86, a call pushes the return address instead.
    pub lr: Option<u8>,
    /// The size of an address, in bytes.
    pub word: u8,
}

impl Roles {
    pub fn of(machine: ElfMachine) -> Self {
        match machine {
            ElfMachine::Arm => Self { pc: 15, sp: 13, fp: 11, lr: Some(14), word: 4 },
            ElfMachine::X86_64 => Self { pc: 16, sp: 7, fp: 6, lr: None, word: 8 },
            ElfMachine::X86 => Self { pc: 8, sp: 4, fp: 5, lr: None, word: 4 },
            _ => Self { pc: 32, sp: 31, fp: 29, lr: Some(30), word: 8 },
        }
    }
}

/// The user registers of a sample. Those that the sample lacks are unknown.
#[derive(Clone, Copy)]
pub struct Registers {
    pub(super) machine: ElfMachine,
    pub(super) roles: Roles,
    values: [u64; SLOTS],
    known: u64,
}

impl Registers {
    /// Converts the registers of a sample that was taken on a `device` of this architecture. The
    /// program can be 32-bit on a 64-bit device. Returns `None` for an unknown architecture.
    pub fn new(device: ElfMachine, copied: &CopiedRegisters<'_>) -> Option<Self> {
        let is_64_bit = !matches!(copied, CopiedRegisters::All { is_64_bit: false, .. });
        let machine = match (device, is_64_bit) {
            (ElfMachine::Aarch64 | ElfMachine::Arm, true) => ElfMachine::Aarch64,
            (ElfMachine::Aarch64 | ElfMachine::Arm, false) => ElfMachine::Arm,
            (ElfMachine::X86_64 | ElfMachine::X86, true) => ElfMachine::X86_64,
            (ElfMachine::X86_64 | ElfMachine::X86, false) => ElfMachine::X86,
            (ElfMachine::Other, _) => return None,
        };
        let roles = Roles::of(machine);
        let mut registers = Self { machine, roles, values: [0; SLOTS], known: 0 };
        match *copied {
            CopiedRegisters::Frame { pc, sp, fp, lr } => {
                registers.set(roles.pc, Some(pc));
                registers.set(roles.sp, Some(sp));
                registers.set(roles.fp, Some(fp));
                registers.set(roles.lr.unwrap_or(UNUSED), Some(lr));
            }
            CopiedRegisters::All { mask, values, .. } => {
                let numbers = (0..64).filter(|number| mask >> number & 1 == 1);
                for (number, &value) in numbers.zip(values.as_chunks().0) {
                    registers.set(dwarf_number(machine, number), Some(u64::from_le_bytes(value)));
                }
            }
        }
        Some(registers)
    }

    /// Returns the link register of an AArch64 program, if the sample has it.
    pub fn link(&self) -> Option<u64> {
        self.get(self.roles.lr?).filter(|_| self.machine == ElfMachine::Aarch64)
    }

    #[inline]
    pub(super) fn get(&self, number: u8) -> Option<u64> {
        let slot = slot(number)?;
        (self.known >> slot & 1 == 1).then(|| self.values[slot])
    }

    /// Sets a register, or forgets it. Registers that unwinding never needs are ignored.
    #[inline]
    pub(super) fn set(&mut self, number: u8, value: Option<u64>) {
        let Some(slot) = slot(number) else { return };
        self.values[slot] = self.wrap(value.unwrap_or(0));
        self.known = self.known & !(1 << slot) | u64::from(value.is_some()) << slot;
    }

    /// Forgets every register. After a step without a table, nobody knows where they were saved.
    pub(super) fn forget(&mut self) {
        self.known &= 1 << (SLOTS - 1);
    }

    /// Cuts a value down to the width of a register.
    #[inline]
    pub(super) fn wrap(&self, value: u64) -> u64 {
        value & u64::MAX >> (64 - 8 * self.roles.word)
    }
}

#[inline]
fn slot(number: u8) -> Option<usize> {
    match number {
        0..=32 => Some(number.into()),
        VECTOR_GRANULE => Some(SLOTS - 1),
        _ => None,
    }
}

fn dwarf_number(machine: ElfMachine, perf: u8) -> u8 {
    let listed = |numbers: &[u8]| numbers.get(usize::from(perf)).copied().unwrap_or(UNUSED);
    match (machine, perf) {
        (ElfMachine::X86_64, _) => listed(&X86_64),
        (ElfMachine::X86, _) => listed(&X86),
        // A 64-bit kernel puts a 32-bit program's PC where a 64-bit program has it. It comes last,
        // so it replaces the value of X15, which older kernels leave stale.
        (ElfMachine::Arm, 32) => 15,
        (ElfMachine::Arm, 16..) => UNUSED,
        _ => perf,
    }
}
