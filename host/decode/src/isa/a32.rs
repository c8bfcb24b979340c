//! A32 waypoints.

use super::{NOT_A_BRANCH, Waypoints, barrier, cp15_barrier, direct, indirect, signed};
use crate::Branch;
use crate::BranchKind::{Call, ExceptionReturn, Jump, Return};
use crate::config::{bit, field};

/// An instruction reads the PC as its own address plus this.
const PC_AHEAD: i32 = 8;

pub(super) fn classify(word: u32, waypoints: Waypoints) -> Option<Branch> {
    let condition = word >> 28;
    if condition == 0xf {
        return unconditional(word, waypoints);
    }
    let writes_pc = field(word, 12, 4) == 15;
    let branch = match field(word, 25, 3) {
        0b000 | 0b001 => data_processing(word, waypoints)?,
        // LDR. With a register offset, bit 4 selects the media instructions instead.
        0b010 | 0b011 if writes_pc && word & 0x0050_0000 == 0x0010_0000 => {
            if bit(word, 25) && bit(word, 4) {
                return None;
            }
            indirect(if word & 0x0fff_0000 == 0x049d_0000 { Return } else { Jump })
        }
        // LDM
        0b100 if bit(word, 20) && bit(word, 15) => indirect(match field(word, 16, 4) {
            _ if bit(word, 22) => ExceptionReturn,
            // From the stack pointer, or from the frame pointer as in APCS epilogues.
            13 | 11 => Return,
            _ => Jump,
        }),
        0b101 => {
            direct(if bit(word, 24) { Call } else { Jump }, signed(word, 0, 24) * 4 + PC_AHEAD)
        }
        0b111 => cp15_barrier(word, waypoints)?,
        _ => return None,
    };
    Some(Branch { conditional: condition != 0xe, ..branch })
}

fn unconditional(word: u32, waypoints: Waypoints) -> Option<Branch> {
    if field(word, 25, 3) == 0b101 {
        let displacement = signed(word, 0, 24) * 4 + 2 * i32::from(bit(word, 24)) + PC_AHEAD;
        Some(Branch { exchanges: true, ..direct(Call, displacement) })
    } else if word & 0x0e50_0000 == 0x0810_0000 {
        Some(indirect(ExceptionReturn)) // RFE
    } else if word >> 20 == 0xf57 {
        barrier(word, waypoints)
    } else {
        None
    }
}

fn data_processing(word: u32, waypoints: Waypoints) -> Option<Branch> {
    let operation = word & 0x0fff_ffff;
    let kind = match operation {
        // BX LR; MOV PC, LR
        0x012f_ff1e | 0x01a0_f00e => Return,
        // BX, BXJ
        0x012f_ff10..=0x012f_ff2f => Jump,
        0x012f_ff30..=0x012f_ff3f => Call,
        0x0160_006e => ExceptionReturn,
        0x0320_f002 | 0x0320_f003 => return waypoints.waits.then_some(NOT_A_BRANCH),
        _ => {
            let compare_or_miscellaneous = field(word, 23, 2) == 0b10;
            let multiply_or_transfer = !bit(word, 25) && bit(word, 7) && bit(word, 4);
            if field(word, 12, 4) != 15 || compare_or_miscellaneous || multiply_or_transfer {
                return None;
            }
            if bit(word, 20) { ExceptionReturn } else { Jump }
        }
    };
    Some(indirect(kind))
}
