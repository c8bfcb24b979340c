//! Reads symbols that are given as lines of text with run-time addresses, as in `/proc/kallsyms`
//! and `perf-PID.map`.

use std::{collections::TryReserveError, sync::OnceLock};

use coretrail_decode::{Address, FileOffset};
use coretrail_format::records::KERNEL_PID;
use rustc_hash::FxHashMap;

use super::Symbol;
use crate::tasks::Mapping;

#[derive(Clone)]
struct TextSymbol {
    start: u64,
    end: u64,
    /// The start and the end of the name within the text.
    name: (usize, usize),
}

#[derive(Clone, Default)]
pub(crate) struct SymbolText {
    kallsyms: bool,
    text: String,
    entries: OnceLock<Vec<TextSymbol>>,
    exported: OnceLock<FxHashMap<String, u64>>,
}

impl SymbolText {
    pub fn new(pid: u32) -> Self {
        Self { kallsyms: pid == KERNEL_PID, ..Self::default() }
    }

    /// Appends lines. It fails only if there is not enough memory for them.
    pub fn push(&mut self, lines: &[u8]) -> Result<(), TryReserveError> {
        let lines = String::from_utf8_lossy(lines);
        self.text.try_reserve(lines.len() + 1)?;
        self.text.push_str(&lines);
        if !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.entries = OnceLock::new();
        self.exported = OnceLock::new();
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.entries.get_or_init(|| self.parse()).is_empty()
    }

    /// Lists the symbols in `mapping`, converted to the offsets of its image. If `is_partial` says
    /// that the mapping is only a part of some larger code, the list includes the rest of a symbol
    /// that starts before the mapping.
    pub fn within(&self, mapping: &Mapping, is_partial: bool) -> impl Iterator<Item = Symbol> {
        let entries = self.entries.get_or_init(|| self.parse());
        let first = entries.partition_point(|entry| entry.start < mapping.start.0);
        let reaches_in =
            is_partial && entries[..first].last().is_some_and(|below| below.end > mapping.start.0);
        let inside = entries[first - usize::from(reaches_in)..]
            .iter()
            .take_while(|entry| entry.start < mapping.end.0);
        inside.map(|entry| {
            let part = mapping.clipped(Address(entry.start), Address(entry.end));
            let end = part.file_offset.0.saturating_add(part.end.0.saturating_sub(part.start.0));
            Symbol::new(part.file_offset, FileOffset(end), &self.text[entry.name.0..entry.name.1])
        })
    }

    /// Returns the address of a kernel function that a module can call.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let exported = self.exported.get_or_init(|| {
            let mut exported = FxHashMap::default();
            // Global symbols, whose type is in upper case, are preferred. But kallsyms can show a
            // module's symbols in lower case even when they are exported.
            for (address, kind, name) in self.text.lines().filter_map(kallsyms_line) {
                if kind.is_ascii_uppercase() || !exported.contains_key(name) {
                    exported.insert(name.to_owned(), address);
                }
            }
            exported
        });
        exported.get(name).copied()
    }

    /// Returns the address in the first line of kallsyms that names the symbol.
    pub fn find(&self, name: &str) -> Option<u64> {
        let mut symbols = self.text.lines().filter_map(kallsyms_line);
        symbols.find_map(|(address, _, found)| (found == name).then_some(address))
    }

    fn parse(&self) -> Vec<TextSymbol> {
        let place = |name: &str| {
            let start = name.as_ptr().addr() - self.text.as_ptr().addr();
            (start, start + name.len())
        };
        if !self.kallsyms {
            let entry = |(start, end, name)| TextSymbol { start, end, name: place(name) };
            let mut entries: Vec<TextSymbol> =
                self.text.lines().filter_map(map_line).map(entry).collect();
            entries.sort_by_key(|entry| entry.start);
            return entries;
        }
        let is_code = |kind: u8| matches!(kind, b't' | b'T' | b'w' | b'W');
        let lines = self.text.lines().filter_map(kallsyms_line);
        let mut lines: Vec<_> = lines.filter(|(_, _, name)| !name.starts_with('$')).collect();
        // Of several names for one address, perf shows the one that kallsyms lists last. It ends
        // each symbol where the next line starts, so the earlier names are empty and are dropped.
        lines.reverse();
        lines.sort_by_key(|&(address, kind, _)| (address, !is_code(kind)));
        lines.dedup_by_key(|line| line.0);
        let ends = lines.iter().skip(1).map(|line| line.0).chain([u64::MAX]);
        let code = lines.iter().zip(ends).filter(|((_, kind, _), _)| is_code(*kind));
        code.map(|(&(start, _, name), end)| TextSymbol { start, end, name: place(name) }).collect()
    }
}

fn hex(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x").unwrap_or(word), 16).ok()
}

/// Parses `ADDRESS TYPE NAME [MODULE]`. Lines with address 0 are refused, because that is what a
/// reader without privilege sees for every symbol.
fn kallsyms_line(line: &str) -> Option<(u64, u8, &str)> {
    let mut words = line.split_ascii_whitespace();
    let address = hex(words.next()?).filter(|&address| address != 0)?;
    Some((address, *words.next()?.as_bytes().first()?, words.next()?))
}

/// Parses `START SIZE NAME`, where the name may contain spaces.
fn map_line(line: &str) -> Option<(u64, u64, &str)> {
    let (start, rest) = line.trim().split_once(' ')?;
    let (size, name) = rest.trim_start().split_once(' ')?;
    Some((hex(start)?, hex(start)?.checked_add(hex(size)?)?, name.trim_start()))
}
