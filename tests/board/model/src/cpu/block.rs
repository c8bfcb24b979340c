//! What the model keeps of each block that QEMU translates.

use coretrail_encoder::{a64, exception};

use crate::qemu::{Register, Translation};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    User,
    Kernel,
    /// AArch32 code, and the kernel's identity-mapped start-up code.
    Untraced,
}

/// The four kinds of entry in the vector table.
#[derive(Clone, Copy)]
pub enum Vector {
    Synchronous,
    Irq,
    Fiq,
    SystemError,
}

/// Straight-line code. Only its last instruction can be a waypoint.
pub struct Block {
    pub bytes: u64,
    pub mode: Mode,
    /// The last opcode, if it gets an atom.
    pub waypoint: Option<u32>,
    pub vector: Option<Vector>,
}

impl Block {
    /// QEMU translates a block when a CPU first reaches it, so the registers describe its start.
    pub fn new(code: &Translation) -> Self {
        let address = code.address();
        // While AArch32 code runs, QEMU's PSTATE is still that of the ERET which led there.
        let mode = match (address >> 48, Register::Pstate.read() >> 2 & 3) {
            (0, 0) => Mode::User,
            (0, _) => Mode::Untraced,
            _ => Mode::Kernel,
        };
        let last = code.opcode(code.instructions() - 1);
        Self {
            bytes: 4 * code.instructions() as u64,
            mode,
            waypoint: a64::classify(last, 0).map(|_| last),
            vector: if mode == Mode::Kernel { Vector::at(address) } else { None },
        }
    }
}

impl Vector {
    const ENTRY_BYTES: u64 = 0x80;

    fn at(address: u64) -> Option<Self> {
        if !address.is_multiple_of(Self::ENTRY_BYTES) {
            return None;
        }
        let entry = address.wrapping_sub(Register::Vbar.read()) / Self::ENTRY_BYTES;
        let kinds = [Self::Synchronous, Self::Irq, Self::Fiq, Self::SystemError];
        (entry < 16).then(|| kinds[entry as usize % 4])
    }

    /// The trace protocol's number for the exception that the CPU has just taken.
    pub fn exception_number(self) -> u16 {
        match self {
            Self::Irq => exception::IRQ,
            Self::Fiq => exception::FIQ,
            Self::SystemError => exception::SYSTEM_ERROR,
            Self::Synchronous => match Register::Esr.read() >> 26 & 0x3F {
                0x11..=0x13 | 0x15..=0x17 => exception::CALL,
                0x20 | 0x21 => exception::INSTRUCTION_FAULT,
                0x22 | 0x26 => exception::ALIGNMENT,
                0x24 | 0x25 => exception::DATA_FAULT,
                0x30..=0x33 | 0x38 | 0x3C => exception::INSTRUCTION_DEBUG,
                0x34 | 0x35 => exception::DATA_DEBUG,
                _ => exception::TRAP,
            },
        }
    }
}
