//! Describes the instructions that trace reports on.

/// An instruction that the trace reports on: a P0 instruction, or waypoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Branch {
    /// What it is for.
    pub kind: BranchKind,
    /// Where it leads when taken.
    pub target: Target,
    /// Whether it has a condition, of its own or from an `IT` instruction in the block.
    pub conditional: bool,
    /// Whether it is a direct branch that switches between A32 and T32.
    pub exchanges: bool,
}

/// The purpose of a [`Branch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BranchKind {
    /// A branch that neither links nor returns.
    Jump,
    /// A branch with link.
    Call,
    /// `RET`, or one of AArch32's idioms such as `BX LR` and `POP {PC}`.
    Return,
    /// `ERET` and its variants.
    ExceptionReturn,
    /// An instruction that is traced like a branch although it is not one, such as `ISB`, `WFI` or
    /// `TSTART`.
    Other,
}

/// Where a taken [`Branch`] leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// This many bytes from the branch instruction's own address.
    Direct(i32),
    /// To an address from a register or from memory.
    Indirect,
    /// To the next instruction.
    Next,
}

impl Branch {
    /// A branch without a condition. This is for a caller that restores blocks which it has stored.
    pub fn unconditional(kind: BranchKind, target: Target) -> Self {
        Self { kind, target, conditional: false, exchanges: false }
    }
}
