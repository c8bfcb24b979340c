//! Function names and source lines.

use coretrail_decode::FileOffset;

pub struct Symbol {
    pub start: FileOffset,
    pub end: FileOffset,
    pub name: String,
}

impl Symbol {
    pub fn demangled(&self) -> std::borrow::Cow<'_, str> {
        self.name.as_str().into()
    }
}

pub struct SymbolTable;

impl SymbolTable {
    pub fn at(&self, _: FileOffset) -> Option<&Symbol> {
        None
    }

    pub fn next_start(&self, _: FileOffset) -> Option<FileOffset> {
        None
    }
}
