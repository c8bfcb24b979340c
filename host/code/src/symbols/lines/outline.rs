//! Says which code each line has, and where statements and calls begin.
//!
//! In optimized code, the line of an instruction says only where that instruction came from. The
//! compiler may have moved it to a place where it runs although its line does not. Statement marks
//! and the entry points of inlined calls are meant to stay where the source has them.

use std::ops::Range;

use coretrail_decode::FileOffset;
use coretrail_jobs::side_by_side;
use rustc_hash::FxHashMap;

/// An index into [`SourceOutline::paths`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceFile(pub usize);

/// One line of a source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    /// The file.
    pub file: SourceFile,
    /// The number of the line, counted from 1.
    pub number: u32,
}

/// Consecutive instructions that were compiled from one source line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LineRange {
    /// The instructions.
    pub code: Range<FileOffset>,
    /// Their line.
    pub line: SourceLine,
}

/// An instruction at which a statement begins. Several statements can begin at one instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    /// The offset of the instruction.
    pub offset: FileOffset,
    /// The line of the statement.
    pub line: SourceLine,
    /// Whether the debug information says that the compiler optimized this file.
    pub is_optimized: bool,
}

/// One compiled copy of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionCopy {
    /// The linkage name, which is still mangled.
    pub name: String,
    /// The line on which the definition begins.
    pub line: SourceLine,
    /// The line of the call, if the copy was inlined into another function.
    pub inlined_at: Option<SourceLine>,
    /// The instruction that runs once for each call, if the compiler marked it.
    pub entry: Option<FileOffset>,
    /// The instructions of the copy, including those of the calls that were inlined into it.
    pub ranges: Vec<Range<FileOffset>>,
}

/// The lines, statements and functions of an image.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SourceOutline {
    /// The distinct paths of the source files, as the compiler recorded them.
    pub paths: Vec<String>,
    /// The whole line table, in offset order. Instructions that have no line are left out.
    pub ranges: Vec<LineRange>,
    /// The statements, in offset order.
    pub statements: Vec<Statement>,
    /// The copies of functions. A caller comes before the calls that were inlined into it.
    pub copies: Vec<FunctionCopy>,
}

impl SourceOutline {
    /// Joins the outlines of consecutive units. Their lists need not be sorted, and may repeat paths.
    pub(super) fn join(parts: Vec<Self>, jobs: usize) -> Self {
        let sum = |len: fn(&Self) -> usize| parts.iter().map(len).sum();
        let mut whole = Self {
            ranges: Vec::with_capacity(sum(|part| part.ranges.len())),
            statements: Vec::with_capacity(sum(|part| part.statements.len())),
            ..Self::default()
        };
        let mut known = FxHashMap::default();
        for Self { paths, mut ranges, mut statements, mut copies } in parts {
            let number = |path| {
                *known.entry(path).or_insert_with_key(|path: &String| {
                    whole.paths.push(path.clone());
                    SourceFile(whole.paths.len() - 1)
                })
            };
            let files: Vec<SourceFile> = paths.into_iter().map(number).collect();
            let renumber = |line: &mut SourceLine| line.file = files[line.file.0];
            ranges.iter_mut().for_each(|it| renumber(&mut it.line));
            statements.iter_mut().for_each(|it| renumber(&mut it.line));
            for copy in &mut copies {
                copy.inlined_at.iter_mut().chain([&mut copy.line]).for_each(renumber);
            }
            whole.ranges.append(&mut ranges);
            whole.statements.append(&mut statements);
            whole.copies.append(&mut copies);
        }
        side_by_side(
            jobs,
            || whole.ranges.sort_by_key(|range| range.code.start),
            || whole.statements.sort_by_key(|statement| statement.offset),
        );
        whole
    }
}
