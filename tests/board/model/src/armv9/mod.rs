//! The extensions of an Armv9 core that write to virtual memory: TRBE and SPE.

mod access;
mod memory;
mod record;
mod spe;
mod trbe;

use std::ops::Range;

pub use access::MemoryAccess;
pub use spe::Spe;
pub use trbe::Trbe;

/// A system register, by the extension that has it. Those of TRBE and SPE are numbered as
/// `8 * CRm + op2`.
#[derive(Clone, Copy)]
pub enum SystemRegister {
    /// The offset that the register has in a memory-mapped trace unit.
    Ete(usize),
    Trbe(u16),
    Spe(u16),
}

impl SystemRegister {
    /// The offsets of the trace unit's 64-bit registers.
    pub const COMPARATORS: Range<usize> = 0x400..0x680;

    /// Takes `op0:op1:CRn:CRm:op2`. The registers for EL2 are the same as those for EL1.
    pub fn of(encoding: u16) -> Self {
        let (op0, crn, crm, op2) =
            (encoding >> 14, encoding >> 7 & 15, encoding >> 3 & 15, encoding & 7);
        match (op0, crn, crm) {
            (2, ..) => Self::Ete(4 * usize::from(crn << 7 | op2 << 4 | crm)),
            (_, 9, 9 | 10) => Self::Spe(8 * crm + op2),
            _ => Self::Trbe(8 * crm + op2),
        }
    }
}
