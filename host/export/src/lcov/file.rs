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

#[derive(Default)]
pub(super) struct FileCoverage {
    /// Maps the name of each function to its first line and its number of calls.
    pub functions: BTreeMap<String, (u32, u64)>,
    /// Maps each line, and each compiled copy of it, to the count of its most executed statement.
    pub lines: BTreeMap<u32, BTreeMap<Holder, u64>>,
    /// The same for the lines that call an inlined function, with how often that was entered.
    pub inlined_calls: BTreeMap<u32, BTreeMap<Holder, u64>>,
    /// Maps each line to its conditional branches, with how often each was taken and not taken.
    pub branches: BTreeMap<u32, Vec<(u64, u64)>>,
    /// Whether any of the file's code was optimized.
    pub is_optimized: bool,
}

impl FileCoverage {
    pub fn write(&self, path: &str, out: &mut String) -> std::fmt::Result {
        writeln!(out, "SF:{}", plain(path))?;
        // lcov splits these lines at commas.
        let name = |name: &str| plain(name).replace(',', ";");
        self.functions
            .iter()
            .try_for_each(|(function, (line, _))| writeln!(out, "FN:{line},{}", name(function)))?;
        self.functions.iter().try_for_each(|(function, (_, calls))| {
            writeln!(out, "FNDA:{calls},{}", name(function))
        })?;
        let entered = self.functions.values().filter(|(_, calls)| *calls > 0).count();
        writeln!(out, "FNF:{}\nFNH:{entered}", self.functions.len())?;

        let mut found = 0;
        let mut hit = 0;
        for (line, branches) in &self.branches {
            for (block, &(taken, not_taken)) in branches.iter().enumerate() {
                for (branch, count) in [not_taken, taken].into_iter().enumerate() {
                    let count_or_unreached =
                        if taken + not_taken == 0 { "-".into() } else { count.to_string() };
                    writeln!(out, "BRDA:{line},{block},{branch},{count_or_unreached}")?;
                    found += 1;
                    hit += usize::from(count > 0);
                }
            }
        }
        writeln!(out, "BRF:{found}\nBRH:{hit}")?;

        let counts = self.line_counts();
        counts.iter().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
        let ran = counts.values().filter(|&&count| count > 0).count();
        writeln!(out, "LF:{}\nLH:{ran}\nend_of_record", counts.len())
    }

    /// lcov 2 refuses a function whose first line has no count. If that line has no code, it counts
    /// the function's calls, as it does in gcov. So does a line whose only code is an inlined call.
    fn line_counts(&self) -> BTreeMap<u32, u64> {
        let mut counts = BTreeMap::new();
        for &(line, calls) in self.functions.values() {
            *counts.entry(line).or_default() += calls;
        }
        let lines = self.inlined_calls.iter().chain(&self.lines);
        counts.extend(lines.map(|(&line, copies)| (line, copies.values().sum())));
        counts
    }
}
