//! T32 waypoints.

use super::{
    NOT_A_BRANCH, Straight, Waypoints, barrier, conditional_jump, cp15_barrier, direct, indirect,
    signed,
};
use crate::Branch;
use crate::BranchKind::{Call, ExceptionReturn, Jump, Return};
use crate::config::{bit, field};

/// An instruction reads the PC as its own address plus this.
const PC_AHEAD: i32 = 4;

pub(super) fn scan(code: &[u8], address: u64, waypoints: Waypoints) -> Straight {
    let mut halves = code.as_chunks().0.iter().map(|&half| u32::from(u16::from_le_bytes(half)));
    let mut run = Straight::default();
    let mut left_in_it_block = 0_u32;
    while let Some(first) = halves.next() {
        let (size, branch) = if first < 0xe800 {
            (2, narrow(first, waypoints))
        } else {
            let Some(second) = halves.next() else { break };
            let word_aligned = address.wrapping_add(run.len.into()) & 2 == 0;
            (4, wide(first << 16 | second, word_aligned, waypoints))
        };
        run.len += u32::from(size);
        run.instructions += 1;
        run.last_size = size;
        if let Some(branch) = branch {
            let conditional = branch.conditional || left_in_it_block > 0;
            run.branch = Some(Branch { conditional, ..branch });
            break;
        }
        left_in_it_block = match first {
            0xbf00..=0xbfff if first & 0xf != 0 => 4 - first.trailing_zeros(),
            _ => left_in_it_block.saturating_sub(1),
        };
    }
    run
}

fn narrow(half: u32, waypoints: Waypoints) -> Option<Branch> {
    Some(match half {
        0xd000..=0xddff => conditional_jump(signed(half, 0, 8) * 2 + PC_AHEAD),
        0xe000..=0xe7ff => direct(Jump, signed(half, 0, 11) * 2 + PC_AHEAD),
        // CBZ, CBNZ
        _ if half & 0xf500 == 0xb100 => {
            conditional_jump((field(half, 9, 1) << 6 | field(half, 3, 5) << 1) as i32 + PC_AHEAD)
        }
        // BX LR, BXNS LR; MOV PC, LR; POP {.., PC}
        0x4770..=0x4777 | 0x46f7 | 0xbd00..=0xbdff => indirect(Return),
        0x4700..=0x477f => indirect(Jump),
        0x4780..=0x47ff => indirect(Call),
        // ADD PC, Rm; MOV PC, Rm
        _ if half & 0xfd87 == 0x4487 => indirect(Jump),
        0xbf20 | 0xbf30 if waypoints.waits => NOT_A_BRANCH,
        _ => return None,
    })
}

fn wide(word: u32, word_aligned: bool, waypoints: Waypoints) -> Option<Branch> {
    if word & 0xf800_8000 == 0xf000_8000 {
        return branch_or_control(word, word_aligned, waypoints);
    }
    let first = word >> 16;
    let base = field(word, 16, 4);
    let kind = match first & 0xfff0 {
        // RFE
        0xe810 | 0xe830 | 0xe990 | 0xe9b0 => ExceptionReturn,
        // LDM, LDMDB. With a base of 15 this is CLRM.
        0xe890 | 0xe8b0 | 0xe910 | 0xe930 if bit(word, 15) && base != 15 => {
            if base == 13 {
                Return
            } else {
                Jump
            }
        }
        // TBB, TBH
        0xe8d0 if word & 0xffe0 == 0xf000 => Jump,
        // LDR PC
        0xf850 | 0xf8d0 if field(word, 12, 4) == 15 => {
            if word & 0xffff_ff00 == 0xf85d_fb00 {
                Return
            } else {
                Jump
            }
        }
        // BXAUT
        0xfb50 if word & 0x0ff0 == 0x0f10 => {
            if base == 14 {
                Return
            } else {
                Jump
            }
        }
        0xee00 => return cp15_barrier(word, waypoints),
        _ => return None,
    };
    Some(indirect(kind))
}

fn branch_or_control(word: u32, word_aligned: bool, waypoints: Waypoints) -> Option<Branch> {
    let (s, j1, j2) = (field(word, 26, 1), field(word, 13, 1), field(word, 11, 1));
    let low = field(word, 0, 11);
    let high = s << 23 | (j1 ^ s ^ 1) << 22 | (j2 ^ s ^ 1) << 21 | field(word, 16, 10) << 11;
    let far = signed(high | low, 0, 24) * 2 + PC_AHEAD;
    match (bit(word, 14), bit(word, 12)) {
        (false, true) => Some(direct(Jump, far)),
        (true, true) => Some(direct(Call, far)),
        // BLX counts from the PC rounded down to a word.
        (true, false) if !bit(word, 0) => {
            Some(Branch { exchanges: true, ..direct(Call, far - if word_aligned { 0 } else { 2 }) })
        }
        (true, false) => low_overhead_loop(word),
        (false, false) if field(word, 23, 3) != 0b111 => {
            let halves = s << 19 | j2 << 18 | j1 << 17 | field(word, 16, 6) << 11 | low;
            Some(conditional_jump(signed(halves, 0, 20) * 2 + PC_AHEAD))
        }
        (false, false) => match word >> 20 {
            0xf3a if word | 1 == 0xf3af_8003 => waypoints.waits.then_some(NOT_A_BRANCH),
            0xf3b => barrier(word, waypoints),
            0xf3c => Some(indirect(Jump)),            // BXJ
            0xf3d => Some(indirect(ExceptionReturn)), // SUBS PC, LR; ERET
            _ => None,
        },
    }
}

/// Armv8.1-M's `LE` and `LETP`, which branch backwards, and `WLS` and `WLSTP`.
fn low_overhead_loop(word: u32) -> Option<Branch> {
    if bit(word, 13) {
        return None;
    }
    let distance = (field(word, 1, 10) << 2 | field(word, 11, 1) << 1) as i32;
    match word >> 16 {
        0xf00f | 0xf01f | 0xf02f => Some(conditional_jump(PC_AHEAD - distance)),
        0xf000..=0xf04f => Some(conditional_jump(PC_AHEAD + distance)),
        _ => None,
    }
}
