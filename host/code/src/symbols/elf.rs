//! Reads the symbol tables of ELF files.

use std::borrow::Cow;

use coretrail_decode::FileOffset;
use object::{Object, ObjectSection, ObjectSymbol, SymbolFlags, elf};

use super::{CodeEncoding, Symbol, SymbolTable, plt, table::alias_rank};
use crate::{
    bytes::compression::Codec,
    elf::{Binary, ElfAddress, ElfMachine, ImageLayout, is_executable},
};

/// The names of a file's symbols may together be this many times as long as the file. Names can
/// share their endings in the string table, but real files never come near this.
const MAX_NAMES_RATIO: usize = 16;

/// An ELF symbol that may be chosen as the name of its address.
struct Candidate<'a> {
    start: u64,
    /// For a symbol without a size, this is the end of its section.
    end: u64,
    name: Cow<'a, str>,
    sized: bool,
    typed: bool,
    indirect: bool,
    weak: bool,
    global: bool,
}

/// The start of an ELF symbol. Unlike a [`Symbol`], it may be one of several names for that offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Definition {
    /// The offset of the symbol's first instruction.
    pub start: FileOffset,
    /// Whether this is an IFUNC, whose code only chooses the function that the name stands for.
    pub indirect: bool,
}

struct SymbolCollector<'a> {
    layout: &'a ImageLayout,
    candidates: Vec<Candidate<'a>>,
    encodings: Vec<(FileOffset, CodeEncoding)>,
}

impl SymbolTable {
    /// Reads the symbols of `files`, which must all be from one build.
    pub(crate) fn from_elf<'a>(
        files: impl Iterator<Item = &'a Binary>,
        layout: &ImageLayout,
    ) -> Self {
        let (read, mini) = with_symbols(files);
        let table = SymbolCollector::of(read.iter().copied().chain(&mini), layout).into_table();
        let stubs = read.iter().find(|binary| binary.has_code && !binary.relocatable);
        let stubs = stubs.and_then(|binary| plt::stubs(binary, layout, &table));
        table.filled_with(stubs.unwrap_or_default())
    }
}

/// Finds the symbols of `files` that are called `name`, whatever their version.
pub(crate) fn definitions<'a>(
    files: impl Iterator<Item = &'a Binary>,
    layout: &ImageLayout,
    name: &str,
) -> Vec<Definition> {
    let (read, mini) = with_symbols(files);
    let all = SymbolCollector::of(read.iter().copied().chain(&mini), layout).candidates;
    let named = all.iter().filter(|it| it.name.split('@').next() == Some(name));
    named.map(|it| Definition { start: FileOffset(it.start), indirect: it.indirect }).collect()
}

/// Returns `files` up to and including the first that is not stripped. If all are stripped, it also
/// returns their MiniDebugInfo.
fn with_symbols<'a>(files: impl Iterator<Item = &'a Binary>) -> (Vec<&'a Binary>, Option<Binary>) {
    let mut read = Vec::new();
    for binary in files {
        read.push(binary);
        if binary.elf().is_some_and(|file| file.symbols().any(|s| s.size() > 0)) {
            return (read, None);
        }
    }
    let mini = read.iter().find_map(|binary| mini_debug_info(binary));
    (read, mini)
}

/// Reads `.gnu_debugdata`, a compressed ELF file with the symbols that `.dynsym` lacks.
pub(crate) fn mini_debug_info(binary: &Binary) -> Option<Binary> {
    const SECTION: &str = ".gnu_debugdata";
    let packed = binary.elf()?.section_by_name(SECTION)?.data().ok()?;
    Binary::parse(binary.unpack(SECTION, Codec::of(packed)?, packed)?, binary.path.clone())
}

impl<'a> SymbolCollector<'a> {
    fn of(files: impl Iterator<Item = &'a Binary>, layout: &'a ImageLayout) -> Self {
        let mut all = Self { layout, candidates: Vec::new(), encodings: Vec::new() };
        files.for_each(|binary| all.add_file(binary));
        all
    }

    fn add_file(&mut self, binary: &'a Binary) {
        let Some(file) = binary.elf() else { return };
        let mut room = binary.bytes.len().saturating_mul(MAX_NAMES_RATIO);
        for symbol in file.symbols().chain(file.dynamic_symbols()) {
            let len = self.add(&file, binary.machine, &symbol).unwrap_or(0);
            let Some(left) = room.checked_sub(len) else {
                return binary.leave_unread(
                    "the symbol table",
                    "has names that are far longer in total than the file",
                );
            };
            room = left;
        }
    }

    /// Adds one symbol if it names code. Returns the length of its name, if the name was read.
    fn add(
        &mut self,
        file: &object::File<'a>,
        machine: ElfMachine,
        symbol: &object::Symbol<'a, '_>,
    ) -> Option<usize> {
        let SymbolFlags::Elf { st_info, .. } = symbol.flags() else { return None };
        let typed = match st_info & 0xf {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
            elf::STT_NOTYPE => false,
            _ => return None,
        };
        let section = file.section_by_index(symbol.section_index()?).ok().filter(is_executable)?;
        let thumb = machine == ElfMachine::Arm && typed && symbol.address() & 1 == 1;
        let value = symbol.address() - u64::from(thumb);
        let room = section.size().checked_sub(value.checked_sub(section.address())?)?;
        let address = self.layout.section_base(section.index())?.checked_add(value)?;
        let start = self.layout.offset(ElfAddress(address))?;
        let name = String::from_utf8_lossy(symbol.name_bytes().ok()?);
        let len = name.len();
        if !typed && let Some(encoding) = mapping_symbol(&name) {
            self.encodings.push((start, encoding));
        } else if room > 0 && !name.is_empty() && !name.starts_with(".L") {
            if machine == ElfMachine::Arm && typed {
                self.encodings
                    .push((start, if thumb { CodeEncoding::T32 } else { CodeEncoding::A32 }));
            }
            let sized = symbol.size() > 0;
            let end = start.0.saturating_add(if sized { symbol.size() } else { room });
            let weak = symbol.is_weak();
            let global = symbol.is_global();
            self.candidates.push(Candidate {
                start: start.0,
                end,
                name,
                sized,
                typed,
                indirect: st_info & 0xf == elf::STT_GNU_IFUNC,
                weak,
                global,
            });
        }
        Some(len)
    }

    fn into_table(mut self) -> SymbolTable {
        let rank = |c: &Candidate<'_>| (!c.sized, !c.typed, alias_rank(&c.name, c.weak, c.global));
        self.candidates.sort_by(|a, b| a.start.cmp(&b.start).then_with(|| rank(a).cmp(&rank(b))));
        self.candidates.dedup_by_key(|candidate| candidate.start);
        // A label inside a function is not a function itself.
        let mut covered = 0;
        self.candidates.retain(|candidate| {
            covered = covered.max(if candidate.sized { candidate.end } else { 0 });
            candidate.sized || candidate.typed || candidate.start >= covered
        });
        self.encodings.sort_by_key(|(start, _)| start.0);
        self.encodings.dedup_by_key(|&mut (_, encoding)| encoding);
        let symbol = |c: Candidate<'_>| Symbol::new(FileOffset(c.start), FileOffset(c.end), c.name);
        let symbols = self.candidates.into_iter().map(symbol).collect();
        let mut table = SymbolTable { symbols, encodings: self.encodings };
        table.clip();
        table
    }
}

fn mapping_symbol(name: &str) -> Option<CodeEncoding> {
    let name = name.strip_prefix("__dl_").unwrap_or(name);
    match name.strip_prefix('$')?.split('.').next()? {
        "x" => Some(CodeEncoding::A64),
        "a" => Some(CodeEncoding::A32),
        "t" => Some(CodeEncoding::T32),
        "d" => Some(CodeEncoding::Data),
        _ => None,
    }
}
