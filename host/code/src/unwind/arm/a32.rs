//! Reads what an A32 instruction does to the stack and to the flow.

use super::operations::{Flow, LR, Operation, PC, SP, Transfer, add, pop, push};
use crate::unwind::instructions::signed;

const ALWAYS: u32 = 0xe;

/// Adds the effects of an instruction to `out`. A conditional instruction is taken to do nothing,
/// since the path on which its condition fails is as good as any other.
pub(super) fn decode(word: u32, out: &mut Vec<Operation>) -> Flow {
    let bit = |place: u32| word >> place & 1 == 1;
    let [base, target, source] = [16, 12, 0].map(|place| word >> place & 0xf);
    let displacement = signed(word, 24) * 4 + 8;
    let mut transfer = |registers: &[u32], is_load, offset: u32| {
        let offset = if bit(23) { offset as i32 } else { -(offset as i32) };
        let is_indexed = bit(24);
        let writes_back = bit(21) || !is_indexed;
        Transfer { registers, is_load, offset, is_indexed, writes_back }.add_to(out)
    };
    let on_stack = base == u32::from(SP);
    let constant = (word & 0xff).rotate_right(word >> 7 & 0x1e) as i32;
    match word >> 28 {
        0xf if word >> 25 == 0x7d => return Flow::Call,
        ALWAYS => {}
        0..ALWAYS if word >> 24 & 0xf == 0xa => return Flow::Branch(displacement),
        _ => return Flow::Next,
    }
    match word & 0x0fff_ffff {
        0x0a00_0000..0x0b00_0000 => Flow::Jump(displacement),
        0x0b00_0000..0x0c00_0000 | 0x012f_ff30..0x012f_ff40 => Flow::Call,
        0x012f_ff10..0x012f_ff20 if source == u32::from(LR) => Flow::Return,
        0x012f_ff10..0x012f_ff20 => Flow::Indirect(source as u8),
        0x092d_0000..0x092e_0000 => push(word & 0xffff, out),
        0x08bd_0000..0x08be_0000 => pop(word & 0xffff, out),
        // The frames of the old procedure call standard end with `LDM SP, {FP, SP, PC}`.
        0x089d_0000..0x089e_0000 if bit(SP.into()) => pop(word & 0xffff, out),
        0x07f0_0000..0x0800_0000 if word & 0xf0 == 0xf0 => Flow::Stop,
        _ if word & 0x0e40_0000 == 0x0400_0000 && on_stack => {
            transfer(&[target], bit(20), word & 0xfff)
        }
        _ if word & 0x0e50_00d0 == 0x0040_00d0 && on_stack => {
            transfer(&[target, target + 1], !bit(5), word >> 4 & 0xf0 | source)
        }
        // This is any other load of the PC.
        _ if word & 0x0c50_f000 == 0x0410_f000 => Flow::Indirect(base as u8),
        _ if word & 0x0fbf_0e00 == 0x0d2d_0a00 => add(base, base, -4 * (word & 0xff) as i32, out),
        _ if word & 0x0fbf_0e00 == 0x0cbd_0a00 => add(base, base, 4 * (word & 0xff) as i32, out),
        _ if word & 0x0fe0_0000 == 0x0280_0000 => add(target, base, constant, out),
        _ if word & 0x0fe0_0000 == 0x0240_0000 => add(target, base, constant.wrapping_neg(), out),
        _ if word & 0x0fef_0ff0 == 0x01a0_0000 => add(target, source, 0, out),
        // This adds a register to the PC, as a `switch` does, or to the stack pointer.
        _ if word & 0x0fe0_0010 == 0x0080_0000 && matches!(target as u8, PC | SP) => Flow::Stop,
        _ => Flow::Next,
    }
}
