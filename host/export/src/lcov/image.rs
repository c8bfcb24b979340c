//! Works out the coverage of source files from the counts of an image's instructions.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use coretrail_analysis::profile::Location;
use coretrail_annotate::{Disassembler, InstructionCounts, KnownInstructions};
use coretrail_code::symbols::{FunctionCopy, LineRange, SourceOutline, Statement, SymbolKind};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_input::Input;
use rustc_hash::FxHashMap;

use super::{
    file::{FileCoverage, Holder},
    paths::without_dots,
};

/// The coverage of the images that were added so far.
pub(super) struct Coverage<'a> {
    input: &'a Input,
    counts: &'a InstructionCounts,
    /// The number of calls of each symbol that ran.
    calls: BTreeMap<Location, u64>,
    /// Maps each path as it was recorded to the key of its file.
    paths: FxHashMap<Arc<str>, Arc<str>>,
    pub files: BTreeMap<Arc<str>, FileCoverage>,
}

impl<'a> Coverage<'a> {
    pub fn new(
        input: &'a Input,
        counts: &'a InstructionCounts,
        calls: BTreeMap<Location, u64>,
    ) -> Self {
        Self { input, counts, calls, paths: FxHashMap::default(), files: BTreeMap::new() }
    }

    pub fn add_image(&mut self, id: ImageId) {
        let Some(lines) = self.input.images.get(id).lines() else { return };
        let outline = lines.outline();
        let ranges = lines.ranges();
        self.add_lines(id, &outline, &ranges);
        self.add_functions(id, &outline.copies, &ranges);
        self.add_branches(id, &ranges);
    }

    fn file(&mut self, recorded: &Arc<str>) -> &mut FileCoverage {
        let path =
            self.paths.entry(recorded.clone()).or_insert_with_key(|it| without_dots(it).into());
        self.files.entry(path.clone()).or_default()
    }

    fn count(&self, id: ImageId, at: FileOffset) -> u64 {
        self.counts.within(id, at..FileOffset(at.0.saturating_add(1))).map(|(_, it)| it.count).sum()
    }

    /// Returns how often the code behind a mark ran. `code` lists that code's instructions.
    ///
    /// GCC's scheduler can leave a mark in an earlier block that runs more often than its code. So
    /// the mark counts no more than the busiest instruction that follows it. Instructions before it
    /// were hoisted, and say nothing.
    fn count_mark<'r>(
        &self,
        id: ImageId,
        mark: FileOffset,
        code: impl Iterator<Item = &'r Range<FileOffset>> + Clone,
    ) -> u64 {
        let busiest_from = |from: FileOffset| {
            let ranges = code.clone().filter(|range| range.end > from.max(range.start));
            let counts =
                ranges.map(|range| self.counts.within(id, range.start.max(from)..range.end));
            counts.map(|counts| counts.map(|(_, it)| it.count).max().unwrap_or(0)).max()
        };
        // If nothing follows the mark, the compiler has put all the code in front of it.
        let busiest = busiest_from(mark).or_else(|| busiest_from(FileOffset(0)));
        self.count(id, mark).min(busiest.unwrap_or(u64::MAX))
    }

    /// Returns how often an inlined copy was entered. If the compiler did not mark its entry, that
    /// is taken to be the start of its first range that ran.
    fn entries(&self, id: ImageId, copy: &FunctionCopy) -> u64 {
        let mut starts = copy.ranges.iter().map(|range| self.count(id, range.start));
        match copy.entry {
            Some(mark) => self.count_mark(id, mark, copy.ranges.iter()),
            None => starts.find(|&count| count > 0).unwrap_or(0),
        }
    }

    fn add_lines(&mut self, id: ImageId, outline: &SourceOutline, ranges: &[LineRange]) {
        let SourceOutline { statements, copies } = outline;
        let symbols = self.input.images.get(id).symbols();
        let symbol_at = |offset| symbols.at(offset).map(|symbol| symbol.start);
        // The code of a line within one function includes the calls that were inlined there.
        let mut code = FxHashMap::<_, Vec<Range<FileOffset>>>::default();
        for LineRange { start, end, file, line } in ranges {
            code.entry((symbol_at(*start), &**file, *line)).or_default().push(*start..*end);
        }
        for copy in copies {
            let Some((file, line)) = &copy.inlined_at else { continue };
            for range in &copy.ranges {
                code.entry((symbol_at(range.start), &**file, *line))
                    .or_default()
                    .push(range.clone());
            }
        }
        let was_entered =
            |copy: &FunctionCopy| copy.inlined_at.is_none() || self.entries(id, copy) > 0;
        let was_entered: Vec<bool> = copies.iter().map(was_entered).collect();

        let extents = copies.iter().enumerate().flat_map(|(index, copy)| {
            // A copy can begin with statements that have no instruction, outside all its ranges.
            let entry = copy.entry.map(|at| at..at);
            copy.ranges.iter().cloned().chain(entry).map(move |range| (range, index))
        });
        let mut extents: Vec<_> = extents.collect();
        extents.sort_by_key(|(range, _)| range.start);
        let mut extents = extents.into_iter().peekable();
        let mut open = Vec::new();
        let mut marks_seen = FxHashMap::default();
        for Statement { offset, file, line, is_optimized } in statements {
            open.extend(std::iter::from_fn(|| {
                extents.next_if(|(range, _)| range.start <= *offset)
            }));
            open.retain(|(range, _)| *offset < range.end || *offset == range.start);
            // A statement can share its instruction with an inlined call, so the innermost copy
            // need not be its own. Its own is the one whose definition begins closest above it.
            let above = open.iter().map(|&(_, index)| (index, &copies[index]));
            let above = above.filter(|(_, copy)| copy.file == *file && copy.line <= *line);
            let closest = above.clone().map(|(_, copy)| copy.line).max();
            let mut owners: Vec<usize> = above
                .filter(|(_, copy)| Some(copy.line) == closest)
                .map(|(index, _)| index)
                .collect();
            owners.sort_unstable();
            owners.dedup();
            // Several copies of one function can have their marks on one instruction.
            let turn = marks_seen.entry((*offset, file, *line)).or_insert(0);
            let own = owners.get(*turn % owners.len().max(1)).copied();
            *turn += 1;
            let symbol = symbol_at(*offset);
            let holder = own.map_or(Holder::Symbol(id, symbol.unwrap_or(*offset)), |index| {
                Holder::Copy(id, index)
            });
            let code = code.get(&(symbol, &**file, *line)).into_iter().flatten();
            let count = match own.is_none_or(|index| was_entered[index]) {
                true => self.count_mark(id, *offset, code),
                false => 0,
            };
            let file = self.file(file);
            file.is_optimized |= is_optimized;
            let most = file.lines.entry(*line).or_default().entry(holder).or_default();
            *most = count.max(*most);
        }
    }

    fn add_functions(&mut self, id: ImageId, copies: &[FunctionCopy], ranges: &[LineRange]) {
        let symbols = self.input.images.get(id).symbols();
        let mut declared = FxHashMap::default();
        for copy in copies {
            if let Some((caller, line)) = &copy.inlined_at {
                let entries = self.entries(id, copy);
                if let Some(symbol) = copy.ranges.first().and_then(|it| symbols.at(it.start)) {
                    let copies = self.file(caller).inlined_calls.entry(*line).or_default();
                    let most = copies.entry(Holder::Symbol(id, symbol.start)).or_default();
                    *most = entries.max(*most);
                }
                let file = self.file(&copy.file);
                // Unlike C compilers, rustc does not say whether it optimized.
                file.is_optimized |= copy.file.ends_with(".rs");
                file.functions.entry(copy.name.to_string()).or_insert((copy.line, 0)).1 += entries;
            } else {
                let starts = copy.ranges.iter().filter_map(|it| Some(symbols.at(it.start)?.start));
                declared.extend(starts.map(|start| (start, copy)));
            }
        }
        let mut previous = None;
        // The first row of a function in the line table may come after padding, as it does with
        // `-fpatchable-function-entry`.
        for range in ranges {
            let Some(symbol) = symbols.at(range.start) else { continue };
            if previous.replace(symbol.start) == Some(symbol.start)
                || symbol.kind != SymbolKind::Function
            {
                continue;
            }
            // The declaration gives a clone such as `f.constprop.0` the name of its original.
            // Entering a part that was split off is not another call.
            let (name, file, line) = match declared.get(&symbol.start) {
                Some(_) if symbol.name.contains(".part.") => continue,
                Some(copy) if symbol.name.starts_with(&*copy.name) => {
                    (&*copy.name, &copy.file, copy.line)
                }
                Some(copy) => (&*symbol.name, &copy.file, copy.line),
                None => (&*symbol.name, &range.file, range.line),
            };
            let calls = self.calls.get(&(id, symbol.start)).copied().unwrap_or(0);
            self.file(file).functions.entry(name.into()).or_insert((line, 0)).1 += calls;
        }
    }

    fn add_branches(&mut self, id: ImageId, ranges: &[LineRange]) {
        let known = KnownInstructions::default();
        let disassembler = Disassembler::new(self.input.images.get(id), self.input).sharing(&known);
        for LineRange { start, end, file, line } in ranges {
            let counted: BTreeMap<_, _> = self.counts.within(id, *start..*end).collect();
            let isa = counted.values().find_map(|count| count.isa);
            let file = self.file(file);
            // genhtml refuses a branch on a line that has no count.
            if !file.lines.contains_key(line) {
                continue;
            }
            let mut at = *start;
            while at < *end
                && let Some(instruction) = disassembler.at(at, isa)
            {
                let count = counted.get(&at).map(|&count| count.clone()).unwrap_or_default();
                if instruction.conditional || count.conditional {
                    let outcomes = (count.taken, count.count - count.taken);
                    file.branches.entry(*line).or_default().push(outcomes);
                }
                at.0 += instruction.len;
            }
        }
    }
}
