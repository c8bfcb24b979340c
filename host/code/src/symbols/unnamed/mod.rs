//! Finds the functions in code that has no symbols, and names each after the offset of its start.
//!
//! Unwind tables give exact bounds. Code that they do not cover is divided at the targets of calls.

mod calls;
mod tables;

use std::ops::Range;

use coretrail_decode::FileOffset;
use object::{Object, ObjectSection};

use super::{Symbol, SymbolKind, SymbolTable};
use crate::elf::{Binary, ElfAddress, ElfMachine, ImageLayout, is_executable};

/// An image's name is cut to this many characters, because each function gets a copy of it.
const MAX_IMAGE_NAME: usize = 255;

/// Finding calls reads all of an image's code. That is done only if more than one byte in this many
/// lacks exact bounds, because nearly every program has a few bytes of start-up code that do.
const LEAST_SHARE_FOR_CALLS: u64 = 4096;

/// The code of one image, and the files that describe it.
pub(crate) struct UnnamedCode<'a> {
    pub image_name: &'a str,
    pub files: &'a [&'a Binary],
    pub layout: &'a ImageLayout,
    /// The bytes of the image, indexed by offset.
    pub code: &'a [u8],
}

impl UnnamedCode<'_> {
    /// Adds a function to `table` for all code that it does not cover.
    pub fn complete(&self, mut table: SymbolTable) -> SymbolTable {
        let Some(binary) = self.files.iter().find(|binary| binary.has_code) else { return table };
        let text = self.text(binary);
        for read in [tables::eh_frame, tables::debug_frame, tables::exception_index] {
            let has_gap = self.gaps(&table, &text, binary.machine).next().is_some();
            if !has_gap && table.open_ended.is_empty() {
                return table;
            }
            let bounds = self.files.iter().map(|file| read(file)).find(|all| !all.is_empty());
            table = self.with_bounds(table, bounds.unwrap_or_default());
        }
        let gaps = self.gaps(&table, &text, binary.machine);
        let gaps = gaps.map(|gap| function(self.image_name, gap, SymbolKind::Estimated)).collect();
        let table = table.merged_with(gaps);
        let estimated = table.iter().filter(|symbol| symbol.kind == SymbolKind::Estimated);
        let estimated: Vec<Range<u64>> = estimated.map(|it| it.start.0..it.end.0).collect();
        let size = |ranges: &[Range<u64>]| {
            ranges.iter().fold(0, |sum: u64, range| sum.saturating_add(range.end - range.start))
        };
        if size(&estimated) <= size(&text) / LEAST_SHARE_FOR_CALLS {
            return table;
        }
        let targets = calls::targets(binary.machine, self.code, &text, &estimated);
        table.divided(self.image_name, &targets)
    }

    /// Adds the functions that an unwind table lists, where `table` has none.
    fn with_bounds(&self, mut table: SymbolTable, bounds: Vec<tables::Bounds>) -> SymbolTable {
        let placed = bounds.into_iter().filter_map(|tables::Bounds { start, len, kind }| {
            let start = self.layout.offset(ElfAddress(start))?;
            self.layout.is_code(start).then_some((start.0..start.0.checked_add(len)?, kind))
        });
        let mut placed: Vec<(Range<u64>, SymbolKind)> = placed.collect();
        placed.sort_by_key(|(range, _)| range.start);
        table.end_open_symbols(|start| {
            let next = placed.partition_point(|(range, _)| range.start <= start.0);
            placed.get(next).map(|(range, _)| FileOffset(range.start))
        });
        // Most functions already have a symbol, and leaving them out first saves making their names.
        {
            let mut is_covered = table.coverage();
            placed.retain(|(range, _)| !is_covered(FileOffset(range.start)));
        }
        let unnamed =
            placed.into_iter().map(|(range, kind)| function(self.image_name, range, kind));
        table.filled_with(unnamed.collect())
    }

    /// Returns the ranges of offsets that hold instructions, in order and without overlaps.
    fn text(&self, binary: &Binary) -> Vec<Range<u64>> {
        let file = binary.elf();
        let sections = file.iter().flat_map(|file| file.sections()).filter(is_executable);
        let placed = sections.filter_map(|section| {
            Some((self.layout.offset(ElfAddress(section.address()))?, section.size()))
        });
        let mut parts: Vec<(FileOffset, u64)> = placed.collect();
        if parts.is_empty() {
            let segments = self.layout.segments().iter().filter(|segment| segment.executable);
            parts.extend(segments.map(|segment| (segment.offset, segment.size)));
        }
        parts.sort_unstable();
        let mut covered = 0;
        let ranges = parts.into_iter().map(|(start, size)| {
            let end = start.0.saturating_add(size).min(self.code.len() as u64);
            let range = start.0.max(covered)..end;
            covered = covered.max(end);
            range
        });
        ranges.filter(|range| !range.is_empty()).collect()
    }

    /// Returns the parts of `text` that no symbol covers, without the padding that begins them.
    fn gaps(
        &self,
        table: &SymbolTable,
        text: &[Range<u64>],
        machine: ElfMachine,
    ) -> impl Iterator<Item = Range<u64>> {
        let between = text.iter().flat_map(|part| {
            let first = table.symbols.partition_point(|symbol| symbol.end.0 <= part.start);
            let inside = table.symbols[first..].iter().take_while(|it| it.start.0 < part.end);
            let starts = [part.start].into_iter().chain(inside.clone().map(|it| it.end.0));
            starts.zip(inside.map(|it| it.start.0).chain([part.end]))
        });
        between.filter(|(start, end)| start < end).filter_map(move |(start, end)| {
            let bytes = self.code.get(start as usize..end as usize)?;
            let start = start + calls::padding(machine, bytes) as u64;
            (start < end).then_some(start..end)
        })
    }
}

impl SymbolTable {
    /// Divides the functions whose bounds are estimates at `entries`, which must be in order.
    pub(crate) fn divided(self, image_name: &str, entries: &[FileOffset]) -> Self {
        let is_inside = |entry: &&FileOffset| {
            self.at(**entry)
                .is_some_and(|it| it.kind == SymbolKind::Estimated && it.start < **entry)
        };
        let parts = entries.iter().filter(is_inside).filter_map(|&entry| {
            Some(function(image_name, entry.0..self.at(entry)?.end.0, SymbolKind::Estimated))
        });
        let parts = parts.collect();
        self.merged_with(parts)
    }
}

fn function(image_name: &str, range: Range<u64>, kind: SymbolKind) -> Symbol {
    let name = format!("{image_name:.MAX_IMAGE_NAME$}+{:#x}", range.start);
    Symbol { start: FileOffset(range.start), end: FileOffset(range.end), name, kind }
}
