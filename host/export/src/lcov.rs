//! Writes line, function and branch coverage. It comes from trace, so the binary needs no
//! instrumentation.

use std::{collections::BTreeMap, fmt::Write, sync::Arc};

use coretrail_analysis::profile::Profile;
use coretrail_annotate::{Disassembler, InstructionCounts};
use coretrail_code::symbols::{LineRange, SymbolKind};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_format::{Failure, text::plain};
use coretrail_input::{Input, model::Metric};

use crate::{compiler::without_lines, selection::likeliest};

#[derive(Default)]
struct FileCoverage {
    /// Maps the name of each function to its first line and its number of calls.
    functions: BTreeMap<String, (u32, u64)>,
    /// A line can be compiled into several functions. This maps each line, and each such copy of
    /// it, to the count of its most executed instruction.
    lines: BTreeMap<u32, BTreeMap<(ImageId, FileOffset), u64>>,
    /// Maps each line to its conditional branches, with how often each was taken and not taken.
    branches: BTreeMap<u32, Vec<(u64, u64)>>,
}

/// Returns the lcov tracefile for those of `images` that have line tables. It fails if none has
/// one.
pub fn tracefile(
    input: &Input,
    counts: &InstructionCounts,
    profile: &Profile,
    images: &[ImageId],
) -> Result<String, Failure> {
    let mut calls = BTreeMap::new();
    for (id, counts) in profile.by_function(Metric::Instructions) {
        let function = &profile.functions[id];
        calls.extend(
            function
                .image
                .zip(function.symbol.as_ref())
                .map(|(image, at)| ((image, at.start), counts.calls)),
        );
    }
    let mut files: BTreeMap<Arc<str>, FileCoverage> = BTreeMap::new();
    for &id in images {
        let image = input.images.get(id);
        let disassembler = Disassembler::new(image, input);
        let mut last = None;
        let mut paths: BTreeMap<Arc<str>, Arc<str>> = BTreeMap::new();
        for LineRange { start, end, file, line } in
            image.lines().map(|lines| lines.ranges()).unwrap_or_default()
        {
            let path = paths.entry(file).or_insert_with_key(|file| without_dots(file).into());
            let file = files.entry(path.clone()).or_default();
            let symbol = image.symbols().at(start);
            // The first row of a function in the line table may come after padding, as it does with
            // `-fpatchable-function-entry`.
            let is_first =
                symbol.is_some_and(|symbol| last.replace(symbol.start) != Some(symbol.start));
            if let Some(symbol) = symbol.filter(|it| is_first && it.kind == SymbolKind::Function) {
                let function = file.functions.entry(symbol.name.clone()).or_insert((line, 0));
                function.1 += calls.get(&(id, symbol.start)).unwrap_or(&0);
            }
            let copy = (id, symbol.map_or(start, |symbol| symbol.start));
            let most = file.lines.entry(line).or_default().entry(copy).or_default();
            let counted: BTreeMap<_, _> = counts.within(id, start..end).collect();
            *most = counted.values().map(|count| count.count).fold(*most, u64::max);

            let isa = counted.values().find_map(|count| count.isa);
            let mut at = start;
            while let Some(instruction) = disassembler.at(at, isa).filter(|_| at < end) {
                let count = counted.get(&at).map(|&&count| count).unwrap_or_default();
                if instruction.conditional || count.conditional {
                    file.branches
                        .entry(line)
                        .or_default()
                        .push((count.taken, count.count - count.taken));
                }
                at.0 += instruction.len;
            }
        }
    }
    match likeliest(input, images) {
        Some(meant) if files.is_empty() => Err(without_lines(input.images.get(meant))),
        _ => Ok(files.iter().fold("TN:\n".into(), |mut text, (path, file)| {
            file.write(path, &mut text).expect("writing to a string cannot fail");
            text
        })),
    }
}

/// Removes `.` and `..` from a path, so that a header that was included from several folders has
/// one name.
fn without_dots(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "." if !parts.is_empty() => {}
            ".." if parts.last().is_some_and(|last| !["", ".", ".."].contains(last)) => {
                _ = parts.pop()
            }
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

impl FileCoverage {
    fn write(&self, path: &str, out: &mut String) -> std::fmt::Result {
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

        let counts =
            || self.lines.iter().map(|(line, copies)| (line, copies.values().sum::<u64>()));
        counts().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
        let ran = counts().filter(|&(_, count)| count > 0).count();
        writeln!(out, "LF:{}\nLH:{ran}\nend_of_record", self.lines.len())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_header_has_one_path() {
        let paths = ["/p/o1/../src/../inc/h.h", "/p/o2/./../inc/h.h", "../../h.h", "./a/../h.h"];
        let expected = ["/p/inc/h.h", "/p/inc/h.h", "../../h.h", "./h.h"];
        assert_eq!(paths.map(super::without_dots), expected);
    }
}
