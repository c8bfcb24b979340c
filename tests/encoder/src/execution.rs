//! What a core tells its trace unit.

/// An instruction's address, with the instruction set bit that address packets carry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// The virtual address.
    pub address: u64,
    /// T32, as opposed to A64 or A32.
    pub thumb: bool,
}

impl Location {
    /// An A64 (or A32) instruction.
    pub const fn a64(address: u64) -> Self {
        Self { address, thumb: false }
    }
}

/// The state that a core executes in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    /// 0 to 3.
    pub exception_level: u8,
    /// AArch64, as opposed to AArch32.
    pub aarch64: bool,
    /// The security state.
    pub non_secure: bool,
    /// CONTEXTIDR_EL1.
    pub context_id: u32,
    /// The VMID, or CONTEXTIDR_EL2.
    pub vmid: u32,
}

impl Context {
    /// Non-secure EL0 in AArch64.
    pub const fn user(context_id: u32) -> Self {
        Self { exception_level: 0, aarch64: true, non_secure: true, context_id, vmid: 0 }
    }

    /// Non-secure EL1 in AArch64.
    pub const fn kernel(context_id: u32) -> Self {
        Self { exception_level: 1, ..Self::user(context_id) }
    }
}

/// The kinds of instruction that get an atom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A branch whose target is in its opcode.
    Direct,
    /// A branch whose target is in a register or in memory.
    Indirect,
    /// ERET and its kin.
    ExceptionReturn,
    /// ISB, TSTART and, on units that trace them, WFI and WFE. Execution falls through.
    Barrier,
}

/// One execution of an instruction that gets an atom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waypoint {
    /// The instruction's kind.
    pub kind: Kind,
    /// Whether it could have gone the other way, and so can be mispredicted.
    pub conditional: bool,
    /// Whether its atom is E.
    pub taken: bool,
    /// The return address, if it is a branch with link.
    pub link: Option<Location>,
    /// The instruction that runs next, whether or not the branch was taken.
    pub next: Location,
}

/// The exception numbers of the A profile.
pub mod exception {
    /// Entry to debug state.
    pub const DEBUG_HALT: u16 = 1;
    /// SVC, HVC or SMC.
    pub const CALL: u16 = 2;
    /// A trapped or undefined instruction.
    pub const TRAP: u16 = 3;
    /// SError.
    pub const SYSTEM_ERROR: u16 = 4;
    /// A breakpoint or a step.
    pub const INSTRUCTION_DEBUG: u16 = 6;
    /// A watchpoint.
    pub const DATA_DEBUG: u16 = 7;
    /// A misaligned PC or SP.
    pub const ALIGNMENT: u16 = 10;
    /// An instruction abort.
    pub const INSTRUCTION_FAULT: u16 = 11;
    /// A data abort.
    pub const DATA_FAULT: u16 = 12;
    /// An interrupt.
    pub const IRQ: u16 = 14;
    /// A fast interrupt.
    pub const FIQ: u16 = 15;
}
