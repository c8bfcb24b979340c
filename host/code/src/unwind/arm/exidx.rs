//! Reads `.ARM.exidx` and `.ARM.extab`, as Arm's Exception Handling ABI specifies them.

use super::operations::{Operation, SP, pop};
use crate::{
    bytes::Bytes,
    elf::{ElfAddress, Segment},
    unwind::instructions::{signed, word},
};

const CANNOT_UNWIND: u32 = 1;

/// What the index says about one function.
pub enum IndexEntry {
    /// These operations undo its frame.
    Unwind(Vec<Operation>),
    /// It refuses to be unwound, which is how the outermost frame is marked.
    Outermost,
}

pub struct ExceptionIndex {
    /// Pairs of words: a function, and its entry or the place of that in `.ARM.extab`.
    pub index: Bytes,
    /// The link-time address of `index`.
    pub address: u64,
    /// The whole ELF file, in which `.ARM.extab` is found by its address.
    pub file: Bytes,
    pub segments: Vec<Segment>,
}

impl ExceptionIndex {
    /// Returns the entry for a link-time address. `EXIDX_CANTUNWIND` counts as no entry, because
    /// the linker gives it to all code that was built without tables.
    pub fn entry_at(&self, address: u64) -> Option<IndexEntry> {
        let place = self.last_before(address)? * 8 + 4;
        let first = word(&self.index, place).filter(|&first| first != CANNOT_UNWIND)?;
        let words = match first >> 31 {
            1 => self.index.get(place..place + 4)?,
            _ => {
                let table = ElfAddress(self.target(place)?);
                let offset = self.segments.iter().find_map(|segment| segment.offset_of(table))?;
                self.file.get(usize::try_from(offset.0).ok()?..)?
            }
        };
        let head = word(words, 0)?;
        // These are the words with the opcodes, how many bytes come before the first opcode, and
        // how many more words follow the first.
        let (words, skipped, more) = match head >> 24 {
            0x80 => (words, 1, 0),
            0x81 | 0x82 => (words, 2, head >> 16 & 0xff),
            // The first word points to a personality routine. Those of GCC and LLVM go on alike.
            0x00..=0x7f => (&words[4..], 1, word(words, 4)? >> 24),
            _ => return None,
        };
        let words = words.get(..4 + 4 * more as usize)?;
        decode(words.chunks(4).flat_map(|word| word.iter().rev().copied()).skip(skipped))
    }

    /// Returns the number of the last entry whose function begins at or before `address`.
    fn last_before(&self, address: u64) -> Option<usize> {
        let mut range = 0..self.index.len() / 8;
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            match self.target(middle * 8)? & !1 <= address {
                true => range.start = middle + 1,
                false => range.end = middle,
            }
        }
        range.start.checked_sub(1)
    }

    /// Reads a 31-bit offset that counts from its own address.
    fn target(&self, place: usize) -> Option<u64> {
        let own = (self.address as u32).wrapping_add(place as u32);
        Some(own.wrapping_add_signed(signed(word(&self.index, place)?, 31)).into())
    }
}

/// Translates the opcodes of section 10.3 of the ABI.
fn decode(opcodes: impl Iterator<Item = u8>) -> Option<IndexEntry> {
    let mut opcodes = opcodes.map(u32::from);
    let mut out = Vec::new();
    while let Some(opcode) = opcodes.next() {
        let mut mask = 0;
        // The registers of coprocessors are only skipped, so they count as bytes.
        let mut bytes = 0;
        match opcode {
            0x00..=0x3f => bytes = (opcode + 1) * 4,
            0x40..=0x7f => bytes = ((opcode - 0x3f) * 4).wrapping_neg(),
            0x80..=0x8f => match (opcode & 0xf) << 12 | opcodes.next()? << 4 {
                0 => return Some(IndexEntry::Outermost),
                registers => mask = registers,
            },
            0x90..=0x9c | 0x9e => {
                out.push(Operation::Add { to: SP, from: opcode as u8 & 0xf, amount: 0 });
            }
            0xa0..=0xaf => mask = ((2 << (opcode & 7)) - 1) << 4 | (opcode & 8) << 11,
            0xb0 => break,
            0xb1 => mask = opcodes.next().filter(|mask| (1..16).contains(mask))?,
            0xb2 => {
                let mut number = 0;
                for shift in [0, 7, 14, 21] {
                    let byte = opcodes.next()?;
                    number |= (byte & 0x7f) << shift;
                    if byte < 0x80 {
                        break;
                    }
                }
                bytes = 0x204 + number * 4;
            }
            0xb3 => bytes = (opcodes.next()? & 0xf) * 8 + 12,
            0xb4 => bytes = 4,
            0xb5 => {}
            0xb8..=0xbf => bytes = (opcode & 7) * 8 + 12,
            0xc0..=0xc5 | 0xd0..=0xd7 => bytes = (opcode & 7) * 8 + 8,
            0xc6 | 0xc8 | 0xc9 => bytes = (opcodes.next()? & 0xf) * 8 + 8,
            0xc7 => bytes = (opcodes.next()? & 0xf).count_ones() * 4,
            _ => return None,
        }
        if mask != 0 {
            pop(mask, &mut out);
        }
        out.extend((bytes != 0).then(|| Operation::move_stack(bytes as i32)));
    }
    Some(IndexEntry::Unwind(out))
}
