//! Reads what a Thumb instruction does to the stack and to the flow.

use super::operations::{Flow, LR, Operation, PC, SP, Transfer, add, pop, push};
use crate::unwind::instructions::{signed, thumb_displacement};

/// Returns whether the instruction that begins with this halfword has a second one.
pub(super) fn is_wide(first: u32) -> bool {
    first >= 0xe800
}

/// Adds the effects of a 16-bit instruction to `out`.
pub(super) fn narrow(half: u32, out: &mut Vec<Operation>) -> Flow {
    let byte = (half & 0xff) as i32;
    let upper = half >> 8 & 7;
    let source = half >> 3 & 0xf;
    let sp = u32::from(SP);
    match half {
        0x1c00..0x1e00 => add(half & 7, source & 7, (half >> 6 & 7) as i32, out),
        0x1e00..0x2000 => add(half & 7, source & 7, -((half >> 6 & 7) as i32), out),
        0x3000..0x3800 => add(upper, upper, byte, out),
        0x3800..0x4000 => add(upper, upper, -byte, out),
        // This adds a register to the PC or to the stack pointer.
        0x4400..0x4500 if half & 0x85 == 0x85 => Flow::Stop,
        0x4600..0x4700 => add(half >> 4 & 8 | half & 7, source, 0, out),
        0x4700..0x4780 => match source as u8 {
            LR => Flow::Return,
            PC => Flow::ToA32,
            other => Flow::Indirect(other),
        },
        0x4780..0x4800 => Flow::Call,
        0x9000..0xa000 => Transfer {
            registers: &[upper],
            is_load: half >= 0x9800,
            offset: byte * 4,
            is_indexed: true,
            writes_back: false,
        }
        .add_to(out),
        0xa800..0xb000 => add(upper, sp, byte * 4, out),
        0xb000..0xb080 => add(sp, sp, byte * 4, out),
        0xb080..0xb100 => add(sp, sp, (0x80 - byte) * 4, out),
        0xb400..0xb600 => push(half & 0xff | (half & 0x100) << 6, out),
        0xbc00..0xbe00 => pop(half & 0xff | (half & 0x100) << 7, out),
        0xbf00..0xc000 if half & 0xf != 0 => Flow::IfThen(4 - half.trailing_zeros()),
        0xd000..0xde00 => Flow::Branch(signed(half, 8) * 2 + 4),
        0xde00..0xdf00 => Flow::Stop,
        0xe000.. => Flow::Jump(signed(half, 11) * 2 + 4),
        // This is `CBZ` or `CBNZ`.
        _ if half & 0xf500 == 0xb100 => {
            Flow::Branch((half >> 3 & 0x40 | half >> 2 & 0x3e) as i32 + 4)
        }
        _ => Flow::Next,
    }
}

/// Adds the effects of a 32-bit instruction to `out`.
pub(super) fn wide(first: u32, second: u32, out: &mut Vec<Operation>) -> Flow {
    let base = first & 0xf;
    let [loaded, target] = [12, 8].map(|place| second >> place & 0xf);
    let byte = (second & 0xff) as i32;
    let is_load = first & 0x10 != 0;
    let mut transfer =
        |registers: &[u32], offset: i32, [is_indexed, is_up, writes_back]: [bool; 3]| {
            let offset = if is_up { offset } else { -offset };
            Transfer { registers, is_load, offset, is_indexed, writes_back }.add_to(out)
        };
    match first {
        0xe92d => push(second, out),
        0xe8bd => pop(second, out),
        0xeb0d if target == u32::from(SP) => Flow::Stop,
        0xe8d0..0xe8e0 if second & 0xffe0 == 0xf000 => Flow::Stop,
        0xf8cd | 0xf8dd => transfer(&[loaded], (second & 0xfff) as i32, [true, true, false]),
        0xf84d | 0xf85d if second & 0x800 != 0 => {
            transfer(&[loaded], byte, [10, 9, 8].map(|bit| second >> bit & 1 == 1))
        }
        0xf850..0xf860 | 0xf8d0..0xf8e0 if loaded == u32::from(PC) => Flow::Indirect(base as u8),
        // This is `LDRD` or `STRD`.
        _ if first & 0xfe4f == 0xe84d && first & 0x120 != 0 => {
            transfer(&[loaded, target], byte * 4, [8, 7, 5].map(|bit| first >> bit & 1 == 1))
        }
        0xed2d | 0xed6d if second & 0xe00 == 0xa00 => add(base, base, -4 * byte, out),
        0xecbd | 0xecfd if second & 0xe00 == 0xa00 => add(base, base, 4 * byte, out),
        0xf000..0xf800 if second >= 0x8000 => branch(first, second),
        // With the PC as their target, these instructions only compare.
        0xf000..0xf800 if target != u32::from(PC) => {
            let plain = (first >> 10 & 1) << 11 | second >> 4 & 0x700 | second & 0xff;
            let amount = match first & 0x3f0 {
                0x100 | 0x110 => expand(plain),
                0x1a0 | 0x1b0 => expand(plain).wrapping_neg(),
                0x200 => plain,
                0x2a0 => plain.wrapping_neg(),
                _ => return Flow::Next,
            };
            add(target, base, amount as i32, out)
        }
        _ => Flow::Next,
    }
}

fn branch(first: u32, second: u32) -> Flow {
    match second & 0x5000 {
        0x1000 => Flow::Jump(thumb_displacement(first, second) + 4),
        0x4000.. => Flow::Call,
        _ if first & 0x380 != 0x380 => {
            let high = (first >> 10 & 1) << 2 | second >> 10 & 2 | second >> 13 & 1;
            Flow::Branch(signed(high << 18 | (first & 0x3f) << 12 | (second & 0x7ff) << 1, 21) + 4)
        }
        _ if first & 0x7f0 == 0x7f0 => Flow::Stop,
        _ => Flow::Next,
    }
}

/// Returns the value of a modified immediate, as `ThumbExpandImm` in Arm's manual does.
fn expand(encoded: u32) -> u32 {
    match encoded >> 8 {
        pattern @ 0..4 => {
            (encoded & 0xff) * [1, 0x1_0001, 0x100_0100, 0x101_0101][pattern as usize]
        }
        _ => (0x80 | encoded & 0x7f).rotate_right(encoded >> 7),
    }
}
