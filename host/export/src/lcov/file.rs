//! The coverage of one source file, and its record in a tracefile.

use std::{collections::BTreeMap, fmt::Write};

use coretrail_decode::{FileOffset, ImageId};
use coretrail_format::text::plain;

/// Identifies one compiled copy of a line, by the function that holds it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    /// The index among the image's copies of functions.
    Copy(ImageId, usize),
    /// The start of the symbol, for a line that no copy in the debug information holds.
    Symbol(ImageId, FileOffset),
}

/// Counts lines. A line counts as often as its busiest part, added up over its compiled copies.
#[derive(Default)]
pub(super) struct LineCounts {
    /// Every line that has code. It may be there several times.
    lines: Vec<u32>,
    busiest: BTreeMap<(u32, Holder), u64>,
}

impl LineCounts {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Notes that a line has code, whether or not that ran.
    pub fn mention(&mut self, line: u32) {
        if self.lines.last() != Some(&line) {
            self.lines.push(line);
        }
    }

    pub fn add(&mut self, line: u32, holder: Holder, count: u64) {
        self.mention(line);
        if count > 0 {
            let most = self.busiest.entry((line, holder)).or_default();
            *most = count.max(*most);
        }
    }

    /// Returns each line with its count, in order.
    fn sums(self) -> Vec<(u32, u64)> {
        let Self { mut lines, busiest } = self;
        lines.sort_unstable();
        lines.dedup();
        let mut counts = busiest.into_iter().peekable();
        let with_sum = |line| {
            let of_line = std::iter::from_fn(|| counts.next_if(|((it, _), _)| *it == line));
            (line, of_line.map(|(_, count)| count).sum())
        };
        lines.into_iter().map(with_sum).collect()
    }
}

/// One conditional branch.
#[derive(Clone, Copy)]
pub(super) struct Branch {
    pub line: u32,
    pub taken: u64,
    pub not_taken: u64,
}

#[derive(Default)]
pub(super) struct FileCoverage {
    /// Maps the name of each function to its first line and its number of calls.
    pub functions: BTreeMap<String, (u32, u64)>,
    /// How often the statements of each line ran.
    pub statements: LineCounts,
    /// How often the inlined functions that each line calls were entered.
    pub inlined_calls: LineCounts,
    pub branches: Vec<Branch>,
    /// Whether any of the file's code was optimized.
    pub is_optimized: bool,
}

impl FileCoverage {
    /// Adds the calls of one copy of a function.
    pub fn add_function(&mut self, name: &str, line: u32, calls: u64) {
        match self.functions.get_mut(name) {
            Some((_, all)) => *all += calls,
            None => _ = self.functions.insert(name.into(), (line, calls)),
        }
    }

    pub fn write(self, path: &str, out: &mut String) -> std::fmt::Result {
        let Self { functions, statements, inlined_calls, mut branches, .. } = self;
        writeln!(out, "SF:{}", plain(path))?;
        // lcov splits these lines at commas.
        let name = |name: &str| plain(name).replace(',', ";");
        functions
            .iter()
            .try_for_each(|(function, (line, _))| writeln!(out, "FN:{line},{}", name(function)))?;
        functions.iter().try_for_each(|(function, (_, calls))| {
            writeln!(out, "FNDA:{calls},{}", name(function))
        })?;
        let entered = functions.values().filter(|(_, calls)| *calls > 0).count();
        writeln!(out, "FNF:{}\nFNH:{entered}", functions.len())?;

        let mut counts = statements.sums();
        // genhtml refuses a branch on a line that has no count.
        branches.retain(|it| counts.binary_search_by_key(&it.line, |&(line, _)| line).is_ok());
        branches.sort_by_key(|branch| branch.line);
        write_branches(&branches, out)?;

        // lcov 2 refuses a function whose first line has no count. If that line has no code, it counts
        // the function's calls, as it does in gcov. So does a line whose only code is an inlined call.
        let mut first_lines = BTreeMap::new();
        functions
            .values()
            .for_each(|&(line, calls)| *first_lines.entry(line).or_default() += calls);
        counts.extend(inlined_calls.sums().into_iter().chain(first_lines));
        counts.sort_by_key(|&(line, _)| line);
        counts.dedup_by_key(|&mut (line, _)| line);
        counts.iter().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
        let ran = counts.iter().filter(|&&(_, count)| count > 0).count();
        writeln!(out, "LF:{}\nLH:{ran}\nend_of_record", counts.len())
    }
}

/// The branches must be in the order of their lines.
fn write_branches(branches: &[Branch], out: &mut String) -> std::fmt::Result {
    let mut hit = 0;
    let of_lines = branches.chunk_by(|a, b| a.line == b.line);
    for (block, &Branch { line, taken, not_taken }) in of_lines.flat_map(|it| it.iter().enumerate())
    {
        for (branch, count) in [not_taken, taken].into_iter().enumerate() {
            match taken + not_taken {
                0 => writeln!(out, "BRDA:{line},{block},{branch},-")?,
                _ => writeln!(out, "BRDA:{line},{block},{branch},{count}")?,
            }
            hit += usize::from(count > 0);
        }
    }
    writeln!(out, "BRF:{}\nBRH:{hit}", 2 * branches.len())
}
