//! Finds the instructions that trace reports on. Everything else is only counted.

mod a32;
mod a64;
mod branch;
mod t32;

pub use branch::{Branch, BranchKind, Target};

use crate::Isa;

/// The instructions other than branches and `ISB` that a trace unit treats as waypoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Waypoints {
    /// `WFI`, `WFE` and their forms with a timeout.
    pub waits: bool,
    /// `DMB` and `DSB`.
    pub barriers: bool,
}

/// A straight run of instructions.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Straight {
    pub len: u32,
    pub instructions: u32,
    pub last_size: u8,
    pub branch: Option<Branch>,
}

/// Reads `code` up to and including the first waypoint, or as far as it has whole instructions.
/// Only the low two bits of `address` matter.
pub(crate) fn scan(code: &[u8], address: u64, isa: Isa, waypoints: Waypoints) -> Straight {
    match isa {
        Isa::A64 => scan_words(code, |word| a64::classify(word, waypoints)),
        Isa::A32 => scan_words(code, |word| a32::classify(word, waypoints)),
        Isa::T32 => t32::scan(code, address, waypoints),
    }
}

fn scan_words(code: &[u8], classify: impl Fn(u32) -> Option<Branch>) -> Straight {
    let mut run = Straight { last_size: 4, ..Straight::default() };
    for &word in code.as_chunks().0 {
        run.len += 4;
        run.instructions += 1;
        run.branch = classify(u32::from_le_bytes(word));
        if run.branch.is_some() {
            break;
        }
    }
    run
}

/// The sign-extended value of `width` bits of `word`, from bit `low`.
fn signed(word: u32, low: u32, width: u32) -> i32 {
    (word << (32 - low - width)) as i32 >> (32 - width)
}

fn direct(kind: BranchKind, displacement: i32) -> Branch {
    Branch { kind, target: Target::Direct(displacement), conditional: false, exchanges: false }
}

fn conditional_jump(displacement: i32) -> Branch {
    Branch { conditional: true, ..direct(BranchKind::Jump, displacement) }
}

fn indirect(kind: BranchKind) -> Branch {
    Branch { kind, target: Target::Indirect, conditional: false, exchanges: false }
}

const NOT_A_BRANCH: Branch =
    Branch { kind: BranchKind::Other, target: Target::Next, conditional: false, exchanges: false };

/// AArch32's barriers, by the bits 7:4 of their own encodings.
fn barrier(word: u32, waypoints: Waypoints) -> Option<Branch> {
    match word >> 4 & 0xf {
        6 => Some(NOT_A_BRANCH),
        4 | 5 => waypoints.barriers.then_some(NOT_A_BRANCH),
        _ => None,
    }
}

/// AArch32's barriers in their older form, a write to CP15's c7.
fn cp15_barrier(word: u32, waypoints: Waypoints) -> Option<Branch> {
    match word & 0x0fff_0fff {
        0x0e07_0f95 => Some(NOT_A_BRANCH),
        0x0e07_0f9a | 0x0e07_0fba => waypoints.barriers.then_some(NOT_A_BRANCH),
        _ => None,
    }
}
