//! The global and static variables of an image.

use std::{borrow::Cow, cmp::Reverse, ops::Range};

use object::{Object, ObjectSymbol, SymbolKind};

use super::demangle;
use crate::elf::Binary;

/// A longer name can only come from damage, and is cut.
const LONGEST_NAME: usize = 1024;

/// A variable that has a symbol.
#[derive(Clone, Debug)]
pub struct Variable {
    /// Its link-time addresses.
    pub addresses: Range<u64>,
    name: String,
}

impl Variable {
    /// Returns its name as the source code has it.
    pub fn demangled(&self) -> Cow<'_, str> {
        demangle(&self.name)
    }
}

/// The variables of an image, in the order of their addresses.
#[derive(Clone, Debug, Default)]
pub struct Variables(Vec<Variable>);

impl Variables {
    pub(crate) fn of(files: &[&Binary]) -> Self {
        let mut all = Vec::new();
        for file in files.iter().filter_map(|binary| binary.elf()) {
            let symbols = file.symbols().chain(file.dynamic_symbols());
            for symbol in symbols
                .filter(|it| it.kind() == SymbolKind::Data && it.size() > 0 && it.is_definition())
            {
                let name = symbol.name_bytes().unwrap_or_default();
                let name = name[..name.len().min(LONGEST_NAME)].split(|&byte| byte == b'@').next();
                let addresses = symbol.address()..symbol.address().saturating_add(symbol.size());
                all.push(Variable {
                    addresses,
                    name: String::from_utf8_lossy(name.unwrap_or_default()).into(),
                });
            }
        }
        // Of several names for one variable, the shortest is the one that programmers use.
        all.sort_by_key(|it| (it.addresses.start, Reverse(it.addresses.end), it.name.len()));
        all.dedup_by_key(|it| it.addresses.start);
        Self(all)
    }

    /// Returns the variable that holds a link-time address.
    pub fn at(&self, address: u64) -> Option<&Variable> {
        let before = &self.0[..self.0.partition_point(|it| it.addresses.start <= address)];
        before.last().filter(|it| it.addresses.contains(&address))
    }
}
