//! An image's symbols, sorted and without overlaps.

use std::{borrow::Cow, collections::BTreeMap};

use coretrail_decode::FileOffset;

use super::name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SymbolKind {
    Function,
    /// A stub such as `puts@plt`, or the resolver's stub, `.plt`.
    Plt,
    /// A linker's stub for a branch that is out of reach.
    Veneer,
    /// A rarely run part that the compiler split from a function.
    Cold,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub start: FileOffset,
    pub end: FileOffset,
    /// As the symbol table spells it.
    pub name: String,
    pub kind: SymbolKind,
}

impl Symbol {
    pub fn new(start: FileOffset, end: FileOffset, name: impl Into<String>) -> Self {
        let name = name.into();
        Self { start, end, kind: name::kind(&name), name }
    }

    pub fn demangled(&self) -> Cow<'_, str> {
        name::demangle(&self.name)
    }
}

/// What the bytes at an offset are, by Arm's mapping symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeEncoding {
    A64,
    A32,
    T32,
    /// A literal pool or a jump table.
    Data,
}

#[derive(Debug, Default)]
pub struct SymbolTable {
    pub(super) symbols: Vec<Symbol>,
    /// Each holds until the next.
    pub(super) encodings: Vec<(FileOffset, CodeEncoding)>,
}

impl SymbolTable {
    pub fn at(&self, offset: FileOffset) -> Option<&Symbol> {
        self.symbols[..self.above(offset)].last().filter(|symbol| offset.0 < symbol.end.0)
    }

    /// The start of the first symbol above `offset`.
    pub fn next_start(&self, offset: FileOffset) -> Option<FileOffset> {
        self.symbols.get(self.above(offset)).map(|symbol| symbol.start)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Symbol> {
        self.symbols.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.symbols.is_empty()
    }

    /// By the start of each cold part: that of the function it was split from.
    pub fn cold_parents(&self) -> BTreeMap<FileOffset, FileOffset> {
        let cold =
            self.iter().filter_map(|symbol| Some((name::hot_part(&symbol.name)?, symbol.start)));
        let mut parts: BTreeMap<&str, Vec<FileOffset>> = BTreeMap::new();
        cold.for_each(|(parent, start)| parts.entry(parent).or_default().push(start));
        let mut parents = BTreeMap::new();
        for symbol in self.iter() {
            let own = parts.remove(symbol.name.as_str()).unwrap_or_default();
            parents.extend(own.into_iter().map(|part| (part, symbol.start)));
        }
        parents
    }

    pub fn encoding_at(&self, offset: FileOffset) -> Option<CodeEncoding> {
        let above = self.encodings.partition_point(|(start, _)| start.0 <= offset.0);
        self.encodings[..above].last().map(|&(_, encoding)| encoding)
    }

    fn above(&self, offset: FileOffset) -> usize {
        self.symbols.partition_point(|symbol| symbol.start.0 <= offset.0)
    }

    /// Adds the symbols that start where the table has none. Of two with one start, the later wins.
    pub(crate) fn filled_with(mut self, more: Vec<Symbol>) -> Self {
        let unnamed = |symbol: &Symbol| self.at(symbol.start).is_none();
        let more = more.into_iter().filter(|symbol| symbol.start.0 < symbol.end.0).filter(unnamed);
        let more: BTreeMap<u64, Symbol> = more.map(|symbol| (symbol.start.0, symbol)).collect();
        if !more.is_empty() {
            self.symbols.extend(more.into_values());
            self.symbols.sort_by_key(|symbol| symbol.start.0);
            self.clip();
        }
        self
    }

    pub(super) fn clip(&mut self) {
        let mut limit = u64::MAX;
        for symbol in self.symbols.iter_mut().rev() {
            symbol.end.0 = symbol.end.0.min(limit);
            limit = symbol.start.0;
        }
    }
}

/// Orders names for one address as perf does: the least of these keys is the one to show.
pub(super) fn alias_rank(name: &str, weak: bool, global: bool) -> impl Ord + use<> {
    let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
    let wrapper = name.starts_with("SyS") || name.starts_with("compat_SyS");
    (weak, !global, underscores, std::cmp::Reverse(name.len()), wrapper)
}
