//! Works out the address that an A64 load or store is about to use.

use crate::qemu::Register;

/// A load or a store. Those of SVE, and loads of literals, are sampled as other operations.
#[derive(Clone, Copy)]
pub struct MemoryAccess {
    pub address: u64,
    pub is_store: bool,
}

impl MemoryAccess {
    pub fn is_made_by(opcode: u32) -> bool {
        let is_literal = opcode >> 27 & 7 == 3 && opcode >> 24 & 1 == 0;
        opcode & 0x0A00_0000 == 0x0800_0000 && !is_literal
    }

    /// Call this on the core's own thread, before the instruction executes.
    pub fn of(opcode: u32) -> Self {
        let field = |lowest: u32, width: u32| opcode >> lowest & ((1 << width) - 1);
        let signed = |lowest, width| {
            i64::from((field(lowest, width) << (32 - width)) as i32 >> (32 - width))
        };
        let (is_vector, size) = (field(26, 1) == 1, field(30, 2));
        let scale = if is_vector && field(23, 1) == 1 { 4 } else { size };
        let is_single = field(28, 2) == 3;
        let offset = match (field(28, 2), field(24, 1), field(21, 1), field(10, 2)) {
            // A pair, unless it is post-indexed.
            (2, ..) if field(23, 2) != 1 => {
                signed(15, 7) << (2 + if is_vector { size } else { size / 2 })
            }
            (3, 1, ..) => i64::from(field(10, 12)) << scale,
            // An unscaled or pre-indexed offset.
            (3, 0, 0, 0 | 2 | 3) => signed(12, 9),
            (3, 0, 1, 2) => index(field(16, 5), field(13, 3)) << (field(12, 1) * scale),
            _ => 0,
        };
        let is_load = field(22, 1) == 1 || is_single && !is_vector && field(23, 1) == 1;
        Self {
            address: Register::X(field(5, 5)).read().wrapping_add_signed(offset),
            is_store: !is_load,
        }
    }
}

/// Reads an index register, and extends it as the instruction's `option` says.
fn index(number: u32, option: u32) -> i64 {
    let value = if number == 31 { 0 } else { Register::X(number).read() };
    match option {
        2 => i64::from(value as u32),
        6 => i64::from(value as i32),
        _ => value as i64,
    }
}
