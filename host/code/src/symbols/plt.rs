//! Names PLT stubs, which have no symbols, after the GOT slot that each one jumps through. Linkers
//! differ in the size and order of their stubs, so the instructions are decoded to find the slots.

use coretrail_decode::FileOffset;
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget, elf};
use rustc_hash::FxHashMap;

use super::{Symbol, SymbolTable};
use crate::{
    bytes::fields::{Endian, FieldReader},
    elf::{Binary, ElfAddress, ElfMachine, ImageLayout},
};

/// The name of the dynamic resolver's stub, and of stubs whose target has no name.
const UNNAMED: &str = ".plt";
/// Longer names are ignored, because any number of stubs can share a name and each gets a copy.
const MAX_NAME: usize = 4096;

/// The address of a stub, and the address of its GOT slot.
type Stub = (u64, u64);

pub(super) fn stubs(
    binary: &Binary,
    layout: &ImageLayout,
    own: &SymbolTable,
) -> Option<Vec<Symbol>> {
    let file = binary.elf()?;
    let mut found = Vec::new();
    let mut symbols = Vec::new();
    for name in [".plt", ".plt.sec", ".plt.got", ".iplt"] {
        let Some(section) = file.section_by_name(name) else { continue };
        let code = section.data().ok()?;
        let base = section.address();
        let Some(start) = layout.offset(ElfAddress(base)) else { continue };
        let end = FileOffset(start.0.saturating_add(code.len() as u64));
        symbols.push(Symbol::new(start, end, UNNAMED));
        let stubs = match binary.machine {
            ElfMachine::Aarch64 => a64_stubs(code, base),
            ElfMachine::Arm => a32_stubs(code, base),
            ElfMachine::X86_64 => x86_64_stubs(code, base),
            ElfMachine::X86 | ElfMachine::Other => Vec::new(),
        };
        found.extend(stubs.into_iter().map(|stub| (stub, end)));
    }
    let mut slots: FxHashMap<u64, Option<&str>> =
        found.iter().map(|&((_, slot), _)| (slot, None)).collect();
    let imports = file.dynamic_symbol_table();
    for (slot, relocation) in file.dynamic_relocations().into_iter().flatten() {
        if let (Some(name), RelocationTarget::Symbol(index), Some(imports)) =
            (slots.get_mut(&slot), relocation.target(), &imports)
        {
            *name = imports.symbol_by_index(index).and_then(|symbol| symbol.name()).ok();
        }
    }
    for (slot, resolver) in ifuncs(&file, binary.machine) {
        if let Some(name) = slots.get_mut(&slot) {
            let resolver = layout.offset(ElfAddress(resolver)).and_then(|offset| own.at(offset));
            *name = resolver.map(|resolver| resolver.name.as_str());
        }
    }
    for ((address, slot), end) in found {
        let name = slots[&slot].filter(|name| (1..=MAX_NAME).contains(&name.len()));
        let name = name.map_or(UNNAMED.into(), |name| format!("{name}@plt"));
        symbols
            .extend(layout.offset(ElfAddress(address)).map(|start| Symbol::new(start, end, name)));
    }
    // Adjacent stubs without a name are merged into one symbol.
    symbols.sort_by_key(|symbol| symbol.start);
    symbols.dedup_by(|next, last| {
        next.name == UNNAMED && last.name == UNNAMED && next.end == last.end
    });
    Some(symbols)
}

/// Lists the GOT slots that IFUNCs fill, each with the address of its resolver. A static program
/// has these relocations too, but `object` does not list them when there are no dynamic symbols.
fn ifuncs(file: &object::File<'_>, machine: ElfMachine) -> Vec<(u64, u64)> {
    let content = |slot: u64| {
        let mut tables = [".got", ".got.plt"].into_iter().filter_map(|n| file.section_by_name(n));
        let word = tables.find_map(|table| table.data_range(slot, 4).ok()?)?;
        FieldReader::new(word, Endian::Little).u32()
    };
    let mut ifuncs = Vec::new();
    for name in [".rela.plt", ".rela.iplt", ".rela.dyn", ".rel.plt", ".rel.iplt", ".rel.dyn"] {
        let Some(table) = file.section_by_name(name).and_then(|table| table.data().ok()) else {
            continue;
        };
        let mut table = FieldReader::new(table, Endian::Little);
        if machine == ElfMachine::Arm {
            while let (Some(slot), Some(info)) = (table.u32().map(u64::from), table.u32()) {
                let resolver = (info == elf::R_ARM_IRELATIVE).then(|| content(slot)).flatten();
                ifuncs.extend(resolver.map(|resolver| (slot, resolver.into())));
            }
        } else {
            let kind = match machine {
                ElfMachine::Aarch64 => elf::R_AARCH64_IRELATIVE,
                _ => elf::R_X86_64_IRELATIVE,
            };
            while let (Some(slot), Some(info), Some(addend)) =
                (table.u64(), table.u64(), table.u64())
            {
                ifuncs.extend((info == u64::from(kind)).then_some((slot, addend)));
            }
        }
    }
    ifuncs
}

fn words(code: &[u8]) -> Vec<u32> {
    code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// Finds stubs of the form `[bti c]; adrp x16, page; ldr x17, [x16, #offset]`. The dynamic
/// resolver's stub is skipped; it differs by saving registers first.
fn a64_stubs(code: &[u8], base: u64) -> Vec<Stub> {
    const BTI_C: u32 = 0xd503_245f;
    const SAVE: u32 = 0xa9bf_7bf0;
    let words = words(code);
    let stub = |(index, pair): (usize, &[u32])| {
        let adrp = pair[0];
        let ldr = pair[1];
        let before = words[..index].last().copied();
        if adrp & 0x9f00_001f != 0x9000_0010
            || ldr & 0xffc0_03ff != 0xf940_0211
            || before == Some(SAVE)
        {
            return None;
        }
        let at = base.wrapping_add(index as u64 * 4);
        let pages = ((adrp >> 5 << 2 | adrp >> 29 & 3) << 11) as i32 >> 11;
        let page = (at & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
        let start = at.wrapping_sub(if before == Some(BTI_C) { 4 } else { 0 });
        Some((start, page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8)))
    };
    words.windows(2).enumerate().filter_map(stub).collect()
}

/// Finds stubs of the form `[bx pc; nop]; add ip, pc, #a; add ip, ip, #b ...; ldr pc, [ip, #c]!`.
fn a32_stubs(code: &[u8], base: u64) -> Vec<Stub> {
    let words = words(code);
    let immediate = |word: &u32| (word & 0xff).rotate_right((word >> 8 & 0xf) * 2);
    let stub = |index: usize| {
        let (first, rest) =
            words[index..].split_first().filter(|(first, _)| *first >> 12 == 0xe28fc)?;
        let adds = rest.iter().take(2).take_while(|&word| word >> 12 == 0xe28cc);
        let load = rest.get(adds.clone().count()).filter(|&word| word >> 12 == 0xe5bcf)?;
        let at = (base as u32).wrapping_add(index as u32 * 4);
        let terms = adds.chain([first]).map(immediate).chain([8, load & 0xfff]);
        let from_thumb = words[..index].last().is_some_and(|word| word & 0xffff == 0x4778);
        let start = at.wrapping_sub(if from_thumb { 4 } else { 0 });
        Some((start.into(), terms.fold(at, u32::wrapping_add).into()))
    };
    (0..words.len()).filter_map(stub).collect()
}

/// Finds stubs of the form `[endbr64]; [bnd] jmp *slot(%rip)` that start at a multiple of eight
/// bytes.
fn x86_64_stubs(code: &[u8], base: u64) -> Vec<Stub> {
    let stub = |start: usize| {
        let rest = &code[start..];
        let rest = rest.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(rest);
        let rest = rest.strip_prefix(b"\xf2").unwrap_or(rest);
        let (distance, rest) = rest.strip_prefix(b"\xff\x25")?.split_first_chunk()?;
        let next = base.wrapping_add((code.len() - rest.len()) as u64);
        let slot = next.wrapping_add_signed(i32::from_le_bytes(*distance).into());
        Some((base.wrapping_add(start as u64), slot))
    };
    (0..code.len()).step_by(8).filter_map(stub).collect()
}
