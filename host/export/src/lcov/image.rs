//! Works out the coverage of source files from the counts of an image's instructions.

use std::{collections::BTreeMap, ops::Range};

use coretrail_analysis::profile::Location;
use coretrail_annotate::{Disassembler, InstructionCounts};
use coretrail_code::symbols::{
    FunctionCopy, LineRange, SourceFile, SourceLine, SourceOutline, Statement, SymbolKind,
    SymbolTable,
};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_input::Input;
use coretrail_jobs::map_beside;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    file::{Branch, FileCoverage, Holder},
    paths::without_dots,
};

/// A thread looks for branches in this many ranges of the line table at a time.
const RANGES_AT_ONCE: usize = 4096;

/// The coverage of the images that were added so far.
#[derive(Default)]
pub(super) struct Coverage {
    /// Maps each path to its index in `files`.
    indices: BTreeMap<String, usize>,
    files: Vec<FileCoverage>,
}

impl Coverage {
    /// Adds an image, on up to `jobs` threads.
    pub fn add(&mut self, image: &CountedImage<'_>, jobs: usize) {
        let index = |recorded: &String| {
            *self.indices.entry(without_dots(recorded)).or_insert_with(|| {
                self.files.push(FileCoverage::default());
                self.files.len() - 1
            })
        };
        let indices = image.outline.paths.iter().map(index).collect();
        let mut files = Files { indices, all: &mut self.files };
        let pieces = image.outline.ranges.chunks(RANGES_AT_ONCE).collect();
        let add_the_rest = || {
            image.add_statements(&mut files);
            image.add_functions(&mut files);
        };
        let (branches, ()) = map_beside(jobs, pieces, |it| image.branches(it), add_the_rest);
        for (file, branch) in branches.into_iter().flatten() {
            files.get(file).branches.push(branch);
        }
    }

    /// Returns the files that have statements, in the order of their paths.
    pub fn into_files(mut self) -> Vec<(String, FileCoverage)> {
        let take = |(path, index): (String, usize)| (path, std::mem::take(&mut self.files[index]));
        self.indices.into_iter().map(take).filter(|(_, it)| !it.statements.is_empty()).collect()
    }
}

/// The coverage of the source files of one image.
struct Files<'a> {
    /// For each [`SourceFile`], its index in `all`.
    indices: Vec<usize>,
    all: &'a mut [FileCoverage],
}

impl Files<'_> {
    fn get(&mut self, file: SourceFile) -> &mut FileCoverage {
        &mut self.all[self.indices[file.0]]
    }
}

/// An image with its lines and its counts.
pub(super) struct CountedImage<'a> {
    pub input: &'a Input,
    pub id: ImageId,
    pub outline: SourceOutline,
    pub counts: &'a InstructionCounts,
    /// The number of calls of each symbol that ran.
    pub calls: &'a BTreeMap<Location, u64>,
}

/// The code of each line within each symbol.
type CodeOfLines = FxHashMap<(Option<FileOffset>, SourceLine), Vec<Range<FileOffset>>>;

impl CountedImage<'_> {
    fn symbols(&self) -> &SymbolTable {
        self.input.images.get(self.id).symbols()
    }

    fn symbol_at(&self, offset: FileOffset) -> Option<FileOffset> {
        self.symbols().at(offset).map(|symbol| symbol.start)
    }

    fn count(&self, at: FileOffset) -> u64 {
        let counts = self.counts.within(self.id, at..FileOffset(at.0.saturating_add(1)));
        counts.map(|(_, it)| it.count).sum()
    }

    /// Returns how often the code behind a mark ran. `code` lists that code's instructions.
    ///
    /// GCC's scheduler can leave a mark in an earlier block that runs more often than its code. So
    /// the mark counts no more than the busiest instruction that follows it. Instructions before it
    /// were hoisted, and say nothing.
    fn count_mark(&self, mark: FileOffset, code: &[Range<FileOffset>]) -> u64 {
        let busiest_from = |from: FileOffset| {
            let ranges = code.iter().filter(|range| range.end > from.max(range.start));
            let counts =
                ranges.map(|range| self.counts.within(self.id, range.start.max(from)..range.end));
            counts.map(|counts| counts.map(|(_, it)| it.count).max().unwrap_or(0)).max()
        };
        let count @ 1.. = self.count(mark) else { return 0 };
        // If nothing follows the mark, the compiler has put all the code in front of it.
        count.min(busiest_from(mark).or_else(|| busiest_from(FileOffset(0))).unwrap_or(u64::MAX))
    }

    /// Returns how often an inlined copy was entered. If the compiler did not mark its entry, that
    /// is taken to be the start of its first range that ran.
    fn entries(&self, copy: &FunctionCopy) -> u64 {
        let mut starts = copy.ranges.iter().map(|range| self.count(range.start));
        match copy.entry {
            Some(mark) => self.count_mark(mark, &copy.ranges),
            None => starts.find(|&count| count > 0).unwrap_or(0),
        }
    }

    /// Finds the code of the lines of some statements. It includes the calls that were inlined there.
    fn code_of(&self, statements: &[&Statement]) -> CodeOfLines {
        let wanted: FxHashSet<SourceLine> = statements.iter().map(|it| it.line).collect();
        let own = self.outline.ranges.iter().map(|LineRange { code, line }| (*line, code));
        let inlined =
            self.outline.copies.iter().filter_map(|it| Some((it.inlined_at?, &it.ranges)));
        let inlined = inlined.flat_map(|(line, all)| all.iter().map(move |range| (line, range)));
        let mut code = CodeOfLines::default();
        for (line, range) in own.chain(inlined).filter(|(line, _)| wanted.contains(line)) {
            code.entry((self.symbol_at(range.start), line)).or_default().push(range.clone());
        }
        code
    }

    /// Returns the statements whose marks ran, and notes the lines of all.
    fn reached_statements(&self, files: &mut Files<'_>) -> Vec<&Statement> {
        let counted = self.counts.within(self.id, FileOffset(0)..FileOffset(u64::MAX));
        let mut counted = counted.map(|(offset, _)| offset).peekable();
        let is_reached = |statement: &&Statement| {
            let file = files.get(statement.line.file);
            file.is_optimized |= statement.is_optimized;
            file.statements.mention(statement.line.number);
            while counted.next_if(|&offset| offset < statement.offset).is_some() {}
            counted.peek() == Some(&statement.offset)
        };
        self.outline.statements.iter().filter(is_reached).collect()
    }

    fn add_statements(&self, files: &mut Files<'_>) {
        let statements = self.reached_statements(files);
        let code = self.code_of(&statements);
        let copies = &self.outline.copies;
        let was_entered = |copy: &FunctionCopy| copy.inlined_at.is_none() || self.entries(copy) > 0;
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
        for &Statement { offset, line, .. } in statements {
            open.extend(std::iter::from_fn(|| extents.next_if(|(range, _)| range.start <= offset)));
            open.retain(|(range, _)| offset < range.end || offset == range.start);
            // A statement can share its instruction with an inlined call, so the innermost copy
            // need not be its own. Its own is the one whose definition begins closest above it.
            let above = open.iter().map(|&(_, index)| (index, copies[index].line));
            let above = above.filter(|(_, it)| it.file == line.file && it.number <= line.number);
            let closest = above.clone().map(|(_, it)| it.number).max();
            let owners = above.filter(|(_, it)| Some(it.number) == closest);
            let mut owners: Vec<usize> = owners.map(|(index, _)| index).collect();
            owners.sort_unstable();
            owners.dedup();
            // Several copies of one function can have their marks on one instruction.
            let turn = marks_seen.entry((offset, line)).or_insert(0);
            let own = owners.get(*turn % owners.len().max(1)).copied();
            *turn += 1;
            if own.is_none_or(|index| was_entered[index]) {
                let symbol = self.symbol_at(offset);
                let holder = match own {
                    Some(index) => Holder::Copy(self.id, index),
                    None => Holder::Symbol(self.id, symbol.unwrap_or(offset)),
                };
                let code = code.get(&(symbol, line)).map_or(&[][..], Vec::as_slice);
                let count = self.count_mark(offset, code);
                files.get(line.file).statements.add(line.number, holder, count);
            }
        }
    }

    fn add_functions(&self, files: &mut Files<'_>) {
        let SourceOutline { paths, ranges, copies, .. } = &self.outline;
        let mut declared = FxHashMap::default();
        for copy in copies {
            let mut symbols = copy.ranges.iter().map(|range| self.symbol_at(range.start));
            let Some(call) = copy.inlined_at else {
                declared.extend(symbols.flatten().map(|start| (start, copy)));
                continue;
            };
            let entries = self.entries(copy);
            if let Some(Some(start)) = symbols.next() {
                let holder = Holder::Symbol(self.id, start);
                files.get(call.file).inlined_calls.add(call.number, holder, entries);
            }
            let file = files.get(copy.line.file);
            // Unlike C compilers, rustc does not say whether it optimized.
            file.is_optimized |= paths[copy.line.file.0].ends_with(".rs");
            file.add_function(&copy.name, copy.line.number, entries);
        }
        for symbol in self.symbols().iter().filter(|it| it.kind == SymbolKind::Function) {
            // The first row of a function in the line table may come after padding, as it does with
            // `-fpatchable-function-entry`.
            let first = ranges.get(ranges.partition_point(|it| it.code.start < symbol.start));
            let Some(first) = first.filter(|it| it.code.start < symbol.end) else { continue };
            // The declaration gives a clone such as `f.constprop.0` the name of its original.
            // Entering a part that was split off is not another call.
            let (name, line) = match declared.get(&symbol.start) {
                Some(_) if symbol.name.contains(".part.") => continue,
                Some(copy) if symbol.name.starts_with(&copy.name) => (&copy.name, copy.line),
                Some(copy) => (&symbol.name, copy.line),
                None => (&symbol.name, first.line),
            };
            let calls = self.calls.get(&(self.id, symbol.start)).copied().unwrap_or(0);
            files.get(line.file).add_function(name, line.number, calls);
        }
    }

    /// Finds the conditional branches in some ranges, whether or not they ran.
    fn branches(&self, ranges: &[LineRange]) -> Vec<(SourceFile, Branch)> {
        let disassembler = Disassembler::new(self.input.images.get(self.id), self.input);
        let mut branches = Vec::new();
        let start = ranges.first().map_or(FileOffset(0), |range| range.code.start);
        let mut ahead = self.counts.within(self.id, start..FileOffset(u64::MAX)).peekable();
        for LineRange { code, line } in ranges {
            while ahead.next_if(|&(offset, _)| offset < code.start).is_some() {}
            let mut counted = ahead.clone().take_while(|&(offset, _)| offset < code.end).peekable();
            let isa = counted.clone().find_map(|(_, count)| count.isa);
            let mut at = code.start;
            while at < code.end
                && let Some(shape) = disassembler.shape_at(at, isa)
            {
                while counted.next_if(|&(offset, _)| offset < at).is_some() {}
                let count = counted.next_if(|&(offset, _)| offset == at).map(|(_, count)| count);
                if shape.conditional || count.is_some_and(|it| it.conditional) {
                    let (taken, not_taken) =
                        count.map_or((0, 0), |it| (it.taken, it.count - it.taken));
                    branches.push((line.file, Branch { line: line.number, taken, not_taken }));
                }
                at.0 += shape.len;
            }
        }
        branches
    }
}
