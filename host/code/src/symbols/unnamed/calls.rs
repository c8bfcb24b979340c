//! Finds where functions begin, from the direct calls in the code.

use std::ops::Range;

use coretrail_decode::FileOffset;

use crate::elf::ElfMachine;

/// Returns the targets of the calls in `text` that lie in one of `gaps`, in order.
///
/// A64 is read exactly. In the other instruction sets, data and parts of instructions can look like
/// calls. There, a target counts only if two calls lead to it, or if it looks like a function's
/// start.
pub(super) fn targets(
    machine: ElfMachine,
    code: &[u8],
    text: &[Range<u64>],
    gaps: &[Range<u64>],
) -> Vec<FileOffset> {
    let mut found = Vec::new();
    // A large program has a million calls, and nearly all of them lead far from any gap.
    let mut has_gap = vec![false; page_of(code.len() as u64) + 1];
    for gap in gaps {
        let pages = has_gap.iter_mut().take(page_of(gap.end) + 1).skip(page_of(gap.start));
        pages.for_each(|page| *page = true);
    }
    let mut note = |target: u64| {
        if has_gap.get(page_of(target)) == Some(&true) {
            let gap = gaps.get(gaps.partition_point(|gap| gap.end <= target));
            found.extend(gap.is_some_and(|gap| gap.start <= target).then_some(target));
        }
    };
    for part in text {
        let bytes = &code[part.start as usize..part.end as usize];
        match machine {
            ElfMachine::Aarch64 => a64_calls(bytes, part.start, &mut note),
            ElfMachine::Arm => {
                a32_calls(bytes, part.start, &mut note);
                t32_calls(bytes, part.start, &mut note);
            }
            ElfMachine::X86_64 | ElfMachine::X86 => x86_calls(bytes, part.start, &mut note),
            ElfMachine::Other => {}
        }
    }
    found.sort_unstable();
    let calls = found.chunk_by(|a, b| a == b);
    let likely =
        calls.filter(|calls| calls.len() > 1 || is_start(machine, code, calls[0] as usize));
    likely.map(|calls| FileOffset(calls[0])).collect()
}

fn page_of(offset: u64) -> usize {
    (offset / 256) as usize
}

/// Returns how many bytes at the start of `code` only fill the room before the next function.
pub(super) fn padding(machine: ElfMachine, code: &[u8]) -> usize {
    let filler = |rest: &[u8]| match (machine, rest) {
        (ElfMachine::Aarch64, [0x1f, 0x20, 0x03, 0xd5, ..] | [0, 0, 0, 0, ..]) => Some(4),
        (ElfMachine::Arm, [0x00, 0xf0, 0x20, 0xe3, ..] | [0xaf, 0xf3, 0x00, 0x80, ..]) => Some(4),
        (ElfMachine::Arm, [0x00, 0xbf, ..] | [0xd4, 0xd4, ..] | [0, 0, ..]) => Some(2),
        (ElfMachine::X86_64 | ElfMachine::X86, _) => x86_filler(rest),
        _ => None,
    };
    let mut len = 0;
    while let Some(more) = code.get(len..).and_then(filler) {
        len += more;
    }
    len.min(code.len())
}

/// Returns the length of the `nop`, `int3` or zero byte at the start of `code`.
fn x86_filler(code: &[u8]) -> Option<usize> {
    let prefixes = code.iter().take(8).take_while(|&&byte| matches!(byte, 0x66 | 0x2e)).count();
    let len = match code[prefixes..] {
        [0x90 | 0xcc | 0x00, ..] => 1,
        [0x0f, 0x1f, 0x00, ..] => 3,
        [0x0f, 0x1f, 0x40, ..] => 4,
        [0x0f, 0x1f, 0x44, ..] => 5,
        [0x0f, 0x1f, 0x80, ..] => 7,
        [0x0f, 0x1f, 0x84, ..] => 8,
        _ => return None,
    };
    Some(prefixes + len)
}

fn is_start(machine: ElfMachine, code: &[u8], at: usize) -> bool {
    // An entry of a damaged table can reach past the end of the code.
    let Some((before, after)) = code.split_at_checked(at) else { return false };
    match machine {
        ElfMachine::Aarch64 => true,
        // The function saves registers at once, or follows a return and perhaps a `nop`.
        ElfMachine::Arm => {
            matches!(after, [_, 0xb4 | 0xb5, ..] | [0x2d, 0xe9, ..] | [_, _, 0x2d, 0xe9, ..])
                || matches!(before, [.., 0x70, 0x47] | [.., _, 0xbd] | [.., 0x00, 0xbf])
                || matches!(before, [.., 0x1e, 0xff, 0x2f, 0xe1] | [.., 0xbd, 0xe8])
                || matches!(before, [.., 0xbd, 0xe8, _, _])
        }
        _ => match before {
            [.., 0xc3] => true,
            [.., 0x00 | 0x90 | 0xcc] => at.is_multiple_of(16),
            _ => false,
        },
    }
}

/// Extends the sign of the lowest `bits` bits of `value`.
fn signed(value: u32, bits: u32) -> i64 {
    i64::from((value << (32 - bits)) as i32 >> (32 - bits))
}

fn words(code: &[u8], base: u64) -> impl Iterator<Item = (u64, u32)> {
    let words = code.as_chunks().0.iter().enumerate();
    words.map(move |(index, &word)| (base + index as u64 * 4, u32::from_le_bytes(word)))
}

fn a64_calls(code: &[u8], base: u64, note: &mut impl FnMut(u64)) {
    const WORDS: usize = u64::BITS as usize;
    for (group, base) in code.as_chunks::<4>().0.chunks(WORDS).zip((base..).step_by(4 * WORDS)) {
        // Which words are calls cannot be predicted, so they are found without a branch.
        let is_call = |word: &[u8; 4]| u64::from(word[3] >> 2 == 0b10_0101);
        let mut calls = group.iter().rfold(0, |calls, word| calls << 1 | is_call(word));
        while calls != 0 {
            let index = calls.trailing_zeros() as usize;
            let distance = signed(u32::from_le_bytes(group[index]), 26) * 4;
            note((base + 4 * index as u64).wrapping_add_signed(distance));
            calls &= calls - 1;
        }
    }
}

fn a32_calls(code: &[u8], base: u64, note: &mut impl FnMut(u64)) {
    for (at, word) in words(code, base) {
        let halfword = match word >> 24 {
            0xeb | 0xfa => 0,
            0xfb => 2,
            _ => continue,
        };
        note((at + 8 + halfword).wrapping_add_signed(signed(word, 24) * 4));
    }
}

fn t32_calls(code: &[u8], base: u64, note: &mut impl FnMut(u64)) {
    let halfwords = code.as_chunks().0.iter().map(|&half| u32::from(u16::from_le_bytes(half)));
    let mut halfwords = halfwords.zip((base..).step_by(2));
    while let Some((first, at)) = halfwords.next() {
        if first >> 11 < 0b11101 {
            continue;
        }
        let Some((second, _)) = halfwords.next() else { break };
        if first >> 11 == 0b11110 && second >> 14 == 0b11 {
            let sign = first >> 10 & 1;
            let high = sign << 2 | (second >> 13 & 1 ^ sign ^ 1) << 1 | second >> 11 & 1 ^ sign ^ 1;
            let distance = signed(high << 21 | (first & 0x3ff) << 11 | second & 0x7ff, 24) * 2;
            // `BLX` goes to A32 code, which is aligned to a word.
            let from = if second & 1 << 12 == 0 { (at + 4) & !3 } else { at + 4 };
            note(from.wrapping_add_signed(distance));
        }
    }
}

fn x86_calls(code: &[u8], base: u64, note: &mut impl FnMut(u64)) {
    for at in memchr::memchr_iter(0xe8, code) {
        let distance = code[at + 1..].first_chunk().map(|&bytes| i32::from_le_bytes(bytes));
        if let Some(distance) = distance.filter(|&distance| distance != 0) {
            note((base + at as u64 + 5).wrapping_add_signed(distance.into()));
        }
    }
}
