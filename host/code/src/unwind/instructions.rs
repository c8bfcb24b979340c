//! Recognizes calls, so that a value which only looks like a return address is not taken for one.

use crate::elf::ElfMachine;

/// A call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    /// Its target is this many bytes from its return address. For Arm, the Thumb bit is left out.
    Direct(i64),
    Indirect,
}

pub(super) fn word(code: &[u8], offset: usize) -> Option<u32> {
    code.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

pub(super) fn halfword(code: &[u8], offset: usize) -> Option<u32> {
    code.get(offset..)?.first_chunk().map(|&bytes| u16::from_le_bytes(bytes).into())
}

/// Returns the lowest `width` bits of `value` as a signed number.
pub(super) fn signed(value: u32, width: u32) -> i32 {
    (value << (32 - width)) as i32 >> (32 - width)
}

/// Returns the displacement of a 32-bit Thumb `B` or `BL` without a condition.
pub(super) fn thumb_displacement(first: u32, second: u32) -> i32 {
    let sign = first >> 10 & 1;
    let [high, low] = [13, 11].map(|bit| !(second >> bit ^ sign) & 1);
    signed(sign << 24 | high << 23 | low << 22 | (first & 0x3ff) << 12 | (second & 0x7ff) << 1, 25)
}

/// Returns the call that returns to the file offset `to`, if there is one. For Arm, an odd offset
/// means Thumb.
pub(super) fn call_before(machine: ElfMachine, code: &[u8], to: usize) -> Option<Call> {
    match machine {
        ElfMachine::X86_64 | ElfMachine::X86 => x86_call(code.get(..to)?),
        ElfMachine::Arm if to & 1 == 1 => thumb_call(code, to - 1),
        _ if !to.is_multiple_of(4) => None,
        ElfMachine::Arm => match word(code, to.checked_sub(4)?)? {
            bl if bl & 0x0f00_0000 == 0x0b00_0000 || bl >> 25 == 0x7d => {
                let half = if bl >> 28 == 0xf { bl >> 23 & 2 } else { 0 };
                Some(Call::Direct(i64::from(signed(bl, 24)) * 4 + 4 + i64::from(half)))
            }
            blx if blx & 0x0fff_fff0 == 0x012f_ff30 => Some(Call::Indirect),
            // Before Armv5, a call through a register began with `MOV LR, PC`.
            _ => (word(code, to.checked_sub(8)?)? << 4 == 0x1a0e_00f0).then_some(Call::Indirect),
        },
        _ => match word(code, to.checked_sub(4)?)? {
            bl if bl >> 26 == 0x25 => Some(Call::Direct(i64::from(signed(bl, 26)) * 4 - 4)),
            // This is `BLR`, with or without authentication.
            blr => (blr & 0xfeff_f000 == 0xd63f_0000).then_some(Call::Indirect),
        },
    }
}

fn thumb_call(code: &[u8], to: usize) -> Option<Call> {
    let last = halfword(code, to.checked_sub(2)?)?;
    if last & 0xff87 == 0x4780 {
        return Some(Call::Indirect);
    }
    let first = halfword(code, to.checked_sub(4)?)?;
    let alignment = if last & 0x1000 == 0 { to as i64 & 2 } else { 0 };
    (first & 0xf800 == 0xf000 && last & 0xc000 == 0xc000)
        .then(|| Call::Direct(i64::from(thumb_displacement(first, last)) - alignment))
}

/// x86 cannot be read backwards, so this tries each length that a call can have.
fn x86_call(before: &[u8]) -> Option<Call> {
    if let Some(&[0xe8, a, b, c, d]) = before.last_chunk() {
        return Some(Call::Direct(i32::from_le_bytes([a, b, c, d]).into()));
    }
    let has_length = |len: usize| {
        let [0xff, modrm, ref rest @ ..] = before[before.len().checked_sub(len)?..] else {
            return None;
        };
        let has_index = modrm >> 6 != 3 && modrm & 7 == 4;
        let base = if has_index { rest.first()? & 7 } else { modrm & 7 };
        let displacement = match modrm >> 6 {
            0 if base == 5 => 4,
            1 => 1,
            2 => 4,
            _ => 0,
        };
        let fits = modrm >> 3 & 7 == 2 && rest.len() == usize::from(has_index) + displacement;
        fits.then_some(Call::Indirect)
    };
    (2..=7).find_map(has_length)
}

/// Returns whether an A64 instruction may change the stack pointer.
pub(super) fn a64_moves_stack(instruction: u32) -> bool {
    let [target, base] = [0, 5].map(|bit| instruction >> bit & 31);
    let is_arithmetic = instruction & 0x3f00_0000 == 0x1100_0000
        || instruction & 0x3fe0_0000 == 0x0b20_0000
        || instruction & 0x1f80_0000 == 0x1200_0000;
    let writes_back =
        instruction & 0x3a80_0000 == 0x2880_0000 || instruction & 0x3b20_0400 == 0x3800_0400;
    is_arithmetic && target == 31 || writes_back && base == 31
}

/// Returns whether the 32-bit Arm code at the return address `to` ends its thread at once. That is
/// so for the first function of a thread, for which Arm's tables cannot say that it has no caller.
pub(super) fn arm_exits_thread(code: &[u8], to: usize) -> bool {
    // Each of these sets R7 to the number of `exit`, and makes the system call.
    const EXITS: [&[u8]; 3] = [
        &[0x4f, 0xf0, 0x01, 0x07, 0x00, 0xdf],
        &[0x01, 0x27, 0x00, 0xdf],
        &[0x01, 0x70, 0xa0, 0xe3, 0x00, 0x00, 0x00, 0xef],
    ];
    code.get(to & !1..).is_some_and(|rest| EXITS.iter().any(|exit| rest.starts_with(exit)))
}
