//! A64 waypoints.

use super::{NOT_A_BRANCH, Waypoints, conditional_jump, direct, indirect, signed};
use crate::Branch;
use crate::BranchKind::{Call, ExceptionReturn, Jump, Return};

#[inline]
pub(super) fn classify(word: u32, waypoints: Waypoints) -> Option<Branch> {
    // All waypoints are in the group "branches, exception generating and system instructions".
    if word >> 26 & 7 != 0b101 {
        return None;
    }
    match word >> 24 {
        0x14..=0x17 => Some(direct(Jump, signed(word, 0, 26) * 4)),
        0x94..=0x97 => Some(direct(Call, signed(word, 0, 26) * 4)),
        // B.cond, BC.cond; CBZ, CBNZ
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Some(conditional_jump(signed(word, 5, 19) * 4)),
        // TBZ, TBNZ
        0x36 | 0x37 | 0xb6 | 0xb7 => Some(conditional_jump(signed(word, 5, 14) * 4)),
        0x74 | 0x75 | 0xf4 | 0xf5 => compare_and_branch(word),
        // RETAASPPC, RETABSPPC
        0x55 if word & 0x00c0_001f == 0x1f => Some(indirect(Return)),
        0xd5 => system(word, waypoints),
        0xd6 | 0xd7 => to_register(word),
        _ => None,
    }
}

/// FEAT_CMPBR: `CB<cc>`, `CBB<cc>` and `CBH<cc>`.
fn compare_and_branch(word: u32) -> Option<Branch> {
    let allocated = matches!(
        (word >> 24, word >> 14 & 3),
        (0x74, 0 | 2 | 3) | (0xf4, 0) | (0x75 | 0xf5, 0 | 2)
    );
    allocated.then(|| conditional_jump(signed(word, 5, 9) * 4))
}

fn system(word: u32, waypoints: Waypoints) -> Option<Branch> {
    let isb = word & !0xf00 == 0xd503_30df;
    let tstart = word & !0x1f == 0xd523_3060;
    let wait = matches!(word, 0xd503_205f | 0xd503_207f | 0xd503_1000..=0xd503_103f);
    (isb || tstart || wait && waypoints.waits).then_some(NOT_A_BRANCH)
}

fn to_register(word: u32) -> Option<Branch> {
    if word >> 16 & 0x1f != 0x1f {
        return None;
    }
    let (opc, op3, rn, op4) = (word >> 21 & 0xf, word >> 10 & 0x3f, word >> 5 & 0x1f, word & 0x1f);
    // An op3 of 2 or 3 authenticates the pointer with key A or B.
    let kind = match (opc, op3, rn, op4) {
        (0, 0, _, 0) | (0, 2 | 3, _, 31) | (8, 2 | 3, _, _) => Jump,
        (1, 0, _, 0) | (1, 2 | 3, _, 31) | (9, 2 | 3, _, _) => Call,
        (2, 0, _, 0) | (2, 2 | 3, 31, _) => Return,
        // ERET, ERETAA, ERETAB; TEXIT
        (4, 0, 31, 0) | (4, 2 | 3, 31, 31) | (7, 0 | 1, 31, 0) => ExceptionReturn,
        _ => return None,
    };
    Some(indirect(kind))
}
