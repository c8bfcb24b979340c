//! Lays out and links a kernel module's text in the same way as the kernel's loader.
//!
//! In the file, a branch to another section or to the kernel has itself as its target. Only
//! branches are relocated, because no other relocation changes where execution goes.

use memmap2::MmapMut;
use object::{
    Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionIndex, elf,
};
use rustc_hash::FxHashMap;

use crate::{
    bytes::Bytes,
    elf::{Anchor, Binary, ElfMachine, ImageLayout, is_executable},
    symbols::{Symbol, SymbolText},
    tasks::Mapping,
};

/// A branch cannot reach further than this, so no kernel loads a larger module.
const MAX_MODULE_TEXT: u64 = 256 << 20;

pub(super) struct Linked {
    pub code: Bytes,
    pub layout: ImageLayout,
    /// How many branches have an unknown target. They are pointed at the end of the code, where
    /// decoding stops.
    pub unlinked_calls: usize,
}

/// Links `module`. `known` lists the module's symbols at the offsets where they were loaded, and
/// `kallsyms` gives the addresses of functions outside the module.
pub(super) fn link(
    module: &Binary,
    anchor: Option<&Anchor>,
    known: &[Symbol],
    kallsyms: Option<(&Mapping, &SymbolText)>,
) -> Option<Linked> {
    let file = module.elf()?;
    let (bases, size) = place_sections(&file, anchor, known)?;
    // Only the pages that are written use memory, whatever sizes the sections claim.
    let mut code = MmapMut::map_anon(size as usize).ok()?;
    let mut unlinked_calls = 0;
    for section in file.sections() {
        let Some(&base) = bases.get(&section.index().0) else { continue };
        let text = section.data().ok()?;
        code.get_mut(base as usize..)?.get_mut(..text.len())?.copy_from_slice(text);
        for (at, relocation) in section.relocations() {
            let (RelocationFlags::Elf { r_type }, RelocationTarget::Symbol(symbol)) =
                (relocation.flags(), relocation.target())
            else {
                continue;
            };
            let Some(branch) = BranchField::of(module.machine, r_type) else { continue };
            let symbol = file.symbol_by_index(symbol).ok()?;
            let target = match symbol.section_index() {
                Some(section) => {
                    bases.get(&section.0).map(|base| base.wrapping_add(symbol.address()))
                }
                None => kallsyms.and_then(|(mapping, text)| {
                    let offset =
                        text.address_of(symbol.name().ok()?)?.wrapping_sub(mapping.start.0);
                    Some(offset.wrapping_add(mapping.file_offset.0))
                }),
            };
            let at = base.checked_add(at)?;
            let site: &mut [u8; 4] =
                code.get_mut(usize::try_from(at).ok()?..)?.first_chunk_mut()?;
            let word = u32::from_le_bytes(*site);
            let addend = match relocation.has_implicit_addend() {
                true => branch.distance(word),
                false => relocation.addend(),
            };
            let aim = |target: u64| {
                branch.aim(word, ((target & !1).wrapping_sub(at) as i64).wrapping_add(addend))
            };
            // A call to a target that is out of range went through a PLT entry, which exists only
            // in the running kernel.
            let linked = target.and_then(aim);
            unlinked_calls += usize::from(linked.is_none() && symbol.section_index().is_none());
            let unlinked = || aim(size.wrapping_sub(relocation.addend() as u64));
            *site = linked.or_else(unlinked).unwrap_or(word).to_le_bytes();
        }
    }
    let code = code.make_read_only().ok()?.into();
    Some(Linked { code, layout: ImageLayout::of_module(bases, size), unlinked_calls })
}

/// Returns the offset of each text section, and the size of them all.
///
/// The loader places text sections in file order, but it enlarges `.plt` first. So the position of
/// a known symbol is used where there is one. simpleperf's anchor is the module's first function.
fn place_sections(
    file: &object::File<'_>,
    anchor: Option<&Anchor>,
    known: &[Symbol],
) -> Option<(FxHashMap<usize, u64>, u64)> {
    let known: FxHashMap<&str, u64> =
        known.iter().map(|known| (&*known.name, known.start.0)).collect();
    let mut proven: FxHashMap<SectionIndex, u64> = FxHashMap::default();
    for symbol in file.symbols().filter(|symbol| symbol.size() > 0) {
        if let Some(section) = symbol.section_index()
            && let Some(start) = symbol.name().ok().and_then(|name| known.get(name))
            && let Some(base) = start.checked_sub(symbol.address() & !1)
        {
            proven.entry(section).or_insert(base);
        }
    }
    let has_functions = |section: &object::Section<'_, '_>| {
        let name = section.name().unwrap_or_default();
        section.size() > 0 && name.starts_with(".text") && !name.contains("ftrace_trampoline")
    };
    if let Some(Anchor::Address(offset, address)) = anchor
        && let Some(text) = file.sections().find(has_functions)
        && let Some(base) = offset.0.checked_sub(address.0)
    {
        proven.entry(text.index()).or_insert(base);
    }
    let mut bases = FxHashMap::default();
    let mut next = 0u64;
    let mut size = 0;
    for section in file.sections().filter(is_executable) {
        if section.name().is_ok_and(|name| name.starts_with(".init")) {
            continue;
        }
        let packed = next.checked_next_multiple_of(section.align().max(1))?;
        let base = proven.get(&section.index()).copied().unwrap_or(packed);
        next = base.checked_add(section.size()).filter(|&end| end <= MAX_MODULE_TEXT)?;
        size = size.max(next.next_multiple_of(4));
        bases.insert(section.index().0, base);
    }
    Some((bases, size))
}

/// How a branch instruction encodes the distance to its target.
#[derive(Clone, Copy)]
enum BranchField {
    /// The distance is a signed number of words, in a field of `bits` bits that starts at bit
    /// `shift`.
    Words { shift: u32, bits: u32 },
    /// The distance is spread over both halfwords, as in T32's `BL` and `B.W`.
    Thumb,
}

impl BranchField {
    fn of(machine: ElfMachine, r_type: u32) -> Option<Self> {
        let words = |shift, bits| Some(Self::Words { shift, bits });
        match (machine, r_type) {
            (ElfMachine::Aarch64, elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26) => words(0, 26),
            (ElfMachine::Aarch64, elf::R_AARCH64_CONDBR19) => words(5, 19),
            (ElfMachine::Aarch64, elf::R_AARCH64_TSTBR14) => words(5, 14),
            (ElfMachine::Arm, elf::R_ARM_CALL | elf::R_ARM_JUMP24 | elf::R_ARM_PC24) => {
                words(0, 24)
            }
            (ElfMachine::Arm, elf::R_ARM_THM_PC22 | elf::R_ARM_THM_JUMP24) => Some(Self::Thumb),
            _ => None,
        }
    }

    fn distance(self, word: u32) -> i64 {
        let signed =
            |value: u32, bits: u32| i64::from((value << (32 - bits)) as i32 >> (32 - bits));
        match self {
            Self::Words { shift, bits } => signed(word >> shift, bits) * 4,
            Self::Thumb => {
                let sign = word >> 10 & 1;
                let j1 = word >> 29 & 1;
                let j2 = word >> 27 & 1;
                let high = sign << 2 | (j1 ^ sign ^ 1) << 1 | (j2 ^ sign ^ 1);
                signed(high << 21 | (word & 0x3ff) << 11 | word >> 16 & 0x7ff, 24) * 2
            }
        }
    }

    /// Returns the instruction `word` with its distance replaced, or `None` if that is out of
    /// range.
    fn aim(self, word: u32, distance: i64) -> Option<u32> {
        let aimed = match self {
            Self::Words { shift, bits } => {
                let mask = ((1 << bits) - 1) << shift;
                word & !mask | ((distance >> 2) as u32) << shift & mask
            }
            Self::Thumb => {
                let halves = (distance >> 1) as u32;
                let sign = halves >> 23 & 1;
                let j1 = halves >> 22 & 1 ^ sign ^ 1;
                let j2 = halves >> 21 & 1 ^ sign ^ 1;
                let first = sign << 10 | halves >> 11 & 0x3ff;
                word & 0xd000_f800 | first | j1 << 29 | j2 << 27 | (halves & 0x7ff) << 16
            }
        };
        (self.distance(aimed) == distance).then_some(aimed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_are_aimed_as_an_assembler_does() {
        let call = BranchField::of(ElfMachine::Aarch64, elf::R_AARCH64_CALL26).unwrap();
        assert_eq!(call.aim(0x9400_0000, -8), Some(0x97ff_fffe));
        assert_eq!(call.aim(0x9400_0000, 128 << 20), None);
        // An unlinked T32 `bl` is encoded as `f7ff fffe`.
        assert_eq!(BranchField::Thumb.distance(0xfffe_f7ff), -4);
        assert_eq!(BranchField::Thumb.aim(0xfffe_f7ff, 0x100), Some(0xf880_f000));
    }
}
