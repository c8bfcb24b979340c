//! An image's symbols, sorted and without overlaps.

use std::{borrow::Cow, collections::BTreeMap, sync::OnceLock};

use coretrail_decode::FileOffset;

use super::name::{self, SymbolKind};

/// A named range of an image's code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// The offset of its first byte.
    pub start: FileOffset,
    /// The offset just past its last byte.
    pub end: FileOffset,
    /// The name as it is in the symbol table, which may be mangled. A function that has none is
    /// called `IMAGE+0xOFFSET`.
    pub name: String,
    /// The kind of code, judged from the name.
    pub kind: SymbolKind,
}

impl Symbol {
    /// Creates a symbol, and derives its kind from its name.
    pub fn new(start: FileOffset, end: FileOffset, name: impl Into<String>) -> Self {
        let name = name.into();
        Self { start, end, kind: name::kind(&name), name }
    }

    /// Returns the name as it is written in the source.
    pub fn demangled(&self) -> Cow<'_, str> {
        if self.kind.is_named() { name::demangle(&self.name) } else { self.name.as_str().into() }
    }
}

/// What the bytes at an offset hold, according to Arm's mapping symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeEncoding {
    /// A64 instructions.
    A64,
    /// A32 instructions.
    A32,
    /// T32 instructions.
    T32,
    /// Data among the code, such as a literal pool or a jump table.
    Data,
}

/// The symbols of one image, with one name for each offset.
#[derive(Clone, Debug, Default)]
pub struct SymbolTable {
    pub(super) symbols: Vec<Symbol>,
    /// The symbols' starts alone, so that a search reads fewer cache lines.
    pub(super) starts: OnceLock<Vec<FileOffset>>,
    /// The offsets at which the encoding changes, in order.
    pub(super) encodings: Vec<(FileOffset, CodeEncoding)>,
    /// The starts of the symbols that have no size, and that may run over functions without one.
    pub(super) open_ended: Vec<FileOffset>,
}

impl SymbolTable {
    /// Returns the symbol that contains `offset`.
    pub fn at(&self, offset: FileOffset) -> Option<&Symbol> {
        self.numbered_at(offset).map(|(_, symbol)| symbol)
    }

    /// Does the same as [`Self::at`], and gives the symbol's index in [`Self::iter`].
    pub fn numbered_at(&self, offset: FileOffset) -> Option<(usize, &Symbol)> {
        let index = self.above(offset).checked_sub(1)?;
        Some((index, &self.symbols[index])).filter(|(_, symbol)| offset < symbol.end)
    }

    /// Returns the offsets at which [`at`](Self::at) gives the same symbol as at `offset`.
    pub fn extent_at(&self, offset: FileOffset) -> Option<std::ops::Range<FileOffset>> {
        let (before, after) = self.symbols.split_at(self.above(offset));
        let symbol = before.last().filter(|symbol| offset < symbol.end)?;
        Some(symbol.start..after.first().map_or(symbol.end, |next| next.start.min(symbol.end)))
    }

    /// Returns the start of the first symbol that begins after `offset`.
    pub fn next_start(&self, offset: FileOffset) -> Option<FileOffset> {
        self.symbols.get(self.above(offset)).map(|symbol| symbol.start)
    }

    /// Lists the symbols in offset order.
    pub fn iter(&self) -> std::slice::Iter<'_, Symbol> {
        self.symbols.iter()
    }

    /// Returns whether the image has no symbols.
    pub fn is_empty(&self) -> bool {
        self.symbols.is_empty()
    }

    /// Maps the start of each cold part to the start of the function that it was split from.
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

    /// Returns what the bytes at `offset` hold, if the symbols say.
    pub fn encoding_at(&self, offset: FileOffset) -> Option<CodeEncoding> {
        let above = self.encodings.partition_point(|(start, _)| start.0 <= offset.0);
        self.encodings[..above].last().map(|&(_, encoding)| encoding)
    }

    fn above(&self, offset: FileOffset) -> usize {
        let starts = self.starts.get_or_init(|| self.iter().map(|symbol| symbol.start).collect());
        starts.partition_point(|&start| start <= offset)
    }

    /// Adds those of `more` that start where the table has no symbol. If two of them have the same
    /// start, the later one is used.
    pub(crate) fn filled_with(self, mut more: Vec<Symbol>) -> Self {
        more.reverse();
        more.sort_by_key(|symbol| symbol.start);
        {
            let mut is_covered = self.coverage();
            more.retain(|symbol| symbol.start < symbol.end && !is_covered(symbol.start));
        }
        more.dedup_by_key(|symbol| symbol.start);
        self.merged_with(more)
    }

    /// Returns a function that says whether a symbol contains an offset. The offsets must rise.
    pub(super) fn coverage(&self) -> impl FnMut(FileOffset) -> bool {
        let mut rest = self.symbols.iter().peekable();
        let mut end = FileOffset(0);
        move |offset| {
            while let Some(symbol) = rest.next_if(|symbol| symbol.start <= offset) {
                end = symbol.end;
            }
            offset < end
        }
    }

    /// Adds symbols whose starts differ from each other and from those in the table.
    pub(super) fn merged_with(mut self, more: Vec<Symbol>) -> Self {
        if !more.is_empty() {
            self.starts.take();
            self.symbols.extend(more);
            self.symbols.sort_by_key(|symbol| symbol.start);
            self.clip();
        }
        self
    }

    /// Ends each symbol that has no size where `next_function` says that the next function begins.
    pub(super) fn end_open_symbols(
        &mut self,
        next_function: impl Fn(FileOffset) -> Option<FileOffset>,
    ) {
        for &start in &self.open_ended {
            let found = self.symbols.binary_search_by_key(&start, |symbol| symbol.start);
            if let (Ok(at), Some(next)) = (found, next_function(start)) {
                self.symbols[at].end = self.symbols[at].end.min(next);
            }
        }
    }

    /// Shortens each symbol that runs into the next one.
    pub(super) fn clip(&mut self) {
        let mut limit = u64::MAX;
        for symbol in self.symbols.iter_mut().rev() {
            symbol.end.0 = symbol.end.0.min(limit);
            limit = symbol.start.0;
        }
    }
}
