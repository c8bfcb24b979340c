//! Reads the symbol tables of ELF files.

use std::{borrow::Cow, cmp::Reverse};

use coretrail_decode::FileOffset;
use object::{Object, ObjectSection, ObjectSymbol, SymbolFlags, elf};

use super::{CodeEncoding, Symbol, SymbolTable, go, plt};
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
    /// Whether the name is kept only for programs that were linked against an older version.
    obsolete: bool,
}

impl Candidate<'_> {
    /// Ranks the names of one address. The name with the smallest key is shown, and that should be
    /// the one that programmers call: `free` and not `cfree`, `write` and not `__write`, `sin` and
    /// not `sinf32x`. Where that does not decide, the choice is the same as perf's.
    fn rank(&self) -> impl Ord {
        let name = self.name.split('@').next().unwrap_or_default();
        let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
        let wrapper = name.starts_with("SyS") || name.starts_with("compat_SyS");
        let kind = (!self.sized, !self.typed, !self.global, self.obsolete);
        // Among public names, the shortest is nearly always the oldest and the best known.
        let public = (underscores == 0).then_some((name.len(), wrapper, name));
        (kind, underscores, name.ends_with("64"), self.weak, public, Reverse(name.len()))
    }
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

/// The files of one build from which its symbols are read.
pub(crate) struct SymbolFiles<'a> {
    /// The files up to and including the first that is not stripped.
    pub read: Vec<&'a Binary>,
    /// Whether all of them are stripped.
    stripped: bool,
    /// The MiniDebugInfo of stripped files.
    mini: Option<Binary>,
}

impl<'a> SymbolFiles<'a> {
    /// Takes as many of `files` as are needed.
    pub fn among(files: impl Iterator<Item = &'a Binary>) -> Self {
        let mut read = Vec::new();
        for binary in files {
            read.push(binary);
            if binary.elf().is_some_and(|file| file.symbols().any(|s| s.size() > 0)) {
                return Self { read, stripped: false, mini: None };
            }
        }
        let mini = read.iter().find_map(|binary| mini_debug_info(binary));
        Self { read, stripped: true, mini }
    }

    pub fn table(&self, layout: &ImageLayout) -> SymbolTable {
        let mut table = self.collect(layout).into_table(self.stripped && self.mini.is_none());
        let Some(binary) = self.read.iter().find(|binary| binary.has_code && !binary.relocatable)
        else {
            return table;
        };
        if self.stripped {
            table = table.filled_with(go::functions(binary, layout));
        }
        let stubs = plt::stubs(binary, layout, &table);
        table.filled_with(stubs.unwrap_or_default())
    }

    /// Finds the symbols that are called `name`, whatever their version.
    pub fn definitions(&self, layout: &ImageLayout, name: &str) -> Vec<Definition> {
        let all = self.collect(layout).candidates;
        let named = all.iter().filter(|it| it.name.split('@').next() == Some(name));
        named.map(|it| Definition { start: FileOffset(it.start), indirect: it.indirect }).collect()
    }

    fn collect<'b>(&'b self, layout: &'b ImageLayout) -> SymbolCollector<'b> {
        let mut all = SymbolCollector { layout, candidates: Vec::new(), encodings: Vec::new() };
        self.read.iter().copied().chain(&self.mini).for_each(|binary| all.add_file(binary));
        all
    }
}

/// Reads `.gnu_debugdata`, a compressed ELF file with the symbols that `.dynsym` lacks.
pub(crate) fn mini_debug_info(binary: &Binary) -> Option<Binary> {
    const SECTION: &str = ".gnu_debugdata";
    let packed = binary.elf()?.section_by_name(SECTION)?.data().ok()?;
    Binary::parse(binary.unpack(SECTION, Codec::of(packed)?, packed)?, binary.path.clone())
}

impl<'a> SymbolCollector<'a> {
    fn add_file(&mut self, binary: &'a Binary) {
        let Some(file) = binary.elf() else { return };
        let mut room = binary.bytes.len().saturating_mul(MAX_NAMES_RATIO);
        // Each dynamic symbol has a 16-bit version, whose top bit says that it is not the default.
        let versions = file.section_by_name(".gnu.version").and_then(|it| it.data().ok());
        let top_byte = usize::from(file.is_little_endian());
        let is_obsolete = |symbol: &object::Symbol<'_, '_>| {
            versions.and_then(|all| all.get(symbol.index().0 * 2 + top_byte)) >= Some(&0x80)
        };
        let dynamic = file.dynamic_symbols().map(|symbol| (is_obsolete(&symbol), symbol));
        for (obsolete, symbol) in file.symbols().map(|symbol| (false, symbol)).chain(dynamic) {
            let len = self.add(&file, binary.machine, &symbol, obsolete).unwrap_or(0);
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
        obsolete: bool,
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
        let name = symbol.name_bytes().ok()?;
        let len = name.len();
        // In `.symtab`, `@@` comes before the default version and `@` before an older one.
        let version = memchr::memchr(b'@', name);
        let default_version = version.filter(|&at| name.get(at + 1) == Some(&b'@'));
        let obsolete = obsolete || version != default_version;
        let name = String::from_utf8_lossy(&name[..default_version.unwrap_or(len)]);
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
                obsolete,
            });
        }
        Some(len)
    }

    /// `is_partial` says that most functions have no symbol.
    fn into_table(mut self, is_partial: bool) -> SymbolTable {
        self.candidates.sort_by(|a, b| a.start.cmp(&b.start).then_with(|| a.rank().cmp(&b.rank())));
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
        let open_ended = self.candidates.iter().filter(|c| is_partial && !c.sized);
        let open_ended = open_ended.map(|candidate| FileOffset(candidate.start)).collect();
        let symbols = self.candidates.into_iter().map(symbol).collect();
        let mut table = SymbolTable {
            symbols,
            encodings: self.encodings,
            open_ended,
            ..SymbolTable::default()
        };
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
